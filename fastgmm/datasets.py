"""Simulated data."""

from typing import Any

import numpy as np

from fastgmm.kernels.layout import Array
from fastgmm.model.mixture import Mixture


def toy(n: int = 500, rng: Any = None) -> tuple[Array, Array]:
    """The data of Edward's tutorial, and each row's true component."""
    return Mixture([0.4, 0.6], [[1, 1], [-1, -1]], np.full((2, 2), 0.1), "diag").sample(n, rng)
