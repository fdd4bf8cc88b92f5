"""Gives the columns of a text file their types, for Parquet output. A cell keeps its value, or stays text."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastgmm.io.cells import parse
from fastgmm.io.source import Source

# From the narrowest. A column takes the last of these that any of its batches needs.
_TYPES = (pa.null(), pa.int64(), pa.float64(), pa.string())
_CODE = r"^(-?0\d|\+\d+$)"  # Postcodes and telephone numbers would lose their first character.
_WHOLE = r"^-?\d+$"


def _numbers_as_text(column: Any, values: Any) -> Any:
    """Null where a cell is missing."""
    return pc.if_else(np.isnan(values), None, pc.utf8_trim_whitespace(column))


def _narrowest_type(column: Any, decimal: str, is_feature: bool) -> Any:
    values, is_word = parse(column, decimal)
    numbers = _numbers_as_text(column, values).drop_null()
    if is_word.any() or (not is_feature and pc.any(pc.match_substring_regex(numbers, _CODE)).as_py()):
        return pa.string()
    if not len(numbers):
        return pa.null()
    if not pc.all(pc.match_substring_regex(numbers, _WHOLE)).as_py():
        return pa.float64()
    try:
        return numbers.cast(pa.int64()).type
    except pa.ArrowInvalid:
        return pa.float64() if is_feature else pa.string()


def column_types(source: Source, features: Collection[int]) -> list[Any]:
    """From every row. `features` are the places of columns that were fitted, which are numbers."""
    types = [pa.null()] * len(source.names)
    for batch in source.batches():
        for place, column in enumerate(batch.columns):
            if types[place] != pa.string() and pa.types.is_string(column.type):
                needed = _narrowest_type(column, source.decimal, place in features)
                types[place] = max(types[place], needed, key=_TYPES.index)
    return types


def as_type(column: Any, kind: Any, decimal: str) -> Any:
    """A column of text, as the type that `column_types` found for it."""
    if kind not in (pa.int64(), pa.float64()):
        return column
    values, _ = parse(column, decimal)
    if kind == pa.float64():
        return pa.array(values, from_pandas=True)  # NaN becomes null.
    return _numbers_as_text(column, values).cast(kind)
