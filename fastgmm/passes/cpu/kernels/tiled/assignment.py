"""The stage that weighs components against each other: from scores to masses, then shares or labels."""

from typing import Any

from fastgmm.core.arrays import Array
from fastgmm.kernels.elementary import exp2, log2
from fastgmm.kernels.jit import helper, keep_loops_rolled
from fastgmm.kernels.tiles import TILE
from fastgmm.kernels.vector import divide, fill, lanes, load, store, total, where_less, widen
from fastgmm.passes.cpu.kernels.tiled.scoring import BACKGROUND_MASS, LABEL, LIVE, MASS, TOP, UNIFORM

# A mass below 2 ** CUTOFF of a row's greatest is 0: it cannot change a float64 sum.
CUTOFF = -60.0


@helper
def exponentiate(scores: Array, lines: Array, cutoff: float, cumulative: Any) -> None:
    """Replace scores by masses relative to each row's top, or by their running sums.

    The background comes first in the sums, where float32 resolves its tiny mass.
    """
    keep_loops_rolled()
    floor = fill(scores, cutoff)
    for vector in range(TILE // lanes(scores)):
        row = vector * lanes(scores)
        top = load(lines, (TOP, row))
        running = load(lines, (BACKGROUND_MASS, row))
        for k in range(scores.shape[0]):
            mass = exp2(load(scores, (k, row)) - top, floor)
            running += mass
            store(scores, (k, row), running if cumulative else mass)
        store(lines, (MASS, row), running)


@helper
def draw_labels(running: Array, lines: Array) -> None:
    """Invert each row's distribution function at its uniform.

    The threshold is above 0 and at most the total, so a component of zero mass is never drawn.
    """
    keep_loops_rolled()
    for vector in range(TILE // lanes(running)):
        row = vector * lanes(running)
        threshold = load(lines, (UNIFORM, row)) * load(lines, (MASS, row))
        label = fill(running, 0.0)
        for k in range(running.shape[0] - 1):
            label = where_less(load(running, (k, row)), threshold, label + 1.0, label)
        store(lines, (LABEL, row), label)


@helper
def log2_likelihood(lines: Array) -> float:
    """Of the tile's rows, added up in float64."""
    keep_loops_rolled()
    running = widen(fill(lines, 0.0))
    for vector in range(TILE // lanes(lines)):
        row = vector * lanes(lines)
        density = load(lines, (TOP, row)) + log2(load(lines, (MASS, row)))
        running += widen(where_less(0.0, load(lines, (LIVE, row)), density, 0.0))
    return total(running)


@helper
def responsibilities(masses: Array, lines: Array) -> None:
    """Turn masses into shares that add up to 1, or to less beside a background."""
    keep_loops_rolled()
    for vector in range(TILE // lanes(masses)):
        row = vector * lanes(masses)
        share = divide(load(lines, (LIVE, row)), load(lines, (MASS, row)))
        for k in range(masses.shape[0]):
            store(masses, (k, row), load(masses, (k, row)) * share)


@helper
def indicators(shares: Array, lines: Array) -> None:
    """Turn labels into shares of 0 and 1."""
    keep_loops_rolled()
    for vector in range(TILE // lanes(shares)):
        row = vector * lanes(shares)
        label = load(lines, (LABEL, row))
        live = load(lines, (LIVE, row))
        for k in range(shares.shape[0]):
            # `label` counts down, so it is 0 at the row's own component.
            store(shares, (k, row), where_less(label * label, 0.5, live, 0.0))
            label -= 1.0
