"""The passes about a centre, for a shard's irregular rows. No row is sampled, so the tally has no noise."""

import functools
import math
import operator
from typing import NamedTuple

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.core.sums import Sums
from fastgmm.core.terms import Terms
from fastgmm.kernels.rounding import grid_masses
from fastgmm.kernels.tasks import side_by_side
from fastgmm.kernels.tiles import aligned_zeros
from fastgmm.kernels.vector import lanes_of
from fastgmm.passes.cpu.kernels.nearby.irregular_information import Components, inform_rows
from fastgmm.passes.cpu.kernels.nearby.irregular_rows import IrregularRows
from fastgmm.passes.cpu.kernels.nearby.irregular_tallies import Mixtures, tally_rows
from fastgmm.passes.cpu.kernels.tiled.levels import LEVEL, START, STOP
from fastgmm.passes.cpu.scorer import CpuScorer, scores_of
from fastgmm.passes.cpu.shards import Shard
from fastgmm.passes.neighbourhood import Proposals, Tally, half_precisions, most_changes, statistics_size

_CHUNK_CELLS = 1 << 16  # Of scores, so that they stay in cache.
_MOST_STRIPES = 64
_RESULT_BYTES = 1 << 25  # Of all stripes, though two may take more.


class _Chunk(NamedTuple):
    rows: IrregularRows
    scores: Array  # At the centre, shaped (K + 1, rows). The background is component K.


def _starts(shard: Shard, centre: Parameters) -> range:
    return range(0, len(shard.irregular), math.ceil(_CHUNK_CELLS / centre.n_components))


def _levels(shard: Shard) -> Array:
    spans = shard.irregular_runs.spans
    if not len(spans):
        return np.zeros(len(shard.irregular), np.int32)
    return spans[:, LEVEL].astype(np.int32).repeat(spans[:, STOP] - spans[:, START])


def _chunk(shard: Shard, levels: Array, centre: Parameters, terms: Terms, start: int) -> _Chunk:
    own = slice(start, start + _starts(shard, centre).step)
    lines = shard.irregular[own]
    features = centre.n_features
    seen = ~np.isnan(lines[:, :features])
    is_new = np.r_[True, (seen[1:] != seen[:-1]).any(axis=1) | shard.has_errors]
    background_scores = np.full(len(lines), -np.inf)
    if terms.has_background:
        background_scores = terms.background[0] + seen @ terms.background[1:]
    error_lines = lines.shape[1] - features - 1 if shard.has_errors else 0
    rows = IrregularRows(lines, features, error_lines, is_new.cumsum(), levels[own], background_scores)

    scorer = CpuScorer(centre, terms, "float64", 1)
    own_levels = rows.levels if centre.n_levels else None
    scores = scores_of(scorer.irregular_results(lines, shard.has_errors, own_levels, memberships=True))
    return _Chunk(rows, np.vstack([scores, background_scores]))


def _contenders(chunk: _Chunk, centre: Parameters, reach: Array, allowance: float) -> Array:
    """Whether each component, and the background, may matter to each row."""
    seen = ~np.isnan(chunk.rows.lines[:, : centre.n_features].T)
    levels = chunk.rows.levels if centre.n_levels else None
    changes = np.zeros_like(chunk.scores)
    changes[:-1] = most_changes(centre, reach, chunk.scores[:-1], seen, levels, chunk.rows.error_lines > 0)
    least_top = (chunk.scores - changes).max(axis=0)
    return chunk.scores + changes > least_top + math.log(allowance / len(changes))


def _roots_and_covariances(mixtures: Parameters) -> tuple[Array, Array]:
    roots = np.linalg.inv(mixtures.each_cholesky())
    return roots, roots @ roots.swapaxes(-1, -2)


def _in_vectors(mixtures: Parameters, terms: Terms, is_correlated: bool) -> list[Mixtures]:
    """Spare lanes repeat the last. Where errors are `is_correlated`, variances are put in matrices."""
    shape = mixtures.means.shape
    covariances = _roots_and_covariances(mixtures)[1].reshape(*shape, -1)
    if is_correlated and mixtures.width == 1:
        covariances = covariances * np.eye(mixtures.n_features)
    log_grid_masses = grid_masses(mixtures.precision_cholesky, terms.steps)[0]
    batch = Mixtures(
        log_weights=mixtures.level_log_weights if mixtures.n_levels else mixtures.log_weights[..., None],
        means=mixtures.means,
        covariances=covariances,
        log_grid_masses=np.broadcast_to(log_grid_masses, (*shape[:2], len(terms.steps))),
        charges=half_precisions(mixtures, terms.piled),
    )
    lanes = lanes_of(np.dtype(np.float64))

    def vector(array: Array, first: int) -> Array:
        aligned = aligned_zeros((*array.shape[1:], lanes), np.float64)
        aligned[:] = np.moveaxis(array.take(range(first, first + lanes), axis=0, mode="clip"), 0, -1)
        return aligned

    return [Mixtures(*(vector(array, first) for array in batch)) for first in range(0, shape[0], lanes)]


