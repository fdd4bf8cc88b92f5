"""The back end that runs Numba's kernels, in an order that the rows alone fix, whatever the threads.

Tiles form stripes, the unit of work of a thread. Stripes form shards, the unit of work of an engine. Stripes
are added in order within a shard, and then shards in order.
"""

import functools
import math
import mmap
import operator
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.core.randomness import Randomness
from fastgmm.core.sums import LOG_LIKELIHOOD, Sums, sums_shape
from fastgmm.core.terms import Terms
from fastgmm.data import scratch
from fastgmm.data.encoding import Encoding
from fastgmm.data.observations import Observations
from fastgmm.data.rows import lowest
from fastgmm.data.units import Units
from fastgmm.kernels.driver import run_shares
from fastgmm.kernels.rounding import discounted
from fastgmm.kernels.threads import team
from fastgmm.kernels.tiles import TILE
from fastgmm.memory import free_memory
from fastgmm.passes.backend import Backend, PassCosts, RowScorer
from fastgmm.passes.cpu.costs import IRREGULAR_COST, CpuCosts
from fastgmm.passes.cpu.kernels.irregular import irregular, noisy
from fastgmm.passes.cpu.kernels.tiled import passes
from fastgmm.passes.cpu.kernels.tiled.levels import NO_RUNS, NO_TILTS, Runs, add_up_runs, rounded_tilts
from fastgmm.passes.cpu.kernels.tiled.prediction import LOG_DENSITY
from fastgmm.passes.cpu.nearby import inform_levels, inform_tiles, tally_levels, tally_tiles
from fastgmm.passes.cpu.nearby_irregular import inform_irregular, tally_irregular
from fastgmm.passes.cpu.scorer import PARALLEL_FROM, CpuScorer
from fastgmm.passes.cpu.shards import Shard, build_shards, shard_bytes
from fastgmm.passes.neighbourhood import Proposals, Tally

_UNUSED_RANDOMNESS = Randomness(np.empty(0, np.uint64), 0)
_IRREGULAR_STRIPE_TILES = 4
_ONE_STRIPE_PARALLEL_FROM = 16 * PARALLEL_FROM  # So that a small table need not compile the threads' loop.
# Stripes are summed in waves, whose results take at most this much memory.
_WAVE_BYTES = 1 << 23
# Sums too large for this cache cost as much to clear and add up as about a thousand rows do to score.
_CACHE_BYTES = 1 << 20
_ROWS_FOR_LARGE_SUMS = 8192


class _Source(NamedTuple):
    """One of a shard's two kinds of rows, and the kernels that take them."""

    kernels: ModuleType
    data: Array
    entries_per_tile: int  # Along the first axis of `data`.
    n_rows: int
    stripe_tiles: int
    row_cost: int
    runs: Runs


class _Study(NamedTuple):
    """The kernels' arguments for levels."""

    tilts: Array
    spans: Array
    firsts: Array
    run_counts: Array  # They fill it.


_NO_STUDY = _Study(NO_TILTS, *NO_RUNS, run_counts=NO_TILTS)


