"""Takes each batch's offsets out of the user's cells, before anything else is done to them.

An offset is in the units that the transform gives. A cell on a limit, such as a detector's 0, stays there,
since it says only that the value lay beyond.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastgmm.advice import listed
from fastgmm.core.arrays import Array
from fastgmm.data.levels import Level, Levels
from fastgmm.data.table import RowStep, Table
from fastgmm.data.ties import GRID, ColumnTies
from fastgmm.data.transform import Transform, apply_transform, of_column, untransformed

UNNAMED = "(these rows)"  # A batch that is new to every fit.
AnyTable = TypeVar("AnyTable", bound=Table)


def batches_of_samples(samples: Levels, batches: Sequence[Level | None]) -> Levels:
    """Each row's, from that of each of the samples."""
    if lacking := [
        repr(sample) for sample, batch in zip(samples.values, batches, strict=True) if batch is None
    ]:
        raise ValueError(f"every sample must belong to a batch, but there is none for {listed(lacking)}")
    of_samples = Levels.of(list(batches), len(batches), "batch")
    return Levels(of_samples.values, of_samples.codes[samples.codes])


class Grid(NamedTuple):
    """The values to which a column is rounded, in the user's units.

    Batches that were moved off it would each pile up on values of their own, which would pass for clusters.
    """

    origin: float
    spacing: float  # Of an even grid; else 0.
    # Of an uneven one, such as the logs of counts: its heavy values, and how far each of them reaches.
    values: list[float]
    reaches: list[float]

    @classmethod
    def of(cls, ties: ColumnTies) -> "Grid":
        cells = [pile for pile in ties.piles if pile.kind == GRID and not ties.support.spacing]
        reaches = [pile.high - pile.low for pile in cells]
        return cls(ties.support.origin, ties.support.spacing, [pile.value for pile in cells], reaches)

    def rounded(self, column: Array, limits: Array) -> Array:
        if self.spacing:
            return self.origin + np.rint((column - self.origin) / self.spacing) * self.spacing
        if not self.values:
            return column
        values = np.r_[limits[0], self.values, limits[1]]
        reaches = np.pad(self.reaches, 1, "edge")
        nearest = ((values[1:] + values[:-1]) / 2).searchsorted(column)
        return np.where(np.abs(column - values[nearest]) <= reaches[nearest], values[nearest], column)


@dataclass(frozen=True)
class Shift(RowStep):
    """Takes offsets from cells in the user's units, and leaves them in those."""

    transform: Transform
    limits: Array  # In the user's units.
    offsets: Array  # (column, batch)
    codes: Array  # Each row's batch.
    grids: Sequence[Grid] = ()  # Of each column, or of none.

    def between(self, start: int, stop: int | None) -> "Shift":
        return replace(self, codes=self.codes[start:stop])

    def apply(self, values: Array, rows: slice | Array) -> Array:
        offsets = self.offsets[:, self.codes[rows]]
        transformed = apply_transform(self.transform, values.copy())
        floors, ceilings = self.limits[..., None]
        # A number that stands for a missing cell stays too, so that later steps know it.
        stays = (values <= floors) | (values >= ceilings) | np.isnan(transformed) | (offsets == 0)
        moved = untransformed(transformed - offsets, self.transform)
        for column, grid in enumerate(self.grids):
            moved[column] = grid.rounded(moved[column], self.limits[:, column])
        return np.where(stays, values, moved.clip(floors, ceilings))

    @property
    def undone(self) -> "Shift":
        """It puts the offsets back into estimates, which lie on no grid."""
        return replace(self, offsets=-self.offsets, grids=())

    def of_column(self, column: int) -> "Shift":
        own = slice(column, column + 1)
        return Shift(of_column(self.transform, column), self.limits[:, own], self.offsets[own], self.codes)


@dataclass(frozen=True)
class Correction:
    """What a fit keeps of its batches. Its fields are as JSON can hold them."""

    transform: Transform
    limits: list[list[float]]  # In the user's units: the floors, and the ceilings.
    grids: list[Grid]
    batches: list[Level]
    offsets: list[list[float]]  # (column, batch)
    of_samples: list[Any]  # Each sample with its batch, if every one lies in one batch.
    template: dict[str, Any]  # What a new batch is matched to: a `posterior.template.Template`.

    @classmethod
    def of_fields(cls, fields: dict[str, Any]) -> "Correction":
        grids = [Grid(*grid) for grid in fields["grids"]]
        return replace(cls(**fields), transform=Transform(**fields["transform"]), grids=grids)

    def batches_of(self, table: Table) -> Levels:
        """Those that it was given, or else those of its samples. A new sample is a new batch."""
        if table.batches is not None:
            return table.batches
        if table.levels is None or not self.of_samples:
            raise ValueError(
                "the fit took out batches' offsets, so pass each row's batch as batch; or batch=True if the "
                "rows are one new batch, or batch=False if they are corrected already"
            )
        samples, batches = zip(*self.of_samples, strict=True)
        places = table.levels.places_among(samples)
        names = [
            str(batches[place]) if place >= 0 else f"{sample} (new)"
            for sample, place in zip(table.levels.values, places, strict=True)
        ]
        return batches_of_samples(table.levels, names)

    def shift(self, offsets: Array, batches: Levels) -> Shift:
        return Shift(self.transform, np.array(self.limits), offsets, batches.codes, self.grids)


def corrected(table: AnyTable, shift: Shift | None) -> AnyTable:
    """With None, its rows are taken as they are."""
    table = copy.copy(table) if shift is None else table.then(shift)
    table.is_corrected = True
    return table


def shift_of(table: Table) -> Shift | None:
    """That which its rows have had, if any."""
    return next((step for step in table.steps if isinstance(step, Shift)), None)


def with_offsets_back(filled: Any, table: Table, order: Array) -> Any:
    """A table's own rows, with gaps filled. `filled` are its corrected ones, with columns in this order."""
    shift = shift_of(table)
    if shift is None:
        return filled
    given = copy.copy(table)
    given.steps = tuple(step for step in table.steps if step is not shift)
    filled = np.asarray(filled)
    for rows, cells in given.chunks():
        gaps = np.isnan(apply_transform(shift.transform, cells.copy()))
        restored = shift.undone.apply(filled[rows, order.argsort()].T, rows)
        filled[rows] = np.where(gaps, restored, cells)[order].T
    return filled
