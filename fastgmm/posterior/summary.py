"""The text of `Posterior.summary`."""

from collections.abc import Sequence

import numpy as np

from fastgmm.advice import listed, several
from fastgmm.core.arrays import Array, diagonals
from fastgmm.data.table import column_label
from fastgmm.kernels.linalg import precision_cholesky_of
from fastgmm.posterior.convergence import Verdict
from fastgmm.posterior.draws import Draws
from fastgmm.posterior.empirical import Empirical
from fastgmm.posterior.notes import notes_on
from fastgmm.posterior.run import Run

FEATURES_SHOWN = 12
_LEVELS_SHOWN = 20
_NEAR_FLOOR = 1.25  # A variance within this factor of the floor is held up by it.
_TIED_COLUMNS_SHOWN = 4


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
    floor = np.broadcast_to(run.floor, draws.means.shape[2:])
    return conditional.reshape(len(conditional), -1) < _NEAR_FLOOR * floor


def component_notes(draws: Draws, run: Run, verdict: Verdict) -> list[str]:
    notes = []
    occupied = draws.occupied.mean(axis=(0, 1))
    for k, tied in enumerate(tied_features(draws, run)):
        marks = []
        if not verdict.filled[k]:
            marks.append(f"empty in {1 - occupied[k]:.0%} of draws")
        elif tied.any():
            labels = [column_label(run.columns, feature) for feature in np.flatnonzero(tied)]
            marks.append(f"on tied values in {listed(labels, _TIED_COLUMNS_SHOWN)}")
        if verdict.chains > 1 and verdict.apart[k]:
            marks.append("chains disagree")
        notes.append("; ".join(marks))
    return notes


def failure_of(verdict: Verdict, run: Run) -> str:
    """Why a run that finished has not converged."""
    of_search = "the search was stopped before it had tried all its repairs, so there may be a better mode"
    return "; ".join([of_search] * run.start.cut_short + ([] if verdict.converged else [verdict.failure()]))


def verdict_line(verdict: Verdict, run: Run) -> str:
    if not run.complete:
        return "INCOMPLETE: the run was cut short."
    if run.start.cut_short or not verdict.converged:
        return f"NOT CONVERGED: {failure_of(verdict, run)}."
    return (
        f"Converged: least ESS {verdict.least_ess:.0f}, greatest R-hat {verdict.worst_r_hat:.3f} "
        f"(limit {verdict.limit:.3f})."
    )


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
    names = list(run.columns or (f"x{feature}" for feature in range(draws.means.shape[3])))[:shown]
    means = Empirical(draws.means[..., :shown]).mean()
    sds = np.sqrt(draws.values.variances[..., :shown].mean(axis=(0, 1)))
    return {
        title: [["component", *names]]
        + [[str(k), *map(format_value, values[k], sds[k])] for k in np.flatnonzero(verdict.filled)]
        for title, values in (("Means", means), ("Standard deviations", sds))
    }


def format_percent(share: float) -> str:
    return f"{100 * share:.{2 if share < 0.1 else 1}f}" if share >= 0.001 else f"{100 * share:.2g}"


def level_sections(run: Run, names: Sequence[str], level_weights: Array) -> list[str]:
    """A study's table of samples by clusters, from draws shaped (chain, draw, cluster, level); else none."""
    if not run.levels:
        return []
    means = Empirical(level_weights[..., :_LEVELS_SHOWN]).mean().T
    table = [["sample", "rows", *names, ""]]
    for level, rows, shares in zip(run.levels, run.level_rows, means, strict=False):
        table.append([str(level), f"{rows:,}", *map(format_percent, shares), ""])
    cut = f" (first {_LEVELS_SHOWN} samples)" if len(run.levels) > _LEVELS_SHOWN else ""
    return [f"Percent of each sample{cut}\n{format_table(table)}"]


def describe_run(whole: Draws, run: Run) -> str:
    chains, length, _, features = whole.means.shape
    _, n_columns = run.encoding.given_columns(features)
    counted = f" ({run.n_observations:,} with repeats)" if run.n_observations > run.n_rows else ""
    return (
        f"{several(run.n_rows, 'row')}{counted} x {several(n_columns, 'column')}; "
        f"{chains} x {length:,} draws by {run.method} sampling"
    )


def heading(draws: Draws, whole: Draws, run: Run, verdict: Verdict, covariance: str) -> list[str]:
    first = f"Mixture of {draws.means.shape[2]} ({covariance} covariance) on {describe_run(whole, run)}"
    return [first, verdict_line(verdict, run), *notes_on(draws, whole, run)]


def summarise(draws: Draws, whole: Draws, run: Run, verdict: Verdict, covariance: str) -> Summary:
    sections = [
        "\n".join(heading(draws, whole, run, verdict, covariance)),
        format_table(component_table(draws, run, verdict)),
        *level_sections(run, list(map(str, range(draws.means.shape[2]))), draws.level_weights),
    ]
    cut = f" (first {FEATURES_SHOWN} columns)" if draws.means.shape[3] > FEATURES_SHOWN else ""
    for title, table in feature_tables(draws, run, verdict, FEATURES_SHOWN).items():
        sections.append(f"{title}{cut}\n{format_table([[*row, ''] for row in table])}")
    return Summary("\n\n".join(sections))
