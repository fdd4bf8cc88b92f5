"""The radial function of Student's t: a Gaussian whose precision each row multiplies by a Gamma scale."""

import math
from typing import Any, NamedTuple

from fastgmm.core.arrays import Array
from fastgmm.core.terms import Pool
from fastgmm.kernels import random
from fastgmm.kernels.elementary import LN2, LOG2E, exp2, log2
from fastgmm.kernels.jit import helper
from fastgmm.kernels.tiles import TILE
from fastgmm.kernels.vector import fill, fma, item, lanes, load, maximum, store

_LOG_4 = math.log(4)


@helper
def _top_up(shape: float, pool: Pool) -> None:
    """Add Gamma(shape, 1) draws until the pool has a tile's worth (Cheng 1977). The shape is at least 1.

    Its proposals need only logarithms and exponentials, so a vector of them is tried at once.
    """
    first, second = pool.uniforms[0], pool.uniforms[1]
    root = math.sqrt(2 * shape - 1)
    held = pool.held[0]
    while held < TILE:
        random.fill_uniforms(pool.stream, first)
        random.fill_uniforms(pool.stream, second)
        for vector in range(TILE // lanes(first)):
            row = vector * lanes(first)
            u = load(first, row)
            # float32 may have rounded u up to 1. That proposal is then vast, and is refused.
            log_ratio = log2(u / maximum(1.0 - u, 1e-30)) * (LN2 / root)
            proposal = exp2(log_ratio * LOG2E, fill(first, -100.0)) * shape
            bound = fma(log_ratio, shape + root, shape - proposal) - _LOG_4
            store(second, row, bound - log2(u * u * load(second, row)) * LN2)
            store(first, row, proposal)
        for row in range(TILE):
            pool.draws[held] = item(first, row)
            held += 1 if item(second, row) >= 0 else 0
    pool.held[0] = held


class Student(NamedTuple):
    """See `radial.Radial`."""

    degrees: float

    def log_normaliser(self, observed: int) -> float:
        half = self.degrees / 2
        return math.lgamma(half + observed / 2) - math.lgamma(half) - observed / 2 * math.log(half)

    def log_profile(self, distance: Any, observed: int) -> Any:
        return log2(fma(distance, 1 / self.degrees, 1.0)) * (-LN2 * (self.degrees + observed) / 2)

    def mean_scale(self, distance: Any, observed: int) -> Any:
        return (self.degrees + observed) / (distance + self.degrees)

    def draw_scale(self, distance: float, observed: int, row_counts: float, stream: Array) -> float:
        shape = row_counts * (self.degrees + observed) / 2
        return math.exp(random.log_gamma(stream, shape)) * 2 / (self.degrees + distance)

    def draw_tile_scales(self, line: Array, observed: int, pool: Pool) -> None:
        _top_up((self.degrees + observed) / 2, pool)
        draws = pool.draws
        for vector in range(TILE // lanes(line)):
            row = vector * lanes(line)
            store(line, row, load(draws, row) * 2.0 / (load(line, row) + self.degrees))
            store(draws, row, load(draws, TILE + row))  # What is left over serves the next tile.
        pool.held[0] -= TILE
