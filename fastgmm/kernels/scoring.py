"""Scores a tile against every component, and turns scores into masses and labels.

Scores are base-2 log densities, weights included.
"""

import math
from typing import Any

import numpy as np

from fastgmm.kernels.elementary import LN2, LOG2E, exp2
from fastgmm.kernels.jit import helper
from fastgmm.kernels.layout import TILE, Array
from fastgmm.kernels.vector import fill, fma, fnma, item, lanes, load, maximum, prefetch, store, where_less

_ROOT_SCALE = math.sqrt(LOG2E / 2)
_LOG_NORMALISER = -math.log(_ROOT_SCALE) - 0.5 * math.log(2 * math.pi)

# A tile's lines share cache sets, and more than this many evict each other.
_CROWDED = 40

# Lines of the per-tile scratch array. A line for each feature follows.
TOP, MASS, FAR_MASS, UNIFORM, LABEL, LIVE, LINES = range(7)


@helper
def packed_size(features: int, width: int) -> int:
    return 1 + features + features * (width + 1) // 2


@helper
def pack(log_weights: Array, means: Array, precision_cholesky: Array, packed: Array, lost: Array) -> None:
    """Lay one mixture out in the order that `score_tile` reads it, in the tiles' precision.

    A line holds the constant, then for each feature its offset and its row of W. The constant
    follows the rounded W, and `lost` gets what rounding took from the constant itself: a log
    likelihood would otherwise have both errors N times over.
    """
    width = precision_cholesky.shape[3]
    for k in range(means.shape[0]):
        constant = log_weights[k]
        place = 1
        for feature in range(means.shape[1]):
            block = feature // width
            i = feature % width
            offset = 0.0
            for j in range(i + 1):
                entry = precision_cholesky[
                    k % precision_cholesky.shape[0], block % precision_cholesky.shape[1], i, j
                ]
                packed[k, place + 1 + j] = entry * _ROOT_SCALE
                offset -= packed[k, place + 1 + j] * means[k, block * width + j]
            packed[k, place] = offset
            constant += math.log(np.float64(packed[k, place + 1 + i])) + _LOG_NORMALISER
            place += i + 2
        packed[k, 0] = constant * LOG2E
        lost[k] = constant - packed[k, 0] * LN2 if constant > -1e30 else 0.0


@helper
def score_tile(tile: Array, packed: Array, width: int, scores: Array, lines: Array) -> None:
    """Fill `scores` and the line of each row's top score."""
    features = tile.shape[0]
    # Overflow and NaN become the lowest finite score, so that masses always add to 1 or more.
    lowest = fill(tile, -3e38 if tile.itemsize == 4 else -1e308)
    # The next tile lies right behind this one. Fetching it a little at a time hides memory's delay.
    ahead = features * TILE * tile.itemsize
    end = 2 * ahead
    fetches = features * lanes(tile) * tile.itemsize // 64 // packed.shape[0] + 1
    for vector in range(TILE // lanes(tile)):
        row = vector * lanes(tile)
        top = lowest
        source = tile
        at = row
        if features > _CROWDED:
            source = lines[LINES:]
            at = 0
            for i in range(features):
                store(source, (i, at), load(tile, (i, row)))
        for k in range(packed.shape[0]):
            for _ in range(fetches if ahead < end else 0):
                prefetch(tile, ahead)
                ahead += 64
            score = fill(tile, item(packed, (k, 0)))
            if width == 1:
                for i in range(features):
                    white = fma(
                        load(source, (i, at)), item(packed, (k, 2 * i + 2)), item(packed, (k, 2 * i + 1))
                    )
                    score = fnma(white, white, score)
            else:
                place = 1
                if features % 2:
                    white = fma(load(source, (0, at)), item(packed, (k, 2)), item(packed, (k, 1)))
                    score = fnma(white, white, score)
                    place = 3
                # Two rows of W at a time halve the loads per multiplication.
                for i in range(features % 2, features, 2):
                    below = place + i + 2
                    white = fill(tile, item(packed, (k, place)))
                    next_white = fill(tile, item(packed, (k, below)))
                    for j in range(i + 1):
                        x = load(source, (j, at))
                        white = fma(x, item(packed, (k, place + 1 + j)), white)
                        next_white = fma(x, item(packed, (k, below + 1 + j)), next_white)
                    place = below + i + 3
                    next_white = fma(load(source, (i + 1, at)), item(packed, (k, place - 1)), next_white)
                    score = fnma(next_white, next_white, fnma(white, white, score))
            score = maximum(score, lowest)
            top = maximum(score, top)
            store(scores, (k, row), score)
        store(lines, (TOP, row), top)


@helper
def exponentiate(scores: Array, lines: Array, cutoff: float, cumulative: Any) -> None:
    """Replace scores by masses relative to each row's top, or by their running sums.

    The background comes first in the sums, where float32 resolves its tiny mass.
    """
    floor = fill(scores, cutoff)
    for vector in range(TILE // lanes(scores)):
        row = vector * lanes(scores)
        top = load(lines, (TOP, row))
        running = load(lines, (FAR_MASS, row))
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
    for vector in range(TILE // lanes(running)):
        row = vector * lanes(running)
        threshold = load(lines, (UNIFORM, row)) * load(lines, (MASS, row))
        label = fill(running, 0.0)
        for k in range(running.shape[0] - 1):
            label = where_less(load(running, (k, row)), threshold, label + 1.0, label)
        store(lines, (LABEL, row), label)
