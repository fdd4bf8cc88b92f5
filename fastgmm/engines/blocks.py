"""Sums a stretch of tiles in an order that N alone fixes, whatever the threads or the engine.

Tiles form blocks, the unit of work of a thread. Blocks form shards, the unit of work of an
engine. Blocks are added in order within a shard, and then shards in order.
"""

from typing import NamedTuple

import numpy as np

from fastgmm.kernels.layout import TILE, Array, Parameters
from fastgmm.kernels.passes import sum_blocks, sum_blocks_in_parallel
from fastgmm.kernels.prediction import (
    LOG_DENSITY,
    MEMBERSHIP,
    pack_draws,
    score_tiles,
    score_tiles_in_parallel,
)
from fastgmm.kernels.threads import team

SHARD_TILES = 4096
SHARD_ROWS = SHARD_TILES * TILE
NO_KEYS = np.empty(0, np.uint64)
_WAVE_BYTES = 1 << 23
# Multiplications below which waking threads costs more than it saves.
_PARALLEL_FROM = 1 << 20


class Shard(NamedTuple):
    tiles: Array
    n_rows: int
    first_tile: int


def block_tiles(n_rows: int) -> int:
    """Enough blocks for many cores, each long enough to dwarf the cost of its sums."""
    return 32 if n_rows > 1 << 19 else 16 if n_rows > 1 << 17 else 8


def sum_shard(shard: Shard, parameters: Parameters, keys: Array, sweep: int, threads: int | None) -> Array:
    tiles, n_rows, first_tile = shard
    size = block_tiles(n_rows)
    blocks = -(-len(tiles) // size)
    shape = parameters.sums_shape
    cells = shape[0] * shape[1] * shape[2]
    small = n_rows * cells < _PARALLEL_FROM
    if small and blocks == 1:
        out = np.empty((1, *shape))
        sum_blocks(tiles, n_rows, first_tile, size, *parameters, keys, sweep, 0, shape[0], out)
        return out[0]
    with team(1 if small else threads) as workers:
        # Slot 0 carries the total from one wave of blocks to the next.
        wave = min(blocks, workers * max(1, _WAVE_BYTES // (8 * cells * workers)))
        slots = np.empty((1 + wave, *shape))
        slots[0] = 0
        for block in range(0, blocks, wave):
            out, tile = slots[1 : 1 + min(wave, blocks - block)], block * size
            arguments = (
                tiles[tile:],
                n_rows - tile * TILE,
                first_tile + tile,
                size,
                *parameters,
                keys,
                sweep,
            )
            if workers == 1:
                sum_blocks(*arguments, 0, len(out) * shape[0], out)
            else:
                sum_blocks_in_parallel(*arguments, workers, out)
            slots[0] = total = np.add.reduce(slots[: 1 + len(out)])
    return total


def score_all(tiles: Array, packed: Array, width: int, memberships: bool, threads: int | None) -> Array:
    """The score pass, with a column for every row of every tile."""
    out = np.empty((MEMBERSHIP + (packed.shape[1] if memberships else 0), len(tiles) * TILE))
    with team(1 if out.shape[1] * packed.size < 16 * _PARALLEL_FROM else threads) as workers:
        if workers == 1:
            score_tiles(tiles, packed, width, 0, len(tiles), out)
        else:
            score_tiles_in_parallel(tiles, packed, width, workers, out)
    return out


def lowest(parts: list[tuple[Array, Array]], count: int) -> tuple[Array, Array]:
    """The `count` lowest of several (indices, values), with ties in the order given."""
    index, values = map(np.concatenate, zip(*parts, strict=True))
    order = values.argsort(kind="stable")[:count]
    return index[order], values[order]


def least_likely_in(
    shard: Shard, parameters: Parameters, count: int, threads: int | None
) -> tuple[Array, Array]:
    packed, width = pack_draws(*parameters, shard.tiles), parameters.roots.shape[-1]
    densities = score_all(shard.tiles, packed, width, False, threads)[LOG_DENSITY, : shard.n_rows]
    last = min(count, shard.n_rows) - 1
    index = np.flatnonzero(densities <= np.partition(densities, last)[last])
    return lowest([(index + shard.first_tile * TILE, densities[index])], count)
