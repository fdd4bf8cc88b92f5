"""The array layouts that kernels share with their callers.

Rows lie in tiles of shape (lines, TILE), so that a vector lane is a row. A tile has a line for each feature,
and then a line of spreads for each column in `Terms.piled`.

`kernels.parameters` describes what a pass takes, and `kernels.sums` what it returns.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

TILE = 256
CACHE_LINE = 64  # In bytes.
# Expected counts are fractions. A component or the background holds rows if its count rounds to 1 or more.
HALF_A_ROW = 0.5
# Scratch lines are padded so that they fall in different cache sets.
PITCH = TILE + 16

# The places in one component's sums. The first two are of the whole mixture, and add up over components.
LOG_LIKELIHOOD = 0
FAR = 1  # Rows in the background.
COUNT = 2
SCALE = 3  # The sum of its rows' precision scales (see `kernels.radial`). For a Gaussian, it is the count.
FIRST = 4  # Then come D first moments, the second as (blocks, width, width), and D counts of missing cells.


def _aligned(shape: tuple[int, ...], dtype: Any, allocate: Any) -> Array:
    """An array that starts on a cache line; a vector that straddles two costs two loads."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = allocate(size + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    return _aligned(shape, dtype, np.zeros)


def empty_tiles(count: int, lines: int, dtype: Any) -> Array:
    return _aligned((count, lines, TILE), dtype, np.empty)
