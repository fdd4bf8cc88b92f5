"""Small dense factorisations that read and write lower triangles only."""

import math

import numpy as np
from numpy import uint64

from fastgmm.core.arrays import Array
from fastgmm.kernels.jit import helper, inlined, kernel, pasted
from fastgmm.kernels.vector import NARROW, fill_narrow, fma, item, load_narrow, store, total

# Rounding makes any smaller pivot noise, and can make it negative.
_LEAST_PIVOT = 1e-14


@pasted
def cholesky_of(precision_cholesky: Array, k: int, block: int) -> Array:
    """W for one block of component k of one mixture. As in NumPy, an axis of length 1 serves every index."""
    return precision_cholesky[k % precision_cholesky.shape[0], block % precision_cholesky.shape[1]]


@inlined
def dot(a: Array, b: Array, length: int) -> float:
    """Of the first `length` entries."""
    whole = length // NARROW * NARROW
    result = 0.0
    if whole:
        running = fill_narrow(0.0)
        for part in range(length // NARROW):
            running = fma(load_narrow(a, part * NARROW), load_narrow(b, part * NARROW), running)
        result = total(running)
    for m in range(whole, length):
        result += item(a, m) * item(b, m)
    return result


@inlined
def add_multiple(line: Array, factor: float, other: Array, start: int, stop: int) -> None:
    """Add `factor` times `other` to `line`, from `start` to `stop`."""
    parts = (stop - start) // NARROW
    for part in range(parts):
        j = start + part * NARROW
        store(line, j, fma(load_narrow(other, j), factor, load_narrow(line, j)))
    for j in range(start + parts * NARROW, stop):
        line[uint64(j)] += factor * item(other, j)


@helper
def cholesky(matrix: Array) -> None:
    """Replace a positive semi-definite matrix by its factor."""
    for j in range(len(matrix)):
        least = _LEAST_PIVOT * abs(matrix[j, j]) + 1e-307
        pivot = matrix[j, j] - dot(matrix[j], matrix[j], j)
        matrix[j, j] = math.sqrt(pivot if pivot > least else least)
        # A column's entries do not wait for each other, as a row's would.
        for i in range(j + 1, len(matrix)):
            matrix[i, j] = (matrix[i, j] - dot(matrix[i], matrix[j], j)) / matrix[j, j]


@helper
def divide_line(line: Array, factor: Array, last: int) -> None:
    """Replace a row vector, zero past `last`, by itself times the inverse of `factor`."""
    for back in range(last + 1):
        m = last - back
        line[m] /= factor[m, m]
        add_multiple(line, -line[m], factor[m], 0, m)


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
