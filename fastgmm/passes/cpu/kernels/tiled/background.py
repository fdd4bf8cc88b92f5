"""The kernel stages for the background: a flat density that takes the rows which no component explains."""

import math

from fastgmm.core.arrays import Array
from fastgmm.kernels.elementary import exp2
from fastgmm.kernels.jit import helper
from fastgmm.kernels.tiles import TILE
from fastgmm.kernels.vector import divide, fill, fma, lanes, load, maximum, store, total, where_less
from fastgmm.passes.cpu.kernels.tiled.scoring import BACKGROUND_MASS, LABEL, LIVE, MASS, TOP, UNIFORM


@helper
def log_level(background: Array) -> float:
    """The background's log weight plus its log density at a complete row."""
    level = 0.0 if len(background) else -math.inf
    for term in range(len(background)):
        level += background[term]
    return level


@helper
def admit_background(score: float, cutoff: float, lines: Array) -> None:
    """Let this base-2 score compete for each row's top, and write its mass relative to the top."""
    floor = fill(lines, cutoff)
    for vector in range(TILE // lanes(lines)):
        row = vector * lanes(lines)
        top = maximum(load(lines, (TOP, row)), score)
        store(lines, (TOP, row), top)
        store(lines, (BACKGROUND_MASS, row), exp2(score - top, floor))


@helper
def label_outliers(components: int, lines: Array) -> float:
    """Give the label `components` to the rows whose uniform falls in the background, and count them."""
    count = fill(lines, 0.0)
    for vector in range(TILE // lanes(lines)):
        row = vector * lanes(lines)
        threshold = load(lines, (UNIFORM, row)) * load(lines, (MASS, row))
        background_mass = load(lines, (BACKGROUND_MASS, row))
        store(
            lines, (LABEL, row), where_less(background_mass, threshold, load(lines, (LABEL, row)), components)
        )
        count += where_less(background_mass, threshold, 0.0, load(lines, (LIVE, row)))
    return total(count)


@helper
def expect_outliers(lines: Array) -> float:
    """The sum of the rows' probabilities of belonging to the background."""
    count = fill(lines, 0.0)
    for vector in range(TILE // lanes(lines)):
        row = vector * lanes(lines)
        share = divide(load(lines, (BACKGROUND_MASS, row)), load(lines, (MASS, row)))
        count = fma(share, load(lines, (LIVE, row)), count)
    return total(count)
