"""Scores rows against a batch of draws."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit

from fastgmm.data.encoding import PLAIN, Encoding
from fastgmm.data.rows import Rows
from fastgmm.data.table import Table
from fastgmm.data.units import Units, as_tiles, by_pattern
from fastgmm.engines.blocks import NO_KEYS, discounted, score_all, score_irregular
from fastgmm.kernels.layout import Array, Parameters, Terms
from fastgmm.kernels.prediction import LOG_DENSITY, LOG_MEAN, LOG_VARIANCE, MEMBERSHIP, pack_draws

# Below this standardised log density, float32 has too few digits left for a row's memberships.
_FAR = -1000.0
_LEVELS = slice(LOG_DENSITY, LOG_MEAN + 1)  # The lines that depend on the units.


def _incomplete(lines: Array) -> tuple[Array, Array]:
    """The places of the rows that have gaps, and those rows, row-major."""
    places = np.flatnonzero(np.isnan(lines).any(axis=0))
    places = places[by_pattern(lines[:, places].T)]
    return places, np.ascontiguousarray(lines[:, places].T)


class RowScorer:
    """Scores standardised rows. A row's result depends on that row and the draws alone."""

    def __init__(self, draws: Parameters, terms: Terms, dtype: str, threads: int | None) -> None:
        self._draws = discounted(draws, terms)
        self._terms = terms
        self._dtype = dtype
        self._threads = threads
        self._packed: dict[str, tuple[Array, Array]] = {}

    def score(self, rows: Rows, memberships: bool) -> Array:
        """Results whose lines `kernels.prediction` names. The background has no part in them."""
        lines = rows.lines
        if not np.isnan(lines.min()):
            results = self._score_complete(lines, memberships)
        else:
            places, incomplete = _incomplete(lines)
            results = self._score_complete(np.nan_to_num(lines), memberships)
            results[:, places] = score_irregular(
                incomplete, self._draws, self._terms, memberships, self._threads
            )
        if memberships:
            results[MEMBERSHIP:] /= results[MEMBERSHIP:].sum(axis=0)
        return results

    def far_scores(self, rows: Rows) -> Array:
        """The background's log weight plus its log density, at rows that lie within its range."""
        background = self._terms.background
        if not len(background):
            return np.full(len(rows), -np.inf)
        return background[0] + np.einsum("d,dn->n", background[1:], ~np.isnan(rows.values))

    def impute(self, rows: Rows, keys: Array) -> tuple[Array, Array]:
        """The places of the rows that have gaps, and row-major values for those gaps."""
        places, incomplete = _incomplete(rows.lines)
        filled = np.zeros((len(places), len(rows.values)))
        if len(places):
            score_irregular(incomplete, self._draws, self._terms, False, self._threads, filled, keys)
        return places, filled

    def _score_complete(self, lines: Array, memberships: bool) -> Array:
        results = self._run(lines, self._dtype, memberships)
        if self._dtype != "float64" and (far := results[LOG_DENSITY] < _FAR).any():
            results[:, far] = self._run(lines[:, far], "float64", memberships)
        return results

    def _run(self, lines: Array, dtype: str, memberships: bool) -> Array:
        with np.errstate(over="ignore"):
            tiles = as_tiles(lines, dtype)
        if dtype not in self._packed:
            self._packed[dtype] = pack_draws(*self._draws, self._terms.piled, tiles)
        width = self._draws.precision_cholesky.shape[-1]
        return score_all(tiles, *self._packed[dtype], width, memberships, self._threads)[:, : lines.shape[1]]


class Scorer:
    """Scores the feature-major values of a table, under the whole model that `encoding` completes.

    Memberships are given that a row is not in the background. `weights`, if given, are the memberships
    of a row with nothing observed.
    """

    def __init__(
        self,
        draws: Parameters,
        units: Units,
        dtype: str,
        threads: int | None = None,
        weights: Array | None = None,
        encoding: Encoding = PLAIN,
    ) -> None:
        self._scorer = RowScorer(draws, encoding.terms(units), dtype, threads)
        self._components = draws.means.shape[1]
        self._units = units
        self._weights = weights
        self._encoding = encoding

    def collect(self, table: Table, memberships: bool, pick: Callable[[Array], Array]) -> Any:
        """Join, along the first axis, what `pick` makes of each chunk's results."""
        function = functools.partial(self._picked, memberships, pick)
        return table.per_row(function, self._components if memberships else 0)

    def _picked(self, memberships: bool, pick: Callable[[Array], Array], values: Array) -> Array:
        return pick(self.score(values, memberships))

    def score(self, values: Array, memberships: bool) -> Array:
        """Results whose lines `kernels.prediction` names. The values are overwritten."""
        return self._score(values, memberships)[0]

    def far_proba(self, values: Array) -> Array:
        """Each row's probability of belonging to the background. The values are overwritten."""
        return self._score(values, memberships=False)[1]

    def _score(self, values: Array, memberships: bool) -> tuple[Array, Array]:
        rows = self._encoding.spread(values)
        background = self._encoding.background
        far_scores = None if background is None else background.log_density(rows.values)
        within_range = background is not None and background.covers(rows.values)
        results = self._scorer.score(self._encoding.standardised(rows, self._units), memberships)
        if np.isnan(rows.values.min()):
            gaps = np.isnan(rows.values)
            results[_LEVELS] += np.einsum("d,dn->n", np.log(self._units.scale), gaps)
            if memberships and self._weights is not None:
                results[MEMBERSHIP:, gaps.all(axis=0)] = self._weights[:, None]
        results[_LEVELS] -= self._units.log_volume
        if far_scores is None:
            return results, np.zeros(len(rows))
        # A row beyond the background's range is a stray all the same, but has no density from it.
        far_proba = expit(far_scores - results[LOG_DENSITY])
        far_scores = np.where(within_range, far_scores, -np.inf)
        results[LOG_DENSITY] = np.logaddexp(results[LOG_DENSITY], far_scores)
        far_share = np.exp(far_scores - results[LOG_DENSITY])
        # The background's share of a density does not vary over draws. This is the delta method.
        results[LOG_VARIANCE] = np.where(far_share < 1, results[LOG_VARIANCE], 0) * (1 - far_share) ** 2
        return results, far_proba

    def impute(self, values: Array, keys: Array = NO_KEYS) -> Array:
        """Row-major values with each gap filled by its mean, or by a draw if there is a key."""
        places, filled = self._scorer.impute(self._encoding.rows(values.copy(), self._units), keys)
        centre, scale = self._units
        values[:, places] = np.where(
            np.isnan(values[:, places]), (centre + scale * filled).T, values[:, places]
        )
        return values.T
