"""Reads rows that are to have one column predicted, whether or not they hold that column."""

import functools
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.data.measurement import entries
from fastgmm.data.table import Table
from fastgmm.io.input import Input, error_names


def place_of(column: Any, columns: Sequence[str] | None, n_features: int) -> int:
    if isinstance(column, str) and column in (columns or ()):
        return list(columns or ()).index(column)
    if isinstance(column, numbers.Integral) and -n_features <= int(column) < n_features:
        return int(column) % n_features
    raise ValueError(f"column must be one of the fit's, by name or place, not {column!r}")


def _blanked(place: int, values: Array) -> Array:
    values[place] = np.nan
    return values


def _with_blank(place: int, values: Array) -> Array:
    return np.insert(values, place, np.nan, axis=0)


def with_blank_column(
    given: Input,
    by: Any,
    errors: Any,
    batch: Any,
    place: int,
    columns: Sequence[str] | None,
    n_features: int,
    missing: Sequence[float],
) -> Table:
    """A table of all the fit's columns, with nothing in the one at `place`."""
    has_all_errors = len(error_names(errors)) == n_features or np.shape(errors)[-1:] == (n_features,)
    wanted = columns
    if columns and given.has_names and n_features > 1 and not has_all_errors:
        wanted = [name for other, name in enumerate(columns) if other != place]
    table = given.table(by, errors, wanted, missing=missing, batch=batch)
    if table.n_features == n_features:
        return table.then(functools.partial(_blanked, place))
    if table.n_features != n_features - 1:
        raise ValueError(
            f"X has {table.n_features} columns, but the model has {n_features}, or one less without it"
        )
    names = tuple(columns or map(str, range(n_features)))
    widened = table.remade(functools.partial(_with_blank, place), names)
    if table.errors is None:
        return widened
    lines = n_features if len(table.errors) == table.n_features else n_features * (n_features + 1) // 2
    down, across = entries(n_features, lines)
    packed = np.zeros((lines, table.n_rows))
    packed[(down != place) & (across != place)] = table.errors
    return widened.with_errors(packed)
