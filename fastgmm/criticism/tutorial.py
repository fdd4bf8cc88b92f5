"""The criticism step of Edward's tutorial, which leaves the weights out."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastgmm.api.posterior import Posterior, check_posterior
from fastgmm.core.arrays import Array
from fastgmm.errors import check_count
from fastgmm.model.family import each_block
from fastgmm.model.prediction import FittedParameters


def _per_row(posterior: Posterior, X: Any, batch: Any, draws: int, pick: Callable[[Array], Array]) -> Array:
    some = check_posterior(posterior).aligned.spread_evenly(check_count("draws", draws))
    n_draws, components = some.weights.shape
    blocks = each_block(some.blocks, components)
    scorers = [
        posterior.predictor.scorer(
            FittedParameters(np.ones((n_draws, 1)), some.means[:, [k]], blocks[:, [k]])
        )
        for k in range(components)
    ]

    def matrix(values: Array) -> Array:
        columns = [scorer.score(values.copy(), memberships=False).mean_log_density for scorer in scorers]
        return pick(np.column_stack(columns))

    return posterior.predictor.table(X, batch=batch).per_row(matrix, components)


def log_likelihoods(posterior: Posterior, X: Any, *, batch: Any = None, draws: int = 100) -> Array:
    """Each row's log density under each component alone, averaged over draws.

    Parameters
    ----------
    posterior : Posterior
        The fit.
    X : array-like, table or path, shape (n_rows, n_features)
        Rows in your own units, in any form that `fastgmm.sample` takes. Named columns are matched by name.
    batch : array-like of shape (n_rows,), str, mapping or bool, optional
        After a fit with batches: each row's, as in `Posterior.predict`.
    draws : int, default 100
        How many evenly spaced draws to average over.

    Returns
    -------
    ndarray of shape (n_rows, K)

    Examples
    --------
    >>> import fastgmm
    >>> X, _ = fastgmm.datasets.toy(500, rng=0)
    >>> fastgmm.log_likelihoods(fastgmm.sample(X, 2, rng=0), X).shape
    (500, 2)
    """
    return _per_row(posterior, X, batch, draws, lambda matrix: matrix)


def most_likely_components(posterior: Posterior, X: Any, *, batch: Any = None, draws: int = 100) -> Array:
    """The argmax of each row of `log_likelihoods`, without holding that matrix.

    It leaves the weights out, as the tutorial does. `Posterior.predict` is the better classifier.

    Parameters
    ----------
    posterior : Posterior
        The fit.
    X : array-like, table or path, shape (n_rows, n_features)
        Rows in your own units, in any form that `fastgmm.sample` takes. Named columns are matched by name.
    batch : array-like of shape (n_rows,), str, mapping or bool, optional
        After a fit with batches: each row's, as in `Posterior.predict`.
    draws : int, default 100
        How many evenly spaced draws to average over.

    Returns
    -------
    ndarray of shape (n_rows,)

    Examples
    --------
    >>> import fastgmm
    >>> X, _ = fastgmm.datasets.toy(500, rng=0)
    >>> fastgmm.most_likely_components(fastgmm.sample(X, 2, rng=0), [[-1, -1], [1, 1]]).tolist()
    [0, 1]
    """
    return _per_row(posterior, X, batch, draws, lambda matrix: matrix.argmax(axis=1))
