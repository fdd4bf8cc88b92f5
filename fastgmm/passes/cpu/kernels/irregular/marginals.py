"""Scores and completes one row that may have missing cells, in float64. Lanes are components.

Whiten a row's offset from a mean, with 0 in the gaps. Filling the gaps can move the result only
along W's columns for them, which factor as Q R. What is left after projecting onto Q gives the
marginal density, and the projection gives the gaps' conditional mean. Their precision is R'R.
"""

import math
from typing import Any, NamedTuple

from fastgmm.core.arrays import Array
from fastgmm.kernels import random, rounding
from fastgmm.kernels.elementary import LN2, LOG2E, exp2, log2
from fastgmm.kernels.jit import helper, inlined, kernel
from fastgmm.kernels.linalg import cholesky_of
from fastgmm.kernels.scratch import zeros
from fastgmm.kernels.vector import (
    NARROW,
    divide,
    fill_narrow,
    fma,
    fnma,
    item,
    load_narrow,
    maximum,
    square_root,
    store,
    where_less,
)
from fastgmm.passes.cpu.kernels.tiled import spreads
from fastgmm.passes.cpu.kernels.tiled.radial import log_normaliser, log_profile

_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
# The lines of `Work.lines`.
_WHOLE = 0  # The log of the weight times the peak density, for a complete row.
_MARGINAL = 1  # The same, for a row with the current gaps.
_RUNNING = 2  # Running sums of the masses.
_LABELS = 3  # Each lane's own number.
SHARES = 4  # First scores, then masses, then shares.
DISTANCES = 5  # Squared.
SCALED = 6  # Shares times the row's precision scale, which is 1 for a Gaussian.
_TILTS = 7  # Of the row's level, in a study; see `levels`.
_LINES = 8


class Work(NamedTuple):
    """The last axis is the component, padded to whole vectors."""

    centres: Array
    entries: Array  # W, shaped (features, width, components).
    lines: Array
    basis: Array  # Q, a column to a line.
    triangle: Array  # R.
    offsets: Array
    white: Array
    along: Array  # The projection.
    gaps: Array  # The missing features, in order.
    absent: Array  # Whether each feature is missing.
    charges: Array  # What a unit of spread in each piled column takes from a score.
    log_grid_masses: Array  # Of each feature. The weights have paid them, but a missing cell owes none.


@kernel
def make_work(means: Array, precision_cholesky: Array, piled: Array) -> Work:
    features = means.shape[2]
    width = precision_cholesky.shape[4]
    size = (means.shape[1] + NARROW - 1) // NARROW * NARROW
    deep = features if width > 1 else 0
    return Work(
        zeros((features, size), means),
        zeros((features, width, size), means),
        zeros((_LINES, size), means),
        zeros((deep, deep, size), means),
        zeros((deep, deep, size), means),
        zeros((features, size), means),
        zeros((deep, size), means),
        zeros((deep, size), means),
        zeros((features,), features),
        zeros((features,), features),
        zeros((len(piled), size), means),
        zeros((features, size), means),
    )


@inlined
def correlated(work: Work) -> bool:
    """Whether covariances are matrices. If not, a gap is independent of the observed cells."""
    return work.entries.shape[1] > 1


