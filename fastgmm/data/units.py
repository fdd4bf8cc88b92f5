"""Standardised units, in which kernels work, and tiling."""

from typing import Any, NamedTuple

import numpy as np

from fastgmm.kernels.layout import TILE, Array, empty_tiles


class Units(NamedTuple):
    """A standardised value is (value - centre) / scale."""

    centre: Array
    scale: Array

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


def write_tiles(values: Array, out: Array) -> None:
    """Copy feature-major values into the first tiles of `out`, padding the last with zeros."""
    whole, rest = divmod(values.shape[1], TILE)
    out[:whole] = values[:, : whole * TILE].reshape(len(values), whole, TILE).swapaxes(0, 1)
    if rest:
        out[whole] = 0
        out[whole, :, :rest] = values[:, whole * TILE :]


def as_tiles(values: Array, dtype: Any) -> Array:
    tiles = empty_tiles(tile_count(values.shape[1]), len(values), dtype)
    write_tiles(values, tiles)
    return tiles
