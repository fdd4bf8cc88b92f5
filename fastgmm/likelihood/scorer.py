"""Scores the user's rows under the whole fitted model: ties, units and background included."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit

from fastgmm.core.arrays import UNCLEAR, Array
from fastgmm.data.encoding import Encoding
from fastgmm.data.rows import NO_DETAILS, Details, Rows
from fastgmm.data.table import Table
from fastgmm.data.units import Units
from fastgmm.passes.backend import RowScorer, Scores


class Scorer:
    """Its methods take the feature-major values that a table gives, and overwrite them.

    They also take the rows' details: any errors, and each row's level if its draws have tilts.

    `row_scorer` works in `units`. Memberships are given that a row is not in the background. `weights` are
    those of a row with nothing observed. `outlier_threshold` gives the least log density that the
    background is taken to have when rows are judged as outliers.
    """

    def __init__(
        self,
        row_scorer: RowScorer,
        units: Units,
        encoding: Encoding,
        weights: Array,
        outlier_threshold: Callable[[Rows], Array] | None = None,
    ) -> None:
        self._outlier_threshold = outlier_threshold
        self._row_scorer = row_scorer
        self._units = units
        self._encoding = encoding
        self._weights = weights

    def collect(self, table: Table, pick: Callable[[Scores], Array], *, memberships: bool) -> Any:
        """Join, along the first axis, what `pick` makes of each chunk's scores."""
        function = functools.partial(self._picked, pick, memberships)
        return table.per_row_with_details(function, len(self._weights) if memberships else 0)

    def _picked(
        self, pick: Callable[[Scores], Array], memberships: bool, values: Array, details: Details
    ) -> Array:
        return pick(self.score(values, details, memberships=memberships))

    def score(self, values: Array, details: Details = NO_DETAILS, *, memberships: bool) -> Scores:
        scores, background_scores = self.score_apart(values, details, memberships)
        if self._encoding.background is None:
            return scores
        log_density = np.logaddexp(scores.log_density, background_scores)
        # The background's part of a density does not vary over draws. This is the delta method.
        varying = 1 - np.exp(background_scores - log_density)
        variance = np.where(varying > 0, scores.log_density_variance, 0) * varying**2
        return scores._replace(log_density=log_density, log_density_variance=variance)

    def labels(self, values: Array, details: Details, groups: Array | None = None) -> Array:
        """Each row's most probable component, or its most probable among the components' `groups`.

        Only the rows that are in doubt are scored under every draw.
        """
        groups = np.arange(len(self._weights)) if groups is None else groups
        rows = self._standardised(values, details)
        labels = self._row_scorer.clear_labels(rows, groups)
        unclear = np.flatnonzero(labels == UNCLEAR)
        if len(unclear):
            memberships = self._score_standardised(rows[unclear], memberships=True).memberships
            totals = np.zeros((groups.max() + 1, len(unclear)))
            for group, line in zip(groups, memberships, strict=True):
                totals[group] += line
            labels[unclear] = totals.argmax(axis=0)
        return labels

    def score_with_outliers(self, values: Array, details: Details, memberships: bool) -> tuple[Scores, Array]:
        """The components' scores, and each row's probability of being an outlier.

        That is of belonging to the background, as if it reached as far as the row.
        """
        rows = self._encoding.spread(values, details)
        levels = -np.inf if self._outlier_threshold is None else self._outlier_threshold(rows)
        if (background := self._encoding.background) is not None:
            levels = np.maximum(levels, background.log_level(rows.values))
        scores = self._score_components(rows, memberships)
        return scores, expit(levels - scores.log_density)

    def background_proba(self, values: Array, details: Details) -> Array:
        return self.score_with_outliers(values, details, memberships=False)[1]

    def _standardised(self, values: Array, details: Details) -> Rows:
        return self._encoding.rows(values, self._units, details)

    def score_apart(self, values: Array, details: Details, memberships: bool) -> tuple[Scores, Array | float]:
        """The components' scores, and the background's."""
        rows = self._encoding.spread(values, details)
        background = self._encoding.background
        background_scores = -np.inf if background is None else background.log_density(rows.values)
        return self._score_components(rows, memberships), background_scores

    def _score_components(self, rows: Rows, memberships: bool) -> Scores:
        """With the weight that the background leaves them. The rows are overwritten."""
        scores = self._score_standardised(self._encoding.standardised(rows, self._units), memberships)
        background = self._encoding.background
        if background is not None and background.is_learnt:
            for log_density in (scores.log_density, scores.mean_log_density):
                log_density += np.log1p(-np.exp(background.log_weight))
        return scores

    def _score_standardised(self, rows: Rows, memberships: bool) -> Scores:
        """The components' scores, in fitted units."""
        scores = self._row_scorer.score(rows, memberships)
        gaps = np.isnan(rows.values) if np.isnan(rows.values.min()) else None
        for log_density in (scores.log_density, scores.mean_log_density):
            if gaps is not None:  # A missing cell has no units to convert.
                log_density += np.einsum("d,dn->n", np.log(self._units.scale), gaps)
            log_density -= self._units.log_volume
        if memberships and gaps is not None and rows.details.levels is None:
            scores.memberships[:, gaps.all(axis=0)] = self._weights[:, None]
        return scores

    def points(self, values: Array, details: Details) -> Array:
        """Where the model takes rows to be: piled cells at their piles' centres, and gaps at their means."""
        if np.isnan(values.min()):
            values = self.impute(values, details)
        return self._encoding.spread(values).values

    def impute(self, values: Array, details: Details, key: int | None = None) -> Array:
        """The values with each gap filled: by a draw from this `key`, or by its mean if None."""
        filled = self._row_scorer.impute(self._standardised(values.copy(), details), key)
        centre, scale = self._units
        return np.where(np.isnan(values), centre[:, None] + scale[:, None] * filled, values)
