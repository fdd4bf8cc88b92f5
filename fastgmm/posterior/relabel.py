"""Undoes label switching, by matching each draw's components to a pivot's."""

import numpy as np

from fastgmm.core.arrays import Array, diagonals
from fastgmm.core.sums import HALF_A_ROW
from fastgmm.kernels.linalg import precision_cholesky_of
from fastgmm.model.prediction import FittedParameters
from fastgmm.posterior.draws import Draws
from fastgmm.posterior.kernels.draws import matching_costs

_BATCH_CELLS = 1 << 20
# Matching K components takes K ** 3 steps. Where they are this many times those that hold rows, or than a
# few, the empty ones are left out of it.
_MOSTLY_EMPTY = 4
_FEW = 50
# Two counts are tied if they differ by less than the root of either. That gap is held between these multiples
# of its sd over draws: six Monte Carlo errors at the target ESS, and what the posterior clearly tells apart.
_TIED_SDS = (0.3, 3.0)
# Even exact counts are tied within this share of the sd with which a count fixes a weight.
_TIED_COUNTS = 0.1


def _best_matches(costs: Array) -> Array:
    """`order[draw, j]`: which of a draw's components takes the pivot's place j."""
    places = costs.argmin(axis=2)
    order = places.argsort(axis=1)
    contested = np.flatnonzero((np.diff(np.sort(places, axis=1)) == 0).any(axis=1))
    if len(contested):
        from scipy.optimize import linear_sum_assignment  # Slow to import, and seldom needed.

        for draw in contested:
            order[draw] = linear_sum_assignment(costs[draw])[1].argsort()
    return order


