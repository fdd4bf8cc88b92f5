"""The draw and expect passes for rows that are incomplete or repeated.

A row is its features, then its spreads, then its count. The sums are those of the completed rows:
drawn with the assignments in a draw pass, and expected in an expect pass.
"""

import math

from numba import prange
from numpy import uint64

from fastgmm.kernels import marginals, random, spreads
from fastgmm.kernels.background import log_level
from fastgmm.kernels.jit import helper, inlined, kernel, parallel_kernel
from fastgmm.kernels.layout import COUNT, FAR, FIRST, LOG_LIKELIHOOD, TILE, Array
from fastgmm.kernels.marginals import SHARES, Work
from fastgmm.kernels.passes import CUTOFF
from fastgmm.kernels.scratch import zeros
from fastgmm.kernels.vector import NARROW, any_less, fma, item, load_narrow, store

# Added to the index of a tile of irregular rows, so that its uniforms are no ordinary tile's.
TILE_OFFSET = 1 << 40
# While a block is summed, this line counts the rows that miss the current cells.
_IN_PATTERN = LOG_LIKELIHOOD


@inlined
def _add_row(
    work: Work, rows: Array, row: int, piled: Array, missing: int, lane: int, gathered: Array
) -> None:
    features, width = work.entries.shape[:2]
    share = load_narrow(work.lines, (SHARES, lane))
    marginals.fill_gaps(work, missing, lane)
    store(gathered, (_IN_PATTERN, lane), load_narrow(gathered, (_IN_PATTERN, lane)) + share)
    for i in range(features):
        weighted = load_narrow(work.offsets, (i, lane)) * share
        store(gathered, (FIRST + i, lane), load_narrow(gathered, (FIRST + i, lane)) + weighted)
        place = FIRST + features + i * width + (i if width > 1 else 0)
        square = fma(weighted, load_narrow(work.offsets, (i, lane)), load_narrow(gathered, (place, lane)))
        store(gathered, (place, lane), square)
    for p in range(len(piled)):
        place = spreads.square_place(features, width, item(piled, p))
        store(
            gathered,
            (place, lane),
            fma(share, item(rows, (row, features + p)), load_narrow(gathered, (place, lane))),
        )
    for i in range(1, width):
        weighted = load_narrow(work.offsets, (i, lane)) * share
        for j in range(i):
            place = FIRST + features + i * width + j
            other = load_narrow(work.offsets, (j, lane))
            store(gathered, (place, lane), fma(weighted, other, load_narrow(gathered, (place, lane))))


@helper
def _add_scatter(
    work: Work,
    missing: int,
    k: int,
    degrees: float,
    drawing: bool,
    stream: Array,
    line: Array,
    gathered: Array,
) -> None:
    """Add the gaps' scatter about their conditional mean: a Wishart draw by Bartlett's rule, or its mean."""
    features = len(work.absent)
    for a in range(missing if not drawing or degrees > missing else int(degrees)):
        for back in range(missing):
            b = missing - 1 - back
            rest = random.normal(stream) if drawing and b > a else 0.0
            if b == a:
                rest = math.sqrt(random.chi_squared(stream, degrees - a) if drawing else degrees)
            for c in range(b + 1, missing):
                rest -= work.triangle[b, c, k] * line[c]
            line[b] = rest / work.triangle[b, b, k]
        for b in range(missing):
            for c in range(b + 1):
                gathered[FIRST + features * (1 + work.gaps[b]) + work.gaps[c], k] += line[b] * line[c]


@helper
def _end_pattern(
    work: Work, missing: int, components: int, drawing: bool, stream: Array, line: Array, gathered: Array
) -> None:
    """Add what can be added for all rows that miss the same cells at once."""
    features = len(work.absent)
    for k in range(components):
        count = gathered[_IN_PATTERN, k]
        if count == 0:
            continue
        gathered[_IN_PATTERN, k] = 0.0
        gathered[COUNT, k] += count
        for a in range(missing):
            gathered[len(gathered) - features + work.gaps[a], k] += count
        if len(work.basis):
            if not drawing:
                _add_scatter(work, missing, k, count, drawing, stream, line, gathered)
            continue
        for a in range(missing):
            i = work.gaps[a]
            squares = count
            if drawing:
                z = random.normal(stream)
                gathered[FIRST + i, k] += z * math.sqrt(count) / work.entries[i, 0, k]
                squares = z * z + random.chi_squared(stream, count - 1)
            gathered[FIRST + features + i, k] += squares / (work.entries[i, 0, k] * work.entries[i, 0, k])


