"""What is done to the user's cells before the model sees them."""

import functools
import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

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

    Examples
    --------
    >>> import fastgmm
    >>> print(fastgmm.Transform("arcsinh", cofactor=150, missing=-999))
    -999 read as missing, then arcsinh(x / 150)
    """

    function: str | None = None
    cofactor: float = 5.0
    missing: Sequence[float] = ()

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

    def __str__(self) -> str:
        steps = [f"{code:g} read as missing" for code in self.missing]
        if self.function == "log1p":
            steps.append("log1p(x)")
        elif self.function == "arcsinh":
            steps.append(f"arcsinh(x / {self.cofactor:g})")
        return ", then ".join(steps)


NO_TRANSFORM = Transform()


def as_transform(value: Any) -> Transform:
    """The `transform` option, checked."""
    if isinstance(value, Transform):
        return value
    if value is not None and not isinstance(value, str):
        raise TypeError(f"transform must be 'log1p', 'arcsinh' or a Transform, not {type(value).__name__}")
    return Transform(value)


def apply_transform(transform: Transform, values: Array) -> Array:
    """Transform feature-major values, which may be overwritten."""
    for code in transform.missing:
        with np.errstate(over="ignore"):
            in_float32 = float(np.float32(code))
        values[(values == code) | (values == in_float32)] = np.nan
    if transform.function == "arcsinh":
        return np.arcsinh(values / transform.cofactor)
    if transform.function == "log1p":
        if (too_low := values <= -1).any():
            place, feature = np.argwhere(too_low.T)[0]
            raise CellError(feature, place, f"{values[feature, place]:g}, which has no log1p; try arcsinh")
        return np.log1p(values)
    return values


def transformed(table: Table, transform: Transform) -> Table:
    """A table whose cells are transformed as they are read."""
    return table if transform == NO_TRANSFORM else table.then(functools.partial(apply_transform, transform))


def untransformed(values: Array, transform: Transform) -> Array:
    """Fitted values in the units of the user's cells."""
    with np.errstate(over="ignore"):  # An empty component's draws can be that wild.
        if transform.function == "arcsinh":
            return transform.cofactor * np.sinh(values)
        return np.expm1(values) if transform.function == "log1p" else values
