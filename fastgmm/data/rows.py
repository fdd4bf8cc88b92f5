"""Rows as the passes see them."""

from dataclasses import dataclass

import numpy as np

from fastgmm.kernels.layout import Array


@dataclass(frozen=True)
class Rows:
    """Feature-major values, with what is known of each."""

    values: Array  # (features, rows). A cell on a pile is at the centre of what the pile stands for.
    spreads: Array  # (piled columns, rows). The variance of what each cell stands for; 0 off the piles.
    levels: Array | None = None  # The place of each row's level, where it is to be scored with its tilts.

    @classmethod
    def exact(cls, values: Array) -> "Rows":
        """Rows whose cells stand for themselves."""
        return cls(values, np.empty((0, values.shape[1])))

    @classmethod
    def of_lines(cls, lines: Array, features: int) -> "Rows":
        return cls(lines[:features], lines[features:])

    def __len__(self) -> int:
        return int(self.values.shape[1])

    def __getitem__(self, index: slice | Array) -> "Rows":
        return Rows(
            self.values[:, index], self.spreads[:, index], None if self.levels is None else self.levels[index]
        )

    @property
    def lines(self) -> Array:
        """The values above the spreads, as in a tile."""
        return np.vstack([self.values, self.spreads]) if len(self.spreads) else self.values


def lowest(parts: list[tuple[Array, Array]], count: int) -> tuple[Array, Array]:
    """Among several pairs of rows and their values, the `count` lowest. Ties keep the order given."""
    rows, values = map(np.concatenate, zip(*parts, strict=True))
    order = values.argsort(kind="stable")[:count]
    return rows[order], values[order]
