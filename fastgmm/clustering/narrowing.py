"""Brings rows of any width and units to a few axes, on which matrices of their covariance stay small."""

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.data.projection import find_projection

_MOST_AXES = 60


def narrowing(values: Array) -> Array:
    """The matrix that takes complete feature-major values, less their mean, to those axes."""
    sds = values.std(axis=1)
    sds[sds == 0] = 1
    if len(values) <= _MOST_AXES:
        return np.diag(1 / sds)
    return np.array(find_projection(values, sds, None, _MOST_AXES).axes) / sds
