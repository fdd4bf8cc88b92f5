"""The probit x of a positive number r, for which r = -log Phi(-x).

If r is a standard exponential, x is a standard normal. For large r, x is about the root of 2 r, which evens
the variance of a count. So a Gamma of any shape from 1 up has a nearly Gaussian probit.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import erfcx, log_ndtr, ndtri_exp

from fastgmm.core.arrays import Array

# Below these, r equals Phi(x) to float64's precision. That form does not underflow.
_FAR_PROBIT = -8.5
_FAR_LOG = float(log_ndtr(_FAR_PROBIT))


def of_log(logs: Array) -> Array:
    """From log r."""
    is_outlier = logs < _FAR_LOG
    return np.where(is_outlier, 1, -1) * ndtri_exp(np.where(is_outlier, logs, -np.exp(logs)))


def to_log(probits: Array) -> Array:
    """The inverse of `of_log`."""
    logs = log_ndtr(np.where(probits < _FAR_PROBIT, probits, -probits))
    return np.log(-logs, out=logs, where=probits >= _FAR_PROBIT)


class Slopes(NamedTuple):
    value: Array  # Of log r in x.
    of_log: Array  # Of the log of that.


def slopes(probits: Array) -> Slopes:
    is_outlier = probits < _FAR_PROBIT
    # The normal's hazard is the slope of r. Far out, its mirror image is the slope of log Phi(x).
    hazard = np.sqrt(2 / np.pi) / erfcx(np.where(is_outlier, -probits, probits) / np.sqrt(2))
    value = hazard / np.where(is_outlier, 1, -log_ndtr(-probits))
    return Slopes(value, np.where(is_outlier, 0, hazard) - probits - value)