def tally_irregular(shard: Shard, proposals: Proposals, terms: Terms, threads: int | None) -> Tally:
    mixtures = proposals.mixtures
    centre = proposals.neighbourhood.centre
    reach = proposals.changes.greatest_reach()
    is_correlated = shard.has_errors and shard.irregular.shape[1] > 2 * centre.n_features + 1
    vectors = _in_vectors(mixtures, terms, is_correlated)
    levels = _levels(shard)

    def of_chunk(start: int) -> Array:
        chunk = _chunk(shard, levels, centre, terms, start)
        contenders = _contenders(chunk, centre, reach, proposals.allowance)
        components = np.flatnonzero(contenders.T) % len(contenders)
        ends = contenders.sum(axis=0).cumsum()
        out = aligned_zeros((len(vectors), centre.n_components + 2, vectors[0].means.shape[2]), np.float64)
        for vector, own in zip(vectors, out, strict=True):
            tally_rows(chunk.rows, ends, components, vector, own)
        return np.hstack(list(out))[:, : mixtures.batch]

    lines = functools.reduce(operator.add, side_by_side(of_chunk, threads, _starts(shard, centre)))
    return Tally.exact(Sums.of_tallies(lines[:-2].T, lines[-1] + shard.missing_volume, lines[-2]))


def _rounded_shares(scores: Array, least_share: Array, rng: np.random.Generator) -> Array:
    """Shaped (row, K + 1). One below its row's least is rounded up to that or down to 0, without bias."""
    masses = np.exp(scores - scores.max(axis=0))
    shares = masses / masses.sum(axis=0)
    is_kept = shares > least_share * rng.random(shares.shape[1])
    return np.ascontiguousarray((np.maximum(shares, least_share) * is_kept).T)


def _add_within(matrix: Array, within: Array, centre: Parameters, size: int) -> None:
    """Each statistic is the product of two entries of a block's true value with a 1 in front."""
    width = centre.width
    down, across = np.tril_indices(width)
    first = np.r_[: width + 1, down + 1]
    second = np.r_[np.zeros(width + 1, int), across + 1]
    places = np.zeros((width + 1, width + 1), int)
    places[first, second] = places[second, first] = range(len(first))

    sums = np.pad(within, ((0, 0), (0, 0), (width + 1, 0), (0, 0)))  # The 1 has no covariance.
    sums += sums.swapaxes(2, 3)
    alike = sums[..., places[np.ix_(first, first)], places[np.ix_(second, second)]]
    crossed = sums[..., places[np.ix_(first, second)], places[np.ix_(second, first)]]
    for k, block in np.ndindex(within.shape[:2]):
        linear = block * width + np.arange(width)
        products = centre.n_features + block * len(down) + np.arange(len(down))
        own = k * size + 1 + np.r_[linear, products]
        matrix[np.ix_(own, own)] += (alike[k, block] + crossed[k, block])[1:, 1:]


def inform_irregular(
    shard: Shard, centre: Parameters, terms: Terms, least_share: float, threads: int | None
) -> Array:
    """Under variances alone, it ignores any correlations among a row's errors."""
    size = statistics_size(centre, terms)
    shared = centre.n_components * size
    side = shared + centre.n_components * centre.n_levels
    components = Components(centre.means[0], *(part[0] for part in _roots_and_covariances(centre)))
    entries = centre.width * (centre.width + 1) // 2
    levels = _levels(shard)

    def of_stripe(starts: range) -> tuple[Array, Array]:
        between = np.zeros((side, side))
        within = np.zeros((*components.roots.shape[:2], entries, 1 + centre.width + entries))
        for start in starts:
            rows, scores = _chunk(shard, levels, centre, terms, start)
            # The repeats of a row are all rounded alike, so they must be rounded that much less.
            shares = _rounded_shares(scores, least_share / rows.lines[:, -1], np.random.default_rng(start))
            inform_rows(rows, shares, components, size, between, within)
        return between, within

    starts = _starts(shard, centre)
    count = int(np.clip(len(starts), 1, np.clip(_RESULT_BYTES // (8 * side**2), 2, _MOST_STRIPES)))
    parts = side_by_side(of_stripe, threads, [starts[stripe::count] for stripe in range(count)])
    matrix, within = (functools.reduce(operator.iadd, part) for part in zip(*parts, strict=True))
    matrix[:shared, shared:] = matrix[shared:, :shared].T
    _add_within(matrix, within, centre, size)
    return matrix
