"""The text of `Posterior.summary`."""

from collections.abc import Sequence

import numpy as np

from fastgmm.data.table import column_label
from fastgmm.data.ties import CEILING, FLOOR, Pile
from fastgmm.kernels.layout import Array
from fastgmm.model.family import diagonals, precision_cholesky_of, variances_of
from fastgmm.posterior.convergence import Verdict
from fastgmm.posterior.empirical import Empirical
from fastgmm.posterior.run import Run
from fastgmm.posterior.trace import Draws

_FEATURES_SHOWN = 12
_LEAST_CROSSINGS = 10  # In every chain.
_LEAST_SHARE_SHOWN = 0.005
_COARSE_STEP = 0.1  # In sds of the narrowest component. A finer step adds under 0.1% to its variance.
_MANY_FAR_ROWS = 10
_MANY_FAR_SHARE = 0.02


class Summary(str):
    """Text that shows as itself at a prompt and in a notebook."""

    def __repr__(self) -> str:
        return str(self)


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Align cells to the right, but the last of each row to the left."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    widths[-1] = 0
    return "\n".join("  ".join(map(str.rjust, row, widths)).rstrip() for row in rows)


def format_value(value: float, spread: float) -> str:
    """Enough digits to show a difference of a hundredth of `spread`."""
    ratio = abs(value) / spread if spread > 0 else 1.0
    return f"{value:.{int(np.clip(np.log10(max(ratio, 1)) + 3, 4, 16))}g}"


def tied_features(draws: Draws, run: Run) -> Array:
    """Where, shaped (K, D), a component's variance is held up by the floor alone."""
    some = draws.spread_evenly(8)
    conditional = np.median(diagonals(precision_cholesky_of(some.blocks)) ** -2.0, axis=0)
    return conditional.reshape(len(conditional), -1) < 1.25 * np.broadcast_to(
        run.floor, draws.means.shape[2:]
    )


def component_notes(draws: Draws, run: Run, verdict: Verdict) -> list[str]:
    notes = []
    occupied = (draws.counts >= 0.5).mean(axis=(0, 1))
    for k, tied in enumerate(tied_features(draws, run)):
        marks = []
        if not verdict.filled[k]:
            marks.append(f"empty in {1 - occupied[k]:.0%} of draws")
        elif tied.any():
            labels = [column_label(run.columns, feature) for feature in np.flatnonzero(tied)]
            marks.append(f"on tied values in {', '.join(labels[:4])}{', ...' * (len(labels) > 4)}")
        if verdict.chains > 1 and verdict.apart[k]:
            marks.append("chains disagree")
        notes.append("; ".join(marks))
    return notes


def verdict_line(verdict: Verdict, run: Run) -> str:
    if not run.complete:
        return "INCOMPLETE: the run was cut short."
    if not verdict.converged:
        return f"NOT CONVERGED: {verdict.failure()}."
    return (
        f"Converged: least ESS {verdict.least_ess:.0f}, greatest R-hat {verdict.worst_r_hat:.3f} "
        f"(limit {verdict.limit:.3f})."
    )


def limit_note(whole: Draws, run: Run) -> str | None:
    if run.limit is None or (share := (whole.sizes == run.limit).mean()) < 0.05:
        return None
    return (
        f"The upper limit of {run.limit} components binds in {share:.0%} of draws. Pass a wider range as "
        "n_components, or merge components: on data that is not Gaussian, K grows with the rows."
    )


def chains_crossed(whole: Draws) -> bool:
    """Whether the chains changed their number of clusters often enough for its shares to be probabilities."""
    changes = (np.diff(whole.n_clusters, axis=1) != 0).sum(axis=1)
    shares = np.bincount(whole.n_clusters.ravel()) / whole.sizes.size
    return bool(changes.min() >= _LEAST_CROSSINGS and (shares >= _LEAST_SHARE_SHOWN).sum() > 1)


def size_notes(whole: Draws, run: Run) -> list[str]:
    if run.limit is None:
        return []
    shares = np.bincount(whole.n_clusters.ravel()) / whole.sizes.size
    size = int(shares.argmax())
    if chains_crossed(whole):
        likely = ", ".join(f"{k} ({shares[k]:.0%})" for k in np.flatnonzero(shares >= _LEAST_SHARE_SHOWN))
        note = f"Number of clusters: {likely}. The tables are for {size}."
    else:
        chooser = "the search" if run.init is None else "init"
        note = (
            f"Number of clusters: {size}, chosen by {chooser}. The chains did not move freely between "
            "numbers, so they give it no probability."
        )
        if run.start.next_door:
            gaps = " and ".join(f"{gap:+,.1f} for {k}" for k, gap in run.start.next_door)
            note += f" Beside the search's choice, the log evidence is about {gaps}."
    return [text for text in (note, limit_note(whole, run)) if text]


def _listed(items: Sequence[str]) -> str:
    return ", ".join(items[:_FEATURES_SHOWN]) + (", ..." if len(items) > _FEATURES_SHOWN else "")


def _describe_piles(piles: Sequence[Pile]) -> str:
    heaviest, *others = sorted(piles, key=lambda pile: -pile.share)
    limit = f"its {heaviest.kind} of " if heaviest.kind in (FLOOR, CEILING) else ""
    text = f"{_percent(heaviest.share)} at {limit}{heaviest.value:g}"
    if others:
        where = f"{others[0].value:g}" if len(others) == 1 else f"{len(others)} other values"
        text += f", {_percent(sum(pile.share for pile in others))} at {where}"
    return text


