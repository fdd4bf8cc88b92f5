"""Ranks the ways to replace two neighbouring components by one."""

import numpy as np
from scipy.special import xlogy

from fastgmm.data.rows import Rows
from fastgmm.engines.engine import Engine
from fastgmm.inference.start.em import Mode
from fastgmm.inference.start.repairs import Repair, shares_of
from fastgmm.kernels.layout import Array, Parameters
from fastgmm.model.family import diagonals, factor_roots
from fastgmm.model.model import Model
from fastgmm.posterior.merging import merged_entropy

_NEIGHBOURS = 3  # Of each component. A merge with one further away loses more.
_MEMBERSHIP_CELLS = 1 << 21  # To bound memory.


def _neighbouring_pairs(means: Array, roots: Array) -> list[tuple[int, int]]:
    """Each component with its nearest others, by its own covariance."""
    pairs = set()
    for k, root in enumerate(roots):
        gaps = (means - means[k]).reshape(len(means), -1, root.shape[-1])
        distances = np.square(np.einsum("cij,kcj->kci", root, gaps)).sum((1, 2))
        nearest = distances.argsort()[: _NEIGHBOURS + 1].tolist()
        pairs |= {(min(k, j), max(k, j)) for j in nearest if j != k}
    return sorted(pairs)


def rank_merges(model: Model, engine: Engine, rows: Rows, mode: Mode) -> list[Repair]:
    """Merges that keep the pair's mean and covariance, with EM's bound on what each loses; the best first.

    `mode.counts` must be those of `rows`.
    """
    log_weights, means, roots = (part[0] for part in mode.parameters)
    size, features = means.shape
    width = roots.shape[-1]
    roots = np.broadcast_to(roots, (size, features // width, width, width))
    factors = np.linalg.inv(roots)
    covariances = factors @ factors.swapaxes(-1, -2)
    half_log_precisions = np.log(diagonals(roots)).sum((1, 2))

    few = rows[: _MEMBERSHIP_CELLS // size]
    memberships = shares_of(engine, mode.parameters, few)
    merges = []
    for pair in map(list, _neighbouring_pairs(means, roots)):
        log_weight = np.logaddexp(*log_weights[pair])
        shares = np.exp(log_weights[pair] - log_weight)
        gap = (means[pair[0]] - means[pair[1]]).reshape(-1, width)
        within = np.einsum("k,kcij->cij", shares, covariances[pair])
        blocks = within + shares.prod() * gap[:, :, None] * gap[:, None, :]
        if model.family.tied_across_features:
            blocks[:] = blocks.mean()
        root = factor_roots(blocks)

        # With the labels known, a row gains the choice between the two, and loses the narrower fit.
        widening = np.log(diagonals(root)).sum() - shares @ half_log_precisions[pair]
        per_row = widening - xlogy(shares, shares).sum()
        # They are not known, so the entropy of that choice was never paid.
        entropy = merged_entropy(*memberships[pair]) * len(rows) / len(few)
        gain = mode.counts[pair].sum() * per_row - entropy

        root = root[: mode.parameters.roots.shape[2]]
        merged = Parameters(np.array([[log_weight]]), (shares @ means[pair])[None, None], root[None, None])
        merges.append(Repair(gain, tuple(pair), merged))
    return sorted(merges, key=lambda merge: -merge.gain)
