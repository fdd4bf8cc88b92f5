"""Small dense factorisations that read and write lower triangles only."""

import math

from fastgmm.kernels.jit import helper, kernel
from fastgmm.kernels.layout import Array

# Rounding makes any smaller pivot noise, and can make it negative.
_LEAST_PIVOT = 1e-14


@helper
def cholesky(matrix: Array) -> None:
    """Replace a positive semi-definite matrix by its factor."""
    for i in range(len(matrix)):
        least = _LEAST_PIVOT * abs(matrix[i, i]) + 1e-307
        for j in range(i + 1):
            rest = matrix[i, j]
            for m in range(j):
                rest -= matrix[i, m] * matrix[j, m]
            if j < i:
                matrix[i, j] = rest / matrix[j, j]
            else:
                matrix[i, i] = math.sqrt(rest if rest > least else least)


@helper
def divide_line(line: Array, factor: Array, last: int) -> None:
    """Replace a row vector, zero past `last`, by itself times the inverse of `factor`."""
    for back in range(last + 1):
        m = last - back
        line[m] = entry = line[m] / factor[m, m]
        for j in range(m):
            line[j] -= entry * factor[m, j]


@helper
def invert(factor: Array, out: Array) -> None:
    for i in range(len(factor)):
        for j in range(len(factor)):
            out[i, j] = i == j
        divide_line(out[i], factor, i)


@kernel
def invert_choleskys(covariances: Array, out: Array) -> None:
    """W for each of a stack of covariances, which are overwritten."""
    for block in range(len(covariances)):
        cholesky(covariances[block])
        invert(covariances[block], out[block])
