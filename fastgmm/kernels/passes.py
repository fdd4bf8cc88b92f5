"""The draw and expect passes: score, normalise and sum each tile while it is in cache."""

from numba import prange
from numpy import int32

from fastgmm.kernels import moments, scoring, spreads
from fastgmm.kernels.background import admit_background, expect_far_rows, label_far_rows, log_level
from fastgmm.kernels.elementary import LN2, LOG2E, log2
from fastgmm.kernels.jit import helper, kernel, parallel_kernel
from fastgmm.kernels.layout import COUNT, FAR, LOG_LIKELIHOOD, PITCH, TILE, Array
from fastgmm.kernels.random import tile_uniforms
from fastgmm.kernels.scoring import LINES, LIVE, MASS, TOP, UNIFORM
from fastgmm.kernels.scratch import zeros
from fastgmm.kernels.squares import SIDE
from fastgmm.kernels.vector import NARROW, fill, lanes, load, total, where_less, widen

# A mass below 2 ** CUTOFF of a row's greatest is 0: it cannot change a float64 sum.
CUTOFF = -60.0
# Up to this many sums, masking whole vectors beats visiting rows one at a time.
_FEW_SUMS = 100


@helper
def _log2_likelihood(lines: Array) -> float:
    running = widen(fill(lines, 0.0))
    for vector in range(TILE // lanes(lines)):
        row = vector * lanes(lines)
        density = load(lines, (TOP, row)) + log2(load(lines, (MASS, row)))
        running += widen(where_less(0.0, load(lines, (LIVE, row)), density, 0.0))
    return total(running)


@kernel
def sum_stripes(
    tiles: Array,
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
    """Fill `out[block, chain]`, for the flat positions from `start` to `stop`.

    Rows are drawn to components if there are keys, and shared by responsibility if not.
    `first_tile` is the place of `tiles[0]` in the whole data, which fixes the uniforms.
    """
    chains, components, features = means.shape
    width = precision_cholesky.shape[4]
    drawing = len(keys) > 0
    by_row = drawing and components * scoring.packed_size(features, width) > _FEW_SUMS
    stride = (features + NARROW - 1) // NARROW * NARROW

    packed = zeros((chains, components, scoring.packed_size(features, width)), tiles)
    lost = zeros((chains, components), means)
    rounded = zeros((chains, components, features), tiles)
    centres = zeros((chains, components, stride), means)
    charges = zeros((chains, components, len(piled)), tiles)
    for chain in range(chains):
        spreads.pack_charges(precision_cholesky[chain], piled, charges[chain])
        scoring.pack(log_weights[chain], means[chain], precision_cholesky[chain], packed[chain], lost[chain])
        for k in range(components):
            for i in range(features):
                rounded[chain, k, i] = centres[chain, k, i] = means[chain, k, i]

    scores = zeros((components, PITCH), tiles)
    lines = zeros((LINES + features, PITCH), tiles)
    shift = zeros((features,), means)
    padding = SIDE if width > 1 else 0
    folded = zeros(
        (scoring.packed_size(features + padding, width + padding) + NARROW, 64 // tiles.itemsize), tiles
    )
    compact = zeros((0 if by_row else components, (packed.shape[2] + NARROW - 1) // NARROW * NARROW), means)
    members = zeros((components + 1 if by_row else 0, TILE + 8), int32(0))
    rows = zeros((2, TILE if by_row else 0, stride), means)
    padded = zeros((components if by_row else 0, 1 + (stride if width > 1 else 1), stride), means)
    spread_totals = zeros((components, len(piled)), means)
    far_score = log_level(background) * LOG2E

    live = 0
    for task in range(start, stop):
        block = task // chains
        chain = task % chains
        sums = out[block, chain]
        for k in range(components):
            for place in range(sums.shape[1]):
                sums[k, place] = 0.0
        for t in range(block * stripe_tiles, (block + 1) * stripe_tiles):
            left = n_rows - t * TILE
            if left <= 0:
                break
            if live != (TILE if left > TILE else left):
                live = TILE if left > TILE else left
                for row in range(TILE):
                    lines[LIVE, row] = row < live
            tile = tiles[t, :features]
            tile_spreads = tiles[t, features:]

            scoring.score_tile(tile, packed[chain], width, scores, lines)
            if len(piled):
                spreads.charge(tile_spreads, charges[chain], scores, lines)
            if len(background):
                admit_background(far_score, CUTOFF, lines)
            scoring.exponentiate(scores, lines, CUTOFF, drawing)
            sums[0, LOG_LIKELIHOOD] += LN2 * _log2_likelihood(lines)

            # From here on, `scores` holds each row's share in each component.
            if drawing:
                tile_uniforms(keys[chain], sweep, first_tile + t, lines[UNIFORM])
                scoring.draw_labels(scores, lines)
                if len(background):
                    sums[0, FAR] += label_far_rows(components, lines)
                if len(piled) or not by_row:
                    moments.indicators(scores, lines)
            else:
                if len(background):
                    sums[0, FAR] += expect_far_rows(lines)
                moments.responsibilities(scores, lines)

            if by_row:
                moments.add_labelled(tile, live, lines, centres[chain], members, rows, padded, sums)
            else:
                moments.add_shared(tile, scores, rounded[chain], width, folded, compact)
            if len(piled):
                spreads.add_spreads(tile_spreads, scores, spread_totals)
        moments.drain_labelled(features, width, padded, sums)
        moments.drain_shared(features, width, compact, sums)
        spreads.drain_spreads(features, precision_cholesky[chain], piled, charges[chain], spread_totals, sums)
        for k in range(components):
            sums[k, LOG_LIKELIHOOD] += sums[k, COUNT] * lost[chain, k]
            if not by_row:
                for i in range(features):
                    shift[i] = means[chain, k, i] - rounded[chain, k, i]
                moments.recentre(sums[k], shift, width)


@parallel_kernel
def sum_stripes_in_parallel(
    tiles: Array,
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
        worker = int(index)
        start = tasks * worker // workers
        stop = tasks * (worker + 1) // workers
        sum_stripes(
            tiles,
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
