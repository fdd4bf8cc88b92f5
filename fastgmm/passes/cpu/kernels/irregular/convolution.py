"""Scores rows that have measurement errors, in float64. Lanes are rows.

A row with errors S has, under a component with covariance V, the covariance T = V + S (Bovy, Hogg and Roweis
2011). Each row and component therefore needs a Cholesky factor L of its own. A missing cell gets a 1 on T's
diagonal and 0 elsewhere, so that it adds nothing to any sum.
"""

import math
from typing import Any, NamedTuple

from numpy import uint64

from fastgmm.core.arrays import Array
from fastgmm.kernels import linalg, random
from fastgmm.kernels.elementary import LN2, LOG2E, exp2, log2
from fastgmm.kernels.jit import helper, inlined, kernel
from fastgmm.kernels.scratch import zeros
from fastgmm.kernels.vector import (
    divide,
    fill,
    fnma,
    item,
    lanes,
    load,
    maximum,
    square_root,
    store,
    where_less,
)

_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
_FACTORS_PER_LOG = 4  # A product of more could overflow.
_LEAST_PIVOT = 1e-60
# The lines of `Work.lines`.
TOP = 0  # The greatest score.
MASS = 1  # The sum of the masses, the background's included.
BACKGROUND_MASS = 2
_BACKGROUND_SCORE = 3
_NORMALISER = 4
_LINES = 5


class Work(NamedTuple):
    """One mixture, and a vector of rows, which are the last axis."""

    covariances: Array  # (K, D, D)
    values: Array  # (D, rows), with 0 in the gaps.
    seen: Array  # (D, rows): 1 or 0.
    errors: Array  # (D, D, rows): the lower triangle.
    factors: Array  # (K, D, D, rows): L, with the inverses of its diagonal.
    white: Array  # (K, D, rows): each offset from the mean, solved against L.
    masses: Array  # (K, rows): first tilts, and then masses relative to the top.
    lines: Array
    # For one row's true value under one component.
    gains: Array  # (D, D)
    spread: Array  # (D, D)
    offset: Array  # (D,)


@kernel
def make_work(means: Array) -> Work:
    _, components, features = means.shape
    block = lanes(means)
    return Work(
        covariances=zeros((components, features, features), means),
        values=zeros((features, block), means),
        seen=zeros((features, block), means),
        errors=zeros((features, features, block), means),
        factors=zeros((components, features, features, block), means),
        white=zeros((components, features, block), means),
        masses=zeros((components, block), means),
        lines=zeros((_LINES, block), means),
        gains=zeros((features, features), means),
        spread=zeros((features, features), means),
        offset=zeros((features,), means),
    )


@helper
def set_mixture(work: Work, precision_cholesky: Array) -> None:
    components, features, _ = work.covariances.shape
    width = precision_cholesky.shape[3]
    for k in range(components):
        if width == 1:
            for i in range(features):
                work.covariances[k, i, i] = linalg.cholesky_of(precision_cholesky, k, i)[0, 0] ** -2
            continue
        linalg.invert(linalg.cholesky_of(precision_cholesky, k, 0), work.gains)
        for i in range(features):
            for j in range(i + 1):
                entry = linalg.dot(work.gains[i], work.gains[j], j + 1)
                work.covariances[k, i, j] = work.covariances[k, j, i] = entry


@inlined
def _gather(rows: Array, first: int, size: int, column: int, line: Array) -> None:
    for lane in range(lanes(line)):
        line[uint64(lane)] = item(rows, (first + min(lane, size - 1), column))


@helper
def load_block(work: Work, rows: Array, first: int, size: int, error_lines: int, background: Array) -> None:
    """Put so many rows in the lanes, and the last again in any spare. A row's errors follow its features."""
    features = len(work.values)
    background_score = fill(work.lines, background[0] if len(background) else -math.inf)
    normaliser = fill(work.lines, 0.0)
    column = features
    for i in range(features):
        _gather(rows, first, size, i, work.values[i])
        value = load(work.values, (i, 0))
        seen = where_less(value, math.inf, 1.0, 0.0)  # The comparison fails for NaN.
        store(work.values, (i, 0), where_less(value, math.inf, value, 0.0))
        store(work.seen, (i, 0), seen)
        normaliser = fnma(seen, _HALF_LOG_2PI, normaliser)
        if len(background):
            background_score += seen * background[1 + i]
        for j in range(i if error_lines == features else 0, i + 1):
            _gather(rows, first, size, column, work.errors[i, j])
            column += 1
    store(work.lines, (_BACKGROUND_SCORE, 0), background_score)
    store(work.lines, (_NORMALISER, 0), normaliser)
    for k in range(len(work.masses)):
        store(work.masses, (k, 0), fill(work.lines, 0.0))


