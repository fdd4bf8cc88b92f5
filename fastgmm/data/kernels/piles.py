"""Moves the cells that lie on a pile. `data.ties` says what a pile is."""

from typing import NamedTuple

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.kernels.jit import kernel
from fastgmm.kernels.scratch import zeros
from fastgmm.kernels.tiles import TILE
from fastgmm.kernels.vector import item

_BUCKETS_PER_PILE = 64  # So that few cells share a bucket with a pile that they are not on.
_SPARE_BUCKETS = 3  # At each end. The outermost, which take all cells beyond them, are then near no pile.
_FLOAT32 = np.finfo(np.float32)


class PileIndex(NamedTuple):
    """Finds a cell's nearest pile from its bucket, one of many equal stretches of the piles' range."""

    levels: Array
    centres: Array
    variances: Array
    step: float
    ends: Array  # Of the values that are nearest to each pile.
    origin: float  # Of the first bucket.
    per_unit: float  # Buckets.
    firsts: Array  # The lowest pile that can be nearest to a cell in each bucket.
    is_near: Array  # 1 if a cell in that bucket may be on a pile, and else 0.

    @classmethod
    def of(cls, levels: Array, centres: Array, sds: Array, step: float) -> "PileIndex":
        reach = step / 2 + np.abs(levels) * float(_FLOAT32.eps) + float(_FLOAT32.tiny)
        lows = levels - reach
        highs = levels + reach
        buckets = _BUCKETS_PER_PILE * len(levels)
        per_unit = buckets / (highs[-1] - lows[0])
        origin = lows[0] - _SPARE_BUCKETS / per_unit
        # Each bucket is widened by half on both sides, in case rounding puts a cell in the next.
        bottoms = origin + (np.arange(buckets + 2 * _SPARE_BUCKETS) - 0.5) / per_unit
        tops = bottoms + 2 / per_unit
        is_near = (lows.searchsorted(tops) > highs.searchsorted(bottoms)).astype(np.uint8)
        ends = np.r_[(levels[1:] + levels[:-1]) / 2, np.inf]
        return cls(levels, centres, sds**2, step, ends, origin, per_unit, ends.searchsorted(bottoms), is_near)


@kernel
def spread_cells(index: PileIndex, column: Array, spreads: Array) -> None:
    """A cell is on its nearest pile if it is within half a step of it, or is its value in float32."""
    levels, centres, variances, step, ends, origin, per_unit, firsts, is_near = index
    last = float(len(firsts) - 1)
    buckets = zeros((TILE,), np.int32(0))
    candidates = zeros((TILE + 1,), np.int32(0))
    # The first two loops see every cell, so they have no branch that is hard to predict.
    for start in range(0, len(column), TILE):
        cells = column[start : start + TILE]
        cell_spreads = spreads[start : start + TILE]
        for row in range(len(cells)):
            bucket = (cells[row] - origin) * per_unit
            bucket = bucket if bucket > 0 else 0.0  # So too for a gap.
            buckets[row] = np.int32(bucket if bucket < last else last)
            cell_spreads[row] = 0.0
        n_candidates = 0
        for row in range(len(cells)):
            candidates[np.uint64(n_candidates)] = row
            n_candidates += item(is_near, buckets[row])
        for candidate in range(n_candidates):
            place = np.uint64(candidates[candidate])
            cell = cells[place]
            pile = item(firsts, buckets[place])
            while item(ends, pile) < cell:
                pile += 1
            level = item(levels, pile)
            if abs(cell - level) <= step / 2 or cell == np.float32(level):
                cells[place] = item(centres, pile)
                cell_spreads[place] = item(variances, pile)
