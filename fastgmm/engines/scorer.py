"""Scores rows against a batch of draws, a chunk at a time."""

from collections.abc import Callable, Iterator

import numpy as np

from fastgmm.data.table import Table
from fastgmm.data.units import Units, as_tiles
from fastgmm.engines.blocks import score_all
from fastgmm.kernels.layout import Array, Parameters
from fastgmm.kernels.prediction import (
    LOG_DENSITY,
    MEMBERSHIP,
    pack_draws,
)

# Below this standardised log density, float32 has too few digits left for a row's memberships.
_FAR = -1000.0


class Scorer:
    """A row's result depends on that row and the draws alone."""

    def __init__(self, draws: Parameters, units: Units, dtype: str, threads: int | None = None) -> None:
        self._draws, self._units, self._dtype, self._threads = draws, units, dtype, threads
        self._packed: dict[str, Array] = {}

    def chunks(self, table: Table, memberships: bool) -> Iterator[tuple[slice, Array]]:
        """Yield rows and their results, whose lines `kernels.prediction` names."""
        for rows, values in table.chunks(self._draws.means.shape[1] if memberships else 0):
            yield rows, self.score(values, memberships)

    def collect(self, table: Table, memberships: bool, pick: Callable[[Array], Array]) -> Array:
        """Join, along the first axis, what `pick` makes of each chunk's results."""
        out = np.empty(0)
        for rows, results in self.chunks(table, memberships):
            picked = pick(results)
            if rows.start == 0:
                out = np.empty((table.n_rows, *picked.shape[1:]), picked.dtype)
            out[rows] = picked
        return out

    def score(self, values: Array, memberships: bool) -> Array:
        """Results for feature-major values in the user's units, which are overwritten."""
        values = self._units.standardise(values)
        results = self._run(values, self._dtype, memberships)
        if self._dtype != "float64" and (far := results[LOG_DENSITY] < _FAR).any():
            results[:, far] = self._run(values[:, far], "float64", memberships)
        results[LOG_DENSITY] -= self._units.log_volume
        if memberships:
            results[MEMBERSHIP:] /= results[MEMBERSHIP:].sum(axis=0)
        return results

    def _run(self, values: Array, dtype: str, memberships: bool) -> Array:
        with np.errstate(over="ignore"):
            tiles = as_tiles(values, dtype)
        if dtype not in self._packed:
            self._packed[dtype] = pack_draws(*self._draws, tiles)
        width = self._draws.roots.shape[-1]
        return score_all(tiles, self._packed[dtype], width, memberships, self._threads)[:, : values.shape[1]]
