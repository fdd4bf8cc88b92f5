"""The score pass of the CPU back end."""

import functools

import numpy as np

from fastgmm.core.arrays import UNCLEAR, Array
from fastgmm.core.parameters import Parameters
from fastgmm.core.terms import Terms
from fastgmm.data.rows import Details, Rows
from fastgmm.kernels.driver import share_out
from fastgmm.kernels.rounding import discounted
from fastgmm.kernels.tiles import TILE, as_tiles, tile_count
from fastgmm.passes.backend import RowScorer, Scores
from fastgmm.passes.cpu.envelope import Envelope, envelope_of
from fastgmm.passes.cpu.kernels.irregular import imputation, noisy
from fastgmm.passes.cpu.kernels.irregular.imputation import (
    FILL_WITH_DRAWS,
    FILL_WITH_MEANS,
    LEAVE_GAPS,
    SCORING_CUTOFF,
)
from fastgmm.passes.cpu.kernels.nearby import screening
from fastgmm.passes.cpu.kernels.nearby.centre import pack_centre
from fastgmm.passes.cpu.kernels.tiled import prediction
from fastgmm.passes.cpu.kernels.tiled.levels import NO_RUNS, NO_TILTS, Runs
from fastgmm.passes.cpu.kernels.tiled.prediction import LOG_DENSITY, LOG_MEAN, LOG_VARIANCE, MEMBERSHIP
from fastgmm.passes.cpu.shards import by_pattern
from fastgmm.passes.neighbourhood import Changes, most_changes

# Multiplications below which waking threads costs more than it saves. Those of a tile go 16 at a time.
PARALLEL_FROM = 1 << 20
_TILES_PARALLEL_FROM = 16 * PARALLEL_FROM
# Below this standardised log density, float32 has too few digits left for a row's memberships.
_TOO_FAR_FOR_FLOAT32 = -1000.0
_FEWEST_SCREENED = 2 * TILE  # Fewer rows take less time to score than an envelope takes to find.


def _incomplete(lines: Array) -> tuple[Array, Array]:
    """The places of the rows that have gaps, and those rows, row-major."""
    places = np.flatnonzero(np.isnan(lines).any(axis=0))
    places = places[by_pattern(lines[:, places].T)]
    return places, np.ascontiguousarray(lines[:, places].T)


def scores_of(results: Array) -> Array:
    """Each component's, from the results for irregular rows under one mixture. A tiny one is overstated."""
    return results[LOG_DENSITY] + np.log(np.maximum(results[MEMBERSHIP:], 2**SCORING_CUTOFF))


