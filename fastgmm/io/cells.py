"""Turns the cells of an Arrow column into numbers."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastgmm.core.arrays import Array
from fastgmm.io.words import MISSING_WORDS, PLAIN_NUMBER

# Text that is a whole number and nothing more. A code such as 007 is not.
WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")


def is_text(column: Any) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def is_number(kind: Any) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def is_list(kind: Any) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def parse(column: Any, decimal: str) -> tuple[Array, Array]:
    """A column's values, NaN where there is none, and which cells hold something else."""
    if is_number(column.type) or pa.types.is_boolean(column.type):
        return np.asarray(column.cast(pa.float64(), safe=False)), np.zeros(len(column), bool)
    if not is_text(column):
        return np.full(len(column), np.nan), np.asarray(column.is_valid())
    cells = pc.utf8_trim_whitespace(column).fill_null("")
    number = pc.match_substring_regex(cells, f"^{PLAIN_NUMBER.format(re.escape(decimal))}$")
    other = ~np.asarray(number)
    if other.any():
        other &= ~np.asarray(pc.is_in(pc.utf8_lower(cells), pa.array(MISSING_WORDS)))
        cells = pc.if_else(number, cells, None)
    if decimal != ".":
        cells = pc.replace_substring(cells, decimal, ".")
    return np.asarray(cells.cast(pa.float64())), other


def list_lengths(column: Any) -> Array:
    """A null list has none, as an empty one has."""
    return np.asarray(pc.list_value_length(column).fill_null(0))


def parse_lists(column: Any, width: int, label: str, first_row: int) -> Array:
    """Shaped (rows, width), with NaN for a list that is null or empty. Errors count from `first_row`."""
    lengths = list_lengths(column)
    for row in np.flatnonzero((lengths != width) & (lengths > 0))[:1]:
        raise ValueError(
            f"row {first_row + row}, column {label!r} is a list of {lengths[row]}, but others have {width}"
        )
    values = np.full((len(column), width), np.nan)
    values[lengths > 0] = np.asarray(column.flatten().cast(pa.float64(), safe=False)).reshape(-1, width)
    return values