def _percent(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.995 else "over 99%"


def tie_notes(draws: Draws, run: Run) -> list[str]:
    if run.ties is None:
        return []
    notes = []
    piled = [
        f"{column_label(run.columns, i)} ({_describe_piles(run.ties.columns[i].piles)})"
        for i in run.ties.piled
    ]
    if piled:
        notes.append(f"Piled-up values are spread over what they stand for: {_listed(piled)}.")
    some = draws.spread_evenly(8)
    narrowest = np.sqrt(np.median(variances_of(some.blocks, *some.means.shape[1:]), axis=0).min(axis=0))
    coarse = np.flatnonzero(run.ties.steps > _COARSE_STEP * narrowest)
    rounded = [f"{column_label(run.columns, i)} (steps of {run.ties.columns[i].step:.3g})" for i in coarse]
    if rounded:
        notes.append(f"Rounded values stand for their whole step: {_listed(rounded)}.")
    return notes


def start_notes(run: Run) -> list[str]:
    start = run.start
    notes = []
    if start.n_far:
        more = ", ..." if start.n_far > len(start.far_rows) else ""
        notes.append(
            f"Far from every component, and left to the background: {_several(start.n_far, 'row')} "
            f"({', '.join(f'row {row}' for row in start.far_rows)}{more})."
        )
    if start.n_starts > 1 and start.n_agreeing:
        notes.append(f"Search: {start.n_agreeing} of {start.n_starts} independent starts reached this mode.")
    elif start.n_starts > 1:
        notes.append(
            f"Search: 0 of {start.n_starts} independent starts reached this mode; it joins parts of theirs."
        )
    if run.rival_gaps:
        gaps = ", ".join(f"{gap:,.1f}" for gap in run.rival_gaps)
        notes.append(f"Rival modes: the start saw others, lower in log evidence by about {gaps}.")
    return notes


def far_note(run: Run) -> str | None:
    """So many far rows are a cluster that has no component, or clutter."""
    if run.start.n_far < max(_MANY_FAR_ROWS, _MANY_FAR_SHARE * run.n_rows):
        return None
    return (
        f"{run.start.n_far:,} of the {run.n_rows:,} rows lie far from every component, and were left to the "
        "background. If they are a cluster, raise n_components."
    )


def _several(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def preparation_notes(run: Run) -> list[str]:
    steps = str(run.transform)
    units = " Means and covariances are of the result." if run.transform.function else ""
    return [f"Cells were prepared by: {steps}.{units}"] if steps else []


def run_notes(run: Run) -> list[str]:
    notes = preparation_notes(run) + [f"Note: {note}." for note in run.notes]
    if run.n_incomplete:
        columns = [
            f"{cells:,} in {column_label(run.columns, i)}" for i, cells in enumerate(run.missing) if cells
        ]
        notes.append(
            f"Missing at random: {_several(sum(run.missing), 'cell')} in {_several(run.n_incomplete, 'row')} "
            f"({_listed(columns)})."
        )
    return notes


def component_table(draws: Draws, run: Run, verdict: Verdict) -> list[list[str]]:
    weights = Empirical(draws.weights)
    columns = zip(weights.mean(), *weights.interval(0.9), component_notes(draws, run, verdict), strict=True)
    table = [["component", "weight", "90% interval", "ESS", "R-hat", ""]]
    for k, (weight, low, high, note) in enumerate(columns):
        health = [f"{verdict.ess[k]:.0f}", f"{verdict.r_hat[k]:.3f}"] if verdict.filled[k] else ["-", "-"]
        table.append([str(k), f"{weight:#.4g}", f"{low:#.4g} to {high:#.4g}", *health, note])
    return table


def feature_tables(draws: Draws, run: Run, verdict: Verdict, shown: int) -> dict[str, list[list[str]]]:
    """The means and the standard deviations of filled components."""
    components, features = draws.means.shape[2:]
    names = list(run.columns or (f"x{feature}" for feature in range(features)))[:shown]
    means = Empirical(draws.means[..., :shown]).mean()
    sds = np.sqrt(variances_of(draws.blocks, components, features)[..., :shown].mean(axis=(0, 1)))
    return {
        title: [["component", *names]]
        + [[str(k), *map(format_value, values[k], sds[k])] for k in np.flatnonzero(verdict.filled)]
        for title, values in (("Means", means), ("Standard deviations", sds))
    }


def heading(draws: Draws, whole: Draws, run: Run, verdict: Verdict, covariance: str) -> list[str]:
    chains, length = whole.sizes.shape
    components, features = draws.means.shape[2:]
    counted = f" ({run.n_observations:,} with repeats)" if run.n_observations > run.n_rows else ""
    first = (
        f"Mixture of {components} ({covariance} covariance) on {_several(run.n_rows, 'row')}{counted} x "
        f"{_several(features, 'column')}; {chains} x {length:,} draws by {run.method} sampling"
    )
    return [
        first,
        verdict_line(verdict, run),
        *size_notes(whole, run),
        *run_notes(run),
        *tie_notes(draws, run),
        *start_notes(run),
    ]


def summarise(draws: Draws, whole: Draws, run: Run, verdict: Verdict, covariance: str) -> Summary:
    sections = [
        "\n".join(heading(draws, whole, run, verdict, covariance)),
        format_table(component_table(draws, run, verdict)),
    ]
    cut = f" (first {_FEATURES_SHOWN} columns)" if draws.means.shape[3] > _FEATURES_SHOWN else ""
    for title, table in feature_tables(draws, run, verdict, _FEATURES_SHOWN).items():
        sections.append(f"{title}{cut}\n{format_table([[*row, ''] for row in table])}")
    return Summary("\n\n".join(sections))
