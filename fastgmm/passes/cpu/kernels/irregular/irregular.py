"""The draw and expect passes for rows that are incomplete or repeated, in float64. Lanes are components.

A row is its features, then its spreads, then its number of repeats. Rows come sorted by any level, and then
by their pattern of gaps. The sums are those of the completed rows: drawn with the labels in a draw pass, and
expected in an expect pass. So no move needs to know that any cell is missing.
"""

import math
from typing import Any, NamedTuple

from numpy import uint64

from fastgmm.core.arrays import Array
from fastgmm.core.randomness import FOR_IRREGULAR, STREAM_WORDS
from fastgmm.core.sums import COUNT, FIRST, LOG_LIKELIHOOD, OUTLIERS, SCALE
from fastgmm.kernels import random
from fastgmm.kernels.jit import helper, inlined, kernel
from fastgmm.kernels.scratch import zeros
from fastgmm.kernels.tiles import TILE
from fastgmm.kernels.vector import NARROW, any_less, fma, item, load_narrow, store
from fastgmm.passes.cpu.kernels.irregular import marginals
from fastgmm.passes.cpu.kernels.irregular.marginals import DISTANCES, SCALED, SHARES, Work, correlated
from fastgmm.passes.cpu.kernels.tiled import spreads
from fastgmm.passes.cpu.kernels.tiled.assignment import CUTOFF
from fastgmm.passes.cpu.kernels.tiled.background import log_level
from fastgmm.passes.cpu.kernels.tiled.levels import LEVEL, STOP
from fastgmm.passes.cpu.kernels.tiled.radial import draw_scale, mean_scale

# Added to the index of a tile of irregular rows, so that its uniforms are no ordinary tile's.
TILE_OFFSET = 1 << 40
# Masses are multiplied up to this before one logarithm is taken of them all.
_LARGEST_PRODUCT = 1e250


class Totals(NamedTuple):
    """Running sums, with a lane for each component."""

    sums: Array  # (place in a component's sums, components)
    pattern_counts: Array  # Of the rows that have the current gaps.
    pattern_scales: Array
    noise: Array  # Room for one draw of the gaps.


@inlined
def _add_to(array: Array, index: Any, vector: Any) -> None:
    store(array, index, load_narrow(array, index) + vector)


@inlined
def _add_row(
    work: Work, rows: Array, row: int, piled: Array, missing: int, lane: int, totals: Totals
) -> None:
    """Add a row, with its gaps filled, to one vector of components, by its SHARES and SCALED shares."""
    features, width = work.entries.shape[:2]
    sums = totals.sums
    scaled = load_narrow(work.lines, (SCALED, lane))
    marginals.fill_gaps(work, missing, lane)
    _add_to(totals.pattern_counts, lane, load_narrow(work.lines, (SHARES, lane)))
    _add_to(totals.pattern_scales, lane, scaled)
    for i in range(features):
        offset = load_narrow(work.offsets, (i, lane))
        weighted = offset * scaled
        _add_to(sums, (FIRST + i, lane), weighted)
        place = FIRST + features + i * width + (i if width > 1 else 0)
        store(sums, (place, lane), fma(weighted, offset, load_narrow(sums, (place, lane))))
    for p in range(len(piled)):
        place = spreads.square_place(features, width, item(piled, p))
        store(
            sums,
            (place, lane),
            fma(scaled, item(rows, (row, features + p)), load_narrow(sums, (place, lane))),
        )
    for i in range(1, width):
        weighted = load_narrow(work.offsets, (i, lane)) * scaled
        for j in range(i):
            place = FIRST + features + i * width + j
            other = load_narrow(work.offsets, (j, lane))
            store(sums, (place, lane), fma(weighted, other, load_narrow(sums, (place, lane))))


