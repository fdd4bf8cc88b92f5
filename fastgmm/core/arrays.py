"""The type of an array, and a view that many layers take of one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def diagonals(blocks: Array) -> Array:
    """A view of each block's diagonal, shaped (..., blocks, width)."""
    return np.einsum("...ii->...i", blocks)


UNCLEAR = -1  # In an array of labels: one that is yet to be found.
