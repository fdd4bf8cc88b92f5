"""The draw and expect passes over complete rows: each tile goes through every stage while it is in cache."""

from typing import Any, NamedTuple

from numpy import int32, int64, uint64

from fastgmm.core.arrays import Array
from fastgmm.core.randomness import FOR_SCALES, STREAM_WORDS
from fastgmm.core.sums import COUNT, LOG_LIKELIHOOD, OUTLIERS, SCALE
from fastgmm.core.terms import Pool
from fastgmm.kernels import random
from fastgmm.kernels.elementary import LN2, LOG2E
from fastgmm.kernels.jit import helper, kernel
from fastgmm.kernels.recentring import recentre
from fastgmm.kernels.scratch import borrowed, zeros
from fastgmm.kernels.squares import SIDE
from fastgmm.kernels.tiles import CACHE_LINE, PITCH, TILE
from fastgmm.kernels.vector import NARROW, whole_vectors
from fastgmm.passes.cpu.kernels.tiled import assignment, levels, moments, scoring, spreads
from fastgmm.passes.cpu.kernels.tiled.assignment import CUTOFF
from fastgmm.passes.cpu.kernels.tiled.background import (
    admit_background,
    expect_outliers,
    label_outliers,
    log_level,
)
from fastgmm.passes.cpu.kernels.tiled.radial import (
    count_shares,
    draw_scales,
    reshape_scores,
    scale_by_draws,
    scale_by_means,
)
from fastgmm.passes.cpu.kernels.tiled.scoring import LINES, LIVE, UNIFORM

# Up to this many sums, masking whole vectors beats visiting rows one at a time.
_FEW_SUMS = 100
# Two of these places hold counts. The rest keep the components' lists in different cache sets.
_MEMBERS_PADDING = 8
# A stripe's stream of scales starts at its first tile's index shifted by this, so it never meets the next.
_STREAM_BITS = 32


class Packed(NamedTuple):
    """Every chain's mixture, as the stages read it."""

    coefficients: Array  # See `scoring.pack`.
    lost: Array  # (chain, K): what rounding took from each constant.
    constants: Array  # (chain, K): in a study, those to which each level adds its tilts.
    charges: Array  # See `spreads.pack_charges`.
    rounded_means: Array  # In the tiles' precision.
    padded_means: Array  # In float64 and whole vectors.


class Scratch(NamedTuple):
    scores: Array  # (K, rows): first scores, then masses, then shares.
    lines: Array  # See `scoring`.
    distances: Array  # Only for a radial function.
    pool: Pool  # Random numbers for its scales.
    shift: Array  # (D,): what rounding took from one mean.
    spread_totals: Array  # (K, piled columns)
    # For `moments.add_shared`.
    folded: Array  # One component's sums over a tile, not yet added across lanes.
    compact: Array  # Each component's sums over the stripe.
    # For `moments.add_labelled`.
    members: Array  # The rows of the tile that each component holds.
    rows: Array  # The tile in row-major order.
    offsets: Array  # Of one component's rows from its mean.
    padded: Array  # Each component's sums over the stripe.


@kernel
def _pack(tiles: Array, log_weights: Array, means: Array, precision_cholesky: Array, piled: Array) -> Packed:
    chains, components, features = means.shape
    packed = Packed(
        coefficients=zeros(
            (chains, components, scoring.packed_size(features, precision_cholesky.shape[4])), tiles
        ),
        lost=zeros((chains, components), means),
        constants=zeros((chains, components), means),
        charges=zeros((chains, components, len(piled)), tiles),
        rounded_means=zeros((chains, components, features), tiles),
        padded_means=zeros((chains, components, whole_vectors(features)), means),
    )
    for chain in range(chains):
        cholesky = precision_cholesky[chain]
        scoring.pack(
            log_weights[chain], means[chain], cholesky, packed.coefficients[chain], packed.lost[chain]
        )
        spreads.pack_charges(cholesky, piled, packed.charges[chain])
        for k in range(components):
            for i in range(features):
                packed.rounded_means[chain, k, i] = means[chain, k, i]
                packed.padded_means[chain, k, i] = means[chain, k, i]
    return packed


