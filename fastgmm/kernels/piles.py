"""Moves the cells that lie on a pile. `data.ties` says what a pile is."""

from typing import NamedTuple

import numpy as np

from fastgmm.kernels.jit import kernel
from fastgmm.kernels.layout import Array
from fastgmm.kernels.vector import item

_BUCKETS_PER_PILE = 16  # So that few cells must look past the first pile of their bucket.


class PileIndex(NamedTuple):
    """Finds a cell's nearest pile from its bucket, one of many equal stretches of the piles' range."""

    levels: Array
    centres: Array
    variances: Array
    ends: Array  # Of the values that are nearest to each pile.
    per_unit: float  # Buckets.
    firsts: Array  # The lowest pile that can be nearest to a cell in each bucket.

    @classmethod
    def of(cls, levels: Array, centres: Array, sds: Array) -> "PileIndex":
        ends = np.r_[(levels[1:] + levels[:-1]) / 2, np.inf]
        buckets = _BUCKETS_PER_PILE * len(levels)
        per_unit = buckets / (float(np.ptp(levels)) or 1.0)
        # Half a bucket lower, in case rounding puts a cell in the next.
        firsts = ends.searchsorted(levels[0] + (np.arange(buckets + 1) - 0.5) / per_unit)
        return cls(levels, centres, sds**2, ends, per_unit, firsts)


@kernel
def spread_cells(index: PileIndex, step: float, column: Array, spreads: Array) -> None:
    """A cell is on its nearest pile if it is within half a step of it, or is its value in float32."""
    last = float(len(index.firsts) - 1)
    for row in range(len(column)):
        value = column[row]
        bucket = (value - index.levels[0]) * index.per_unit
        bucket = bucket if bucket > 0 else 0.0  # So too for a gap.
        pile = item(index.firsts, int(bucket if bucket < last else last))
        while item(index.ends, pile) < value:
            pile += 1
        level = item(index.levels, pile)
        centre = item(index.centres, pile)
        variance = item(index.variances, pile)
        on_pile = (abs(value - level) <= step / 2) | (value == np.float32(level))
        column[row] = centre if on_pile else value
        spreads[row] = variance if on_pile else 0.0
