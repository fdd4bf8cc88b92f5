"""Scores rows against a batch of draws."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastgmm.data.table import Table
from fastgmm.data.units import Units, as_tiles, by_pattern
from fastgmm.engines.blocks import NO_KEYS, score_all, score_irregular
from fastgmm.kernels.layout import Array, Parameters
from fastgmm.kernels.prediction import LOG_DENSITY, LOG_MEAN, MEMBERSHIP, pack_draws

# Below this standardised log density, float32 has too few digits left for a row's memberships.
_FAR = -1000.0
_LEVELS = slice(LOG_DENSITY, LOG_MEAN + 1)  # The lines that depend on the units.


def _incomplete(values: Array) -> tuple[Array, Array]:
    """The places of the rows that have gaps, and those rows, row-major."""
    places = np.flatnonzero(np.isnan(values).any(axis=0))
    places = places[by_pattern(values[:, places].T)]
    return places, np.ascontiguousarray(values[:, places].T)


class Scorer:
    """A row's result depends on that row and the draws alone.

    Methods take feature-major values in the user's units. `weights`, if given, are the memberships
    of a row with nothing observed.
    """

    def __init__(
        self,
        draws: Parameters,
        units: Units,
        dtype: str,
        threads: int | None = None,
        weights: Array | None = None,
    ) -> None:
        self._draws, self._units, self._dtype, self._threads = draws, units, dtype, threads
        self._weights = weights
        self._packed: dict[str, Array] = {}

    def collect(self, table: Table, memberships: bool, pick: Callable[[Array], Array]) -> Any:
        """Join, along the first axis, what `pick` makes of each chunk's results."""
        function = functools.partial(self._picked, memberships, pick)
        return table.per_row(function, self._draws.means.shape[1] if memberships else 0)

    def _picked(self, memberships: bool, pick: Callable[[Array], Array], values: Array) -> Array:
        return pick(self.score(values, memberships))

    def score(self, values: Array, memberships: bool) -> Array:
        """Results whose lines `kernels.prediction` names. The values are overwritten."""
        values = self._units.standardise(values)
        if not np.isnan(values.min()):
            results = self._score_complete(values, memberships)
        else:
            places, rows = _incomplete(values)
            gaps = np.isnan(rows)
            values[:, places] = 0
            results = self._score_complete(values, memberships)
            results[:, places] = score_irregular(rows, self._draws, memberships, self._threads)
            results[_LEVELS, places] += (gaps * np.log(self._units.scale)).sum(axis=1)
            if memberships and self._weights is not None:
                results[MEMBERSHIP:, places[gaps.all(axis=1)]] = self._weights[:, None]
        results[_LEVELS] -= self._units.log_volume
        if memberships:
            results[MEMBERSHIP:] /= results[MEMBERSHIP:].sum(axis=0)
        return results

    def impute(self, values: Array, keys: Array = NO_KEYS) -> Array:
        """Row-major values with each gap filled by its mean, or by a draw if there is a key."""
        places, rows = _incomplete(values)
        if len(places):
            filled, (centre, scale) = np.zeros_like(rows), self._units
            score_irregular((rows - centre) / scale, self._draws, False, self._threads, filled, keys)
            values[:, places] = np.where(np.isnan(rows), centre + scale * filled, rows).T
        return values.T

    def _score_complete(self, values: Array, memberships: bool) -> Array:
        results = self._run(values, self._dtype, memberships)
        if self._dtype != "float64" and (far := results[LOG_DENSITY] < _FAR).any():
            results[:, far] = self._run(values[:, far], "float64", memberships)
        return results

    def _run(self, values: Array, dtype: str, memberships: bool) -> Array:
        with np.errstate(over="ignore"):
            tiles = as_tiles(values, dtype)
        if dtype not in self._packed:
            self._packed[dtype] = pack_draws(*self._draws, tiles)
        width = self._draws.roots.shape[-1]
        return score_all(tiles, self._packed[dtype], width, memberships, self._threads)[:, : values.shape[1]]