def _stripe_tiles(n_rows: int, parameters: Parameters) -> int:
    """Enough stripes for many cores, each long enough to dwarf the cost of its sums."""
    tiles = 32 if n_rows > 1 << 19 else 16 if n_rows > 1 << 17 else 8
    sums_bytes = 8 * math.prod(sums_shape(parameters)[1:])
    if sums_bytes < _CACHE_BYTES:
        return tiles
    # Stripes are then few, so make them equal, and as many as threads can share evenly.
    stripes = 2 ** max(1, (n_rows // _ROWS_FOR_LARGE_SUMS).bit_length() - 1)
    return max(tiles, math.ceil(n_rows / (stripes * TILE)))


def _lowest_places(values: Array, count: int) -> Array:
    last = min(count, len(values)) - 1
    places = np.flatnonzero(values <= np.partition(values, last)[last])
    return places[values[places].argsort(kind="stable")[:count]]


class CpuBackend(Backend):
    @property
    def costs(self) -> PassCosts:
        return CpuCosts()

    def holds(self, observations: Observations, encoding: Encoding, dtype: str) -> bool:
        size = shard_bytes(observations, encoding, dtype)
        # Rows from a file may well be too many for memory, so a large copy of them is always streamed.
        return size <= scratch.IN_MEMORY_BYTES or (observations.table.in_memory and 2 * size <= free_memory())

    def pack(
        self,
        observations: Observations,
        encoding: Encoding,
        units: Units,
        dtype: str,
        first_shard: int = 0,
        on_disk: bool = False,
    ) -> list[Shard]:
        return build_shards(observations, encoding, units, dtype, first_shard, on_disk, self.threads)

    def page_in(self, packed: Shard) -> None:
        for array in (packed.tiles, packed.irregular):
            array.reshape(-1)[:: mmap.PAGESIZE // array.itemsize].copy()

    def digest(self, shard: Shard) -> bytes:
        return shard.digest()

    def sums(self, shard: Shard, parameters: Parameters, terms: Terms, randomness: Randomness | None) -> Sums:
        drawing = randomness is not None
        # The kernels' arguments from `log_weights` to `clock`. Each part lists its fields in their order.
        arguments = (
            *discounted(parameters, terms).arrays,
            *terms,
            drawing,
            *(randomness or _UNUSED_RANDOMNESS),
        )
        complete = _Source(
            kernels=passes,
            data=shard.tiles,
            entries_per_tile=1,
            n_rows=shard.n_rows,
            stripe_tiles=_stripe_tiles(shard.n_rows, parameters),
            row_cost=1,
            runs=shard.runs,
        )
        if not len(shard.irregular):
            return self._sums_of(complete, shard.first_tile, arguments, parameters)

        others = _Source(
            kernels=noisy if shard.has_errors else irregular,
            data=shard.irregular,
            entries_per_tile=TILE,
            n_rows=len(shard.irregular),
            stripe_tiles=_IRREGULAR_STRIPE_TILES,
            row_cost=IRREGULAR_COST,
            runs=shard.irregular_runs,
        )
        sums = self._sums_of(others, shard.first_tile, arguments, parameters)
        if shard.n_rows:
            sums += self._sums_of(complete, shard.first_tile, arguments, parameters)
        sums.packed[:, 0, LOG_LIKELIHOOD] += shard.missing_volume
        return sums

    def _sums_of(
        self, source: _Source, first_tile: int, arguments: tuple[Any, ...], parameters: Parameters
    ) -> Sums:
        shape = sums_shape(parameters)
        if parameters.tilts is None:
            packed = self._sum(source, first_tile, arguments, _NO_STUDY, shape)
            return Sums(packed, parameters.n_features)
        tilts = rounded_tilts(parameters.tilts, source.data.dtype)
        run_counts = np.zeros((parameters.batch, len(source.runs.spans), parameters.n_components))
        packed = self._sum(source, first_tile, arguments, _Study(tilts, *source.runs, run_counts), shape)
        level_counts = np.zeros_like(tilts)
        add_up_runs(source.runs.spans, run_counts, level_counts)
        # Put back what rounding took from the tilts.
        packed[..., LOG_LIKELIHOOD] += np.einsum("nks,nks->nk", level_counts, parameters.tilts - tilts)
        return Sums(packed, parameters.n_features, level_counts)

    def _sum(
        self,
        source: _Source,
        first_tile: int,
        arguments: tuple[Any, ...],
        study: _Study,
        shape: tuple[int, int, int],
    ) -> Array:
        """The packed sums over one source's rows."""
        kernels, data, entries_per_tile, n_rows, stripe_tiles, row_cost, _ = source
        stripes = math.ceil(n_rows / (stripe_tiles * TILE))
        chains = shape[0]
        cells = math.prod(shape)
        small = n_rows * row_cost * cells < (_ONE_STRIPE_PARALLEL_FROM if stripes == 1 else PARALLEL_FROM)
        if small and stripes == 1:  # On a few rows, what follows would cost more than the pass.
            out = np.zeros((1, *shape))
            kernels.sum_stripes(
                data, n_rows, first_tile, stripe_tiles, *arguments, *study, out=out, start=0, stop=chains
            )
            return out[0]

        total = np.zeros(shape)
        with team(1 if small else self.threads) as workers:
            wave = workers * max(1, _WAVE_BYTES // (8 * cells * workers))
            for stripe in range(0, stripes, wave):
                # The total so far comes first, so that the order of addition does not depend on the waves.
                slots = np.zeros((1 + min(wave, stripes - stripe), *shape))
                slots[0] = total
                out = slots[1:]
                tile = stripe * stripe_tiles
                remaining = (
                    data[tile * entries_per_tile :],
                    n_rows - tile * TILE,
                    first_tile + tile,
                    stripe_tiles,
                    *arguments,
                    *study._replace(firsts=study.firsts[tile:]),
                )
                run_shares(kernels.sum_stripes, (*remaining, out), len(out) * chains, workers)
                total = np.add.reduce(slots)
        return total

    def regular_sums(self, shard: Shard, centre: Parameters, terms: Terms) -> Sums:
        if centre.tilts is None:
            return self.sums(shard._replace(irregular=shard.irregular[:0]), centre, terms, None)
        # A level at a time, as in a tally. One pass over them all would round the shares otherwise.
        total = Sums.zeros(centre).packed
        level_counts = np.zeros_like(centre.tilts)
        for level, own in shard.tiles_by_level():
            sums = self.sums(own, centre.of_level(level), terms, None)
            total += sums.packed
            level_counts[..., level] = sums.counts
        return Sums(total, centre.n_features, level_counts)

    def missing_information(
        self, shard: Shard, centre: Parameters, terms: Terms, least_share: float
    ) -> Array:
        inform = inform_tiles if centre.tilts is None else inform_levels
        return inform(shard, centre, terms, least_share, self.threads)

    def irregular_information(
        self, shard: Shard, centre: Parameters, terms: Terms, least_share: float
    ) -> Array:
        return inform_irregular(shard, centre, terms, least_share, self.threads)

    def tally(self, shard: Shard, proposals: Proposals, terms: Terms) -> Tally:
        parts = []
        if shard.n_rows:
            tally = tally_tiles if proposals.mixtures.tilts is None else tally_levels
            parts.append(tally(shard, proposals, terms, self.threads))
        if len(shard.irregular):
            parts.append(tally_irregular(shard, proposals, terms, self.threads))
        return functools.reduce(operator.add, parts)

    def least_likely(
        self, shard: Shard, parameters: Parameters, terms: Terms, count: int
    ) -> tuple[Array, Array]:
        scorer = CpuScorer(parameters, terms, shard.tiles.dtype.name, self.threads)
        parts = []
        if shard.n_rows:
            densities = scorer.tile_densities(shard.tiles)[: shard.n_rows]
            places = _lowest_places(densities, count)
            rows = shard.tiles[places // TILE, :, places % TILE]
            parts.append((rows.astype(np.float64), densities[places]))
        if len(shard.irregular):
            densities = scorer.irregular_results(shard.irregular, shard.has_errors)[LOG_DENSITY]
            places = _lowest_places(densities, count)
            # A repeated row is listed as often as it occurs, up to `count` in all.
            ends = np.minimum(shard.irregular[places, -1].cumsum(), count).astype(int)
            places = places.repeat(np.diff(ends, prepend=0))
            parts.append((shard.irregular[places, :-1], densities[places]))
        return lowest(parts, count)

    def scorer(self, draws: Parameters, terms: Terms, dtype: str) -> RowScorer:
        return CpuScorer(draws, terms, dtype, self.threads)