def _batches(draws: Draws) -> list[tuple[int, slice]]:
    chains, length, components = draws.weights.shape
    size = max(1, _BATCH_CELLS // max(components**2, draws.blocks[0, 0].size))
    return [
        (chain, slice(start, start + size)) for chain in range(chains) for start in range(0, length, size)
    ]


def reorder(draws: Draws, order: Array) -> None:
    """Put each draw's components in this order, in place."""
    for batch in _batches(draws):
        moved = np.flatnonzero((order[batch] != np.arange(order.shape[2])).any(axis=1))
        for array in draws.at(*batch).by_component:
            array[moved] = array[moved[:, None], order[batch][moved]]


def _match_filled(draw: Draws, *pivot: Array) -> Array:
    """The order of one draw, in which only the components that hold rows choose their places."""
    from scipy.optimize import linear_sum_assignment  # Slow to import, and seldom needed.

    filled = np.flatnonzero(draw.occupied)
    blocks = draw.blocks if draw.tied else draw.blocks[filled]
    costs = np.empty((1, len(filled), len(draw.weights)))
    matching_costs(draw.weights[None, filled], draw.means[None, filled], blocks[None], *pivot, costs)
    _, places = linear_sum_assignment(np.nan_to_num(costs[0], nan=1e300, posinf=1e300, neginf=-1e300))
    order = np.full(len(draw.weights), -1)
    order[places] = filled
    order[order < 0] = np.flatnonzero(~draw.occupied)
    return order


def _match(draws: Draws, pivot: FittedParameters) -> Array:
    """The order in which each draw's components are most like the pivot's."""
    weights, means, blocks = pivot
    precision_cholesky = precision_cholesky_of(blocks)
    # One variance may stand for several features.
    sharing = means.shape[1] // (precision_cholesky.shape[1] * precision_cholesky.shape[2])
    constants = np.log(weights + 1e-300) + sharing * np.log(diagonals(precision_cholesky)).sum((1, 2))
    precisions = np.einsum("kcmi,kcmj->kcij", precision_cholesky, precision_cholesky, order="C")
    order = np.empty(draws.weights.shape, np.int32)
    if len(weights) > _MOSTLY_EMPTY * max(_FEW, draws.n_clusters.max()):
        for index in np.ndindex(order.shape[:2]):
            order[index] = _match_filled(draws.at(*index), constants, means, precisions)
        return order
    for batch in _batches(draws):
        costs = np.empty((*order[batch].shape, len(weights)))
        matching_costs(*draws.at(*batch).values, constants, means, precisions, costs)
        order[batch] = _best_matches(np.nan_to_num(costs, nan=1e300, posinf=1e300, neginf=-1e300))
    return order


def alignment(draws: Draws) -> Array:
    """The order of each draw's components in which a label means one component throughout, heaviest first."""
    # After a sweep this is the draw that follows the best. Any good draw will do.
    best = np.unravel_index(draws.log_likelihood.argmax(), draws.log_likelihood.shape)
    # Average a few draws, matched to the best one, into a pivot. Then match every draw to that.
    some = draws.spread_evenly(int(np.clip(4 * _BATCH_CELLS // draws.blocks[0, 0].size, 4, 256))).copy()
    reorder(some.at(None), _match(some.at(None), draws.at(*best).copy().values))
    # One draw is a noisy pivot. Weighting the average keeps an empty component's wild draws out.
    shares = (some.weights + 1e-300) / (some.weights + 1e-300).sum(axis=0)
    block_shares = np.full((len(shares), 1), 1 / len(shares)) if draws.tied else shares
    means = np.einsum("nk,nkd->kd", shares, some.means, order="C")
    blocks = np.einsum("nk,nkcij->kcij", block_shares, some.blocks, order="C")
    pivot = FittedParameters(some.weights.mean(axis=0), means, blocks)
    order = _match(draws, pivot)
    return order[..., _heaviest_first(draws, order, means, pivot.variances)]


def order_as_labelled(draws: Draws) -> Array:
    """As `alignment`, where labels cannot switch."""
    order = np.argsort(-draws.counts.mean(axis=(0, 1)), kind="stable").astype(np.int32)
    return np.tile(order, (*draws.weights.shape[:2], 1))


def _heaviest_first(draws: Draws, order: Array, means: Array, variances: Array) -> Array:
    """The aligned components by decreasing size. Those too close for the draws to rank go by position."""
    counts = np.take_along_axis(draws.counts, order, axis=2).reshape(-1, len(means))
    # Counts vary less over draws than weights do, and not at all for clusters that are apart.
    mean_counts = counts.mean(axis=0)
    by_size = np.argsort(-mean_counts, kind="stable")
    noise = np.diff(counts[:, by_size], axis=1).std(axis=0)
    lighter = mean_counts[by_size][1:]
    tolerance = np.clip(np.sqrt(lighter), _TIED_SDS[0] * noise, _TIED_SDS[1] * noise)
    clear = -np.diff(mean_counts[by_size]) > tolerance + _TIED_COUNTS * np.sqrt(lighter)
    ranks = np.empty(len(mean_counts), int)
    ranks[by_size] = np.searchsorted(np.flatnonzero(clear), np.arange(len(by_size)))  # Clear gaps before it.

    # Along any one axis, clusters often lie level. Along a direction with irrational slopes they seldom do.
    shares = (mean_counts + 1e-300) / (mean_counts + 1e-300).sum()
    spread = np.sqrt(shares @ (variances + (means - shares @ means) ** 2))
    direction = (np.arange(means.shape[1]) + np.pi) ** -1.5  # The power lets the first column lead.
    positions = (means - shares @ means) / spread @ direction
    return np.lexsort([positions, mean_counts < HALF_A_ROW, ranks])


def match_init(init: dict[str, list[list[float]]], fitted: FittedParameters) -> Array:
    """For each component of the user's start, the fitted one that it is most like; -1 if none is left."""
    from scipy.optimize import linear_sum_assignment  # Slow to import, and seldom needed.

    means, variances = (np.array(init[name])[:, None] for name in ("means", "variances"))
    fitted_variances = fitted.variances
    # The squared Wasserstein distance, without correlations, in units of each column's typical variance.
    distances = (means - fitted.means) ** 2 + (np.sqrt(variances) - np.sqrt(fitted_variances)) ** 2
    given, found = linear_sum_assignment((distances / (fitted.weights @ fitted_variances)).sum(axis=2))
    order = np.full(len(means), -1)
    order[given] = found
    return order
