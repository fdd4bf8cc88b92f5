"""The passes of the CPU back end that work about a centre. They take a shard's tiles alone."""

import functools
import math
import operator

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.core.sums import Sums
from fastgmm.core.terms import Terms
from fastgmm.kernels.driver import share_out
from fastgmm.kernels.elementary import LOG2E
from fastgmm.kernels.rounding import discounted
from fastgmm.kernels.tiles import aligned_zeros
from fastgmm.kernels.vector import NARROW, lanes_of
from fastgmm.passes.cpu.kernels.nearby import information, tallies
from fastgmm.passes.cpu.kernels.nearby.centre import Centre, pack_centre
from fastgmm.passes.cpu.shards import Shard
from fastgmm.passes.neighbourhood import Proposals, Tally, statistics_size

CERTAIN_RATE = 0.5  # Past this, a row's events for each pool would cost more than one visit for all.
_MANY_ROWS = 50_000
_COUNTED_ONE_IN = 8
# A shard is cut into as many stripes as these limits allow, whatever the threads.
_MOST_STRIPES = 128
_FEWEST_STRIPE_TILES = 8
_RESULT_BYTES = 1 << 25  # Of all stripes, though two may take more.


def _stripes(shard: Shard, result_cells: int) -> tuple[int, int]:
    """How many stripes there are, and how many tiles each has."""
    most = int(np.clip(_RESULT_BYTES // (8 * result_cells), 2, _MOST_STRIPES)) // 2 * 2
    stripe_tiles = max(_FEWEST_STRIPE_TILES, math.ceil(len(shard.tiles) / most))
    return math.ceil(len(shard.tiles) / stripe_tiles), stripe_tiles


def _packed(shard: Shard, centre: Parameters, terms: Terms) -> Centre:
    return pack_centre(shard.tiles, *discounted(centre, terms).arrays, terms.piled)


def _in_lanes(coefficients: Array, pools: int, dtype: np.dtype) -> Array:
    """Changes as `tallies.tally_stripes` takes them. A pool's spare lanes hold the centre itself."""
    batch, components, size = coefficients.shape
    lanes = lanes_of(dtype)
    changes = aligned_zeros((pools, math.ceil(batch / pools / lanes), components, size, lanes), dtype)
    for vectors, pool in zip(changes, np.split(coefficients, pools), strict=True):
        for vector, first in zip(vectors, range(0, len(pool), lanes), strict=True):
            some = pool[first : first + lanes]
            vector[..., : len(some)] = np.moveaxis(some, 0, -1) * LOG2E
    return changes.reshape(-1, components, size, lanes)


def tally_tiles(shard: Shard, proposals: Proposals, terms: Terms, threads: int | None) -> Tally:
    coefficients = proposals.changes.coefficients
    batch, components, _ = coefficients.shape
    pools = proposals.pools
    changes = _in_lanes(coefficients, pools, shard.tiles.dtype)
    shape = (components + 3, len(changes) * changes.shape[3])
    stripes, stripe_tiles = _stripes(shard, math.prod(shape))
    out = np.zeros((stripes, *shape))

    sampling = tallies.Sampling(
        key=np.random.SeedSequence([*proposals.seed, shard.first_tile]).generate_state(1, np.uint64)[0],
        pools=pools,
        least_share=proposals.least_share,
        oversampling=proposals.neighbourhood.oversampling,
        certain_rate=CERTAIN_RATE,
        counted_one_in=1 if shard.n_rows < _MANY_ROWS else _COUNTED_ONE_IN,
        allowance=proposals.allowance,
    )
    rows = (shard.tiles, shard.n_rows, stripe_tiles)
    centre = (
        _packed(shard, proposals.neighbourhood.centre, terms),
        proposals.reach,
        terms.background_score,
    )
    share_out(tallies.tally_stripes, (*rows, *centre, sampling, changes, out), stripes, threads)

    lines = out.sum(axis=0).reshape(shape[0], pools, -1)[..., : batch // pools].reshape(-1, batch)
    *counts, outliers, log_likelihood, variances = lines
    return Tally(Sums.of_tallies(np.transpose(counts), log_likelihood, outliers), variances)


def inform_tiles(
    shard: Shard, centre: Parameters, terms: Terms, least_share: float, threads: int | None
) -> Array:
    components = centre.n_components
    size = statistics_size(centre, terms)
    if not shard.n_rows:
        return np.zeros((components * size, components * size))
    side = math.ceil(size / NARROW) * NARROW
    down, across = np.tril_indices(components)
    stripes, stripe_tiles = _stripes(shard, len(down) * side * side)
    out = np.zeros((stripes, len(down), side, side))

    arguments = (
        shard.tiles,
        shard.n_rows,
        stripe_tiles,
        _packed(shard, centre, terms),
        terms.background_score,
        least_share,
    )
    share_out(information.inform_stripes, (*arguments, out), stripes, threads)

    blocks = out.sum(axis=0)[:, :size, :size]
    own = np.tril(blocks[down == across])
    blocks *= -1  # A row in one component is not in the other.
    blocks[down == across] = own + np.tril(own, -1).swapaxes(1, 2)
    matrix = np.empty((components, size, components, size))
    matrix[across, :, down] = blocks.swapaxes(1, 2)
    matrix[down, :, across] = blocks
    return matrix.reshape(components * size, -1)


def tally_levels(shard: Shard, proposals: Proposals, terms: Terms, threads: int | None) -> Tally:
    """For a study. To each level's rows, the proposals are plain mixtures."""
    tallies = (
        tally_tiles(own, proposals.of_level(level), terms, threads) for level, own in shard.tiles_by_level()
    )
    return functools.reduce(operator.add, tallies)


def inform_levels(
    shard: Shard, centre: Parameters, terms: Terms, least_share: float, threads: int | None
) -> Array:
    """For a study. A tilt's statistic is its component's first, which is 1, in its own level's rows alone."""
    size = statistics_size(centre, terms)
    shared = centre.n_components * size
    matrix = np.zeros([shared + centre.n_components * centre.n_levels] * 2)
    for level, own in shard.tiles_by_level():
        information = inform_tiles(own, centre.of_level(level), terms, least_share, threads)
        tilts = slice(shared + level, None, centre.n_levels)
        matrix[:shared, :shared] += information
        matrix[tilts, :shared] = information[::size]
        matrix[:shared, tilts] = information[:, ::size]
        matrix[tilts, tilts] = information[::size, ::size]
    return matrix
