"""The kernel stages for a study, in which each level (a patient, a site, a day) has weights of its own.

Rows are sorted by level, and a *run* is the rows of one level in one tile. A level's *tilts* are its log
weights less the pooled ones, which the scores already hold.
"""

from typing import Any, NamedTuple

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.kernels.elementary import LN2, LOG2E
from fastgmm.kernels.jit import helper, inlined, kernel
from fastgmm.kernels.tiles import TILE
from fastgmm.kernels.vector import fill, item, lanes, load, maximum, store, total, where_less
from fastgmm.passes.cpu.kernels.tiled.scoring import PLACE, TOP, lowest_score

LEVEL, START, STOP = range(3)  # The columns of `Runs.spans`. The last two are places in the run's tile.
# In float32, tilts in bits are rounded to this step. Adding one to a score then loses no digits of it, where
# otherwise every row would lose the same ones, and the error in a log likelihood would grow with the rows.
_STEP = 2.0**-16


class Runs(NamedTuple):
    """In the order in which kernels take them."""

    spans: Array  # (run, 3)
    firsts: Array  # Each tile's first run, and then the number of runs.

    @classmethod
    def of(cls, levels: Array) -> "Runs":
        """From each row's level."""
        is_start = np.arange(len(levels)) % TILE == 0
        is_start[1:] |= levels[1:] != levels[:-1]
        starts = np.flatnonzero(is_start)
        lengths = np.diff(starts, append=len(levels))
        spans = np.stack([levels[starts], starts % TILE, starts % TILE + lengths], axis=1, dtype=np.int64)
        return cls(spans, np.append(np.flatnonzero(starts % TILE == 0), len(starts)))


NO_RUNS = Runs(np.empty((0, 3), np.int64), np.empty(0, np.int64))
NO_TILTS = np.empty((0, 0, 0))


def rounded_tilts(tilts: Array, dtype: Any) -> Array:
    """Those that tiles of this precision will be scored with."""
    if np.dtype(dtype) == np.float64:
        return tilts
    return np.rint(tilts * (LOG2E / _STEP)) * (_STEP / LOG2E)


@kernel
def add_up_runs(spans: Array, by_run: Array, by_level: Array) -> None:
    """Add counts shaped (batch, run, K) to those shaped (batch, K, level)."""
    for chain in range(len(by_run)):
        for run in range(len(spans)):
            for k in range(by_run.shape[2]):
                by_level[chain, k, spans[run, LEVEL]] += by_run[chain, run, k]


@helper
def round_constants(coefficients: Array, lost: Array, constants: Array) -> None:
    """Copy the constants of `scoring.pack` onto the tilts' grid, so that their sums with tilts are exact."""
    for k in range(len(constants)):
        constant = np.float64(coefficients[k, 0])
        constants[k] = np.rint(constant / _STEP) * _STEP if coefficients.itemsize == 4 else constant
        lost[k] += (constant - constants[k]) * LN2


@helper
def set_constants(spans: Array, tilts: Array, constants: Array, coefficients: Array) -> None:
    """For a tile with these runs. One run's tilts go in the constants, which saves `tilt_scores`."""
    for k in range(len(constants)):
        tilt = tilts[k, spans[0, LEVEL]] * LOG2E if len(spans) == 1 else 0.0
        coefficients[k, 0] = constants[k] + tilt


@helper
def number_places(lines: Array) -> None:
    for row in range(TILE):
        lines[PLACE, row] = row


@inlined
def _within(lines: Array, row: int, start: int, stop: int) -> Any:
    """1 in the lanes that hold rows of the run, and 0 in the others."""
    places = load(lines, (PLACE, row))
    return where_less(places, start, 0.0, where_less(places, stop, 1.0, 0.0))


@helper
def tilt_scores(spans: Array, tilts: Array, scores: Array, lines: Array) -> None:
    """Add each run's tilts, from among those shaped (K, level), to its scores. Find the tops again."""
    lowest = lowest_score(scores)
    width = lanes(scores)
    for run in range(len(spans)):
        level, start, stop = spans[run, LEVEL], spans[run, START], spans[run, STOP]
        first = start // width
        last = (stop - 1) // width
        for vector in range(first, last + 1):
            store(lines, (TOP, vector * width), lowest)
        for k in range(scores.shape[0]):
            tilt = fill(scores, max(item(tilts, (k, level)) * LOG2E, -1e30))
            for vector in range(first, last + 1):
                row = vector * width
                own = tilt if first < vector < last else tilt * _within(lines, row, start, stop)
                score = maximum(load(scores, (k, row)) + own, lowest)
                store(scores, (k, row), score)
                store(lines, (TOP, row), maximum(score, load(lines, (TOP, row))))


@helper
def count_runs(spans: Array, shares: Array, lines: Array, counts: Array) -> None:
    """Write each run's total share in each component to `counts`, shaped (run, K)."""
    width = lanes(shares)
    for run in range(len(spans)):
        start, stop = spans[run, START], spans[run, STOP]
        first = start // width
        last = (stop - 1) // width
        head = _within(lines, first * width, start, stop)
        tail = _within(lines, last * width, start, stop) * (1.0 if last > first else 0.0)
        for k in range(shares.shape[0]):
            count = load(shares, (k, first * width)) * head + load(shares, (k, last * width)) * tail
            for vector in range(first + 1, last):
                count += load(shares, (k, vector * width))
            counts[run, k] = total(count)