@inlined
def _log_density(work: Work, k: int, means: Array) -> Any:
    """Factor component k's T for every lane, and whiten its offsets."""
    factors = work.factors
    white = work.white
    score = load(work.lines, (_NORMALISER, 0))
    product = fill(work.lines, 1.0)
    features = len(work.values)
    for i in range(features):
        seen = load(work.seen, (i, 0))
        pivot = (load(work.errors, (i, i, 0)) + item(work.covariances, (k, i, i))) * seen + (1.0 - seen)
        offset = (load(work.values, (i, 0)) - item(means, (k, i))) * seen
        for j in range(i):
            entry = load(work.errors, (i, j, 0)) + item(work.covariances, (k, i, j))
            entry = entry * seen * load(work.seen, (j, 0))
            for m in range(j):
                entry = fnma(load(factors, (k, i, m, 0)), load(factors, (k, j, m, 0)), entry)
            entry = entry * load(factors, (k, j, j, 0))
            store(factors, (k, i, j, 0), entry)
            pivot = fnma(entry, entry, pivot)
            offset = fnma(entry, load(white, (k, j, 0)), offset)
        inverse = divide(1.0, square_root(maximum(pivot, _LEAST_PIVOT)))
        store(factors, (k, i, i, 0), inverse)
        offset = offset * inverse
        store(white, (k, i, 0), offset)
        score = fnma(offset, offset * 0.5, score)
        product = product * inverse
        if i % _FACTORS_PER_LOG == _FACTORS_PER_LOG - 1 or i == features - 1:
            score += log2(product) * LN2
            product = fill(work.lines, 1.0)
    return score


@helper
def score_block(work: Work, log_weights: Array, means: Array, cutoff: float) -> None:
    """Replace the tilts by masses, and fill the lines. `cutoff` is in powers of 2."""
    masses = work.masses
    background_score = load(work.lines, (_BACKGROUND_SCORE, 0))
    top = background_score
    for k in range(len(masses)):
        score = _log_density(work, k, means) + load(masses, (k, 0)) + log_weights[k]
        score = maximum(score, -1e307)
        store(masses, (k, 0), score)
        top = maximum(score, top)
    floor = fill(work.lines, cutoff)
    total = exp2((background_score - top) * LOG2E, floor)
    store(work.lines, (BACKGROUND_MASS, 0), total)
    for k in range(len(masses)):
        mass = exp2((load(masses, (k, 0)) - top) * LOG2E, floor)
        store(masses, (k, 0), mass)
        total += mass
    store(work.lines, (TOP, 0), top)
    store(work.lines, (MASS, 0), total)


@inlined
def draw_label(work: Work, lane: int, uniform: float) -> int:
    """-1 for the background."""
    left = uniform * work.lines[MASS, lane] - work.lines[BACKGROUND_MASS, lane]
    label = -1
    for k in range(len(work.masses)):
        mass = item(work.masses, (k, lane))
        label = k if left > 0 and mass > 0 else label
        left -= mass
    return label


@helper
def true_offset(work: Work, k: int, lane: int, drawing: bool, stream: Array) -> None:
    """Fill `offset` with one row's true value less component k's mean: a draw, or its expectation.

    With G the solution of L G = V, that has the mean G' z and the covariance V - G' G.
    """
    features = len(work.offset)
    gains = work.gains
    spread = work.spread
    for j in range(features):
        mean = 0.0
        for i in range(features):
            entry = item(work.covariances, (k, i, j)) * item(work.seen, (i, lane))
            for m in range(i):
                entry -= item(work.factors, (k, i, m, lane)) * item(gains, (j, m))
            entry *= item(work.factors, (k, i, i, lane))
            gains[j, i] = entry
            mean += entry * item(work.white, (k, i, lane))
        work.offset[j] = mean
    # The covariance is singular where an error is 0, so its Cholesky factor may have columns of zeros.
    for j in range(features if drawing else 0):
        noise = random.normal(stream)
        root = 0.0
        for i in range(j, features):
            entry = item(work.covariances, (k, i, j))
            for m in range(features):
                entry -= item(gains, (i, m)) * item(gains, (j, m))
            for m in range(j):
                entry -= item(spread, (i, m)) * item(spread, (j, m))
            if i == j and entry > 1e-14 * item(work.covariances, (k, j, j)):
                root = math.sqrt(entry)
            entry = entry / root if root > 0 else 0.0
            spread[i, j] = entry
            work.offset[i] += entry * noise
