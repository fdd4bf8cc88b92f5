"""The draw, expect and score passes for rows that have measurement errors. See `convolution`.

The sums are those of the rows' true values: drawn with the labels in a draw pass, and expected in an expect
pass. So no move needs to know that there are errors.
"""

import math
from typing import Any

from numpy import uint64

from fastgmm.core.arrays import Array
from fastgmm.core.randomness import FOR_IRREGULAR, STREAM_WORDS
from fastgmm.core.sums import COUNT, FIRST, LOG_LIKELIHOOD, OUTLIERS, SCALE
from fastgmm.kernels import random
from fastgmm.kernels.elementary import LN2, log2
from fastgmm.kernels.jit import helper, inlined, kernel
from fastgmm.kernels.scratch import zeros
from fastgmm.kernels.tiles import TILE
from fastgmm.kernels.vector import (
    any_less,
    fill,
    fma,
    fnma,
    item,
    lanes,
    load,
    store,
    total,
    where_less,
)
from fastgmm.passes.cpu.kernels.irregular import convolution
from fastgmm.passes.cpu.kernels.irregular.convolution import BACKGROUND_MASS, MASS, TOP, Work
from fastgmm.passes.cpu.kernels.irregular.imputation import (
    FILL_WITH_DRAWS,
    FILL_WITH_MEANS,
    SCORING_CUTOFF,
    add_density,
)
from fastgmm.passes.cpu.kernels.irregular.irregular import TILE_OFFSET
from fastgmm.passes.cpu.kernels.tiled.assignment import CUTOFF
from fastgmm.passes.cpu.kernels.tiled.levels import LEVEL, STOP
from fastgmm.passes.cpu.kernels.tiled.prediction import MEMBERSHIP


@inlined
def _add_to(array: Array, index: Any, vector: Any) -> None:
    store(array, index, load(array, index) + vector)


@helper
def _add_expected(work: Work, k: int, inverse: Array, pulls: Array, curves: Array) -> None:
    """With a the solution of T a = x - mean, add a to `pulls`, and a a' less T's inverse to `curves`.

    Each lane counts by its share, which `work.masses` now holds. `inverse` is room for L's inverse and a.
    """
    features = len(work.values)
    factors = work.factors
    share = load(work.masses, (k, 0))
    for j in range(features):
        entry = load(factors, (k, j, j, 0)) * load(work.seen, (j, 0))
        store(inverse, (j, j, 0), entry)
        solved = entry * load(work.white, (k, j, 0))
        for i in range(j + 1, features):
            entry = fill(work.lines, 0.0)
            for m in range(j, i):
                entry = fnma(load(factors, (k, i, m, 0)), load(inverse, (m, j, 0)), entry)
            entry = entry * load(factors, (k, i, i, 0))
            store(inverse, (i, j, 0), entry)
            solved = fma(entry, load(work.white, (k, i, 0)), solved)
        store(inverse, (features, j, 0), solved)
        _add_to(pulls, (k, j, 0), solved * share)
    for i in range(features):
        for j in range(i + 1):
            entry = load(inverse, (features, i, 0)) * load(inverse, (features, j, 0))
            for m in range(i, features):
                entry = fnma(load(inverse, (m, i, 0)), load(inverse, (m, j, 0)), entry)
            _add_to(curves, (k, i, j, 0), entry * share)
    _add_to(pulls, (k, features, 0), share)


@helper
def _drain_expected(work: Work, width: int, pulls: Array, curves: Array, sums: Array) -> None:
    """The true values' first moment is V times the pulls, and their second is V (curves) V + count V."""
    features = len(work.values)
    curve = work.spread
    half = work.gains
    for k in range(len(sums)):
        covariance = work.covariances[k]
        count = total(load(pulls, (k, features, 0)))
        store(pulls, (k, features, 0), fill(work.lines, 0.0))
        sums[k, COUNT] = count
        for i in range(features):
            pull = total(load(pulls, (k, i, 0)))
            store(pulls, (k, i, 0), fill(work.lines, 0.0))
            for j in range(features):
                sums[k, FIRST + j] += covariance[j, i] * pull
            for j in range(i + 1):
                curve[i, j] = curve[j, i] = total(load(curves, (k, i, j, 0)))
                store(curves, (k, i, j, 0), fill(work.lines, 0.0))
        for i in range(features):
            for j in range(features):
                half[i, j] = 0.0
                for m in range(features):
                    half[i, j] += covariance[i, m] * curve[m, j]
            for j in range(0 if width > 1 else i, i + 1):
                moment = count * covariance[i, j]
                for m in range(features):
                    moment += half[i, m] * covariance[m, j]
                sums[k, FIRST + features + i * width + j % width] = moment


@inlined
def _add_drawn(offset: Array, width: int, sums: Array) -> None:
    """To one component's sums."""
    features = len(offset)
    sums[COUNT] += 1
    for i in range(features):
        sums[FIRST + i] += offset[i]
        for j in range(0 if width > 1 else i, i + 1):
            sums[FIRST + features + i * width + (j if width > 1 else 0)] += offset[i] * offset[j]


