"""The score pass for incomplete rows, which can also fill their gaps."""

import math

from numba import prange
from numpy import uint64

from fastgmm.kernels import marginals, random
from fastgmm.kernels.jit import kernel, parallel_kernel
from fastgmm.kernels.layout import Array
from fastgmm.kernels.marginals import SHARES
from fastgmm.kernels.prediction import LOG_DENSITY, LOG_MEAN, LOG_VARIANCE, MEMBERSHIP
from fastgmm.kernels.scratch import zeros
from fastgmm.kernels.vector import NARROW


@kernel
def score_rows(
    rows: Array,
    log_weights: Array,
    means: Array,
    precision_cholesky: Array,
    piled: Array,
    steps: Array,
    keys: Array,
    start: int,
    stop: int,
    out: Array,
    filled: Array,
) -> None:
    """Fill the zeroed columns of `out` from `start` to `stop`, as `prediction.score_tiles` does.

    If `filled` has rows, each gap there gains its mean over the draws: of its conditional mean, or,
    if there is a key, of a draw.
    """
    draws, components = log_weights.shape
    work = marginals.make_work(means, precision_cholesky, piled)
    stream = zeros((4,), uint64(0))
    for draw in range(draws):
        marginals.set_mixture(work, log_weights[draw], means[draw], precision_cholesky[draw], piled, steps)
        missing = 0
        for row in range(start, stop):
            if row == start or not marginals.same_gaps(work, rows, row):
                missing = marginals.set_gaps(work, rows, row)
            top, mass, _ = marginals.score_row(work, rows, row, missing, components, -math.inf, -1000.0)
            density = top + math.log(mass)
            before = out[LOG_DENSITY, row] if draw else -math.inf
            greater = density if density > before else before
            out[LOG_DENSITY, row] = greater + math.log1p(math.exp(-abs(density - before)))
            change = density - out[LOG_MEAN, row]
            out[LOG_MEAN, row] += change / (draw + 1)
            if draw:
                out[LOG_VARIANCE, row] += change * (density - out[LOG_MEAN, row]) / (draws - 1)
            if draw == draws - 1:
                out[LOG_DENSITY, row] -= math.log(draws)
            for k in range(len(out) - MEMBERSHIP):
                out[MEMBERSHIP + k, row] += work.lines[SHARES, k] / (mass * draws)
            if not len(filled):
                continue
            if len(keys):
                random.open_stream(stream, keys[0], row << 32, draw, random.FOR_IRREGULAR)
                label = marginals.draw_label(work, components, random.uniform_pair(stream)[0])
                for k in range(components):
                    work.lines[SHARES, k] = mass if k == label else 0.0
                for a in range(missing):
                    z = random.normal(stream)
                    i = work.gaps[a]
                    if len(work.basis):
                        work.along[a, label] += z
                    else:
                        work.offsets[i, label] = z / work.entries[i, 0, label]
            for group in range(work.lines.shape[1] // NARROW):
                marginals.fill_gaps(work, missing, group * NARROW)
            for a in range(missing):
                i = work.gaps[a]
                for k in range(components):
                    if work.lines[SHARES, k] > 0:
                        share = work.lines[SHARES, k] / (mass * draws)
                        filled[row, i] += share * (work.centres[i, k] + work.offsets[i, k])


@parallel_kernel
def score_rows_in_parallel(
    rows: Array,
    log_weights: Array,
    means: Array,
    precision_cholesky: Array,
    piled: Array,
    steps: Array,
    keys: Array,
    workers: int,
    out: Array,
    filled: Array,
) -> None:
    for index in prange(workers):
        start = len(rows) * int(index) // workers
        stop = len(rows) * (int(index) + 1) // workers
        score_rows(rows, log_weights, means, precision_cholesky, piled, steps, keys, start, stop, out, filled)
