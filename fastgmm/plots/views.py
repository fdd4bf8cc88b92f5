"""Chooses what a picture of rows shows: the axes that separate the clusters, and their limits."""

import itertools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastgmm.api.posterior import Posterior
from fastgmm.clustering.clustering import Clustering
from fastgmm.clustering.graph import nearest_rows
from fastgmm.clustering.labelled_rows import LabelledRows
from fastgmm.clustering.labels import members_of
from fastgmm.clustering.tables import column_names
from fastgmm.core.arrays import Array
from fastgmm.data.table import ArrayTable
from fastgmm.data.ties import Pile
from fastgmm.data.transform import of_column
from fastgmm.plots.canvas import (
    beyond_limits,
    escaped,
    feature_name,
    given_sample,
    limits_of,
)
from fastgmm.plots.scales import Scale

_DRAWS = 8  # Enough to colour a row.
_ROWS_EACH = 2000  # Of each cluster, to judge a view by.
_TYPICAL_ROWS = 30_000
_FEWEST_ROWS = 5
_CLUSTERS_JUDGED = 30  # The heaviest.
_CANDIDATES = 10  # Columns, of which every pair is tried.
_FEWEST_SHOWN = 30
_FEW_VALUES = 20
_JITTER = 0.35  # In steps, to either side.
_SDS_PER_IQR = 1 / 1.349
_REACH = 3.0  # The limits lie so many sds from each cluster's median.
_DIFFUSE = 2.0  # A cluster this many times as wide as all the rows together has no say in them.
_RIDGE = 1e-6


class Labelled(NamedTuple):
    """Feature-major rows as they are drawn, and the cluster of each."""

    rows: Array
    labels: Array
    is_outlier: Array
    names: list[str]  # Of each column.
    limits: list[list[Pile]]
    scales: list[Scale]
    given: Array  # The same rows, with every cell in its place.
    fitted: Array  # And in the columns of the fit, which may be a few blends of these.
    typical: Array  # The places of enough of them to set the axes by.

    @classmethod
    def of(cls, clustering: Clustering, X: Any, counts: Any, batch: Any) -> "Labelled":
        """In the columns of X, as they were transformed."""
        posterior = clustering.posterior
        encoding = posterior.run.encoding
        given = given_sample(posterior, X, counts, batch)
        features = range(len(given))
        if encoding.projection is None:
            fitted, rows = given, beyond_limits(posterior, given)
            limits = [limits_of(posterior, feature) for feature in features]
        else:
            fitted, rows = encoding.projection.scores(given.copy()), given
            limits = [[] for _ in features]
        labels, is_outlier = _labels(clustering, fitted)
        return cls(
            rows,
            labels,
            is_outlier,
            names=list(map(escaped, column_names(clustering, len(rows)))),
            limits=limits,
            scales=[
                Scale(replace(of_column(encoding.transform, feature), missing=())) for feature in features
            ],
            given=given,
            fitted=fitted,
            typical=some_of(labels, _TYPICAL_ROWS),
        )

    def in_fitted_columns(self, posterior: Posterior) -> "Labelled":
        """After a reduction, those are blends of the columns of X."""
        if posterior.run.encoding.projection is None:
            return self
        features = range(len(self.fitted))
        return self._replace(
            rows=self.fitted,
            names=[feature_name(posterior, feature) for feature in features],
            limits=[limits_of(posterior, feature) for feature in features],
            scales=[Scale() for _ in features],
        )

    def jittered(self) -> "Labelled":
        """A column of a few values is scattered a little about those, and not beyond any limit."""
        rows, limits = self.rows.copy(), list(self.limits)
        rng = np.random.default_rng(0)
        for feature, column in enumerate(self.given):
            distinct = np.unique(column[~np.isnan(column)][:_ROWS_EACH])
            if 1 < len(distinct) <= min(_FEW_VALUES, len(column) / _FEWEST_ROWS):
                rows[feature] = column + _JITTER * np.diff(distinct).min() * rng.uniform(-1, 1, len(column))
                limits[feature] = []
        return self._replace(rows=rows, limits=limits)


def some_of(labels: Array, n_rows: int) -> Array:
    """The places of about so many rows, with enough of each cluster to show it."""
    shuffled = np.random.default_rng(0).permutation(len(labels))
    share = n_rows / len(shuffled)
    groups = members_of(labels[shuffled])
    return np.concatenate([shuffled[own[: max(int(share * len(own)), _FEWEST_SHOWN)]] for own in groups])


def purity(pair: Array, labels: Array) -> float:
    """How often a row's neighbours in a view are of its own cluster. Large clusters count a little more."""
    is_seen = ~np.isnan(pair).any(axis=0)
    pair, labels = pair[:, is_seen], labels[is_seen]
    if len(labels) <= _FEWEST_ROWS:
        return 1.0
    near = nearest_rows(pair / (_centre_and_spread(pair)[1][:, None] + 1e-300), _FEWEST_ROWS)
    return float(
        np.average(
            (labels[near] == labels[:, None]).mean(axis=1), weights=np.bincount(labels)[labels] ** -0.5
        )
    )


