"""The criticism step of Edward's tutorial, which leaves the weights out."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastgmm.errors import check_count
from fastgmm.kernels.layout import Array
from fastgmm.kernels.prediction import LOG_MEAN
from fastgmm.posterior.posterior import Posterior, check_posterior


def _per_row(posterior: Posterior, X: Any, draws: int, pick: Callable[[Array], Array]) -> Array:
    some = check_posterior(posterior).trace.spread_evenly(check_count("draws", draws))
    scorers = []
    for k in range(some.weights.shape[1]):
        blocks = some.blocks[:, [k % some.blocks.shape[1]]]
        alone = some._replace(weights=np.ones((len(blocks), 1)), means=some.means[:, [k]], blocks=blocks)
        scorers.append(posterior.scorer(alone))

    def matrix(values: Array) -> Array:
        return pick(np.column_stack([scorer.score(values.copy(), False)[LOG_MEAN] for scorer in scorers]))

    return posterior.table(X).per_row(matrix, len(scorers))


def log_likelihoods(posterior: Posterior, X: Any, *, draws: int = 100) -> Array:
    """Each row's log density under each component alone, averaged over draws: (N, K)."""
    return _per_row(posterior, X, draws, lambda matrix: matrix)


def most_likely_components(posterior: Posterior, X: Any, *, draws: int = 100) -> Array:
    """The argmax of each row of `log_likelihoods`, without holding that matrix."""
    return _per_row(posterior, X, draws, lambda matrix: matrix.argmax(axis=1))
