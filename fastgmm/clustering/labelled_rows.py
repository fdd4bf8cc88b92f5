"""What is known of each row of a table: its cluster, how sure that is, and whether it is an outlier."""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastgmm.clustering.grouping import Grouping
from fastgmm.core.arrays import Array
from fastgmm.data.rows import Details
from fastgmm.data.table import Table
from fastgmm.likelihood.scorer import Scorer
from fastgmm.posterior.predictor import PREDICTION_DRAWS, Predictor
from fastgmm.posterior.run import Run

# The columns of the results. The last two come only with details, and the last once for each cluster.
_CLUSTER, _PROBABILITY, _COMPONENT, _OUTLIER, _BLANK, _LOG_DENSITY, _EVERY_CLUSTER = range(7)
_CHUNK_ROWS = 1 << 20


class RowsByCluster(NamedTuple):
    """How many rows there are of each kind. Outside a study there is one sample."""

    clusters: Array  # (sample, cluster), without the outliers.
    outliers: Array  # (sample,)

    def noted_in(self, run: Run) -> Run:
        """With this number of outliers in place of that at the mode, so that a summary gives just one."""
        if run.learns_background or run.n_observations > run.n_rows:
            return run  # Its note on outliers knows nothing of a learnt background, or of counts.
        n_outliers = round(self.outliers.sum())
        return replace(
            run,
            start=replace(run.start, n_outliers=n_outliers, outlier_rows=run.start.outlier_rows[:n_outliers]),
        )


def _results(
    grouping: Grouping, memberships: Scorer, densities: Scorer | None, values: Array, details: Details
) -> Array:
    scores, outlier = memberships.score_with_outliers(values.copy(), details, memberships=True)
    given_no_outlier = grouping.of_memberships(scores.memberships, memberships, values, details)

    def probabilities_under(other: Grouping) -> Array:
        if other is grouping:
            return given_no_outlier
        return other.of_memberships(scores.memberships, memberships, values, details)

    labels = grouping.decided(probabilities_under)
    probabilities = given_no_outlier * np.where(outlier > 0.5, 1 - outlier, 1)[:, None]
    columns = [
        labels,
        probabilities[np.arange(len(labels)), labels],
        scores.memberships.argmax(axis=0),
        outlier,
        np.isnan(values).all(axis=0),
    ]
    if densities is not None:
        columns += [densities.score(values, details, memberships=False).log_density, probabilities]
    return np.column_stack(columns)


@dataclass(frozen=True)
class LabelledRows:
    """An outlier gets the cluster that `predict` gives it, with a probability near 0."""

    grouping: Grouping
    table: Table
    results: Array

    @classmethod
    def of(
        cls,
        predictor: Predictor,
        grouping: Grouping,
        table: Table,
        with_details: bool,
        draws: int = PREDICTION_DRAWS,
    ) -> "LabelledRows":
        """Of a table in fitted units. The details are the log density and every cluster's probability."""
        memberships = predictor.membership_scorer(draws, table)
        densities = predictor.density_scorer(draws, table) if with_details else None
        function = functools.partial(_results, grouping, memberships, densities)
        results = table.per_row_with_details(function, predictor.aligned.weights.shape[2])
        return cls(grouping, table, np.asarray(results))

    @property
    def labels(self) -> Array:
        """The place of each row's cluster."""
        return self.labels_of(slice(None))

    def labels_of(self, rows: slice) -> Array:
        return self.results[rows, _CLUSTER].astype(int)

    @property
    def is_outlier(self) -> Array:
        return self.results[:, _OUTLIER] > 0.5

    @property
    def has_outliers(self) -> bool:
        return bool(self.is_outlier.any())

    @property
    def has_blank_rows(self) -> bool:
        return bool(self.results[:, _BLANK].any())

    def columns(self, rows: slice) -> dict[str, Array]:
        """Everything that is known of these rows, under the names that tables give it."""
        results = self.results[rows].T
        keys = self.grouping.keys
        columns = {
            "cluster": keys[results[_CLUSTER].astype(int)],
            "probability": results[_PROBABILITY],
            "component": results[_COMPONENT].astype(np.int32),
        }
        if len(results) > _LOG_DENSITY:
            each = zip(keys, results[_EVERY_CLUSTER:], strict=True)
            columns |= {f"probability_{key}": column for key, column in each}
            columns["log_density"] = results[_LOG_DENSITY]
        return columns | {"outlier_probability": results[_OUTLIER], "nothing_observed": results[_BLANK] > 0}

    def counts(self, row_counts: Array | None = None) -> RowsByCluster:
        """As the labels have them."""
        kinds = len(self.grouping.groups) + 1
        counts = np.zeros(max(self.table.n_levels, 1) * kinds)
        for start in range(0, len(self.results), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            own = self.results[rows]
            places = np.where(own[:, _OUTLIER] > 0.5, kinds - 1, own[:, _CLUSTER]).astype(int)
            if self.table.levels is not None:
                places += kinds * self.table.levels.codes[rows].astype(int)
            counts += np.bincount(places, None if row_counts is None else row_counts[rows], len(counts))
        by_level = counts.reshape(-1, kinds)
        return RowsByCluster(by_level[:, :-1], by_level[:, -1])
