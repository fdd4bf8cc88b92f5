"""Simulated data."""

from typing import Any

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.model.mixture import Mixture


def toy(n: int = 500, rng: Any = None) -> tuple[Array, Array]:
    """Simulate the data of Edward's tutorial: two round clusters, at (1, 1) and (-1, -1).

    Parameters
    ----------
    n : int, default 500
        How many rows.
    rng : int, numpy.random.Generator or None, default None
        A seed makes the result repeatable.

    Returns
    -------
    rows : ndarray of shape (n, 2)
    labels : ndarray of shape (n,)
        The true component of each row.

    Examples
    --------
    >>> import fastgmm
    >>> rows, labels = fastgmm.datasets.toy(100, rng=0)
    >>> rows.shape
    (100, 2)
    """
    return Mixture([0.4, 0.6], [[1, 1], [-1, -1]], np.full((2, 2), 0.1), "diag").sample(n, rng)
