"""What a reader should know about a fit, as sentences for the summary and as warnings."""

from collections.abc import Sequence

import numpy as np

from fastgmm.advice import Advice, Message, listed, several
from fastgmm.data.table import column_label
from fastgmm.data.ties import CEILING, FLOOR, Pile
from fastgmm.data.transform import described
from fastgmm.posterior.draws import Draws
from fastgmm.posterior.run import Run

_BINDING_SHARE = 0.05  # Of the draws, at the upper limit on K.
_LEAST_CROSSINGS = 10  # In every chain.
_LEAST_SHARE_SHOWN = 0.005
_COARSE_STEP = 0.1  # In sds of the narrowest component. A finer step adds under 0.1% to its variance.
_MANY_OUTLIERS = 10
_MANY_OUTLIERS_SHARE = 0.02


def limit_note(whole: Draws, run: Run) -> Message | None:
    if run.limit is None or (share := (whole.sizes == run.limit).mean()) < _BINDING_SHARE:
        return None
    cause = (
        f"The upper limit of {run.limit} components binds in {share:.0%} of draws. "
        "On data that is not Gaussian, K grows with the rows"
    )
    return Message(cause, Advice.WIDER_RANGE, Advice.MERGE)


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
    limit = limit_note(whole, run)
    return [note] if limit is None else [note, f"{limit.cause}."]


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
    ties = run.encoding.ties
    if ties is None:
        return []
    notes = []
    piled = [f"{column_label(run.columns, i)} ({_describe_piles(ties.columns[i].piles)})" for i in ties.piled]
    if piled:
        notes.append(f"Piled-up values are spread over what they stand for: {listed(piled)}.")
    some = draws.spread_evenly(8)
    narrowest = np.sqrt(np.median(some.values.variances, axis=0).min(axis=0))
    coarse = np.flatnonzero(ties.steps > _COARSE_STEP * narrowest)
    rounded = [f"{column_label(run.columns, i)} (steps of {ties.columns[i].step:.3g})" for i in coarse]
    if rounded:
        notes.append(f"Rounded values stand for their whole step: {listed(rounded)}.")
    return notes


def start_notes(run: Run) -> list[str]:
    start = run.start
    notes = []
    if start.n_outliers:
        more = ", ..." if start.n_outliers > len(start.outlier_rows) else ""
        named = (
            f" ({', '.join(f'row {row}' for row in start.outlier_rows)}{more})" if start.outlier_rows else ""
        )
        count = several(start.n_outliers, "row")
        notes.append(f"Far from every component, and left to the background: {count}{named}.")
    if start.n_starts > 1 and start.n_agreeing:
        notes.append(f"Search: {start.n_agreeing} of {start.n_starts} independent starts reached this mode.")
    elif start.n_starts > 1:
        notes.append(
            f"Search: 0 of {start.n_starts} independent starts reached this mode; it joins parts of theirs."
        )
    if start.rival_gaps:
        gaps = ", ".join(f"{gap:,.1f}" for gap in start.rival_gaps)
        notes.append(f"Rival modes: the start saw others, lower in log evidence by about {gaps}.")
    return notes


def outlier_note(run: Run) -> Message | None:
    """So many outliers are a cluster that has no component, or clutter."""
    if run.start.n_outliers < max(_MANY_OUTLIERS, _MANY_OUTLIERS_SHARE * run.n_rows):
        return None
    cause = (
        f"{run.start.n_outliers:,} of the {run.n_rows:,} rows lie far from every component, and were left "
        "to the background. They may be a cluster, or clutter"
    )
    # More components are no advice to a user who named no number.
    was_chosen = run.choices is not None and run.choices.n_components
    return Message(cause, *[] if was_chosen else [Advice.MORE_COMPONENTS], Advice.LEARN_BACKGROUND)


def preparation_notes(run: Run) -> list[str]:
    columns, _ = run.encoding.given_columns(len(run.missing))
    steps = described(run.encoding.transform, columns)
    units = " Means and covariances are of the result." if run.encoding.transform.function else ""
    if run.chose_transform:
        units = " That was chosen for their skew. Clusters' means are in your units, and components' are not."
    notes = [f"Cells were prepared by: {steps}.{units}"] if steps else []
    if run.correction is not None:
        batches = len(run.correction.batches)
        notes.append(
            f"The offsets of {batches:,} batch{'es' * (batches > 1)} were taken out. Means are of the result."
        )
    if projection := run.encoding.projection:
        count = len(projection.names)
        axes = (
            several(count, "principal component")
            if projection.blends is None
            else f"the {count} blends of them that best part the clusters"
        )
        notes.append(f"The {len(projection.centre):,} columns were reduced to {axes}.")
    return notes


def choice_notes(draws: Draws, run: Run) -> list[str]:
    choices = run.choices
    if choices is None:
        return []
    chosen = [several(draws.means.shape[2], "component")] if choices.n_components else []
    if choices.covariance:
        shared = "one covariance matrix for all, since the rows cannot support one each"
        chosen.append(shared if draws.tied else "a covariance matrix for each")
    notes = [f"Chosen from the rows: {'; '.join(chosen)}."] if chosen else []
    if run.pinned_rows:
        share = run.pinned_rows / run.n_observations
        notes.append(
            f"To hold the components in place, {share:.0%} of the rows keep their first memberships."
        )
    if choices.abandoned:
        sizes = " or ".join(map(str, choices.abandoned))
        notes.append(f"With {sizes} components, the clusters did not converge.")
    return notes


def study_notes(run: Run) -> list[str]:
    if not run.levels:
        return []
    fewest, most = min(run.level_rows), max(run.level_rows)
    sizes = several(most, "row") if fewest == most else f"{fewest:,} to {most:,} rows"
    return [f"Study: {several(len(run.levels), 'sample')} of {sizes}, each with proportions of its own."]


def noise_notes(draws: Draws, run: Run) -> list[str]:
    notes = []
    if run.tails is not None:
        notes.append(
            f"Components are Student-t with {run.tails:g} degrees of freedom, so their sds are scales."
        )
    if run.has_errors:
        notes.append("Rows have measurement errors. The components describe the values without them.")
    if run.learns_background:
        low, high = np.quantile(draws.outlier_weights, [0.05, 0.95])
        notes.append(
            f"A uniform background holds {draws.outlier_weights.mean():#.3g} of the rows "
            f"(90% interval {low:#.3g} to {high:#.3g}). The other shares are of the rest."
        )
    return notes


def run_notes(run: Run) -> list[str]:
    notes = preparation_notes(run) + [f"Note: {note}." for note in run.notes]
    if run.n_incomplete:
        columns = [
            f"{cells:,} in {column_label(run.columns, i)}" for i, cells in enumerate(run.missing) if cells
        ]
        notes.append(
            f"Missing at random: {several(sum(run.missing), 'cell')} in {several(run.n_incomplete, 'row')} "
            f"({listed(columns)})."
        )
    return notes


def notes_on(aligned: Draws, whole: Draws, run: Run) -> list[str]:
    """All that the summary says between its verdict and its tables."""
    of_model = [
        *study_notes(run),
        *noise_notes(aligned, run),
        *choice_notes(aligned, run),
        *size_notes(whole, run),
    ]
    return [*of_model, *run_notes(run), *tie_notes(aligned, run), *start_notes(run)]


def data_warnings(whole: Draws, run: Run) -> list[Message]:
    return [message for message in (limit_note(whole, run), outlier_note(run)) if message is not None]
