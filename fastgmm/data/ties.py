"""What repeated values stand for. `data.piles` finds them, and docs/model.md states the model."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastgmm.data.rows import Rows
from fastgmm.kernels.layout import Array

# Kinds of pile.
FLOOR, CEILING, GRID, LONE = "floor", "ceiling", "grid", "lone"
_ROOT_2PI = math.sqrt(2 * math.pi)


class Pile(NamedTuple):
    """A value that many cells of a column share, and the spread of values that it stands for."""

    value: float
    kind: str
    share: float  # Of the column's observed cells.
    centre: float
    sd: float
    # A value within this distance is recorded as the pile's. It is 0 where other values lie among them.
    reach: float


@dataclass(frozen=True)
class Ties:
    """The rounding step and the piles of every column, in fitted units."""

    steps: tuple[float, ...]  # 0 where a column has no ties.
    piles: tuple[tuple[Pile, ...], ...]  # Each column's are in order of value.

    @classmethod
    def of_fields(cls, fields: dict[str, Any]) -> "Ties":
        """From the lists that JSON made of them."""
        return cls(
            tuple(fields["steps"]), tuple(tuple(Pile(*pile) for pile in piles) for piles in fields["piles"])
        )

    @functools.cached_property
    def piled(self) -> Array:
        """The columns that have piles."""
        return np.flatnonzero([len(piles) for piles in self.piles])

    def among(self, places: Array, features: int) -> "Ties":
        """The same ties, where these columns stand at `places` among others that have none."""
        own = {int(place): column for column, place in enumerate(places)}
        steps = tuple(self.steps[own[place]] if place in own else 0.0 for place in range(features))
        return Ties(steps, tuple(self.piles[own[place]] if place in own else () for place in range(features)))

    def spread(self, values: Array) -> Rows:
        """Move each piled cell of feature-major values to its centre, in place, and note its spread."""
        spreads = np.zeros((len(self.piled), values.shape[1]))
        for line, feature in zip(spreads, self.piled, strict=True):
            levels, _, _, centres, sds, _ = map(np.array, zip(*self.piles[feature], strict=True))
            column = values[feature]
            nearest = ((levels[1:] + levels[:-1]) / 2).searchsorted(column)
            cells = np.flatnonzero(np.abs(column - levels[nearest]) <= self.steps[feature] / 2)
            column[cells] = centres[nearest[cells]]
            line[cells] = sds[nearest[cells]] ** 2
        return Rows(values, spreads)

    def clip(self, rows: Array) -> None:
        """Record whatever lies past a floor or a ceiling as that limit, in rows shaped (rows, features)."""
        for feature in self.piled:
            column = rows[:, feature]
            for pile in self.piles[feature]:
                if pile.kind == FLOOR:
                    np.maximum(column, pile.value, out=column)
                elif pile.kind == CEILING:
                    np.minimum(column, pile.value, out=column)

    def gather(self, rows: Array, density: Callable[[int, Array], Array], rng: np.random.Generator) -> None:
        """Undo the spreading in simulated rows. `density(feature, values)` is that of their column."""
        self.clip(rows)
        for feature in self.piled:
            drawn = rows[:, feature].copy()
            among_others = [pile for pile in self.piles[feature] if pile.kind == LONE and not pile.reach]
            if among_others:
                level = rng.random(len(drawn)) * density(feature, drawn)
            for pile in among_others:
                # The pile takes its own part of the density at each value.
                own = (
                    pile.share * np.exp(-0.5 * ((drawn - pile.value) / pile.sd) ** 2) / (_ROOT_2PI * pile.sd)
                )
                rows[(level >= 0) & (level < own), feature] = pile.value
                level -= own
            for pile in self.piles[feature]:
                rows[np.abs(drawn - pile.value) <= pile.reach, feature] = pile.value
