"""Undoes label switching, by matching each draw's components to a pivot's."""

import numpy as np

from fastgmm.kernels.draws import matching_costs
from fastgmm.kernels.layout import Array
from fastgmm.model.family import diagonals, factor_roots
from fastgmm.posterior.trace import Draws

_BATCH_CELLS = 1 << 20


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


def _reorder(draws: Draws, order: Array) -> None:
    """Permute, in place, draws that lie along one axis."""
    moved = np.flatnonzero((order != np.arange(order.shape[1])).any(axis=1))
    for part in draws[:4]:
        if part.shape[1] > 1:
            part[moved] = part[moved[:, None], order[moved]]


def _batches(draws: Draws) -> list[Draws]:
    chains, length, components = draws.weights.shape
    size = max(1, _BATCH_CELLS // max(components**2, draws.blocks[0, 0].size))
    return [
        draws.at(chain, slice(start, start + size))
        for chain in range(chains)
        for start in range(0, length, size)
    ]


def _match(draws: Draws, weights: Array, means: Array, blocks: Array) -> None:
    roots = factor_roots(blocks)
    sharing = means.shape[1] // (roots.shape[1] * roots.shape[2])
    constants = np.log(weights + 1e-300) + sharing * np.log(diagonals(roots)).sum((1, 2))
    precisions = np.einsum("kcmi,kcmj->kcij", roots, roots, order="C")
    for batch in _batches(draws):
        costs = np.empty((*batch.weights.shape, len(weights)))
        matching_costs(*batch[:3], constants, means, precisions, costs)
        _reorder(batch, _best_matches(np.nan_to_num(costs, nan=1e300, posinf=1e300, neginf=-1e300)))


def align(draws: Draws) -> None:
    """Relabel in place, so that a label means one component throughout, heaviest first."""
    best = np.unravel_index(draws.log_likelihood.argmax(), draws.log_likelihood.shape)
    _match(draws, *draws.at(*best).copy()[:3])
    # One draw is a noisy pivot. Weighting the average keeps an empty component's wild draws out.
    some = draws.spread_evenly(int(np.clip(4 * _BATCH_CELLS // draws.blocks[0, 0].size, 4, 256)))
    shares = (some.weights + 1e-300) / (some.weights + 1e-300).sum(axis=0)
    block_shares = shares if some.blocks.shape[1] > 1 else np.full((len(shares), 1), 1 / len(shares))
    means = np.einsum("nk,nkd->kd", shares, some.means, order="C")
    _match(draws, some.weights.mean(axis=0), means, np.einsum("nk,nkcij->kcij", block_shares, some.blocks))
    order = np.argsort(-draws.weights.mean(axis=(0, 1)), kind="stable")
    for batch in _batches(draws):
        _reorder(batch, np.broadcast_to(order, batch.weights.shape))