@helper
def _far_score(work: Work, background: Array) -> float:
    """The background's score for rows that miss the current cells."""
    score = log_level(background)
    for feature in range(len(background) - 1):
        if work.absent[feature]:
            score -= background[1 + feature]
    return score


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
    keys: Array,
    sweep: int,
    start: int,
    stop: int,
    out: Array,
) -> None:
    """As `passes.sum_blocks`."""
    chains, components, features = means.shape
    drawing = len(keys) > 0
    work = marginals.make_work(means, precision_cholesky, piled)
    lines = work.lines
    size = work.lines.shape[1]
    gathered = zeros((out.shape[3], size), means)
    line = zeros((features,), means)
    uniforms = zeros((TILE,), means)
    stream = zeros((4,), uint64(0))
    for task in range(start, stop):
        block = task // chains
        chain = task % chains
        first = block * stripe_tiles * TILE
        marginals.set_mixture(work, log_weights[chain], means[chain], precision_cholesky[chain], piled, steps)
        if drawing:
            index = (first_tile + block * stripe_tiles) << 32
            random.open_stream(stream, keys[chain], index, sweep, random.FOR_IRREGULAR)
        missing = marginals.set_gaps(work, rows, first)
        log_likelihood = 0.0
        product = 1.0
        far_score = _far_score(work, background)
        far_rows = 0.0
        for row in range(
            first, n_rows if n_rows < first + stripe_tiles * TILE else first + stripe_tiles * TILE
        ):
            if not marginals.same_gaps(work, rows, row):
                _end_pattern(work, missing, components, drawing, stream, line, gathered)
                missing = marginals.set_gaps(work, rows, row)
                far_score = _far_score(work, background)
            if drawing and row & (TILE - 1) == 0:
                random.tile_uniforms(keys[chain], sweep, TILE_OFFSET + first_tile + row // TILE, uniforms)
            top, mass, far_mass = marginals.score_row(work, rows, row, missing, components, far_score, CUTOFF)
            count = item(rows, (row, features + len(piled)))
            # One logarithm serves many single rows.
            if count == 1 and product < 1e250:
                log_likelihood = log_likelihood + top
                product = product * mass
            else:
                log_likelihood = log_likelihood + count * (top + math.log(mass)) + math.log(product)
                product = 1.0
            if drawing and count == 1:
                uniform = item(uniforms, row & (TILE - 1))
                if uniform * mass <= far_mass:
                    far_rows += 1
                    continue
                k = marginals.draw_label(work, components, uniform)
                for a in range(missing if len(work.basis) else 0):
                    work.along[a, k] += random.normal(stream)
                _add_row(work, rows, row, piled, missing, marginals.give_to(work, k), gathered)
                continue
            if not drawing:
                far_rows += count * far_mass / mass
            else:
                far_rows += marginals.split_count(work, components, count, stream)
                for k in range(components if missing * len(work.basis) else 0):
                    if lines[SHARES, k] > 0:
                        for a in range(missing):
                            work.along[a, k] += random.normal(stream) / math.sqrt(lines[SHARES, k])
                        _add_scatter(work, missing, k, lines[SHARES, k] - 1, drawing, stream, line, gathered)
            for group in range(size // NARROW):
                share = load_narrow(lines, (SHARES, group * NARROW)) * (1.0 if drawing else count / mass)
                if any_less(0.0 - share, 0.0):
                    store(lines, (SHARES, group * NARROW), share)
                    _add_row(work, rows, row, piled, missing, group * NARROW, gathered)
        _end_pattern(work, missing, components, drawing, stream, line, gathered)
        for k in range(components):
            for place in range(len(gathered)):
                out[block, chain, k, place] = gathered[place, k]
                gathered[place, k] = 0.0
        out[block, chain, 0, LOG_LIKELIHOOD] = log_likelihood + math.log(product)
        out[block, chain, 0, FAR] = far_rows


@parallel_kernel
def sum_stripes_in_parallel(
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
    keys: Array,
    sweep: int,
    workers: int,
    out: Array,
) -> None:
    tasks = out.shape[0] * out.shape[1]
    for index in prange(workers):
        start = tasks * int(index) // workers
        stop = tasks * (int(index) + 1) // workers
        sum_stripes(
            rows,
            n_rows,
            first_tile,
            stripe_tiles,
            log_weights,
            means,
            precision_cholesky,
            piled,
            steps,
            background,
            keys,
            sweep,
            start,
            stop,
            out,
        )
