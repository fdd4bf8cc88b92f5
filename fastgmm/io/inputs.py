"""Turns whatever users pass as X into a table."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastgmm.data.dask_table import DaskTable
from fastgmm.data.encoding import Encoding
from fastgmm.data.measurement import settle_errors
from fastgmm.data.projection import projected
from fastgmm.data.table import ArrayTable, Table, choose_named, frame_columns
from fastgmm.data.transform import transformed
from fastgmm.errors import import_extra
from fastgmm.io.formats import Format, format_of, map_npy
from fastgmm.io.parquet import ParquetTable
from fastgmm.kernels.layout import Array


def _numeric(values: Array, label: str) -> Array:
    """One column as real numbers, or an error that names its first cell that is not one."""
    if values.dtype.kind in "biuf":
        return values
    if values.dtype.kind not in "OUST":
        raise TypeError(f"{label} has type {values.dtype}; only real numbers can be clustered")
    missing = getattr(sys.modules.get("pandas"), "NA", None)
    numbers = np.full(len(values), np.nan)
    text = []
    for row, cell in enumerate(values.tolist()):
        if cell is None or cell is missing:
            continue
        try:
            numbers[row] = float(cell)
        except (TypeError, ValueError, OverflowError):
            raise ValueError(
                f"row {row}, {label} holds {cell!r:.40}, which is text or not a real number"
            ) from None
        if isinstance(cell, str | bytes):
            text.append((row, cell))
    if text:
        raise ValueError(
            f"row {text[0][0]}, {label} holds the text {text[0][1]!r:.40}; convert it to a number"
        )
    return numbers


def _from_frame(frame: Any, wanted: Sequence[str] | None) -> Table:
    labels, names = frame_columns(frame, wanted)
    return ArrayTable(
        [_numeric(frame[label].to_numpy(), f"column {str(label)!r}") for label in labels], names
    )


def _is_arrow(X: Any) -> bool:
    """Whether X is an Arrow table or record batch."""
    return type(X).__module__.startswith("pyarrow.") and hasattr(X, "column_names")


def _from_arrow(table: Any, wanted: Sequence[str] | None) -> Table:
    places = choose_named(table.column_names, wanted)
    names = [table.column_names[place] for place in places]
    return ArrayTable([_numeric(np.asarray(table[name]), f"column {name!r}") for name in names], names)


def _from_records(records: Array, wanted: Sequence[str] | None) -> Table:
    fields = list(records.dtype.names or ())
    names = [fields[place] for place in choose_named(fields, wanted)]
    return ArrayTable([_numeric(records[name], f"column {name!r}") for name in names], names)


def _from_array(X: Any, wanted: Sequence[str] | None) -> Table:
    if hasattr(X, "nnz"):
        raise TypeError("X is sparse; pass X.toarray()")
    try:
        array = X if isinstance(X, np.ma.MaskedArray) else np.asarray(X)
    except ValueError:
        sizes = [np.size(row) for row in X]
        row = next((row for row, size in enumerate(sizes) if size != sizes[0]), 0)
        raise ValueError(f"row {row} has {sizes[row]} values, but row 0 has {sizes[0]}") from None
    if array.dtype.kind in "US" and not isinstance(X, np.ndarray):
        array = np.array(X, object)  # One word would otherwise turn every number into text.
    if array.ndim not in (1, 2):
        raise ValueError(f"X must be rows by features, but this {type(X).__name__} has shape {array.shape}")
    if array.dtype.names and array.ndim == 1:
        return _from_records(array, wanted)
    array = array[:, None] if array.ndim == 1 else array
    if array.dtype.kind in "biuf":
        return ArrayTable(array)
    return ArrayTable([_numeric(column, f"column {feature}") for feature, column in enumerate(array.T)])


def _from_file(path: Path, wanted: Sequence[str] | None) -> Table:
    kind = format_of(path)
    if kind is Format.PARQUET:
        return ParquetTable(path, wanted)
    if kind is Format.NPY:
        try:
            return _from_array(map_npy(path), wanted)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
    if not os.path.isfile(path):
        raise ValueError(f"X is the text {str(path)!r:.60}, which is not the path of a file")
    import_extra("pyarrow", "cli")
    from fastgmm.io.features import read_file  # It needs Arrow, which is optional.

    return read_file(path, wanted)


def column_names(X: Any) -> list[str]:
    """The names of all the columns of a frame, an Arrow table or a record array; else none."""
    if _is_arrow(X):
        return X.column_names
    if isinstance(X, np.ndarray):
        return list(X.dtype.names or ())
    return [] if isinstance(X, Table) else list(map(str, getattr(X, "columns", [])))


def as_table(X: Any, columns: Sequence[str] | None = None, n_features: int | None = None) -> Table:
    """Check X. Columns that have names are picked by those in `columns`, and others by position."""
    labels = [] if isinstance(X, Table) or _is_arrow(X) else list(getattr(X, "columns", []))
    if columns is None and n_features and set(labels) == set(range(n_features)):
        columns = list(map(str, range(n_features)))  # Numbered columns, perhaps in another order.
    if isinstance(X, ParquetTable) and columns is not None:
        table: Table = ParquetTable(X.path, columns)
    elif isinstance(X, Table):
        table = X
    elif isinstance(X, str | os.PathLike):
        table = _from_file(Path(X), columns)
    elif type(X).__module__.startswith("dask."):
        table = DaskTable.of(X, columns)
    elif _is_arrow(X):
        table = _from_arrow(X, columns)
    elif hasattr(X, "columns") and hasattr(X, "to_numpy"):
        table = _from_frame(X, columns)
    else:
        table = _from_array(X, columns)
    if n_features is not None and table.n_features != n_features:
        hint = "; a single row needs the shape (1, n)" if table.n_features == 1 else ""
        raise ValueError(f"X has {table.n_features} columns, but the model has {n_features}{hint}")
    return table


def as_fitted_table(cells: Table, encoding: Encoding) -> Table:
    """Cells in the columns of a fit, prepared as its own were."""
    if cells.errors is not None and (len(encoding.piled) or encoding.projection):
        raise ValueError(
            "rows with errors need a fit with errors, or one with no piles or principal components"
        )
    table = projected(transformed(cells, encoding.transform), encoding.projection)
    return settle_errors(table, encoding.transform.function)
