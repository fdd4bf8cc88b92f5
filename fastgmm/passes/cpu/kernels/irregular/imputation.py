"""The score pass for incomplete rows, which can also fill their gaps."""

import math
from typing import Any

from numpy import uint64

from fastgmm.core.arrays import Array
from fastgmm.core.randomness import FOR_IRREGULAR, STREAM_WORDS
from fastgmm.kernels import random
from fastgmm.kernels.jit import helper, kernel
from fastgmm.kernels.scratch import zeros
from fastgmm.kernels.vector import NARROW
from fastgmm.passes.cpu.kernels.irregular import marginals
from fastgmm.passes.cpu.kernels.irregular.marginals import DISTANCES, SHARES, Work, correlated
from fastgmm.passes.cpu.kernels.tiled.prediction import LOG_DENSITY, LOG_MEAN, LOG_VARIANCE, MEMBERSHIP
from fastgmm.passes.cpu.kernels.tiled.radial import draw_scale

# What becomes of the gaps.
LEAVE_GAPS, FILL_WITH_MEANS, FILL_WITH_DRAWS = range(3)
SCORING_CUTOFF = -1000.0  # In powers of 2: as small a probability as float64 holds.


@helper
def add_density(density: float, draw: int, draws: int, row: int, out: Array) -> None:
    """Update a row's log mean density, and the mean and variance of its log density (Welford 1962)."""
    before = out[LOG_DENSITY, row] if draw else -math.inf
    out[LOG_DENSITY, row] = max(density, before) + math.log1p(math.exp(-abs(density - before)))
    change = density - out[LOG_MEAN, row]
    out[LOG_MEAN, row] += change / (draw + 1)
    if draw:
        out[LOG_VARIANCE, row] += change * (density - out[LOG_MEAN, row]) / (draws - 1)
    if draw == draws - 1:
        out[LOG_DENSITY, row] -= math.log(draws)


@helper
def _draw_gaps(work: Work, missing: int, components: int, mass: float, radial: Any, stream: Array) -> None:
    """Give all of the row's mass to one drawn component, and add noise to its gaps there."""
    label = marginals.draw_label(work, components, random.uniform_pair(stream)[0])
    for k in range(components):
        work.lines[SHARES, k] = mass if k == label else 0.0
    scale = 1.0
    if radial is not None:
        scale = draw_scale(radial, work.lines[DISTANCES, label], len(work.absent) - missing, 1.0, stream)
    for a in range(missing):
        z = random.normal(stream) / math.sqrt(scale)
        if correlated(work):
            work.along[a, label] += z
        else:
            work.offsets[work.gaps[a], label] = z / work.entries[work.gaps[a], 0, label]


@helper
def _add_gaps(work: Work, missing: int, components: int, total_mass: float, filled: Array) -> None:
    """Add each component's value for the gaps to one row of `filled`, by its share of `total_mass`."""
    for group in range(work.lines.shape[1] // NARROW):
        marginals.fill_gaps(work, missing, group * NARROW)
    for a in range(missing):
        i = work.gaps[a]
        for k in range(components):
            if work.lines[SHARES, k] > 0:
                share = work.lines[SHARES, k] / total_mass
                filled[i] += share * (work.centres[i, k] + work.offsets[i, k])


@kernel
def score_rows(
    rows: Array,
    log_weights: Array,
    means: Array,
    precision_cholesky: Array,
    piled: Array,
    steps: Array,
    radial: Any,
    tilts: Array,
    levels: Array,
    filling: int,
    key: Any,
    out: Array,
    filled: Array,
    start: int,
    stop: int,
) -> None:
    """Fill the zeroed columns of `out` from `start` to `stop`, as `prediction.score_tiles` does.

    Unless `filling` is LEAVE_GAPS, each gap of the zeroed `filled` gets its value, averaged over the draws.
    `levels` has each row's level in a study, and is otherwise empty.
    """
    draws, components = log_weights.shape
    work = marginals.make_work(means, precision_cholesky, piled)
    stream = zeros((STREAM_WORDS,), uint64(0))
    for draw in range(draws):
        marginals.set_mixture(work, log_weights[draw], means[draw], precision_cholesky[draw], piled, steps)
        missing = 0
        for row in range(start, stop):
            if row == start or not marginals.same_gaps(work, rows, row):
                missing = marginals.set_gaps(work, rows, row)
            if len(levels):
                marginals.set_level(work, tilts[draw], levels[row])
            top, mass, _ = marginals.score_row(
                work, rows, row, missing, components, radial, -math.inf, SCORING_CUTOFF
            )
            add_density(top + math.log(mass), draw, draws, row, out)
            for k in range(len(out) - MEMBERSHIP):
                out[MEMBERSHIP + k, row] += work.lines[SHARES, k] / (mass * draws)
            if filling == FILL_WITH_DRAWS:
                random.open_stream(stream, key, row << 32, draw, FOR_IRREGULAR)
                _draw_gaps(work, missing, components, mass, radial, stream)
            if filling != LEAVE_GAPS:
                _add_gaps(work, missing, components, mass * draws, filled[row])
