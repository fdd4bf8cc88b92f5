"""The score pass: each row's density and membership, averaged over draws."""

import math
from typing import Any

from fastgmm.core.arrays import Array
from fastgmm.kernels.elementary import LN2, log2
from fastgmm.kernels.jit import helper, kernel
from fastgmm.kernels.scratch import zeros
from fastgmm.kernels.tiles import PITCH, TILE
from fastgmm.kernels.vector import divide, fill, fma, lanes, load, maximum, store
from fastgmm.passes.cpu.kernels.tiled import assignment, levels, scoring, spreads
from fastgmm.passes.cpu.kernels.tiled.radial import reshape_scores
from fastgmm.passes.cpu.kernels.tiled.scoring import LINES, MASS, TOP

# Lines of the result: the log of the mean density over draws, then the mean and the variance of the log
# density. Membership probabilities follow, if there is room for them.
LOG_DENSITY, LOG_MEAN, LOG_VARIANCE, MEMBERSHIP = range(4)


@kernel
def pack_draws(
    log_weights: Array, means: Array, precision_cholesky: Array, piled: Array, like: Array
) -> tuple[Array, Array]:
    """The draws as `score_tiles` reads them, and their charges for spreads."""
    draws, components, features = means.shape
    packed = zeros((draws, components, scoring.packed_size(features, precision_cholesky.shape[4])), like)
    lost = zeros((components,), means)
    charges = zeros((draws, components, len(piled)), like)
    for draw in range(draws):
        scoring.pack(log_weights[draw], means[draw], precision_cholesky[draw], packed[draw], lost)
        spreads.pack_charges(precision_cholesky[draw], piled, charges[draw])
    return packed, charges


@helper
def _average_densities(densities: Array, lines: Array, cutoff: float, out: Array, start: int) -> None:
    draws = densities.shape[0]
    for vector in range(TILE // lanes(lines)):
        row = vector * lanes(lines)
        # Differences from the first draw keep their digits in float32.
        first = load(densities, (0, row))
        top = first
        mean = fill(lines, 0.0)
        square = fill(lines, 0.0)
        for draw in range(draws):
            density = load(densities, (draw, row))
            top = maximum(density, top)
            mean += density - first
            square = fma(density - first, density - first, square)
        store(lines, (TOP, row), top)
        store(out, (LOG_MEAN, start + row), fma(mean, 1 / draws, first) * LN2)
        variance = (square - mean * mean * (1 / draws)) * (LN2 * LN2 / (draws - 1))
        store(out, (LOG_VARIANCE, start + row), maximum(variance, 0.0))
    assignment.exponentiate(densities, lines, cutoff, False)
    for vector in range(TILE // lanes(lines)):
        row = vector * lanes(lines)
        density = load(lines, (TOP, row)) + log2(load(lines, (MASS, row)) * (1 / draws))
        store(out, (LOG_DENSITY, start + row), density * math.log(2))


@kernel
def score_tiles(
    tiles: Array,
    packed: Array,
    charges: Array,
    radial: Any,
    width: int,
    tilts: Array,
    spans: Array,
    firsts: Array,
    out: Array,
    start: int,
    stop: int,
) -> None:
    """Fill the columns of `out` that belong to the tiles from `start` to `stop`.

    For a study, `spans` and `firsts` are the tiles' `levels.Runs`.
    """
    draws, components = packed.shape[:2]
    features = tiles.shape[1] - charges.shape[2]
    wanted = len(out) - MEMBERSHIP
    cutoff = -100.0 if tiles.itemsize == 4 else -1000.0
    scores = zeros((components, PITCH), tiles)
    shares = zeros((wanted, PITCH), tiles)
    lines = zeros((LINES + tiles.shape[1], PITCH), tiles)
    densities = zeros((draws, PITCH), tiles)
    distances = zeros((0 if radial is None else components, PITCH), tiles)
    levels.number_places(lines)
    for t in range(start, stop):
        for draw in range(draws):
            scoring.score_tile(tiles[t, :features], packed[draw], width, scores, lines)
            if charges.shape[2]:
                spreads.charge(tiles[t, features:], charges[draw], scores, lines)
            if radial is not None:
                reshape_scores(radial, features, packed[draw], scores, distances, lines)
            if len(spans):
                levels.tilt_scores(spans[firsts[t] : firsts[t + 1]], tilts[draw], scores, lines)
            assignment.exponentiate(scores, lines, cutoff, False)
            for vector in range(TILE // lanes(tiles)):
                row = vector * lanes(tiles)
                mass = load(lines, (MASS, row))
                store(densities, (draw, row), load(lines, (TOP, row)) + log2(mass))
                share = divide(1 / draws, mass)
                for k in range(wanted):
                    store(shares, (k, row), fma(load(scores, (k, row)), share, load(shares, (k, row))))
        _average_densities(densities, lines, cutoff, out, t * TILE)
        for k in range(wanted):
            for vector in range(TILE // lanes(tiles)):
                row = vector * lanes(tiles)
                store(out, (MEMBERSHIP + k, t * TILE + row), load(shares, (k, row)))
                store(shares, (k, row), fill(tiles, 0.0))
