"""Any library's column, or an Arrow table, as a NumPy array that has lost nothing."""

from typing import Any

import numpy as np

from fastgmm.core.arrays import Array


def to_numpy(column: Any) -> Array:
    """As `np.asarray`, which would drop time zones, and give a null in a dictionary its last category."""
    is_arrow = type(column).__module__.startswith("pyarrow.")
    if is_arrow and hasattr(column, "column_names"):
        return np.column_stack(list(map(to_numpy, column.columns)))
    if is_arrow and hasattr(column, "type"):
        if hasattr(column.type, "index_type"):
            column = column.cast(column.type.value_type)
        if getattr(column.type, "tz", None):
            return np.array(column.to_pylist(), object)
    if getattr(getattr(column, "dtype", None), "time_zone", None):  # In Polars.
        return np.array(column.to_list(), object)
    return np.asarray(column)
