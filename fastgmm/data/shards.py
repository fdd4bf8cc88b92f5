"""Cuts observations into shards, the same ones however the input is chunked."""

import hashlib
import math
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
IRREGULAR_COST = 16  # Of an incomplete or repeated row in a pass, in ordinary ones.


class Shard(NamedTuple):
    """SHARD_ROWS consecutive rows, standardised."""

    tiles: Array  # The complete rows that occur once.
    n_rows: int  # In the tiles.
    first_tile: int  # Its place in the whole data, which fixes its random numbers.
    irregular: Array  # The other rows, as `kernels.irregular` takes them.
    # Converting a log likelihood to the user's units takes off a log scale for every cell. This is what it
    # will wrongly take off for the missing ones, so a pass adds it in advance.
    missing_volume: float

    def digest(self) -> bytes:
        digest = hashlib.sha256(self.tiles.ravel().data)
        digest.update(np.nan_to_num(self.irregular, nan=np.inf).ravel().data)
        return digest.digest()


class _Piece(NamedTuple):
    values: Array
    repeats: Array
    ends_shard: bool


def _pieces(observations: Observations) -> Iterator[_Piece]:
    """Chunks, cut at the ends of shards."""
    seen = 0
    for values, repeats in observations.chunks():
        start = 0
        while start < len(repeats):
            size = min(len(repeats) - start, SHARD_ROWS - seen % SHARD_ROWS)
            seen += size
            ends_shard = seen % SHARD_ROWS == 0 or seen == observations.n_kept
            yield _Piece(values[:, start : start + size], repeats[start : start + size], ends_shard)
            start += size


def _shapes(observations: Observations, encoding: Encoding) -> tuple[tuple[int, int, int], tuple[int, int]]:
    """Of all shards' tiles, and of all their irregular rows. Each shard may end in a partial tile."""
    lines = observations.table.n_features + len(encoding.piled)
    tiles = tile_count(observations.n_kept - observations.n_irregular) + observations.n_kept // SHARD_ROWS
    return (tiles, lines, TILE), (observations.n_irregular, lines + 1)


def shard_bytes(observations: Observations, encoding: Encoding, dtype: str) -> int:
    tile_shape, irregular_shape = _shapes(observations, encoding)
    return math.prod(tile_shape) * np.dtype(dtype).itemsize + math.prod(irregular_shape) * 8


def build_shards(
    observations: Observations,
    encoding: Encoding,
    units: Units,
    dtype: str,
    first_shard: int = 0,
    on_disk: bool = False,
) -> list[Shard]:
    tile_shape, irregular_shape = _shapes(observations, encoding)
    # These are what is left of the room for all shards. Each takes its part from the front.
    tiles = (
        scratch_array(tile_shape, dtype) if on_disk and tile_shape[0] else empty_tiles(*tile_shape[:2], dtype)
    )
    irregular = (
        scratch_array(irregular_shape, np.float64)
        if on_disk and irregular_shape[0]
        else np.empty(irregular_shape)
    )
    shards: list[Shard] = []
    n_tiled = 0
    n_irregular = 0
    for values, repeats, ends_shard in _pieces(observations):
        lines = encoding.rows(values, units).lines
        if observations.n_irregular:
            is_irregular = np.isnan(lines).any(axis=0) | (repeats > 1)
            found = np.vstack([lines[:, is_irregular], repeats[is_irregular]]).T
            irregular[n_irregular : n_irregular + len(found)] = found
            n_irregular += len(found)
            lines = lines[:, ~is_irregular]
        write_tiles(lines, tiles, n_tiled)
        n_tiled += lines.shape[1]
        if ends_shard:
            own = irregular[:n_irregular]
            own[:] = own[by_pattern(own)]
            gaps = np.isnan(own[:, : len(units.scale)])
            missing_volume = float(np.einsum("nd,n,d->", gaps, own[:, -1], np.log(units.scale)))
            first_tile = (first_shard + len(shards)) * SHARD_TILES
            shards.append(Shard(tiles[: tile_count(n_tiled)], n_tiled, first_tile, own, missing_volume))
            tiles = tiles[tile_count(n_tiled) :]
            irregular = irregular[n_irregular:]
            n_tiled = 0
            n_irregular = 0
    return shards
