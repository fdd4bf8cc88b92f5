"""Runs a pass over one shard, in an order that the rows alone fix, whatever the threads or the engine.

Tiles form blocks, the unit of work of a thread. Blocks form shards, the unit of work of an
engine. Blocks are added in order within a shard, and then shards in order.
"""

from types import ModuleType

import numpy as np

from fastgmm.engines.shards import Shard
from fastgmm.kernels import imputation, irregular, passes
from fastgmm.kernels.layout import LOG_LIKELIHOOD, TILE, Array, Parameters, Terms
from fastgmm.kernels.prediction import (
    LOG_DENSITY,
    MEMBERSHIP,
    pack_draws,
    score_tiles,
    score_tiles_in_parallel,
)
from fastgmm.kernels.rounding import grid_masses
from fastgmm.kernels.threads import team

NO_KEYS = np.empty(0, np.uint64)
IRREGULAR_COST = 16  # Of an irregular row, in ordinary ones.
_WAVE_BYTES = 1 << 23
# Multiplications below which waking threads costs more than it saves.
_PARALLEL_FROM = 1 << 20


def stripe_tiles(n_rows: int) -> int:
    """Enough blocks for many cores, each long enough to dwarf the cost of its sums."""
    return 32 if n_rows > 1 << 19 else 16 if n_rows > 1 << 17 else 8


def discounted(parameters: Parameters, terms: Terms) -> Parameters:
    """With each weight divided by its component's grid mass, as the kernels should score it."""
    if not len(terms.steps):
        return parameters
    log_masses, _ = grid_masses(parameters.precision_cholesky, terms.steps)
    return parameters._replace(log_weights=parameters.log_weights - log_masses.sum(axis=2))


def _sum_rows(
    kernels: ModuleType,
    rows: Array,
    n_rows: int,
    first_tile: int,
    parameters: Parameters,
    terms: Terms,
    keys: Array,
    sweep: int,
    threads: int | None,
) -> Array:
    model = (*parameters, *terms)
    tiled = kernels is passes
    size = stripe_tiles(n_rows) if tiled else 4
    blocks = -(-n_rows // (size * TILE))
    shape = parameters.sums_shape
    cells = shape[0] * shape[1] * shape[2]
    small = n_rows * cells * (1 if tiled else IRREGULAR_COST) < _PARALLEL_FROM
    if small and blocks == 1:
        out = np.empty((1, *shape))
        kernels.sum_stripes(rows, n_rows, first_tile, size, *model, keys, sweep, 0, shape[0], out)
        return out[0]
    with team(1 if small else threads) as workers:
        # Slot 0 carries the total from one wave of blocks to the next.
        wave = min(blocks, workers * max(1, _WAVE_BYTES // (8 * cells * workers)))
        slots = np.empty((1 + wave, *shape))
        slots[0] = 0
        for block in range(0, blocks, wave):
            out = slots[1 : 1 + min(wave, blocks - block)]
            tile = block * size
            rest = rows[tile if tiled else tile * TILE :], n_rows - tile * TILE, first_tile + tile
            if workers == 1:
                kernels.sum_stripes(*rest, size, *model, keys, sweep, 0, len(out) * shape[0], out)
            else:
                kernels.sum_stripes_in_parallel(*rest, size, *model, keys, sweep, workers, out)
            slots[0] = total = np.add.reduce(slots[: 1 + len(out)])
    return total


def sum_shard(
    parameters: Parameters, terms: Terms, keys: Array, sweep: int, shard: Shard, threads: int | None
) -> Array:
    tiles, n_rows, first_tile, others, missing_volume = shard
    if not len(others):
        return _sum_rows(passes, tiles, n_rows, first_tile, parameters, terms, keys, sweep, threads)
    sums = _sum_rows(irregular, others, len(others), first_tile, parameters, terms, keys, sweep, threads)
    if n_rows:
        sums += _sum_rows(passes, tiles, n_rows, first_tile, parameters, terms, keys, sweep, threads)
    sums[:, 0, LOG_LIKELIHOOD] += missing_volume
    return sums


def score_all(
    tiles: Array, packed: Array, charges: Array, width: int, memberships: bool, threads: int | None
) -> Array:
    """The score pass, with a column for every row of every tile."""
    out = np.empty((MEMBERSHIP + (packed.shape[1] if memberships else 0), len(tiles) * TILE))
    with team(1 if out.shape[1] * packed.size < 16 * _PARALLEL_FROM else threads) as workers:
        if workers == 1:
            score_tiles(tiles, packed, charges, width, 0, len(tiles), out)
        else:
            score_tiles_in_parallel(tiles, packed, charges, width, workers, out)
    return out


def score_irregular(
    rows: Array,
    draws: Parameters,
    terms: Terms,
    memberships: bool,
    threads: int | None,
    filled: Array | None = None,
    keys: Array = NO_KEYS,
) -> Array:
    """The score pass for rows that may have gaps, which are added to `filled` if it is given."""
    out = np.zeros((MEMBERSHIP + (draws.means.shape[1] if memberships else 0), len(rows)))
    filled = np.empty((0, 0)) if filled is None else filled
    with team(1 if len(rows) * draws.means.size < _PARALLEL_FROM else threads) as workers:
        if workers == 1:
            imputation.score_rows(rows, *draws, terms.piled, terms.steps, keys, 0, len(rows), out, filled)
        else:
            imputation.score_rows_in_parallel(
                rows, *draws, terms.piled, terms.steps, keys, workers, out, filled
            )
    return out


def lowest(parts: list[tuple[Array, Array]], count: int) -> tuple[Array, Array]:
    """The `count` lowest of several (rows, values), with ties in the order given."""
    rows, values = map(np.concatenate, zip(*parts, strict=True))
    order = values.argsort(kind="stable")[:count]
    return rows[order], values[order]


def _lowest_places(values: Array, count: int) -> Array:
    last = min(count, len(values)) - 1
    places = np.flatnonzero(values <= np.partition(values, last)[last])
    return places[values[places].argsort(kind="stable")[:count]]


def least_likely_in(
    parameters: Parameters, terms: Terms, count: int, shard: Shard, threads: int | None
) -> tuple[Array, Array]:
    parts = []
    if shard.n_rows:
        packed, charges = pack_draws(*parameters, terms.piled, shard.tiles)
        width = parameters.precision_cholesky.shape[-1]
        densities = score_all(shard.tiles, packed, charges, width, False, threads)[
            LOG_DENSITY, : shard.n_rows
        ]
        places = _lowest_places(densities, count)
        parts.append((shard.tiles[places // TILE, :, places % TILE].astype(np.float64), densities[places]))
    if len(shard.irregular):
        densities = score_irregular(shard.irregular, parameters, terms, False, threads)[LOG_DENSITY]
        places = _lowest_places(densities, count)
        ends = np.minimum(shard.irregular[places, -1].cumsum(), count).astype(int)
        places = places.repeat(np.diff(ends, prepend=0))
        parts.append((shard.irregular[places, :-1], densities[places]))
    return lowest(parts, count)