@helper
def _add_scatter(
    work: Work, missing: int, k: int, degrees: float, drawing: bool, stream: Array, totals: Totals
) -> None:
    """Add the gaps' scatter about their conditional mean: a Wishart draw by Bartlett's rule, or its mean."""
    features = len(work.absent)
    column = totals.noise
    rank = missing if not drawing or degrees > missing else int(degrees)
    for a in range(rank):
        # Column a of Bartlett's triangle, solved against the gaps' own factor.
        for b in range(missing - 1, -1, -1):
            rest = random.normal(stream) if drawing and b > a else 0.0
            if b == a:
                rest = math.sqrt(random.chi_squared(stream, degrees - a) if drawing else degrees)
            for c in range(b + 1, missing):
                rest -= work.triangle[b, c, k] * column[c]
            column[b] = rest / work.triangle[b, b, k]
        for b in range(missing):
            for c in range(b + 1):
                place = FIRST + features * (1 + work.gaps[b]) + work.gaps[c]
                totals.sums[place, k] += column[b] * column[c]


@helper
def _end_pattern(
    work: Work, missing: int, components: int, drawing: bool, stream: Array, totals: Totals
) -> None:
    """Add what can be added for all rows that miss the same cells at once."""
    features = len(work.absent)
    sums = totals.sums
    for k in range(components):
        count = totals.pattern_counts[k]
        scale = totals.pattern_scales[k]
        if count == 0:
            continue
        totals.pattern_counts[k] = 0.0
        totals.pattern_scales[k] = 0.0
        sums[COUNT, k] += count
        sums[SCALE, k] += scale
        for a in range(missing):
            sums[len(sums) - features + work.gaps[a], k] += count
        if correlated(work):
            if not drawing:
                _add_scatter(work, missing, k, count, drawing, stream, totals)
            continue
        # Independent gaps need only their sum and their sum of squares, for all these rows together.
        for a in range(missing):
            i = work.gaps[a]
            inverse_sd = work.entries[i, 0, k]
            squares = count
            if drawing:
                z = random.normal(stream)
                sums[FIRST + i, k] += z * math.sqrt(scale) / inverse_sd
                squares = z * z + random.chi_squared(stream, count - 1)
            sums[FIRST + features + i, k] += squares / (inverse_sd * inverse_sd)


@helper
def _background_score(work: Work, background: Array) -> float:
    """The background's score for rows that miss the current cells."""
    score = log_level(background)
    for feature in range(len(background) - 1):
        if work.absent[feature]:
            score -= background[1 + feature]
    return score


@inlined
def _draw_single(work: Work, missing: int, k: int, radial: Any, stream: Array) -> int:
    """Give a row that occurs once to component k, and draw its gaps. Returns the first lane of k's vector."""
    lane = marginals.give_to(work, k)
    scale = 1.0
    if radial is not None:
        scale = draw_scale(radial, work.lines[DISTANCES, k], len(work.absent) - missing, 1.0, stream)
    store(work.lines, (SCALED, lane), load_narrow(work.lines, (SHARES, lane)) * scale)
    for a in range(missing if correlated(work) else 0):
        work.along[a, k] += random.normal(stream) / math.sqrt(scale)
    return lane


@helper
def _draw_counted(
    work: Work, missing: int, components: int, radial: Any, stream: Array, totals: Totals
) -> None:
    """For the repeats that SHARES gives to each component, draw the mean and the scatter of their gaps."""
    for k in range(components):
        row_counts = work.lines[SHARES, k]
        scale = row_counts
        if radial is not None:
            distance = work.lines[DISTANCES, k]
            scale = (
                draw_scale(radial, distance, len(work.absent) - missing, row_counts, stream)
                if row_counts
                else 0.0
            )
        work.lines[SCALED, k] = scale
        if row_counts > 0 and missing and correlated(work):
            for a in range(missing):
                work.along[a, k] += random.normal(stream) / math.sqrt(scale)
            _add_scatter(work, missing, k, row_counts - 1, True, stream, totals)


