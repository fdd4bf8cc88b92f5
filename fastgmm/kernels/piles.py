"""Moves the cells that lie on a pile. `data.ties` says what a pile is."""

from typing import NamedTuple

import numpy as np

from fastgmm.kernels.jit import kernel
from fastgmm.kernels.layout import TILE, Array
from fastgmm.kernels.scratch import zeros
from fastgmm.kernels.vector import item

_BUCKETS_PER_PILE = 64  # So that few cells must look past the first pile of their bucket.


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
    levels, centres, variances, ends, per_unit, firsts = index
    last = float(len(firsts) - 1)
    lowest = levels[0]
    piles = zeros((TILE,), np.int32(0))
    hits = zeros((TILE + 1,), np.int32(0))
    # Short loops overlap their cells' waits for memory, and these have no branch that is hard to predict.
    for start in range(0, len(column), TILE):
        cells = column[start : start + TILE]
        cell_spreads = spreads[start : start + TILE]
        for row in range(len(cells)):
            bucket = (cells[row] - lowest) * per_unit
            bucket = bucket if bucket > 0 else 0.0  # So too for a gap.
            piles[row] = np.int32(bucket if bucket < last else last)
            cell_spreads[row] = 0.0
        n_hits = 0
        for row in range(len(cells)):
            pile = item(firsts, piles[row])
            while item(ends, pile) < cells[row]:
                pile += 1
            piles[row] = pile
            level = item(levels, pile)
            hits[np.uint64(n_hits)] = row
            n_hits += int((abs(cells[row] - level) <= step / 2) | (cells[row] == np.float32(level)))
        for hit in range(n_hits):
            place = np.uint64(hits[hit])
            cells[place] = item(centres, piles[place])
            cell_spreads[place] = item(variances, piles[place])
