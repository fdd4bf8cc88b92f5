"""Standardised units, in which kernels work, and tiling."""

from typing import Any, NamedTuple

import numpy as np

from fastgmm.kernels.layout import TILE, Array, empty_tiles


class Units(NamedTuple):
    """A standardised value is (value - centre) / scale."""

    centre: Array
    scale: Array

    @classmethod
    def plain(cls, features: int) -> "Units":
        return cls(np.zeros(features), np.ones(features))

    def standardise(self, values: Array) -> Array:
        """Convert feature-major values in place."""
        values -= self.centre[:, None]
        values *= 1 / self.scale[:, None]
        return values

    @property
    def log_volume(self) -> float:
        """What a standardised log density has over one in the user's units."""
        return float(np.log(self.scale).sum())


def tile_count(n_rows: int) -> int:
    return -(-n_rows // TILE)


def write_tiles(values: Array, out: Array, start: int = 0) -> None:
    """Copy feature-major values into `out` from row `start` on, padding the last tile with zeros."""
    if head := min(-start % TILE, values.shape[1]):
        out[start // TILE, :, start % TILE : start % TILE + head] = values[:, :head]
    values = values[:, head:]
    out = out[tile_count(start) :]
    whole, rest = divmod(values.shape[1], TILE)
    out[:whole] = values[:, : whole * TILE].reshape(len(values), whole, TILE).swapaxes(0, 1)
    if rest:
        out[whole] = 0
        out[whole, :, :rest] = values[:, whole * TILE :]


def as_tiles(values: Array, dtype: Any) -> Array:
    tiles = empty_tiles(tile_count(values.shape[1]), len(values), dtype)
    write_tiles(values, tiles)
    return tiles


def by_pattern(rows: Array) -> Array:
    """An order in which rows that miss the same cells are neighbours."""
    return np.lexsort(np.packbits(np.isnan(rows), axis=1).T)
