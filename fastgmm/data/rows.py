"""Rows as the passes see them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastgmm.core.arrays import Array


class Details(NamedTuple):
    """What is known of some rows besides their cells."""

    levels: Array | None = None  # The place of each one's level, where it is to be scored with its tilts.
    errors: Array | None = None  # (lines, rows). See `data.measurement`.

    def at(self, index: slice | Array) -> "Details":
        levels, errors = (None if part is None else part[..., index] for part in self)
        return Details(levels, errors)


NO_DETAILS = Details()


@dataclass(frozen=True)
class Rows:
    """Feature-major values, with what is known of each."""

    values: Array  # (features, rows). A cell on a pile is at the centre of what the pile stands for.
    spreads: Array  # (piled columns, rows). The variance of what each cell stands for; 0 off the piles.
    details: Details = NO_DETAILS  # Rows that have errors have no spreads.

    @classmethod
    def exact(cls, values: Array) -> "Rows":
        """Rows whose cells stand for themselves."""
        return cls(values, np.empty((0, values.shape[1])))

    @classmethod
    def of_lines(cls, lines: Array, features: int, has_errors: bool = False) -> "Rows":
        if has_errors:
            return cls(lines[:features], lines[:0], Details(errors=lines[features:]))
        return cls(lines[:features], lines[features:])

    def __len__(self) -> int:
        return int(self.values.shape[1])

    def __getitem__(self, index: slice | Array) -> "Rows":
        return Rows(self.values[:, index], self.spreads[:, index], self.details.at(index))

    @property
    def lines(self) -> Array:
        """The values above the spreads, as in a tile, or above the errors."""
        below = self.spreads if self.details.errors is None else self.details.errors
        return np.vstack([self.values, below]) if len(below) else self.values


def lowest(parts: list[tuple[Array, Array]], count: int) -> tuple[Array, Array]:
    """Among several pairs of rows and their values, the `count` lowest. Ties keep the order given."""
    rows, values = map(np.concatenate, zip(*parts, strict=True))
    order = values.argsort(kind="stable")[:count]
    return rows[order], values[order]
