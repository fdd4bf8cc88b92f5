"""What is done to the user's cells before the model sees them."""

import functools
import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastgmm.advice import listed
from fastgmm.core.arrays import Array
from fastgmm.data.table import CellError, Table
from fastgmm.errors import check_choice

FUNCTIONS = ("log1p", "arcsinh")
_COFACTORS_SHOWN = 60  # Enough for a spectral cytometer's panel.


@dataclass(frozen=True)
class Transform:
    """What is done to every cell before a fit. The posterior keeps it, and applies it to every later X.

    Parameters
    ----------
    function : {"log1p", "arcsinh"} or None, default None
        ``log(1 + x)``, ``arcsinh(x / cofactor)``, or nothing.
    cofactor : float or sequence of float, default 5
        The scale of "arcsinh", for all columns or for each in order. 5 suits mass cytometry. In flow
        cytometry, take about twice the standard deviation of the negative cells.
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
    cofactor: Any = 5.0
    missing: Sequence[float] = ()
    linear: Sequence[Any] = ()  # A fit turns names into places.

    def __post_init__(self) -> None:
        if self.function is not None:
            check_choice("transform", self.function, FUNCTIONS)
        cofactors = np.asarray(self.cofactor)
        are_numbers = cofactors.dtype.kind in "iuf" and cofactors.ndim < 2
        if not (are_numbers and ((cofactors > 0) & (cofactors < math.inf)).all()):
            raise ValueError(
                f"cofactor must be a positive number, or one for each column, not {self.cofactor!r:.40}"
            )
        codes = np.ravel(self.missing)
        if codes.dtype.kind not in "iuf":
            raise ValueError(f"missing must hold numbers, not {self.missing!r:.40}")
        # Plain floats compare equal after a trip through a saved file.
        object.__setattr__(
            self, "cofactor", tuple(map(float, cofactors)) if cofactors.ndim else float(cofactors)
        )
        object.__setattr__(self, "missing", tuple(map(float, codes)))
        object.__setattr__(self, "linear", tuple(np.ravel(np.array(self.linear, object)).tolist()))

    def __str__(self) -> str:
        return described(self, None)


NO_TRANSFORM = Transform()


def described(transform: Transform, columns: Sequence[str] | None) -> str:
    """In words, with the names of any `columns` that are treated apart."""

    def name(place: Any) -> str:
        return columns[place] if columns else f"column {place!r}"

    steps = [f"{code:g} read as missing" for code in transform.missing]
    if transform.function is None:
        return ", then ".join(steps)
    has_cofactors = transform.function == "arcsinh" and isinstance(transform.cofactor, tuple)
    if transform.function == "log1p":
        formula = "log1p(x)"
    else:
        formula = "arcsinh(x / c)" if has_cofactors else f"arcsinh(x / {transform.cofactor:g})"
    if transform.linear:
        formula += f", except in {listed(map(name, transform.linear))}"
    if has_cofactors:
        own = [(place, c) for place, c in enumerate(transform.cofactor) if place not in transform.linear]
        formula += f"; c is {listed((f'{c:g} for {name(place)}' for place, c in own), _COFACTORS_SHOWN)}"
    return ", then ".join([*steps, formula])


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
        if isinstance(value.cofactor, tuple) and len(value.cofactor) != table.n_features:
            raise ValueError(
                f"cofactor has {len(value.cofactor)} values, but there are {table.n_features} features"
            )
        return replace(value, linear=sorted({_place(column, table) for column in value.linear}))
    if not isinstance(value, str):
        raise TypeError(f"transform must be 'log1p', 'arcsinh', a Transform or False, not {value!r:.40}")
    return Transform(value)


def missing_codes(option: Any) -> Sequence[float]:
    """The numbers that the `transform` option takes for missing cells."""
    return option.missing if isinstance(option, Transform) else ()


def of_column(transform: Transform, place: int) -> Transform:
    """What is done to the cells of one column."""
    function = None if place in transform.linear else transform.function
    cofactor = transform.cofactor[place] if isinstance(transform.cofactor, tuple) else transform.cofactor
    return Transform(function, cofactor, transform.missing)


def _cofactors_for(transform: Transform, values: Array) -> Array:
    """Shaped to divide feature-major values."""
    return np.reshape(transform.cofactor, (-1, *[1] * (values.ndim - 1))[: values.ndim])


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
    values = (
        np.log1p(values)
        if transform.function == "log1p"
        else np.arcsinh(values / _cofactors_for(transform, values))
    )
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
        cells = (
            np.expm1(values)
            if transform.function == "log1p"
            else _cofactors_for(transform, values) * np.sinh(values)
        )
    for place in transform.linear:
        cells[place] = values[place]
    return cells
