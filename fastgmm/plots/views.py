"""Chooses what a picture of rows shows: the axes that separate the clusters, and their limits."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigh

from fastgmm.clustering.clustering import Clustering
from fastgmm.clustering.labelled_rows import LabelledRows
from fastgmm.clustering.tables import column_names
from fastgmm.core.arrays import Array
from fastgmm.data.table import ArrayTable
from fastgmm.data.ties import Pile
from fastgmm.data.transform import transformed
from fastgmm.plots.canvas import beyond_limits, escaped, feature_name, limits_of, sample_of, sample_rows

_DRAWS = 8  # Enough to colour a row.
_ROWS_EACH = 2000  # Of each cluster, to judge a view by.
_FEWEST_ROWS = 5
_CLUSTERS_JUDGED = 30  # The heaviest.
_CANDIDATES = 10  # Columns, of which every pair is tried.
# Named columns are easier to read, so discriminant axes must leave under this share of their overlap.
_LESS_OVERLAP = 0.9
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

    @classmethod
    def of(cls, clustering: Clustering, X: Any, counts: Any) -> "Labelled":
        """In the columns of the fit."""
        posterior = clustering.posterior
        rows = sample_of(posterior, X, counts)
        return cls(
            beyond_limits(posterior, rows),
            *_labels(clustering, rows),
            names=[feature_name(posterior, feature) for feature in range(len(rows))],
            limits=[limits_of(posterior, feature) for feature in range(len(rows))],
        )

    @classmethod
    def in_given_columns(cls, clustering: Clustering, X: Any, counts: Any) -> "Labelled":
        """In the columns of X, though the fit may be of a few blends of them."""
        encoding = clustering.posterior.run.encoding
        projection = encoding.projection
        if projection is None:
            return cls.of(clustering, X, counts)
        table = clustering.predictor.cells(X)
        rows = sample_rows(transformed(table, encoding.transform), counts)
        names = list(map(escaped, column_names(clustering, len(rows))))
        return cls(rows, *_labels(clustering, projection.scores(rows.copy())), names, [[] for _ in names])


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
        self._cores = []
        for label in np.flatnonzero(np.bincount(labels) >= _FEWEST_ROWS)[:_CLUSTERS_JUDGED]:
            own = rows[:, np.flatnonzero(labels == label)[:_ROWS_EACH]]
            own = np.where(np.isnan(own), column_means[:, None], own)
            centre, spread = _centre_and_spread(own)
            reach = _REACH * spread
            self._cores.append(own.clip((centre - reach)[:, None], (centre + reach)[:, None]))
        self._n_features = len(rows)

    def overlap(self, axes: Array) -> float:
        """Of pairs of clusters, along the lines of `axes`: the root mean square Bhattacharyya coefficient.

        Squares make one cluster that hides another count for more than several that touch.
        """
        if len(self._cores) < 2:
            return 0.0
        views = [axes @ core for core in self._cores]
        means = np.array([view.mean(axis=1) for view in views])
        covariances = np.array([np.atleast_2d(np.cov(view)) for view in views])
        covariances += np.diag(_RIDGE * np.hstack(views).var(axis=1) + 1e-100)
        first, second = np.triu_indices(len(views), 1)
        pooled = (covariances[first] + covariances[second]) / 2
        gaps = (means[first] - means[second])[..., None]
        log_volumes = np.linalg.slogdet(covariances)[1]
        by_place = (gaps * np.linalg.solve(pooled, gaps)).sum((1, 2)) / 8
        by_shape = np.linalg.slogdet(pooled)[1] / 2 - (log_volumes[first] + log_volumes[second]) / 4
        return float(np.sqrt(np.exp(-2 * (by_place + by_shape)).mean()))

    def overlap_in(self, features: list[int]) -> float:
        return self.overlap(np.array([np.arange(self._n_features) == feature for feature in features], float))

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

    def better_axes(self, columns: list[int]) -> Array | None:
        """Fisher's first two discriminant axes, if they are much better than these two columns."""
        if len(self._cores) < 3 or self._n_features < 3:
            return None
        between = np.cov([core.mean(axis=1) for core in self._cores], rowvar=False)
        within = np.mean([np.cov(core) for core in self._cores], axis=0)
        within += np.diag(_RIDGE * np.diag(within + between) + 1e-100)
        axes = eigh(between, within)[1][:, ::-1][:, :2].T
        return axes if self.overlap(axes) < _LESS_OVERLAP * self.overlap_in(columns) else None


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
