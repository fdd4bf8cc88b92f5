"""The engine for tiles that this process holds."""

from collections.abc import Callable

import numpy as np

from fastgmm.data.table import Table
from fastgmm.data.units import Units, tile_count, write_tiles
from fastgmm.engines.blocks import NO_KEYS, SHARD_ROWS, SHARD_TILES, Shard, least_likely_in, lowest, sum_shard
from fastgmm.kernels.layout import TILE, Array, Parameters, empty_tiles

PRECISIONS = ("auto", "float32", "float64")
# At this coarseness float32 moves a row by 6e-5 standard deviations.
COARSEST = 1024.0


class Engine:
    """Runs passes for a batch of mixtures, and counts them."""

    def __init__(self, table: Table, units: Units, precision: str, threads: int | None) -> None:
        self.table, self.units, self.threads = table, units, threads
        self.n_rows = table.n_rows
        self.passes = 0
        self.on_pass: Callable[[], None] | None = None
        self.dtype = "float64" if precision == "float64" else "float32"
        self._may_widen = precision == "auto"
        self._load()

    def _load(self) -> None:
        self._shards: list[Shard] = []
        tiles = empty_tiles(tile_count(self.n_rows), self.table.n_features, self.dtype)
        for rows, values in self.table.chunks():
            write_tiles(self.units.standardise(values), tiles[rows.start // TILE :])
        for first in range(0, len(tiles), SHARD_TILES):
            n_rows = min(SHARD_ROWS, self.n_rows - first * TILE)
            self._shards.append(Shard(tiles[first : first + SHARD_TILES], n_rows, first))

    def resolve(self, coarseness: float) -> None:
        """Move to float64 for good, if float32 is too coarse and the user left the choice open."""
        if coarseness > COARSEST and self._may_widen:
            self.dtype, self._may_widen = "float64", False
            self._load()

    def draw(self, parameters: Parameters, keys: Array, sweep: int) -> Array:
        """Sums under sampled assignments."""
        self.passes += len(parameters.means)
        if self.on_pass is not None:
            self.on_pass()
        sums = sum_shard(self._shards[0], parameters, keys, sweep, self.threads)
        for shard in self._shards[1:]:
            sums += sum_shard(shard, parameters, keys, sweep, self.threads)
        return sums

    def expect(self, parameters: Parameters) -> Array:
        """Sums under responsibilities."""
        return self.draw(parameters, NO_KEYS, 0)

    def least_likely(self, parameters: Parameters, count: int) -> tuple[Array, Array]:
        """The indices and standardised log densities of the worst-explained rows, worst first."""
        self.passes += 1
        return lowest(
            [least_likely_in(shard, parameters, count, self.threads) for shard in self._shards], count
        )


def engine_for(values: Array, precision: str, threads: int | None) -> Engine:
    """An engine over feature-major rows that are already standardised."""
    return Engine(Table(values.T), Units(np.zeros(len(values)), np.ones(len(values))), precision, threads)
