"""log(sum(exp(a))) along any axes."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike

from fastgmm.core.arrays import Array
from fastgmm.kernels.driver import share_out
from fastgmm.kernels.elementary import LOG2E, exp2
from fastgmm.kernels.jit import kernel
from fastgmm.kernels.scratch import zeros
from fastgmm.kernels.tiles import PITCH, TILE
from fastgmm.kernels.vector import fill, item, lanes, load, maximum, store, where_less

_SEGMENT = 64  # A longer axis is reduced in rounds, so that every shape fills the lanes.
_PARALLEL_FROM = 1 << 18


@kernel
def _reduce_segments(values: Array, length: int, inner: int, out: Array, start: int, stop: int) -> None:
    """Reduce flat (outer, length, inner) values to flat (outer, segments, inner). Lanes are segments."""
    segments = (length + _SEGMENT - 1) // _SEGMENT
    depth = length if length < _SEGMENT else _SEGMENT
    terms = zeros((depth, PITCH), out)
    lines = zeros((3, PITCH), out)
    floor = fill(out, -125.0 if out.itemsize == 4 else -1021.0)
    for tile in range(start, stop):
        first = tile * TILE
        count = TILE if first + TILE < len(out) else len(out) - first
        outer = first // inner // segments
        segment = first // inner % segments
        place = first % inner
        for lane in range(count):
            origin = (outer * length + segment * _SEGMENT) * inner + place
            left = length - segment * _SEGMENT
            for j in range(depth):
                terms[j, lane] = item(values, origin + j * inner) if j < left else -math.inf
            place += 1
            if place == inner:
                place = 0
                segment = segment + 1
                if segment == segments:
                    segment = 0
                    outer = outer + 1
        for vector in range((count + lanes(out) - 1) // lanes(out)):
            row = vector * lanes(out)
            top = fill(out, -math.inf)
            for j in range(depth):
                top = maximum(load(terms, (j, row)), top)
            # Terms at the top are counted apart, so that log1p keeps what the small ones add.
            ties = fill(out, -1.0)
            rest = fill(out, 0.0)
            for j in range(depth):
                term = load(terms, (j, row))
                rest += where_less(term, top, exp2((term - top) * LOG2E, floor), 0.0)
                # The inner choice is 1 for any number and NaN for NaN.
                ties += where_less(
                    term, top, 0.0, where_less(term, 1.0, 1.0, where_less(0.0, term, 1.0, term))
                )
            store(lines, (0, row), top)
            store(lines, (1, row), ties + rest)
        for lane in range(count):
            out[first + lane] = lines[0, lane] + math.log1p(lines[1, lane])


def _reduce_round(values: Array, length: int, inner: int) -> Array:
    out = np.empty(values.size // length * -(-length // _SEGMENT), values.dtype)
    tiles = -(-out.size // TILE)
    values = values.view()
    values.flags.writeable = False  # One signature serves writable and read-only input.
    threads = None if values.size >= _PARALLEL_FROM else 1
    share_out(_reduce_segments, (values, length, inner, out), tiles, threads)
    return out


def logsumexp(a: ArrayLike, axis: int | tuple[int, ...] | None = None, *, keepdims: bool = False) -> Any:
    """Return log(sum(exp(a))) over `axis` without overflow, as `scipy.special.logsumexp` does.

    Parameters
    ----------
    a : array-like
        Real numbers.
    axis : int or tuple of int, optional
        By default, all axes.
    keepdims : bool, default False
        Whether the summed axes stay, with a length of 1.

    Returns
    -------
    float or ndarray
        float32 stays float32; every other real type gives float64.

    Examples
    --------
    >>> import fastgmm
    >>> round(float(fastgmm.logsumexp([1000.0, 1000.0])), 3)
    1000.693
    """
    array = np.atleast_1d(a)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"logsumexp needs real numbers, not {array.dtype}")
    dtype = np.float32 if array.dtype.type is np.float32 else np.float64
    axes = sorted(normalize_axis_tuple(range(array.ndim) if axis is None else axis, array.ndim))
    shape = [
        1 if place in axes else size
        for place, size in enumerate(array.shape)
        if keepdims or place not in axes
    ]
    if array.size == 0:
        return np.full(shape, -np.inf, dtype)[()]
    length = math.prod(array.shape[place] for place in axes)
    if len(axes) == 1:
        inner = math.prod(array.shape[axes[0] + 1 :])
    else:
        array = np.moveaxis(array, axes, range(-len(axes), 0))
        inner = 1
    values = _reduce_round(np.require(array, dtype, ["C", "A"]).reshape(-1), length, inner)
    while (length := -(-length // _SEGMENT)) > 1:
        values = _reduce_round(values, length, inner)
    return values.reshape(shape)[()]
