"""Finds the batches' offsets, by EM together with a mixture that all the batches share.

Any batch could be given components of its own in place of an offset. So the mixture must be a small one: BIC
chooses among starts, and the last fit has a Gaussian for each cluster.
"""

import itertools
from typing import NamedTuple

import numpy as np

from fastgmm.clustering.draft import make_draft
from fastgmm.clustering.following import meetings
from fastgmm.clustering.gaussians import Moments
from fastgmm.clustering.labels import indicators
from fastgmm.clustering.sample import take_sample
from fastgmm.core.arrays import Array
from fastgmm.data.observations import Observations
from fastgmm.data.projection import Projection
from fastgmm.data.table import ArrayTable
from fastgmm.data.transform import NO_TRANSFORM
from fastgmm.inference.search.seeding import k_means
from fastgmm.posterior.template import Alignment, BatchRows, Template

_MOST_AXES = 20
_SEARCHED_ROWS = 6000  # In all, unless that leaves a batch fewer than so many.
_SEARCHED_ROWS_EACH = 100
_MOST_COMPONENTS = 8
_ROWS_PER_COMPONENT = 30
# Steps of EM: after a start, after each merge, and at the end.
_FIRST_STEPS = 12
_STEPS_AFTER_MERGE = 5
_LAST_STEPS = 40
_LEAST_VARIANCE = 1e-3  # As a share of that of all rows. A pile or a flag must not pass for a tight cluster.
_POOLED_CELLS = 30  # A component's variance in a column has so many cells' worth of the pooled one.
_DIM_SHARE = 0.2  # Of the batches. The very dimmest may have a stain that failed.
# Components are one population if their `meetings` are this seldom, and they lie within so many sds.
_SELDOM = 0.5
_NEAR = 6.0
_FAR = 3.0  # In sds. An offset of this length pays half of the most that one can.


class _Fit(NamedTuple):
    template: Template
    state: Alignment


def _refitted(template: Template, rows: BatchRows, state: Alignment) -> Template:
    """The M step, of all but the offsets."""
    shares = state.shares + 1e-12
    scores = template.scores(rows.less(state.offsets), state.shares)
    counts = shares.sum(axis=1)
    means = shares @ scores.T / counts[:, None]
    scatters = [
        (scores - mean[:, None]) * own @ (scores - mean[:, None]).T
        for own, mean in zip(shares, means, strict=True)
    ]
    floor = _LEAST_VARIANCE * scores.var(axis=1).mean() * np.eye(len(scores))
    covariances = Moments(counts, means, np.array(scatters)).covariances + floor
    return _recentred(template, rows, state)._replace(
        weights=counts / counts.sum(), means=means, covariances=covariances
    )


def _recentred(template: Template, rows: BatchRows, state: Alignment) -> Template:
    """With new moments in each column."""
    values = rows.residuals(state.offsets, template.origin)
    cells, sums, squares = (state.shares @ each.T for each in (1.0 * rows.has_say, values, values**2))
    means = sums / (cells + 1e-12)
    within = np.maximum(squares - means * sums, 0)
    pooled = (within.sum(axis=0) + _LEAST_VARIANCE * squares.sum(axis=0)) / (cells.sum(axis=0) + 1e-12)
    variances = (within + _POOLED_CELLS * np.where(pooled > 0, pooled, 1)) / (cells + _POOLED_CELLS)
    return template._replace(centres=template.origin + means, variances=variances)


def _anchored(rows: BatchRows, offsets: Array) -> Array:
    """In a column with a floor, the dimmer batches stay where they are.

    A batch that is moved down piles up on the floor as they do. One that is moved up would leave a gap.
    """
    anchored = offsets.copy()
    for column in np.flatnonzero(np.isfinite(rows.limits[0])):
        has_cells = rows.totals(rows.has_say[column]) > 0
        if has_cells.any():
            anchored[column, has_cells] -= np.quantile(offsets[column, has_cells], _DIM_SHARE, method="lower")
    return anchored


def _climbed(fit: _Fit, rows: BatchRows, steps: int) -> _Fit:
    """By EM, from the shares of its state."""
    template, state = fit
    for _ in range(steps):
        state = state._replace(offsets=_anchored(rows, state.offsets))
        template = _refitted(template, rows, state)
        state = template.shared(rows, template.moved(rows, state)[0], threads=1)
    return _Fit(template, state)


def _from_shares(frame: Template, rows: BatchRows, offsets: Array, shares: Array, steps: int) -> _Fit:
    """`frame` has one component, and gives the axes."""
    template = frame._replace(centres=frame.centres.repeat(len(shares), axis=0))
    weights = (rows.totals(shares) + 1 / len(shares)) / (rows.sizes + 1)
    return _climbed(_Fit(template, Alignment(offsets, weights, shares, np.empty(0))), rows, steps)


def _from_k_means(frame: Template, rows: BatchRows, offsets: Array, size: int) -> _Fit:
    scores = frame.scores(rows.less(offsets), np.ones((1, len(rows.codes))))
    labels = k_means(scores, min(size, len(rows.codes)), np.random.default_rng(0))
    return _from_shares(frame, rows, offsets, indicators(labels).toarray().T, _FIRST_STEPS)


def _merged(frame: Template, rows: BatchRows, state: Alignment, pair: list[int], steps: int) -> _Fit:
    shares = np.vstack([np.delete(state.shares, pair, axis=0), state.shares[pair].sum(axis=0)])
    return _from_shares(frame, rows, state.offsets, shares, steps)


