"""The distance stage: scores a tile against every component.

A score is a base-2 log density, with the weight. Packing folds the weight, the determinant and the change of
base into each component's coefficients, so a score is one constant less a sum of squares.
"""

import math
from typing import Any

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.kernels.elementary import LN2, LOG2E
from fastgmm.kernels.jit import helper, inlined, keep_loops_rolled
from fastgmm.kernels.linalg import cholesky_of
from fastgmm.kernels.tiles import CACHE_LINE, TILE
from fastgmm.kernels.vector import fill, fma, fnma, item, lanes, load, maximum, prefetch, store

# Scores are in bits. With W times this, a sum of squares is what a row's score falls short of the constant.
_ROOT_SCALE = math.sqrt(LOG2E / 2)
_LOG_NORMALISER = -math.log(_ROOT_SCALE) - 0.5 * math.log(2 * math.pi)

_WEIGHTLESS = -1e30  # A lower constant is that of padding, which holds no rows.
# A tile's lines share cache sets, and more than this many evict each other.
_CROWDED = 24

# The lines of `lines`, the scratch array that has a place for each row of a tile.
TOP = 0  # The greatest score.
MASS = 1  # The sum of 2 ** (score - top).
BACKGROUND_MASS = 2  # The background's part of that.
UNIFORM = 3
LABEL = 4
LIVE = 5  # 1 for a row, and 0 for the padding of the last tile.
PLACE = 6  # Each row's own place in the tile. Only `levels` needs it.
ROW_SCALE = 7  # Only `radial` needs it.
LINES = 8  # A line for each feature follows.


@helper
def packed_size(features: int, width: int) -> int:
    return 1 + features + features * (width + 1) // 2


@inlined
def lowest_score(like: Array) -> Any:
    """What overflow and NaN become, so that a row's masses always add to 1 or more."""
    return fill(like, -3e38 if like.itemsize == 4 else -1e308)


@helper
def log_constant(log_weight: float, coefficients: Array, features: int, width: int) -> float:
    """The log of a component's weight times its peak density, for its coefficients as they were rounded."""
    constant = log_weight
    diagonal = 0
    for feature in range(features):
        diagonal += feature % width + 2  # Past its offset, to the end of its row of W.
        constant += math.log(np.float64(coefficients[diagonal])) + _LOG_NORMALISER
    return constant


@helper
def pack(
    log_weights: Array, means: Array, precision_cholesky: Array, coefficients: Array, lost: Array
) -> None:
    """Lay one mixture out in the order that `score_tile` reads it, in the tiles' precision.

    `coefficients[k]` holds the constant, and then for each feature its offset and its row of W.

    float32 rounds the constant, and every row of the component gets that same error. Over N rows it would
    grow N-fold and spoil a Metropolis test. So `lost[k]` keeps the error, for the pass to add back.
    """
    features = means.shape[1]
    width = precision_cholesky.shape[3]
    for k in range(len(means)):
        place = 1
        for feature in range(features):
            block = feature // width
            i = feature % width
            cholesky = cholesky_of(precision_cholesky, k, block)
            offset = 0.0
            for j in range(i + 1):
                coefficients[k, place + 1 + j] = cholesky[i, j] * _ROOT_SCALE
                offset -= coefficients[k, place + 1 + j] * means[k, block * width + j]
            coefficients[k, place] = offset
            place += i + 2
        constant = log_constant(log_weights[k], coefficients[k], features, width)
        coefficients[k, 0] = constant * LOG2E
        lost[k] = constant - coefficients[k, 0] * LN2 if constant > _WEIGHTLESS else 0.0


@inlined
def _fetch_ahead(tile: Array, row: int, k: int, components: int) -> None:
    """Ask for a little of the next tile, which lies right behind this one.

    Each vector of rows asks for its share of the lines, and spreads that over the components: requests
    that come all at once fill the queue to memory, and stall the arithmetic.
    """
    first = len(tile) * (TILE + row) * tile.itemsize
    line = k
    while line * CACHE_LINE < len(tile) * lanes(tile) * tile.itemsize:
        prefetch(tile, first + line * CACHE_LINE)
        line += components


@inlined
def _less_square(score: Any, values: Array, i: int, at: int, coefficients: Array, k: int) -> Any:
    """`score`, less what feature i costs under the diagonal component k."""
    white = fma(load(values, (i, at)), item(coefficients, (k, 2 * i + 2)), item(coefficients, (k, 2 * i + 1)))
    return fnma(white, white, score)


@helper
def _score_diagonal(tile: Array, values: Array, at: int, coefficients: Array, scores: Array, row: int) -> Any:
    """Score the vector of rows at `tile[:, row]` into `scores[:, row]`, and return its top scores.

    The rows are read from `values[:, at]`, which may be a copy.
    """
    keep_loops_rolled()
    features = len(values)
    top = lowest_score(values)
    for k in range(len(coefficients)):
        _fetch_ahead(tile, row, k, len(coefficients))
        score = fill(values, item(coefficients, (k, 0)))
        # Two features at a time halve the loop's own work.
        for pair in range(features // 2):
            score = _less_square(score, values, 2 * pair, at, coefficients, k)
            score = _less_square(score, values, 2 * pair + 1, at, coefficients, k)
        if features % 2:
            score = _less_square(score, values, features - 1, at, coefficients, k)
        store(scores, (k, row), maximum(score, lowest_score(values)))
        top = maximum(score, top)
    return top


@helper
def _score_full(tile: Array, values: Array, at: int, coefficients: Array, scores: Array, row: int) -> Any:
    """As `_score_diagonal`, for a lower triangle W."""
    keep_loops_rolled()
    features = len(values)
    for k in range(len(coefficients)):
        _fetch_ahead(tile, row, k, len(coefficients))
        score = fill(values, item(coefficients, (k, 0)))
        place = 1
        if features % 2:
            white = fma(load(values, (0, at)), item(coefficients, (k, 2)), item(coefficients, (k, 1)))
            score = fnma(white, white, score)
            place = 3
        # Two rows of W at a time halve the loads per multiplication.
        for pair in range(features // 2):
            i = 2 * pair + features % 2
            below = place + i + 2
            white = fill(values, item(coefficients, (k, place)))
            next_white = fill(values, item(coefficients, (k, below)))
            for j in range(i + 1):
                x = load(values, (j, at))
                white = fma(x, item(coefficients, (k, place + 1 + j)), white)
                next_white = fma(x, item(coefficients, (k, below + 1 + j)), next_white)
            place = below + i + 3
            next_white = fma(load(values, (i + 1, at)), item(coefficients, (k, place - 1)), next_white)
            score = fnma(next_white, next_white, fnma(white, white, score))
        store(scores, (k, row), maximum(score, lowest_score(values)))

    # In a loop of its own, the top takes no registers from the sums above.
    top = lowest_score(values)
    for k in range(len(coefficients)):
        top = maximum(load(scores, (k, row)), top)
    return top


@helper
def score_tile(tile: Array, coefficients: Array, width: int, scores: Array, lines: Array) -> None:
    """Fill `scores` and the line of each row's top score."""
    keep_loops_rolled()
    features = len(tile)
    for vector in range(TILE // lanes(tile)):
        row = vector * lanes(tile)
        values = tile
        at = row
        if features > _CROWDED:
            values = lines[LINES : LINES + features]
            at = 0
            for i in range(features):
                store(values, (i, at), load(tile, (i, row)))
        if width == 1:
            top = _score_diagonal(tile, values, at, coefficients, scores, row)
        else:
            top = _score_full(tile, values, at, coefficients, scores, row)
        store(lines, (TOP, row), top)