def _labels(clustering: Clustering, rows: Array) -> tuple[Array, Array]:
    """Each row's cluster, and whether it is an outlier."""
    table = ArrayTable(rows.T)
    labelled = LabelledRows.of(clustering.predictor, clustering.grouping, table, False, _DRAWS)
    return labelled.labels, labelled.is_outlier


def _centre_and_spread(rows: Array) -> tuple[Array, Array]:
    """Of each line, unmoved by its tails."""
    low, middle, high = np.quantile(rows, [0.25, 0.5, 0.75], axis=-1)
    return middle, np.where(high > low, (high - low) * _SDS_PER_IQR, rows.std(axis=-1))


class Separation:
    """Judges views by how much Gaussians like the clusters' cores would overlap in them."""

    def __init__(self, labelled: Labelled) -> None:
        rows, labels = labelled.rows, labelled.labels
        column_means = np.nansum(rows, axis=1) / np.maximum(np.isfinite(rows).sum(axis=1), 1)
        sizes = np.bincount(labels)
        judged = np.flatnonzero(sizes >= _FEWEST_ROWS)[:_CLUSTERS_JUDGED]
        self._weights = np.sqrt(sizes[judged])  # A rare cluster must not choose the view.
        self._cores = []
        for label in judged:
            own = rows[:, np.flatnonzero(labels == label)[:_ROWS_EACH]]
            own = np.where(np.isnan(own), column_means[:, None], own)
            centre, spread = _centre_and_spread(own)
            reach = _REACH * spread
            self._cores.append(own.clip((centre - reach)[:, None], (centre + reach)[:, None]))
        self._n_features = len(rows)

    def overlap_in(self, features: list[int]) -> float:
        """Of pairs of clusters, in these columns: the root mean square Bhattacharyya coefficient.

        Squares make one cluster that hides another count for more than several that touch.
        """
        if len(self._cores) < 2:
            return 0.0
        views = [core[features] for core in self._cores]
        means = np.array([view.mean(axis=1) for view in views])
        covariances = np.array([np.atleast_2d(np.cov(view)) for view in views])
        covariances += np.diag(_RIDGE * np.hstack(views).var(axis=1) + 1e-100)
        first, second = np.triu_indices(len(views), 1)
        pooled = (covariances[first] + covariances[second]) / 2
        gaps = (means[first] - means[second])[..., None]
        log_volumes = np.linalg.slogdet(covariances)[1]
        by_place = (gaps * np.linalg.solve(pooled, gaps)).sum((1, 2)) / 8
        by_shape = np.linalg.slogdet(pooled)[1] / 2 - (log_volumes[first] + log_volumes[second]) / 4
        weights = self._weights[first] * self._weights[second]
        return float(np.sqrt(np.average(np.exp(-2 * (by_place + by_shape)), weights=weights)))

    def _candidates(self, count: int) -> list[int]:
        return sorted(range(self._n_features), key=lambda feature: self.overlap_in([feature]))[:count]

    def best_columns(self, count: int) -> list[int]:
        """In their own order. Each in turn is the one that most lessens the overlap that is left."""
        if self._n_features <= count:
            return list(range(self._n_features))
        candidates = self._candidates(max(_CANDIDATES, 2 * count))
        pairs = [list(pair) for pair in itertools.combinations(candidates[:_CANDIDATES], 2)]
        chosen = min(pairs, key=self.overlap_in)
        while len(chosen) < count:
            others = [feature for feature in candidates if feature not in chosen]
            chosen.append(min(others, key=lambda feature: self.overlap_in([*chosen, feature])))
        return sorted(chosen)


def limits(column: Array, labels: Array, reach: float = _REACH) -> tuple[float, float]:
    """Those that hold the body of every cluster, whatever the outliers do."""
    seen = ~np.isnan(column)
    column = column[seen]
    labels = labels[seen]
    if not len(column):
        return -np.inf, np.inf
    _, overall_spread = _centre_and_spread(column)
    bodies = [_centre_and_spread(column[labels == label]) for label in np.unique(labels)]
    narrowest = min(spread for _, spread in bodies)
    centres, spreads = np.transpose(
        [body for body in bodies if body[1] <= max(_DIFFUSE * overall_spread, narrowest)]
    )
    return float((centres - reach * spreads).min()), float((centres + reach * spreads).max())


def body(column: Array, labels: Array, reach: float = _REACH) -> Array:
    """The cells within the `limits`."""
    low, high = limits(column, labels, reach)
    return column[(low <= column) & (column <= high)]
