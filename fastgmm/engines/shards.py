"""Cuts observations into shards, the same ones however the input is chunked."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastgmm.data.encoding import Encoding
from fastgmm.data.observations import Observations
from fastgmm.data.scratch import scratch_array
from fastgmm.data.units import Units, by_pattern, tile_count, write_tiles
from fastgmm.kernels.layout import TILE, Array, empty_tiles

SHARD_TILES = 4096
SHARD_ROWS = SHARD_TILES * TILE


class Shard(NamedTuple):
    """SHARD_ROWS consecutive rows, standardised."""

    tiles: Array  # The complete rows that occur once.
    n_rows: int  # In the tiles.
    first_tile: int
    irregular: Array  # The others, as `kernels.irregular` takes them.
    # What converting log likelihoods to the user's units would wrongly take off for missing cells.
    missing_volume: float


def _pieces(observations: Observations) -> Iterator[tuple[Array, Array | None, bool]]:
    """Chunks cut at the ends of shards, and whether each ends one."""
    seen = 0
    for values, counts in observations.chunks():
        while size := min(values.shape[1], SHARD_ROWS - seen % SHARD_ROWS):
            seen += size
            last = seen % SHARD_ROWS == 0 or seen == observations.n_kept
            yield values[:, :size], None if counts is None else counts[:size], last
            values = values[:, size:]
            counts = None if counts is None else counts[size:]


def _shapes(observations: Observations, encoding: Encoding) -> tuple[tuple[int, int, int], tuple[int, int]]:
    lines = observations.table.n_features + len(encoding.piled)
    irregular = observations.n_irregular
    tiles = tile_count(observations.n_kept - irregular) + observations.n_kept // SHARD_ROWS
    return (tiles, lines, TILE), (irregular, lines + 1)


def shard_bytes(observations: Observations, encoding: Encoding, dtype: str) -> int:
    tiles, irregular = map(np.prod, _shapes(observations, encoding))
    return int(tiles * np.dtype(dtype).itemsize + irregular * 8)


def build_shards(
    observations: Observations,
    encoding: Encoding,
    units: Units,
    dtype: str,
    first_shard: int = 0,
    on_disk: bool = False,
) -> list[Shard]:
    tile_shape, irregular_shape = _shapes(observations, encoding)
    tiles = (
        scratch_array(tile_shape, dtype) if on_disk and tile_shape[0] else empty_tiles(*tile_shape[:2], dtype)
    )
    irregular = (scratch_array if on_disk and irregular_shape[0] else np.empty)(irregular_shape, np.float64)
    shards: list[Shard] = []
    tiled = others = 0
    for values, counts, last in _pieces(observations):
        values = encoding.rows(values, units).lines
        if observations.n_irregular:
            counts = np.ones(values.shape[1]) if counts is None else counts
            odd = np.isnan(values).any(axis=0) | (counts > 1)
            irregular[others : others + odd.sum()] = np.vstack([values[:, odd], counts[odd]]).T
            values = values[:, ~odd]
            others = others + int(odd.sum())
        write_tiles(values, tiles, tiled)
        tiled += values.shape[1]
        if last:
            own = irregular[:others]
            irregular = irregular[others:]
            own[:] = own[by_pattern(own)]
            volume = np.einsum(
                "nd,n,d->", np.isnan(own[:, : len(units.scale)]), own[:, -1], np.log(units.scale)
            )
            first_tile = (first_shard + len(shards)) * SHARD_TILES
            shards.append(Shard(tiles[: tile_count(tiled)], tiled, first_tile, own, float(volume)))
            tiles = tiles[tile_count(tiled) :]
            tiled = 0
            others = 0
    return shards


def digest_of(shard: Shard, threads: int | None) -> bytes:
    digest = hashlib.sha256(shard.tiles.ravel().data)
    digest.update(np.nan_to_num(shard.irregular, nan=np.inf).ravel().data)
    return digest.digest()
