"""Small dense factorisations that read and write lower triangles only."""

import math

import numpy as np

from fastgmm.kernels.jit import helper, kernel, pasted
from fastgmm.kernels.layout import Array

# Rounding makes any smaller pivot noise, and can make it negative.
_LEAST_PIVOT = 1e-14


@pasted
def cholesky_of(precision_cholesky: Array, k: int, block: int) -> Array:
    """W for one block of component k of one mixture. As in NumPy, an axis of length 1 serves every index."""
    return precision_cholesky[k % precision_cholesky.shape[0], block % precision_cholesky.shape[1]]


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
            out[i, j] = 1.0 if i == j else 0.0
        divide_line(out[i], factor, i)


@kernel
def invert_choleskys(covariances: Array, out: Array) -> None:
    """W for each of a stack of covariances, which are overwritten."""
    for block in range(len(covariances)):
        cholesky(covariances[block])
        invert(covariances[block], out[block])


def precision_cholesky_of(covariances: Array) -> Array:
    """W for each block of covariance."""
    stack = np.array(covariances, np.float64, order="C").reshape(-1, *covariances.shape[-2:])
    out = np.empty_like(stack)
    invert_choleskys(stack, out)
    return out.reshape(covariances.shape)


def diagonals(blocks: Array) -> Array:
    """A view of each block's diagonal, shaped (..., blocks, width)."""
    return np.einsum("...ii->...i", blocks)
