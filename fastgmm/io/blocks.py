"""A column of lists, such as an embedding, is a block of features: `emb` gives `emb_0`, `emb_1` and so on."""

from typing import Any

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.data.levels import as_level


def member_names(name: str, width: int) -> list[str]:
    return [f"{name}_{member}" for member in range(width)]


def block_of(feature: str) -> str:
    """The name of the column that would hold a member of this name."""
    return feature.rpartition("_")[0]


def place_of_feature(name: str, columns: list[str]) -> int:
    return columns.index(name if name in columns else block_of(name))


def _is_list(cell: Any) -> bool:
    return isinstance(cell, list | tuple) or (isinstance(cell, np.ndarray) and cell.ndim == 1)


def stacked(cells: Array, label: str) -> Array | None:
    """A column of lists in memory as a matrix, with NaN for a null or empty one. None if it is not."""
    if cells.ndim == 2:
        return cells
    first = (
        next((cell for cell in cells if _is_list(cell) and len(cell)), None)
        if cells.dtype == object
        else None
    )
    if first is None:
        return None
    matrix = np.full((len(cells), len(first)), np.nan)
    for row, cell in enumerate(cells):
        if not _is_list(cell):
            if as_level(cell) is None:
                continue
            raise ValueError(f"row {row}, {label} holds {cell!r:.40}, but the others hold lists")
        if not len(cell):
            continue
        if len(cell) != len(first):
            raise ValueError(f"row {row}, {label} is a list of {len(cell)}, but others have {len(first)}")
        if any(isinstance(item, str) or _is_list(item) for item in cell[:1]):
            raise ValueError(f"row {row}, {label} holds {cell!r:.40}, which is not a list of numbers")
        matrix[row] = cell
    return matrix