@kernel
def sum_stripes(
    rows: Array,
    n_rows: int,
    first_tile: int,
    stripe_tiles: int,
    log_weights: Array,
    means: Array,
    precision_cholesky: Array,
    piled: Array,
    steps: Array,
    background: Array,
    radial: Any,
    drawing: bool,
    keys: Array,
    clock: int,
    tilts: Array,
    spans: Array,
    firsts: Array,
    run_counts: Array,
    out: Array,
    start: int,
    stop: int,
) -> None:
    """As `passes.sum_stripes`. A row is its features, its errors and a 1. It has no piles and no tails."""
    chains, components, features = means.shape
    width = precision_cholesky.shape[4]
    work = convolution.make_work(means)
    block = lanes(means)
    inverse = zeros((features + 1, features, block), means)
    pulls = zeros((components, features + 1, block), means)  # The last line counts.
    curves = zeros((components, features, features, block), means)
    numbers = zeros((block,), means)
    for lane in range(block):
        numbers[lane] = lane
    runs = zeros((block,), features)  # In a study, that of each lane.
    uniforms = zeros((TILE,), means)
    stream = zeros((STREAM_WORDS,), uint64(0))
    for task in range(start, stop):
        stripe = task // chains
        chain = task % chains
        sums = out[stripe, chain]
        end = min(n_rows, (stripe + 1) * stripe_tiles * TILE)
        convolution.set_mixture(work, precision_cholesky[chain])
        if drawing:
            index = (first_tile + stripe * stripe_tiles) << 32
            random.open_stream(stream, keys[chain], index, clock, FOR_IRREGULAR)
        run = 0
        for first in range(stripe * stripe_tiles * TILE, end, block):
            size = min(block, end - first)
            place = first % TILE
            if drawing and place == 0:
                random.tile_uniforms(keys[chain], clock, TILE_OFFSET + first_tile + first // TILE, uniforms)

            # Score.
            convolution.load_block(work, rows, first, size, rows.shape[1] - features - 1, background)
            live = where_less(load(numbers, 0), size, 1.0, 0.0)
            for lane in range(size if len(spans) else 0):
                at = place + lane
                run = firsts[first // TILE] if at == 0 else run + (at == spans[run, STOP])
                runs[lane] = run
                for k in range(components):
                    work.masses[k, lane] = tilts[chain, k, spans[run, LEVEL]]
            convolution.score_block(work, log_weights[chain], means[chain], CUTOFF)
            mass = load(work.lines, (MASS, 0))
            densities = fma(log2(mass), LN2, load(work.lines, (TOP, 0)))
            sums[0, LOG_LIKELIHOOD] += total(densities * live)

            # Assign, and sum.
            if drawing:
                for lane in range(size):
                    k = convolution.draw_label(work, lane, uniforms[place + lane])
                    if k < 0:
                        sums[0, OUTLIERS] += 1
                        continue
                    convolution.true_offset(work, k, lane, drawing, stream)
                    _add_drawn(work.offset, width, sums[k])
                    if len(spans):
                        run_counts[chain, runs[lane], k] += 1
                continue
            per_mass = live / mass
            sums[0, OUTLIERS] += total(load(work.lines, (BACKGROUND_MASS, 0)) * per_mass)
            for k in range(components):
                share = load(work.masses, (k, 0)) * per_mass
                store(work.masses, (k, 0), share)
                if any_less(0.0 - share, 0.0):
                    _add_expected(work, k, inverse, pulls, curves)
                    for lane in range(size if len(spans) else 0):
                        run_counts[chain, runs[lane], k] += work.masses[k, lane]
        if not drawing:
            _drain_expected(work, width, pulls, curves, sums)
        for k in range(components):
            sums[k, SCALE] = sums[k, COUNT]


@kernel
def score_rows(
    rows: Array,
    log_weights: Array,
    means: Array,
    precision_cholesky: Array,
    tilts: Array,
    levels: Array,
    filling: int,
    key: Any,
    out: Array,
    filled: Array,
    start: int,
    stop: int,
) -> None:
    """As `imputation.score_rows`. A row is its features and its errors, and `filled` gets its true values."""
    draws, components, features = means.shape
    work = convolution.make_work(means)
    block = lanes(means)
    no_background = zeros((0,), means)
    stream = zeros((STREAM_WORDS,), uint64(0))
    drawing = filling == FILL_WITH_DRAWS
    for draw in range(draws):
        convolution.set_mixture(work, precision_cholesky[draw])
        for first in range(start, stop, block):
            size = min(block, stop - first)
            convolution.load_block(work, rows, first, size, rows.shape[1] - features, no_background)
            for lane in range(size if len(levels) else 0):
                for k in range(components):
                    work.masses[k, lane] = tilts[draw, k, levels[first + lane]]
            convolution.score_block(work, log_weights[draw], means[draw], SCORING_CUTOFF)
            for lane in range(size):
                row = first + lane
                mass = work.lines[MASS, lane]
                add_density(work.lines[TOP, lane] + math.log(mass), draw, draws, row, out)
                label = -1
                if drawing:
                    random.open_stream(stream, key, row << 32, draw, FOR_IRREGULAR)
                    label = convolution.draw_label(work, lane, random.uniform_pair(stream)[0])
                for k in range(components):
                    share = item(work.masses, (k, lane)) / (mass * draws)
                    if len(out) > MEMBERSHIP:
                        out[MEMBERSHIP + k, row] += share
                    if k == label or (filling == FILL_WITH_MEANS and share > 0):
                        convolution.true_offset(work, k, lane, drawing, stream)
                        for i in range(features):
                            filled[row, i] += (1 / draws if drawing else share) * (
                                means[draw, k, i] + work.offset[i]
                            )
