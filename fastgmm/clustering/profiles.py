"""Each cluster's rows, described in the user's own columns and units."""

import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv

from fastgmm.clustering.clusters import Clusters
from fastgmm.clustering.labels import members_of
from fastgmm.clustering.tables import column_names
from fastgmm.core.arrays import Array
from fastgmm.data.codings import coded_names, learn_coding
from fastgmm.data.strata import sample_groups
from fastgmm.data.table import Table
from fastgmm.data.transform import Transform, apply_transform
from fastgmm.errors import check_probability
from fastgmm.io.other_columns import read_other_columns
from fastgmm.io.parts import MemoryPart
from fastgmm.io.source import Source

NUMBER = "number"
DATE = "date"  # In days since 1970.
SHARE = "share"  # A flag for one category.
_MOST_CELLS = 1 << 23  # Of the fitted columns. Past that, the largest groups are sampled.
_MOST_ROWS = 1 << 19
_FEWEST_FOR_ERROR = 5
_SDS_PER_IQR = 1 / 1.349
_MEDIAN_ERROR = 1.2533  # Over that of the mean, for a Gaussian.


class Column(NamedTuple):
    name: str
    source: str  # The column of X that it comes from.
    kind: str
    values: Array


def _columns_from(name: str, cells: Array) -> Iterator[Column]:
    if cells.dtype.kind == "f":
        yield Column(name, name, NUMBER, cells)
    elif not isinstance(coding := learn_coding(cells, name), str):
        lines = coding.numbers(cells, name)
        if coding.categories is None:
            yield Column(coding.names(name)[0], name, DATE, lines[0])
        else:
            for category, line in zip(coding.categories, [1 - lines.sum(axis=0), *lines], strict=True):
                yield Column(f"{name}={category}", name, SHARE, line)


def figures_of(column: Column, rows: Array, prob: float) -> tuple[float, float, float]:
    """The median of these rows and their central range; or a category's share and its Jeffreys interval."""
    values = column.values[rows]
    values = values[~np.isnan(values)]
    ends = [(1 - prob) / 2, (1 + prob) / 2]
    if not len(values):
        return np.nan, np.nan, np.nan
    if column.kind != SHARE:
        return tuple(np.quantile(values, [0.5, *ends]))
    share = values.mean()
    low, high = betaincinv(values.sum() + 0.5, len(values) - values.sum() + 0.5, ends)
    return share, min(low, share), max(high, share)


def error_of(column: Column, rows: Array) -> float:
    """The standard error of the median or share of these rows, were they a random sample."""
    values = column.values[rows]
    values = values[~np.isnan(values)]
    if len(values) < _FEWEST_FOR_ERROR:
        return np.nan
    if column.kind == SHARE:
        return float(values.std() / np.sqrt(len(values)))
    sd = _SDS_PER_IQR * np.ptp(np.quantile(values, [0.25, 0.75])) or (np.ptp(values) and values.std())
    return float(_MEDIAN_ERROR * sd / np.sqrt(len(values)))


@dataclass(frozen=True)
class Profiles:
    """Some rows of X, with the cluster and the study's sample of each."""

    columns: list[Column]
    clusters: Array
    levels: Array
    masses: Array  # How many rows each stands for.
    n_clusters: int

    @classmethod
    def of(
        cls,
        clustering: Clusters,
        cells: Table,
        labels: Array,
        parts: Sequence[MemoryPart | Source],
        skipped: Collection[str],
        counts: Array | None = None,
    ) -> "Profiles":
        """`cells` are the fitted columns of the `parts`, as given. The `skipped` ones have other roles."""
        encoding = clustering.posterior.run.encoding
        levels = np.zeros(len(labels), int) if cells.levels is None else cells.levels.codes.astype(int)
        n_rows = min(_MOST_CELLS // cells.n_features, _MOST_ROWS)
        places, masses = sample_groups(levels * clustering.n_clusters + labels, counts, n_rows)
        distinct, copies = np.unique(places, return_inverse=True)

        codings = encoding.extraction.codings
        fitted = dict(zip(column_names(clustering, cells.n_features), cells.read(distinct), strict=True))
        coded = coded_names(codings, codings)  # Their columns of X are read again, with the others.
        own = {name: line for name, line in fitted.items() if name not in coded}
        # Where X has no names, or its columns stand in for the fit's, there is no telling which are others.
        is_named = clustering.columns is not None and cells.columns == clustering.columns
        own |= read_other_columns(parts, {*own, *skipped}, distinct) if is_named else {}
        missing = Transform(missing=encoding.transform.missing)
        columns: list[Column] = []
        for name, line in own.items():
            columns += _columns_from(
                name, apply_transform(missing, line[copies]) if line.dtype.kind == "f" else line[copies]
            )
        return cls(columns, labels[places], levels[places], masses, clustering.n_clusters)

    @functools.cached_property
    def members(self) -> list[Array]:
        """The places of each cluster's rows."""
        return [np.flatnonzero(self.clusters == cluster) for cluster in range(self.n_clusters)]

    def as_columns(self, keys: Array, levels: Sequence[Any] | None, prob: float) -> dict[str, list[Any]]:
        """A tidy table. If the samples' names are given, it has lines for each, and the medians' errors."""
        check_probability(prob)
        lines = []
        for level, rows in enumerate(members_of(self.levels) if levels else [np.arange(len(self.levels))]):
            for cluster, key in enumerate(keys.tolist()):
                own = rows[self.clusters[rows] == cluster]
                for column in self.columns:
                    line = [key, column.name, *figures_of(column, own, prob), column.kind]
                    lines.append([levels[level], *line, error_of(column, own)] if levels else line)
        heads = ["cluster", "column", "median", "low", "high", "kind"]
        heads = ["sample", *heads, "error"] if levels else heads
        return dict(zip(heads, map(list, zip(*lines, strict=True)), strict=True))
