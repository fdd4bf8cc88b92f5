"""Ranks the ways to replace two neighbouring components by one."""

import numpy as np
from scipy.special import xlogy

from fastgmm.core.arrays import Array, diagonals
from fastgmm.core.parameters import Parameters
from fastgmm.data.rows import Rows
from fastgmm.inference.kernels.entropy import merged_entropies
from fastgmm.inference.search.em import Mode
from fastgmm.inference.search.repairs import Repair, shares_of
from fastgmm.kernels.linalg import precision_cholesky_of
from fastgmm.kernels.tiles import as_tiles
from fastgmm.likelihood.likelihood import Likelihood
from fastgmm.model.model import Model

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


def rank_merges(model: Model, likelihood: Likelihood, rows: Rows, mode: Mode) -> list[Repair]:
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

    pairs = np.array(_neighbouring_pairs(means, precision_cholesky))
    merged_log_weights = np.logaddexp(*log_weights[pairs].T)
    shares = np.exp(log_weights[pairs] - merged_log_weights[:, None])
    merged_means = np.einsum("pk,pkd->pd", shares, means[pairs])
    gaps = np.subtract(*means[pairs.T]).reshape(len(pairs), -1, width)
    between = np.einsum("p,pci,pcj->pcij", shares.prod(axis=1), gaps, gaps)
    blocks = np.einsum("pk,pkcij->pcij", shares, covariances[pairs]) + between
    if model.family.one_variance:
        blocks[:] = blocks.mean(axis=1, keepdims=True)
    choleskys = precision_cholesky_of(blocks)

    # With the labels known, a row gains the choice between the two, and loses the narrower fit.
    widening = np.log(diagonals(choleskys)).sum((1, 2)) - (shares * half_log_precisions[pairs]).sum(axis=1)
    per_row = widening - xlogy(shares, shares).sum(axis=1)
    # They are not known, so the entropy of that choice was never paid.
    few = rows[: _MEMBERSHIP_CELLS // mode.size]
    shares_of_few = as_tiles(shares_of(likelihood, mode.parameters, few), "float32")
    entropies = merged_entropies(shares_of_few, pairs) * len(rows) / len(few)
    gains = mode.counts[pairs].sum(axis=1) * per_row - entropies

    if model.family.one_variance:
        choleskys = choleskys[:, :1]
    merged = Parameters(
        merged_log_weights[:, None], merged_means[:, None], choleskys[:, None], model.family.tied
    )
    return [
        Repair(gains[p], tuple(pairs[p].tolist()), merged.take([p]))
        for p in np.argsort(-gains, kind="stable")
    ]