@kernel
def _make_scratch(tiles: Array, means: Array, width: int, by_label: bool, gaussian: bool) -> Scratch:
    """Arrays for a way of summing that is not in use are empty."""
    _, components, features = means.shape
    stride = whole_vectors(features)
    overhang = SIDE if width > 1 else 0
    folded_size = scoring.packed_size(features + overhang, width + overhang) + NARROW
    return Scratch(
        scores=zeros((components, PITCH), tiles),
        lines=zeros((LINES + features, PITCH), tiles),
        distances=zeros((0 if gaussian else components, PITCH), tiles),
        pool=Pool(
            stream=zeros((STREAM_WORDS,), uint64(0)),
            uniforms=zeros((0 if gaussian else 2, TILE), tiles),
            draws=zeros((0 if gaussian else 2 * TILE,), tiles),
            held=zeros((1,), int64(0)),
        ),
        shift=zeros((features,), means),
        spread_totals=zeros((components, tiles.shape[1] - features), means),
        folded=zeros((folded_size, CACHE_LINE // tiles.itemsize), tiles),
        compact=zeros(
            (0 if by_label else components, whole_vectors(scoring.packed_size(features, width))), means
        ),
        members=zeros((components + 1 if by_label else 0, TILE + _MEMBERS_PADDING), int32(0)),
        rows=zeros((TILE if by_label else 0, stride), tiles),
        offsets=zeros((TILE if by_label else 0, stride), means),
        padded=zeros((components if by_label else 0, 1 + (stride if width > 1 else 1), stride), means),
    )


@helper
def _finish_stripe(
    means: Array,
    precision_cholesky: Array,
    piled: Array,
    packed: Packed,
    chain: int,
    by_label: bool,
    scratch: Scratch,
    sums: Array,
) -> None:
    """Move the running sums into `sums`, and undo what the tiles' precision did to them."""
    components, features = means.shape
    width = precision_cholesky.shape[3]
    moments.drain_labelled(features, width, scratch.padded, sums)
    moments.drain_shared(features, width, scratch.compact, sums)
    spreads.drain_spreads(
        features, precision_cholesky, piled, packed.charges[chain], scratch.spread_totals, sums
    )
    gaussian = len(scratch.distances) == 0  # Only a radial function keeps distances.
    for k in range(components):
        if gaussian:
            sums[k, COUNT] = sums[k, SCALE]  # A Gaussian's scales are all 1.
        sums[k, LOG_LIKELIHOOD] += sums[k, COUNT] * packed.lost[chain, k]
        if not by_label:
            for i in range(features):
                scratch.shift[i] = means[k, i] - packed.rounded_means[chain, k, i]
            recentre(sums[k], scratch.shift, width)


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
    """Fill the zeroed `out[stripe, chain]` with sums, for the flat positions from `start` to `stop`.

    If `drawing`, each row is drawn to one component; if not, it is shared by its responsibilities.
    `first_tile` is the place of `tiles[0]` in the whole data, which with `keys` and `clock` fixes the
    uniforms. `steps` is for `irregular.sum_stripes`, whose arguments are the same.

    For a study, `spans` and `firsts` are the tiles' `levels.Runs`, and it fills `run_counts[chain, run]`.
    """
    tiles = borrowed(tiles)
    chains, components, features = means.shape
    width = precision_cholesky.shape[4]
    many_sums = components * scoring.packed_size(features, width) > _FEW_SUMS
    # Sum each row into its own component, or else whole vectors into every component by their shares.
    by_label = drawing and many_sums and (radial is None or not len(piled))
    packed = _pack(tiles, log_weights, means, precision_cholesky, piled)
    scratch = _make_scratch(tiles, means, width, by_label, radial is None)
    scores = scratch.scores
    lines = scratch.lines
    background_score = log_level(background) * LOG2E
    is_study = len(spans) > 0
    if is_study:
        levels.number_places(lines)
        for chain in range(chains):
            levels.round_constants(packed.coefficients[chain], packed.lost[chain], packed.constants[chain])

    live = 0  # How many of the tile's places hold rows.
    for task in range(start, stop):
        stripe = task // chains
        chain = task % chains
        sums = out[stripe, chain]
        if radial is not None and drawing:
            index = (first_tile + stripe * stripe_tiles) << _STREAM_BITS
            random.open_stream(scratch.pool.stream, keys[chain], index, clock, FOR_SCALES)
            scratch.pool.held[0] = 0
        for t in range(stripe * stripe_tiles, (stripe + 1) * stripe_tiles):
            left = n_rows - t * TILE
            if left <= 0:
                break
            if live != min(left, TILE):
                live = min(left, TILE)
                for row in range(TILE):
                    lines[LIVE, row] = 1.0 if row < live else 0.0
            tile = tiles[t, :features]
            tile_spreads = tiles[t, features:]
            runs = slice(firsts[t], firsts[t + 1]) if is_study else slice(0, 0)
            is_mixed = runs.stop - runs.start > 1  # Whether it holds rows of several levels.

            # 1. Score.
            if is_study:
                levels.set_constants(
                    spans[runs], tilts[chain], packed.constants[chain], packed.coefficients[chain]
                )
            scoring.score_tile(tile, packed.coefficients[chain], width, scores, lines)
            if len(piled):
                spreads.charge(tile_spreads, packed.charges[chain], scores, lines)

            # 2. Reshape.
            if radial is not None:
                reshape_scores(radial, features, packed.coefficients[chain], scores, scratch.distances, lines)

            # 3. Assign. This leaves labels in `lines`, and shares in `scores` where stage 4 needs them.
            if is_mixed:
                levels.tilt_scores(spans[runs], tilts[chain], scores, lines)
            if len(background):
                admit_background(background_score, CUTOFF, lines)
            assignment.exponentiate(scores, lines, CUTOFF, drawing)
            sums[0, LOG_LIKELIHOOD] += LN2 * assignment.log2_likelihood(lines)
            if drawing:
                random.tile_uniforms(keys[chain], clock, first_tile + t, lines[UNIFORM])
                assignment.draw_labels(scores, lines)
                if len(background):
                    sums[0, OUTLIERS] += label_outliers(components, lines)
                if len(piled) or is_mixed or not by_label:
                    assignment.indicators(scores, lines)
            else:
                if len(background):
                    sums[0, OUTLIERS] += expect_outliers(lines)
                assignment.responsibilities(scores, lines)

            # 4. Sum.
            if is_mixed or (is_study and not by_label):
                levels.count_runs(spans[runs], scores, lines, run_counts[chain, runs])
            if radial is not None:
                if drawing:
                    draw_scales(radial, features, scratch.distances, lines, scratch.pool)
                if not by_label:
                    count_shares(scores, sums)
                    if drawing:
                        scale_by_draws(lines, scores)
                    else:
                        scale_by_means(radial, features, scratch.distances, scores)
            if by_label:
                centres = packed.padded_means[chain]
                space = (scratch.members, scratch.rows, scratch.offsets, scratch.padded)
                moments.add_labelled(tile, live, lines, radial, centres, *space, sums)
                for k in range(components if is_study and not is_mixed else 0):
                    run_counts[chain, runs.start, k] = scratch.members[k, moments.LATEST_COUNT]
            else:
                moments.add_shared(
                    tile, scores, packed.rounded_means[chain], width, scratch.folded, scratch.compact
                )
            if len(piled):
                spreads.add_spreads(tile_spreads, scores, scratch.spread_totals)
        _finish_stripe(means[chain], precision_cholesky[chain], piled, packed, chain, by_label, scratch, sums)
