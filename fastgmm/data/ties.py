"""What repeated values stand for. `data.piles` finds them, and docs/model.md states the model."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.data.kernels.piles import PileIndex, spread_cells
from fastgmm.data.rows import Rows
from fastgmm.data.table import LARGEST_VALUE

# Kinds of pile.
FLOOR = "floor"
CEILING = "ceiling"
GRID = "grid"
LONE = "lone"
_ROOT_2PI = math.sqrt(2 * math.pi)


class Pile(NamedTuple):
    """A value that many cells of a column share, and the spread of values that it stands for."""

    value: float
    kind: str
    share: float  # Of the column's observed cells.
    centre: float
    sd: float
    # Values in this range are recorded as the pile's. It is one point where other values lie among them.
    low: float
    high: float


class Support(NamedTuple):
    """The values that a column can hold."""

    least: float = -LARGEST_VALUE
    most: float = LARGEST_VALUE
    origin: float = 0.0  # Of an even grid, if `spacing` is not 0.
    spacing: float = 0.0


@dataclass(frozen=True)
class ColumnTies:
    step: float = 0.0  # The least gap between values; 0 if none repeats.
    piles: tuple[Pile, ...] = ()  # In order of value.
    support: Support = Support()  # noqa: RUF009

    def spread(self, column: Array, spreads: Array) -> None:
        """Move each piled cell to its pile's centre, and write its spread."""
        spread_cells(self._index, column, spreads)

    @functools.cached_property
    def _index(self) -> PileIndex:
        levels, _, _, centres, sds, *_ = map(np.array, zip(*self.piles, strict=True))
        return PileIndex.of(levels, centres, sds, float(self.step))

    def clip(self, column: Array) -> None:
        """Record whatever lies past a limit or a bound as that value."""
        for pile in self.piles:
            if pile.kind in (FLOOR, CEILING):
                column[(pile.low <= column) & (column <= pile.high)] = pile.value
        np.clip(column, self.support.least, self.support.most, out=column)

    def gather(self, column: Array, density: Callable[[Array], Array], rng: np.random.Generator) -> None:
        """Undo the spreading and the rounding in simulated cells, which have this `density`."""
        drawn = column.copy()
        _, _, origin, spacing = self.support
        if spacing:
            column[:] = origin + np.rint((column - origin) / spacing) * spacing
        among_others = [pile for pile in self.piles if pile.low == pile.high]
        if among_others:
            level = rng.random(len(drawn)) * density(drawn)
        for pile in among_others:
            # The pile takes its own part of the density at each value.
            own = pile.share * np.exp(-0.5 * ((drawn - pile.value) / pile.sd) ** 2) / (_ROOT_2PI * pile.sd)
            column[(level >= 0) & (level < own)] = pile.value
            level -= own
        for pile in self.piles:
            column[(pile.low <= drawn) & (drawn <= pile.high)] = pile.value
        self.clip(column)


@dataclass(frozen=True)
class Ties:
    """The rounding and the piles of every column, in fitted units."""

    columns: tuple[ColumnTies, ...]

    @classmethod
    def of_fields(cls, fields: dict[str, Any]) -> "Ties":
        """From the lists that JSON made of them."""
        return cls(
            tuple(
                ColumnTies(
                    column["step"],
                    tuple(Pile(*pile) for pile in column["piles"]),
                    Support(*column["support"]),
                )
                for column in fields["columns"]
            )
        )

    @functools.cached_property
    def piled(self) -> Array:
        """The columns that have piles."""
        return np.flatnonzero([len(column.piles) for column in self.columns])

    @property
    def steps(self) -> Array:
        return np.array([column.step for column in self.columns])

    def among(self, places: Array, features: int) -> "Ties":
        """The same ties, where these columns stand at `places` among others that have none."""
        own = dict(zip(places.tolist(), self.columns, strict=True))
        return Ties(tuple(own.get(place, ColumnTies()) for place in range(features)))

    def spread(self, values: Array) -> Rows:
        """Move each piled cell of feature-major values to its centre, in place, and note its spread."""
        spreads = np.empty((len(self.piled), values.shape[1]))
        for line, feature in zip(spreads, self.piled, strict=True):
            self.columns[feature].spread(values[feature], line)
        return Rows(values, spreads)