@inlined
def _expect_shares(work: Work, missing: int, per_mass: float, radial: Any) -> None:
    for group in range(work.lines.shape[1] // NARROW):
        lane = group * NARROW
        share = load_narrow(work.lines, (SHARES, lane)) * per_mass
        store(work.lines, (SHARES, lane), share)
        if radial is not None:
            share = share * mean_scale(
                radial, load_narrow(work.lines, (DISTANCES, lane)), len(work.absent) - missing
            )
        store(work.lines, (SCALED, lane), share)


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
    """As `passes.sum_stripes`."""
    chains, components, features = means.shape
    work = marginals.make_work(means, precision_cholesky, piled)
    lanes = work.lines.shape[1]
    totals = Totals(
        sums=zeros((out.shape[3], lanes), means),
        pattern_counts=zeros((lanes,), means),
        pattern_scales=zeros((lanes,), means),
        noise=zeros((features,), means),
    )
    uniforms = zeros((TILE,), means)
    stream = zeros((STREAM_WORDS,), uint64(0))
    for task in range(start, stop):
        stripe = task // chains
        chain = task % chains
        first = stripe * stripe_tiles * TILE
        marginals.set_mixture(work, log_weights[chain], means[chain], precision_cholesky[chain], piled, steps)
        if drawing:
            index = (first_tile + stripe * stripe_tiles) << 32
            random.open_stream(stream, keys[chain], index, clock, FOR_IRREGULAR)
        missing = marginals.set_gaps(work, rows, first)
        background_score = _background_score(work, background)
        outlier_rows = 0.0
        log_likelihood = 0.0
        product = 1.0
        run = -1  # In a study, that of the row.
        for row in range(first, min(n_rows, first + stripe_tiles * TILE)):
            if not marginals.same_gaps(work, rows, row):
                _end_pattern(work, missing, components, drawing, stream, totals)
                missing = marginals.set_gaps(work, rows, row)
                background_score = _background_score(work, background)
            place = row & (TILE - 1)
            if drawing and place == 0:
                random.tile_uniforms(keys[chain], clock, TILE_OFFSET + first_tile + row // TILE, uniforms)
            if len(spans) and (place == 0 or place == spans[run, STOP]):
                run = firsts[row // TILE] if place == 0 else run + 1
                marginals.set_level(work, tilts[chain], spans[run, LEVEL])

            top, mass, background_mass = marginals.score_row(
                work, rows, row, missing, components, radial, background_score, CUTOFF
            )
            row_counts = item(rows, (row, features + len(piled)))
            if row_counts == 1 and product < _LARGEST_PRODUCT:
                log_likelihood += top
                product *= mass
            else:
                log_likelihood = log_likelihood + row_counts * (top + math.log(mass)) + math.log(product)
                product = 1.0

            if drawing and row_counts == 1:
                uniform = item(uniforms, place)
                if uniform * mass <= background_mass:
                    outlier_rows += 1
                else:
                    k = marginals.draw_label(work, components, uniform)
                    lane = _draw_single(work, missing, k, radial, stream)
                    _add_row(work, rows, row, piled, missing, lane, totals)
                    if run >= 0:
                        run_counts[chain, run, k] += 1
                continue
            if drawing:
                outlier_rows += marginals.split_count(work, components, row_counts, stream)
                _draw_counted(work, missing, components, radial, stream, totals)
            else:
                outlier_rows += row_counts * background_mass / mass
                _expect_shares(work, missing, row_counts / mass, radial)
            for k in range(components if run >= 0 else 0):
                run_counts[chain, run, k] += item(work.lines, (SHARES, k))
            for group in range(lanes // NARROW):
                if any_less(0.0 - load_narrow(work.lines, (SHARES, group * NARROW)), 0.0):
                    _add_row(work, rows, row, piled, missing, group * NARROW, totals)

        _end_pattern(work, missing, components, drawing, stream, totals)
        for k in range(components):
            for place in range(len(totals.sums)):
                out[stripe, chain, k, place] = totals.sums[place, k]
                totals.sums[place, k] = 0.0
        out[stripe, chain, 0, LOG_LIKELIHOOD] = log_likelihood + math.log(product)
        out[stripe, chain, 0, OUTLIERS] = outlier_rows