@helper
def set_mixture(
    work: Work, log_weights: Array, means: Array, precision_cholesky: Array, piled: Array, steps: Array
) -> None:
    width = precision_cholesky.shape[3]
    for lane in range(work.lines.shape[1]):
        k = lane if lane < len(means) else 0
        constant = log_weights[k] if lane == k else -math.inf
        for feature in range(means.shape[1]):
            cholesky = cholesky_of(precision_cholesky, k, feature // width)
            i = feature % width
            work.centres[feature, lane] = means[k, feature]
            for j in range(i + 1):
                work.entries[feature, j, lane] = cholesky[i, j]
            constant += math.log(cholesky[i, i]) - _HALF_LOG_2PI
        for feature in range(len(steps)):
            work.log_grid_masses[feature, lane] = rounding.feature_grid_mass(
                precision_cholesky, k, feature, steps[feature]
            )[0]
        for p in range(len(piled)):
            work.charges[p, lane] = spreads.half_precision(precision_cholesky, k, piled[p])
        work.lines[_WHOLE, lane] = constant
        work.lines[_LABELS, lane] = lane


@inlined
def set_level(work: Work, tilts: Array, level: int) -> None:
    """`tilts` are shaped (K, level)."""
    for k in range(len(tilts)):
        work.lines[_TILTS, k] = tilts[k, level]


@inlined
def same_gaps(work: Work, rows: Array, row: int) -> bool:
    differences = 0
    for i in range(len(work.absent)):
        differences += 1 if math.isnan(item(rows, (row, i))) != item(work.absent, i) else 0
    return differences == 0


@helper
def _orthonormalise(work: Work, a: int, lane: int) -> None:
    """One step of modified Gram-Schmidt, on W's column for gap `a`."""
    basis = work.basis
    features = len(work.absent)
    for i in range(features):
        store(basis, (a, i, lane), load_narrow(work.entries, (i, work.gaps[a], lane)))
    for b in range(a + 1):
        dot = fill_narrow(0.0)
        for i in range(features):
            dot = fma(load_narrow(basis, (a, i, lane)), load_narrow(basis, (b, i, lane)), dot)
        dot = dot if b < a else square_root(dot)
        store(work.triangle, (b, a, lane), dot)
        factor = dot if b < a else divide(1.0, dot)
        for i in range(features):
            own = load_narrow(basis, (a, i, lane))
            other = load_narrow(basis, (b, i, lane))
            store(basis, (a, i, lane), fnma(factor, other, own) if b < a else own * factor)


@helper
def set_gaps(work: Work, rows: Array, row: int) -> int:
    """Prepare for rows that miss the same cells as this one, and return how many that is."""
    missing = 0
    for i in range(len(work.absent)):
        work.absent[i] = math.isnan(rows[row, i])
        if work.absent[i]:
            work.gaps[missing] = i
            missing += 1
    for group in range(work.lines.shape[1] // NARROW):
        lane = group * NARROW
        constant = load_narrow(work.lines, (_WHOLE, lane))
        for a in range(missing):
            if correlated(work):
                _orthonormalise(work, a, lane)
                length = load_narrow(work.triangle, (a, a, lane))
            else:
                length = load_narrow(work.entries, (work.gaps[a], 0, lane))
            constant += _HALF_LOG_2PI - LN2 * log2(length)
            constant += load_narrow(work.log_grid_masses, (work.gaps[a], lane))
        store(work.lines, (_MARGINAL, lane), constant)
    return missing


@inlined
def _distance(work: Work, rows: Array, row: int, missing: int, lane: int) -> Any:
    features = len(work.absent)
    distance = fill_narrow(0.0)
    for i in range(features):
        # The comparison fails for NaN.
        offset = item(rows, (row, i)) - load_narrow(work.centres, (i, lane))
        offset = where_less(offset, math.inf, offset, 0.0)
        store(work.offsets, (i, lane), offset)
        white = offset * load_narrow(work.entries, (i, 0, lane))
        distance = fma(white, white, distance)
    if not correlated(work):
        return distance
    distance = fill_narrow(0.0)
    for i in range(features):
        white = fill_narrow(0.0)
        for j in range(i + 1):
            white = fma(load_narrow(work.entries, (i, j, lane)), load_narrow(work.offsets, (j, lane)), white)
        store(work.white, (i, lane), white)
    for a in range(missing):
        dot = fill_narrow(0.0)
        for i in range(features):
            dot = fma(load_narrow(work.basis, (a, i, lane)), load_narrow(work.white, (i, lane)), dot)
        store(work.along, (a, lane), dot)
        for i in range(features):
            rest = fnma(dot, load_narrow(work.basis, (a, i, lane)), load_narrow(work.white, (i, lane)))
            store(work.white, (i, lane), rest)
    for i in range(features):
        white = load_narrow(work.white, (i, lane))
        distance = fma(white, white, distance)
    return distance


@inlined
def score_row(
    work: Work,
    rows: Array,
    row: int,
    missing: int,
    components: int,
    radial: Any,
    background_score: float,
    cutoff: float,
) -> tuple[float, float, float]:
    """Put masses relative to the greatest in SHARES.

    Returns the log of the greatest, the sum of all, and that of the background.
    """
    lines = work.lines
    features = len(work.absent)
    groups = lines.shape[1] // NARROW
    for group in range(groups):
        lane = group * NARROW
        constant = load_narrow(lines, (_MARGINAL, lane)) + load_narrow(lines, (_TILTS, lane))
        score = fnma(_distance(work, rows, row, missing, lane), 0.5, constant)
        for p in range(len(work.charges)):
            score = fnma(load_narrow(work.charges, (p, lane)), item(rows, (row, features + p)), score)
        if radial is not None:
            distance = maximum((constant - score) * 2.0, 0.0)
            store(lines, (DISTANCES, lane), distance)
            observed = features - missing
            score = constant + log_normaliser(radial, observed) + log_profile(radial, distance, observed)
        store(lines, (SHARES, lane), maximum(score, -1e307))
    top = background_score
    for k in range(components):
        top = top if top > item(lines, (SHARES, k)) else item(lines, (SHARES, k))
    for group in range(groups):
        power = (load_narrow(lines, (SHARES, group * NARROW)) - top) * LOG2E
        store(lines, (SHARES, group * NARROW), exp2(power, fill_narrow(cutoff)))
    background_mass = math.exp(background_score - top) if (background_score - top) * LOG2E > cutoff else 0.0
    mass = background_mass
    for k in range(components):
        mass += item(lines, (SHARES, k))
        lines[_RUNNING, k] = mass
    return top, mass, background_mass


@inlined
def draw_label(work: Work, components: int, uniform: float) -> int:
    threshold = uniform * item(work.lines, (_RUNNING, components - 1))
    label = 0
    for k in range(components - 1):
        label += 1 if item(work.lines, (_RUNNING, k)) < threshold else 0
    return label


@inlined
def give_to(work: Work, label: int) -> int:
    """Make the shares of one vector 1 for this component and 0 for the rest. Returns its first lane."""
    lane = label & -NARROW
    away = load_narrow(work.lines, (_LABELS, lane)) - label
    store(work.lines, (SHARES, lane), where_less(away * away, 0.5, 1.0, 0.0))
    return lane


@helper
def split_count(work: Work, components: int, count: float, stream: Array) -> float:
    """Replace the masses by a multinomial draw of `count` rows. Returns the background's part."""
    for back in range(components):
        k = components - 1 - back
        mass = work.lines[SHARES, k]
        taken = random.binomial(stream, count, mass / work.lines[_RUNNING, k]) if mass * count > 0 else 0.0
        work.lines[SHARES, k] = taken
        count -= taken
    return count


@inlined
def fill_gaps(work: Work, missing: int, lane: int) -> None:
    """Put the gaps' conditional means in `offsets`. Noise added to `along` turns them into draws."""
    for back in range(missing if correlated(work) else 0):
        a = missing - 1 - back
        rest = 0.0 - load_narrow(work.along, (a, lane))
        for b in range(a + 1, missing):
            later = load_narrow(work.offsets, (item(work.gaps, b), lane))
            rest = fnma(load_narrow(work.triangle, (a, b, lane)), later, rest)
        store(
            work.offsets, (item(work.gaps, a), lane), divide(rest, load_narrow(work.triangle, (a, a, lane)))
        )
