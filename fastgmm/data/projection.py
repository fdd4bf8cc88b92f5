"""Reduces wide rows to their scores on leading principal components."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.data.table import Table, check_magnitudes
from fastgmm.kernels.dense import product

# A column's span lies between this quantile and its mirror. If one span is so many times the median, the
# columns are in different units, and each is divided by its own.
_TAIL = 0.01
_UNLIKE_SPANS = 10
_NEGLIGIBLE_VARIANCE = 1e-10  # Beside the greatest. An axis with less is rounding.
_LEAST_NOISE = 1e-4  # As a share of the least variance that is kept. It keeps the gaps' equations solvable.


@dataclass(frozen=True)
class Projection:
    """A row's scores are `axes @ ((row - centre) / scale)`. Its fields are as JSON can hold them."""

    columns: tuple[str, ...] | None  # The user's.
    centre: tuple[float, ...]
    scale: tuple[float, ...]
    axes: tuple[tuple[float, ...], ...]  # Orthonormal, greatest variance first.
    variances: tuple[float, ...]  # Along each axis.
    noise: float  # The mean variance along the directions that are left out.

    @classmethod
    def of_fields(cls, fields: dict[str, Any]) -> "Projection":
        """From the lists that JSON made of it."""
        return cls(
            columns=tuple(fields["columns"]) if fields["columns"] else None,
            centre=tuple(fields["centre"]),
            scale=tuple(fields["scale"]),
            axes=tuple(map(tuple, fields["axes"])),
            variances=tuple(fields["variances"]),
            noise=fields["noise"],
        )

    @property
    def names(self) -> tuple[str, ...]:
        """Of the scores."""
        return tuple(f"PC{place + 1}" for place in range(len(self.axes)))

    @property
    def share_kept(self) -> float:
        """Of the variance."""
        kept = sum(self.variances)
        return kept / (kept + self.noise * (len(self.centre) - len(self.axes)))

    @functools.cached_property
    def _axes(self) -> Array:
        return np.array(self.axes)

    @property
    def loadings(self) -> Array:
        """What a unit of each score adds to each of the user's columns, shaped (scores, columns)."""
        return self._axes * self.scale

    def scores(self, values: Array) -> Array:
        """Of feature-major values, which are overwritten. A row with nothing observed has none."""
        check_magnitudes(values)
        values -= np.array(self.centre)[:, None]
        values /= np.array(self.scale)[:, None]
        gaps = np.isnan(values)
        values[gaps] = 0
        scores = product(self._axes, values)
        incomplete = np.flatnonzero(gaps.any(axis=0))
        if len(incomplete):
            scores[:, incomplete] += self._added_by_gaps(scores[:, incomplete], gaps[:, incomplete])
            scores[:, gaps.all(axis=0)] = np.nan
        return scores

    def _added_by_gaps(self, seen_scores: Array, gaps: Array) -> Array:
        """Each gap holds its mean given the rest of its row, under probabilistic PCA."""
        size = len(self.axes)
        outer_products = np.einsum("id,jd->dij", self._axes, self._axes).reshape(-1, size * size)
        unseen = product(gaps.T.astype(np.float64), outer_products).reshape(-1, size, size)
        ridge = np.maximum(self.noise, _LEAST_NOISE * self.variances[-1]) / np.array(self.variances)
        latent = np.linalg.solve(np.diag(1 + ridge) - unseen, seen_scores.T[..., None])
        return np.einsum("nij,nj->in", unseen, latent[..., 0])

    def restore(self, scores: Array) -> Array:
        """The rows that have these scores and nothing else. Both have their features last."""
        return np.asarray(self.centre + scores @ self.loadings)


def _scales(sample: Array) -> Array:
    low, high = np.nanquantile(sample, [_TAIL, 1 - _TAIL], axis=1)
    spans = np.where(high > low, high - low, np.nanmax(sample, axis=1) - np.nanmin(sample, axis=1))
    if not spans.any() or spans.max() <= _UNLIKE_SPANS * np.median(spans[spans > 0]):
        return np.ones(len(spans))
    return np.where(spans > 0, spans, 1.0)


def find_projection(sample: Array, columns: tuple[str, ...] | None, most: int) -> Projection:
    """The leading axes of a feature-major sample, up to `most` of them."""
    features, rows = sample.shape
    # A column that the sample lacks counts as constant, and so gets no loading.
    sample = np.where(np.isnan(sample).all(axis=1, keepdims=True), 0, sample)
    centre = np.nanmean(sample, axis=1)
    scale = _scales(sample)
    centred = np.nan_to_num((sample - centre[:, None]) / scale[:, None])

    # The smaller of the two Gram matrices has the same eigenvalues.
    wide = features > rows
    squares, vectors = np.linalg.eigh(centred.T @ centred if wide else centred @ centred.T)
    kept = np.flatnonzero(squares > _NEGLIGIBLE_VARIANCE * squares[-1])[::-1][:most]
    if not len(kept):
        raise ValueError("every column of X is constant, so there is nothing to cluster")
    axes = (centred @ vectors[:, kept] / np.sqrt(squares[kept])).T if wide else vectors[:, kept].T
    left_out = max(squares.sum() - squares[kept].sum(), 0)
    return Projection(
        columns=columns,
        centre=tuple(centre.tolist()),
        scale=tuple(scale.tolist()),
        axes=tuple(map(tuple, axes.tolist())),
        variances=tuple((squares[kept] / rows).tolist()),
        noise=float(left_out / rows / max(features - len(kept), 1)),
    )


def projected(table: Table, projection: Projection | None) -> Table:
    """A table whose rows are turned into scores as they are read."""
    return table if projection is None else table.remade(projection.scores, projection.names)
