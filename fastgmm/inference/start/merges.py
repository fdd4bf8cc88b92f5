"""Ranks the ways to replace two neighbouring components by one."""

import numpy as np
from scipy.special import xlogy

from fastgmm.data.rows import Rows
from fastgmm.engines.engine import Engine
from fastgmm.inference.start.em import Mode
from fastgmm.inference.start.repairs import Repair, shares_of
from fastgmm.kernels.layout import Array
from fastgmm.kernels.linalg import diagonals, precision_cholesky_of
from fastgmm.kernels.parameters import Parameters
from fastgmm.model.model import Model
from fastgmm.posterior.merging import merged_entropy

_NEIGHBOURS = 3  # Of each component. A merge with one further away loses more.
_MEMBERSHIP_CELLS = 1 << 21  # To bound memory.


def _neighbouring_pairs(means: Array, precision_cholesky: Array) -> list[tuple[int, int]]:
    """Each component with its nearest others, by its own covariance."""
    pairs = set()
    for k, cholesky in enumerate(precision_cholesky):
        gaps = (means - means[k]).reshape(len(means), -1, cholesky.shape[-1])
        distances = np.square(np.einsum("cij,kcj->kci", cholesky, gaps)).sum((1, 2))
        nearest = distances.argsort()[: _NEIGHBOURS + 1].tolist()
        pairs |= {(min(k, j), max(k, j)) for j in nearest if j != k}
    return sorted(pairs)


def rank_merges(model: Model, engine: Engine, rows: Rows, mode: Mode) -> list[Repair]:
    """Merges that keep the pair's mean and covariance, with EM's bound on what each loses; the best first.

    `mode.counts` must be those of `rows`.
    """
    log_weights = mode.parameters.log_weights[0]
    means = mode.parameters.means[0]
    precision_cholesky = mode.parameters.each_cholesky()[0]
    width = mode.parameters.width
    factors = np.linalg.inv(precision_cholesky)
    covariances = factors @ factors.swapaxes(-1, -2)
    half_log_precisions = np.log(diagonals(precision_cholesky)).sum((1, 2))

    few = rows[: _MEMBERSHIP_CELLS // mode.size]
    memberships = shares_of(engine, mode.parameters, few)
    merges = []
    for pair in map(list, _neighbouring_pairs(means, precision_cholesky)):
        log_weight = np.logaddexp(*log_weights[pair])
        shares = np.exp(log_weights[pair] - log_weight)
        gap = (means[pair[0]] - means[pair[1]]).reshape(-1, width)
        within = np.einsum("k,kcij->cij", shares, covariances[pair])
        blocks = within + shares.prod() * gap[:, :, None] * gap[:, None, :]
        if model.family.one_variance:
            blocks[:] = blocks.mean()
        cholesky = precision_cholesky_of(blocks)

        # With the labels known, a row gains the choice between the two, and loses the narrower fit.
        widening = np.log(diagonals(cholesky)).sum() - shares @ half_log_precisions[pair]
        per_row = widening - xlogy(shares, shares).sum()
        # They are not known, so the entropy of that choice was never paid.
        entropy = merged_entropy(*memberships[pair]) * len(rows) / len(few)
        gain = mode.counts[pair].sum() * per_row - entropy

        if model.family.one_variance:
            cholesky = cholesky[:1]
        mean = shares @ means[pair]
        merged = Parameters(
            np.array([[log_weight]]), mean[None, None], cholesky[None, None], model.family.tied
        )
        merges.append(Repair(gain, tuple(pair), merged))
    return sorted(merges, key=lambda merge: -merge.gain)