def _most_alike(template: Template) -> list[int]:
    """The two components that would widen least as one (Runnalls 2007)."""
    weights = template.weights
    parts = Moments(weights, template.means, weights[:, None, None] * template.covariances).each

    def volume(part: Moments) -> float:
        return float(part.counts * np.linalg.slogdet(part.scatters / part.counts)[1])

    def widening(pair: tuple[int, int]) -> float:
        first, second = (parts[k] for k in pair)
        return volume(first.merged(second)) - volume(first) - volume(second)

    return list(min(itertools.combinations(range(len(parts)), 2), key=widening))


def _cut_by_batches(fit: _Fit) -> list[int] | None:
    """The nearest two components that follow the batches, if any such lie near each other."""
    template, state = fit
    gaps = (template.means[:, None] - template.means)[..., None]
    covariances = (template.covariances[:, None] + template.covariances) / 2
    distances = np.sqrt((gaps * np.linalg.solve(covariances, gaps)).sum(axis=(2, 3)))
    distances[meetings(state.weights) > _SELDOM] = np.inf
    if distances.min() > _NEAR:
        return None
    return list(divmod(int(distances.argmin()), len(distances)))


def _merit(fit: _Fit) -> float:
    """Half its BIC, negated. A far batch pays up to half as much as a component, which settles a tie."""
    template, state = fit
    components, axes = template.means.shape
    batches = state.offsets.shape[1]
    each = (axes * (axes + 3) / 2 + batches) * np.log(len(state.log_densities)) / 2
    squares = np.square(template.lengths(state.offsets - np.median(state.offsets, axis=1, keepdims=True)))
    return float(state.log_densities.sum() - each * (components + (squares / (squares + _FAR**2)).mean() / 2))


def _best_size(frame: Template, rows: BatchRows, offsets: Array) -> _Fit:
    size = int(np.clip(len(rows.codes) // _ROWS_PER_COMPONENT, 1, _MOST_COMPONENTS))
    fits = [_from_k_means(frame, rows, offsets, size)]
    while len(fits[-1].template.weights) > 1:
        fits.append(_merged(frame, rows, fits[-1].state, _most_alike(fits[-1].template), _STEPS_AFTER_MERGE))
    return max(fits, key=_merit)


def _searched(frame: Template, rows: BatchRows, largest: BatchRows) -> _Fit:
    """From no offsets, from those that centre the batches, and from those that match them to the largest."""
    centred = rows.centring(frame.origin)
    of_largest = _best_size(frame, largest, np.zeros((len(frame.origin), 1))).template
    starts = [np.zeros_like(centred), centred, of_largest.match(rows, threads=1)]
    return max((_best_size(frame, rows, offsets) for offsets in starts), key=_merit)


def _with_clusters(frame: Template, rows: BatchRows, offsets: Array, threads: int | None) -> _Fit:
    """With a component for each cluster that the corrected rows show."""
    rng = np.random.default_rng(0)
    values = rows.less(offsets)
    sample = take_sample(Observations(ArrayTable(values.T)), NO_TRANSFORM, NO_TRANSFORM, 1, rng)
    clusters = make_draft(sample, None, rng, threads).clusters
    drafted = rows._replace(values=values).at(sample.places, 0 * sample.places)
    template, _ = _from_shares(frame, drafted, 0 * offsets[:, :1], indicators(clusters).toarray().T, 1)
    return _Fit(template, template.shared(rows, template.start(rows, offsets), threads))


def _frame(principal: Projection) -> Template:
    """One component at the centre, on the chief principal axes."""
    origin = np.array(principal.centre)
    axes = np.array(principal.axes[:_MOST_AXES]) / principal.scale / np.sqrt(principal.variances[0])
    unit = np.eye(len(axes))[None]
    return Template(origin, axes, np.ones(1), 0 * unit[0, :1], unit, origin[None], np.ones((1, len(origin))))


def find_offsets(
    rows: BatchRows, principal: Projection, n_components: int | None, threads: int | None
) -> tuple[Template, Array]:
    """The mixture, of at most `n_components` if that is given, and the offsets, shaped (column, batch)."""
    frame = _frame(principal)
    sizes = rows.sizes
    few = rows.at(rows.first_places(max(_SEARCHED_ROWS // len(sizes), _SEARCHED_ROWS_EACH)))
    places = rows.firsts[sizes.argmax()] + np.arange(min(sizes.max(), _SEARCHED_ROWS // 2))
    searched = _searched(frame, few, rows.at(places, 0 * places))
    if n_components is None:
        fit = _with_clusters(frame, few, searched.state.offsets, threads)
    else:
        fit = _from_k_means(frame, few, searched.state.offsets, n_components)
    fit = _climbed(fit, few, _LAST_STEPS)
    # Where a few Gaussians do not describe the rows, batches differ by more than offsets. What is left can
    # cut a population in two, and offsets that are fitted to both parts would only part them further.
    is_rough = len(searched.template.weights) == _MOST_COMPONENTS
    while is_rough and (pair := _cut_by_batches(fit)):
        fit = _merged(frame, few, fit.state, pair, _LAST_STEPS // 2)
    template, state = fit
    # On many rows only the offsets move: their errors then match, and the template's own cancel among them.
    return template, template.aligned(rows, state.offsets, threads).offsets
