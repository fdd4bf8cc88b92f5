"""What is done to the user's cells before the model sees them."""

import functools
import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastgmm.advice import listed
from fastgmm.data.table import CellError, Table
from fastgmm.errors import check_choice
from fastgmm.kernels.layout import Array

FUNCTIONS = ("log1p", "arcsinh")


@dataclass(frozen=True)
class Transform:
    """What is done to every cell before a fit. The posterior keeps it, and applies it to every later X.

    Parameters
    ----------
    function : {"log1p", "arcsinh"} or None, default None
        ``log(1 + x)``, ``arcsinh(x / cofactor)``, or nothing.
    cofactor : float, default 5
        The scale of "arcsinh": 5 suits mass cytometry, and about 150 flow cytometry.
    missing : float or sequence of float, default ()
        Numbers that stand for a missing cell, such as -999. They are matched before the function is applied.
    linear : sequence of str or int, default ()
        The columns, by name or place, that the function leaves as they are, such as a cytometer's scatter.

    Examples
    --------
    >>> import fastgmm
    >>> print(fastgmm.Transform("arcsinh", cofactor=150, missing=-999))
    -999 read as missing, then arcsinh(x / 150)
    """

    function: str | None = None
    cofactor: float = 5.0
    missing: Sequence[float] = ()
    linear: Sequence[Any] = ()  # A fit turns names into places.

    def __post_init__(self) -> None:
        if self.function is not None:
            check_choice("transform", self.function, FUNCTIONS)
        if not isinstance(self.cofactor, numbers.Real) or not 0 < self.cofactor < math.inf:
            raise ValueError(f"cofactor must be a positive number, not {self.cofactor!r}")
        codes = np.ravel(self.missing)
        if codes.dtype.kind not in "iuf":
            raise ValueError(f"missing must hold numbers, not {self.missing!r:.40}")
        # Plain floats compare equal after a trip through a saved file.
        object.__setattr__(self, "cofactor", float(self.cofactor))
        object.__setattr__(self, "missing", tuple(map(float, codes)))
        object.__setattr__(self, "linear", tuple(np.ravel(np.array(self.linear, object)).tolist()))

    def __str__(self) -> str:
        return described(self, None)


NO_TRANSFORM = Transform()


def described(transform: Transform, columns: Sequence[str] | None) -> str:
    """In words, with the names of any `columns` that stay linear."""
    steps = [f"{code:g} read as missing" for code in transform.missing]
    formulas = {"log1p": "log1p(x)", "arcsinh": f"arcsinh(x / {transform.cofactor:g})"}
    if transform.function:
        linear = listed(columns[place] if columns else f"column {place!r}" for place in transform.linear)
        steps.append(formulas[transform.function] + (f", except in {linear}" if linear else ""))
    return ", then ".join(steps)


def _place(column: Any, table: Table) -> int:
    if table.columns and column in table.columns:
        return table.columns.index(column)
    if isinstance(column, numbers.Integral) and 0 <= int(column) < table.n_features:
        return int(column)
    raise ValueError(f"linear names {column!r}, which is not among the features")


def as_transform(value: Any, table: Table) -> Transform:
    """The `transform` option for a table, checked. None means the one that suits its file's format."""
    if value is False:
        return NO_TRANSFORM
    if value is None:
        if table.provenance.transform is None:
            raise ValueError("the files differ in the transform that suits them, so name one for all")
        return Transform(**table.provenance.transform)
    if isinstance(value, Transform):
        return replace(value, linear=sorted({_place(column, table) for column in value.linear}))
    if not isinstance(value, str):
        raise TypeError(f"transform must be 'log1p', 'arcsinh', a Transform or False, not {value!r:.40}")
    return Transform(value)


def of_column(transform: Transform, place: int) -> Transform:
    """What is done to the cells of one column."""
    return replace(transform, function=None if place in transform.linear else transform.function, linear=())


def apply_transform(transform: Transform, values: Array) -> Array:
    """Transform feature-major values, which may be overwritten."""
    for code in transform.missing:
        with np.errstate(over="ignore"):
            in_float32 = float(np.float32(code))
        values[(values == code) | (values == in_float32)] = np.nan
    if transform.function is None:
        return values
    linear = list(transform.linear)
    kept = values[linear]
    values[linear] = 0
    if transform.function == "log1p" and (too_low := values <= -1).any():
        place, feature = np.argwhere(too_low.T)[0]
        raise CellError(feature, place, f"{values[feature, place]:g}, which has no log1p; try arcsinh")
    values = np.log1p(values) if transform.function == "log1p" else np.arcsinh(values / transform.cofactor)
    values[linear] = kept
    return values


def transformed(table: Table, transform: Transform) -> Table:
    """A table whose cells are transformed as they are read."""
    return table if transform == NO_TRANSFORM else table.then(functools.partial(apply_transform, transform))


def untransformed(values: Array, transform: Transform) -> Array:
    """Fitted feature-major values in the units of the user's cells."""
    if transform.function is None:
        return values
    with np.errstate(over="ignore"):  # An empty component's draws can be that wild.
        cells = np.expm1(values) if transform.function == "log1p" else transform.cofactor * np.sinh(values)
    for place in transform.linear:
        cells[place] = values[place]
    return cells
