"""Linear algebra on the curvature's matrices. Unlike BLAS's, its results cannot depend on any threads."""

import math

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.kernels.jit import kernel
from fastgmm.kernels.linalg import add_multiple, dot, invert

_ROWS_IN_CACHE = 16  # Of a product, which share each read of the right-hand matrix.


@kernel
def _add_product(left: Array, right: Array, out: Array) -> None:
    for m in range(len(right)):
        line = right[m]
        start = 0
        stop = len(line)
        while start < stop and line[start] == 0:
            start += 1
        while start < stop and line[stop - 1] == 0:
            stop -= 1
        for i in range(len(left)):
            if left[i, m] != 0:
                add_multiple(out[i], left[i, m], line, start, stop)


def product(left: Array, right: Array) -> Array:
    """A matrix product that skips the zeros of `left`, and those at the ends of the rows of `right`."""
    out = np.zeros((len(left), right.shape[1]))
    right = np.ascontiguousarray(right)
    for start in range(0, len(left), _ROWS_IN_CACHE):
        rows = slice(start, start + _ROWS_IN_CACHE)
        _add_product(np.ascontiguousarray(left[rows]), right, out[rows])
    return out


@kernel
def _factor(matrix: Array, damping: float, out: Array) -> bool:
    for i in range(len(matrix)):
        for j in range(i):
            out[i, j] = (matrix[i, j] - dot(out[i], out[j], j)) / out[j, j]
        pivot = matrix[i, i] + damping - dot(out[i], out[i], i)
        if not pivot > 0:
            return False
        out[i, i] = math.sqrt(pivot)
    return True


def cholesky_or_none(matrix: Array, damping: float) -> Array | None:
    """The lower factor of a matrix with `damping` added to its diagonal, if that is positive definite."""
    out = np.zeros(matrix.shape)
    return out if _factor(np.ascontiguousarray(matrix), damping, out) else None


@kernel
def _invert(factor: Array, out: Array) -> None:
    invert(factor, out)


def inverse_triangle(factor: Array) -> Array:
    out = np.empty(factor.shape)
    _invert(np.ascontiguousarray(factor), out)
    return out
