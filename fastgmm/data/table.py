"""Checked access to the user's rows, a chunk at a time, without copying the whole."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastgmm.kernels.layout import TILE, Array

# Past this, squares overflow float64.
LARGEST_VALUE = 1e120
_CHUNK_CELLS = 1 << 19


class Table:
    """Rows by features, held as one 2-D array or as a list of 1-D columns."""

    def __init__(
        self, source: Array | list[Array], columns: Sequence[str] | None = None, first_row: int = 0
    ) -> None:
        self._source = source
        self._first_row = first_row  # What messages call the first row.
        self.columns = None if columns is None else tuple(columns)
        self.n_features = len(source) if isinstance(source, list) else source.shape[1]
        if self.n_features == 0:
            raise ValueError("X has no columns")
        self.n_rows = len(source[0]) if isinstance(source, list) else len(source)
        if self.n_rows == 0:
            raise ValueError("X has no rows")

    def column_label(self, feature: Any) -> str:
        return column_label(self.columns, feature)

    def read(self, rows: slice | Array) -> Array:
        """Chosen rows as a new float64 array, shaped (features, rows). Missing cells are NaN."""
        if isinstance(self._source, list):
            values = np.array([_filled(column[rows]) for column in self._source], np.float64)
        else:
            values = np.array(_filled(self._source[rows]).T, np.float64, order="C")
        if values.size and not -LARGEST_VALUE <= values.min() <= values.max() <= LARGEST_VALUE:
            self._check_cells(values, rows)
        return values

    def _check_cells(self, values: Array, rows: slice | Array) -> None:
        for place, feature in np.argwhere(~(np.abs(values.T) <= LARGEST_VALUE))[:1]:
            row = range(self.n_rows)[rows][place] if isinstance(rows, slice) else rows[place]
            value = values[feature, place]
            problem = f"{value:g}, beyond the limit of {LARGEST_VALUE:g}"
            if not np.isfinite(value):
                problem = "missing (NaN or masked)" if np.isnan(value) else "infinite"
            raise ValueError(f"row {row + self._first_row}, {self.column_label(feature)} is {problem}")

    def chunks(self, cells_per_row: int = 0) -> Iterator[tuple[slice, Array]]:
        """All rows, in whole tiles, few enough that `cells_per_row` results for each stay small."""
        step = max(4, _CHUNK_CELLS // max(self.n_features, cells_per_row) // TILE) * TILE
        for start in range(0, self.n_rows, step):
            rows = slice(start, min(start + step, self.n_rows))
            yield rows, self.read(rows)


def column_label(columns: Sequence[str] | None, feature: Any) -> str:
    return f"column {feature}" if columns is None else f"column {columns[feature]!r}"


def _filled(values: Array) -> Array:
    return (
        np.ma.filled(values.astype(np.float64), np.nan) if isinstance(values, np.ma.MaskedArray) else values
    )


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
    labels = list(frame.columns)
    names = [str(label) for label in labels]
    # pandas numbers the columns of a frame that was given no names.
    named = labels != list(range(len(labels)))
    chosen = wanted if named and wanted is not None else names
    for name in chosen:
        if names.count(name) != 1:
            problem = "no column" if name not in names else "more than one column"
            raise ValueError(f"X has {problem} named {name!r}")
    columns = [_numeric(frame[labels[names.index(name)]].to_numpy(), f"column {name!r}") for name in chosen]
    return Table(columns, chosen if named else None)


def _from_array(X: Any) -> Table:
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
        names = array.dtype.names
        return Table([_numeric(array[name], f"column {name!r}") for name in names], names)
    array = array[:, None] if array.ndim == 1 else array
    if array.dtype.kind in "biuf":
        return Table(array)
    return Table([_numeric(column, f"column {feature}") for feature, column in enumerate(array.T)])


def as_table(X: Any, columns: Sequence[str] | None = None, n_features: int | None = None) -> Table:
    """Check X. A frame's columns are picked by the names in `columns`, an array's by position."""
    if isinstance(X, Table):
        table = X
    elif hasattr(X, "columns") and hasattr(X, "to_numpy"):
        table = _from_frame(X, columns)
    else:
        table = _from_array(X)
    if n_features is not None and table.n_features != n_features:
        hint = "; a single row needs the shape (1, n)" if table.n_features == 1 else ""
        raise ValueError(f"X has {table.n_features} columns, but the model has {n_features}{hint}")
    return table