class CpuScorer(RowScorer):
    """Its private methods return results in the lines that `passes.cpu.kernels.tiled.prediction` names."""

    def __init__(self, draws: Parameters, terms: Terms, dtype: str, threads: int | None) -> None:
        self._undiscounted = draws
        self._draws = discounted(draws, terms)
        self._tilts = NO_TILTS if draws.tilts is None else draws.tilts
        self._terms = terms
        self._dtype = dtype
        self._threads = threads
        self._packed: dict[str, tuple[Array, Array]] = {}  # For each precision.

    def score(self, rows: Rows, memberships: bool) -> Scores:
        lines = rows.lines
        if rows.details.errors is not None:
            results = self._score_noisy(lines.T, rows.details.levels, memberships)[0]
        elif np.isnan(lines.min()):
            places, incomplete = _incomplete(lines)
            results = np.empty((self._result_lines(memberships), len(rows)))
            if len(places) < len(rows):
                results = self._score_complete(np.nan_to_num(lines), rows.details.levels, memberships)
            levels = rows.details.at(places).levels
            results[:, places], _ = self._score_irregular(incomplete, levels, memberships)
        else:
            results = self._score_complete(lines, rows.details.levels, memberships)
        shares = results[MEMBERSHIP:]
        if memberships:
            shares /= shares.sum(axis=0)
        return Scores(results[LOG_DENSITY], results[LOG_MEAN], results[LOG_VARIANCE], shares)

    def clear_labels(self, rows: Rows, groups: Array) -> Array:
        labels = super().clear_labels(rows, groups)
        if len(rows) < _FEWEST_SCREENED or self._envelope is None:
            return labels
        if rows.details.errors is not None:
            return self._clear_irregular(rows.lines.T, rows.details, groups)
        if rows.details.levels is None:
            labels = self._clear_complete(rows, groups, self._envelope)
        if np.isnan(rows.values.min()):
            places, incomplete = _incomplete(rows.lines)
            labels[places] = self._clear_irregular(incomplete, rows.details.at(places), groups)
        return labels

    def _clear_irregular(self, rows: Array, details: Details, groups: Array) -> Array:
        """Row-major rows are scored under one centre. A clear label has over half in every draw."""
        centre, reach = self._about_centre
        scorer = CpuScorer(centre, self._terms, self._dtype, self._threads)
        score = scorer._score_irregular if details.errors is None else scorer._score_noisy
        scores = scores_of(score(rows, details.levels, memberships=True)[0])
        seen = ~np.isnan(rows[:, : centre.n_features].T)
        changes = most_changes(centre, reach, scores, seen, details.levels, details.errors is not None)
        least = scores - changes
        labels = groups[least.argmax(axis=0)]
        with np.errstate(all="ignore"):
            odds = np.where(groups[:, None] == labels, 0, np.exp(scores + changes - least.max(axis=0)))
        return np.where(odds.sum(axis=0) < 1, labels, UNCLEAR)

    @functools.cached_property
    def _about_centre(self) -> tuple[Parameters, Array]:
        """The envelope's centre as a mixture like the draws, and their reach from it."""
        assert self._envelope is not None
        draws = self._undiscounted
        centre = self._envelope.centre.with_log_weights(draws.log_weights.mean(axis=0, keepdims=True))
        if draws.tilts is not None:
            centre = centre.with_tilts(draws.tilts.mean(axis=0, keepdims=True))
        return centre, Changes.between(centre, draws, self._terms).greatest_reach()

    def _clear_complete(self, rows: Rows, groups: Array, envelope: Envelope) -> Array:
        centre, *bounds = envelope
        packed = pack_centre(np.empty((0, 0, 0), self._dtype), *centre.arrays, self._terms.piled)
        arguments = (np.ascontiguousarray(rows.values), np.ascontiguousarray(rows.spreads), packed, *bounds)
        members = np.column_stack([np.sort(groups), groups.argsort(kind="stable")])
        labels = np.empty(len(rows), np.int64)
        share_out(screening.screen_rows, (*arguments, members, labels), tile_count(len(rows)), self._threads)
        return labels

    @functools.cached_property
    def _envelope(self) -> Envelope | None:
        if self._terms.radial is not None:
            return None
        return envelope_of(self._draws.pooled(), self._terms.piled)

    def impute(self, rows: Rows, key: int | None) -> Array:
        values = rows.values.copy()
        places, incomplete = _incomplete(rows.lines)
        if len(places):
            filling = FILL_WITH_MEANS if key is None else FILL_WITH_DRAWS
            score = self._score_irregular if rows.details.errors is None else self._score_noisy
            _, filled = score(incomplete, rows[places].details.levels, False, filling, key or 0)
            values[:, places] = np.where(np.isnan(values[:, places]), filled.T, values[:, places])
        return values

    def tile_densities(self, tiles: Array) -> Array:
        return self._score_tiles(tiles, NO_RUNS, memberships=False)[LOG_DENSITY]

    def irregular_results(
        self, rows: Array, has_errors: bool, levels: Array | None = None, memberships: bool = False
    ) -> Array:
        """For rows as a shard holds them."""
        if has_errors:
            return self._score_noisy(rows[:, :-1], levels, memberships)[0]
        return self._score_irregular(rows, levels, memberships)[0]

    def _result_lines(self, memberships: bool) -> int:
        return MEMBERSHIP + (self._draws.n_components if memberships else 0)

    def _score_complete(self, lines: Array, levels: Array | None, memberships: bool) -> Array:
        results = self._score_lines(lines, levels, self._dtype, memberships)
        far = results[LOG_DENSITY] < _TOO_FAR_FOR_FLOAT32
        if self._dtype != "float64" and far.any():
            far_levels = None if levels is None else levels[far]
            results[:, far] = self._score_lines(lines[:, far], far_levels, "float64", memberships)
        return results

    def _score_lines(self, lines: Array, levels: Array | None, dtype: str, memberships: bool) -> Array:
        if levels is not None and (np.diff(levels) < 0).any():  # Long runs are quicker.
            order = levels.argsort(kind="stable")
            return self._score_lines(lines[:, order], levels[order], dtype, memberships)[:, order.argsort()]
        with np.errstate(over="ignore"):  # Such a row is scored again in float64.
            tiles = as_tiles(lines, dtype)
        runs = NO_RUNS if levels is None else Runs.of(levels)
        return self._score_tiles(tiles, runs, memberships)[:, : lines.shape[1]]

    def _score_tiles(self, tiles: Array, runs: Runs, memberships: bool) -> Array:
        if tiles.dtype.name not in self._packed:
            self._packed[tiles.dtype.name] = prediction.pack_draws(
                *self._draws.arrays, self._terms.piled, tiles
            )
        packed, charges = self._packed[tiles.dtype.name]
        arguments = (tiles, packed, charges, self._terms.radial, self._draws.width, self._tilts, *runs)
        out = np.empty((self._result_lines(memberships), len(tiles) * TILE))
        small = out.shape[1] * packed.size < _TILES_PARALLEL_FROM
        share_out(prediction.score_tiles, (*arguments, out), len(tiles), 1 if small else self._threads)
        return out

    def _score_irregular(
        self, rows: Array, levels: Array | None, memberships: bool, filling: int = LEAVE_GAPS, key: int = 0
    ) -> tuple[Array, Array]:
        """Also returns row-major values for the gaps, if they are to be filled."""
        terms = self._terms
        arguments = (
            rows,
            *self._draws.arrays,
            terms.piled,
            terms.steps,
            terms.radial,
            self._tilts,
            np.empty(0, np.int32) if levels is None else levels,
            filling,
            np.uint64(key),
        )
        out = np.zeros((self._result_lines(memberships), len(rows)))
        filled = np.zeros((0 if filling == LEAVE_GAPS else len(rows), self._draws.n_features))
        small = len(rows) * self._draws.means.size < PARALLEL_FROM
        share_out(imputation.score_rows, (*arguments, out, filled), len(rows), 1 if small else self._threads)
        return out, filled

    def _score_noisy(
        self, rows: Array, levels: Array | None, memberships: bool, filling: int = LEAVE_GAPS, key: int = 0
    ) -> tuple[Array, Array]:
        """As `_score_irregular`, for rows that have errors."""
        out = np.zeros((self._result_lines(memberships), len(rows)))
        filled = np.zeros((0 if filling == LEAVE_GAPS else len(rows), self._draws.n_features))
        study = (self._tilts, np.empty(0, np.int32) if levels is None else levels)
        arguments = (
            np.ascontiguousarray(rows),
            *self._draws.arrays,
            *study,
            filling,
            np.uint64(key),
            out,
            filled,
        )
        small = len(rows) * self._draws.means.size < PARALLEL_FROM
        share_out(noisy.score_rows, arguments, len(rows), 1 if small else self._threads)
        return out, filled
