"""Reduces wide rows to their scores on leading principal components, or on a few blends of those."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.data.table import Table, check_magnitudes
from fastgmm.kernels.dense import product

_NEGLIGIBLE_VARIANCE = 1e-13  # Beside the greatest. An axis with less is rounding.
_LEAST_NOISE = 1e-4  # As a share of the least variance that is kept. It keeps the gaps' equations solvable.
_INCOMPLETE_AT_ONCE = 512  # Rows. Each has a matrix of its own.


@dataclass(frozen=True)
class Projection:
    """A row's scores are `blends @ axes @ ((row - centre) / scale)`. Its fields are as JSON can hold them."""

    columns: tuple[str, ...] | None  # The user's.
    centre: tuple[float, ...]
    scale: tuple[float, ...]
    axes: tuple[tuple[float, ...], ...]  # Orthonormal, greatest variance first.
    variances: tuple[float, ...]  # Along each axis.
    noise: float  # The mean variance along the directions that are left out.
    blends: tuple[tuple[float, ...], ...] | None = None  # Of the principal components. None keeps them all.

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
            blends=tuple(map(tuple, fields["blends"])) if fields.get("blends") else None,
        )

    @property
    def names(self) -> tuple[str, ...]:
        """Of the scores."""
        if self.blends is None:
            return tuple(f"PC{place + 1}" for place in range(len(self.axes)))
        return tuple(f"axis {place + 1}" for place in range(len(self.blends)))

    def blended(self, blends: Array) -> "Projection":
        return replace(self, blends=tuple(map(tuple, blends.tolist())))

    @functools.cached_property
    def _axes(self) -> Array:
        return np.array(self.axes)

    @functools.cached_property
    def _blends(self) -> Array:
        return np.eye(len(self.axes)) if self.blends is None else np.array(self.blends)

    @functools.cached_property
    def _blended_axes(self) -> Array:
        return product(self._blends, self._axes)

    @functools.cached_property
    def loadings(self) -> Array:
        """What a unit of each score adds to each column, on average, shaped (scores, columns)."""
        covariances = self._blends * self.variances  # Of the scores with the principal components.
        return product(np.linalg.solve(covariances @ self._blends.T, covariances), self._axes) * self.scale

    @property
    def column_variances(self) -> Array:
        """Those of the user's columns, with what the principal axes leave out spread evenly."""
        along_axes = np.subtract(self.variances, self.noise) @ np.square(self._axes)
        return np.asarray((along_axes + self.noise) * np.square(self.scale))

    def scores(self, values: Array) -> Array:
        """Of feature-major values, which are overwritten. A row with nothing observed has none."""
        check_magnitudes(values)
        values -= np.array(self.centre)[:, None]
        values /= np.array(self.scale)[:, None]
        gaps = np.isnan(values)
        values[gaps] = 0
        scores = product(self._blended_axes, values)
        incomplete = np.flatnonzero(gaps.any(axis=0))
        for start in range(0, len(incomplete), _INCOMPLETE_AT_ONCE):
            rows = incomplete[start : start + _INCOMPLETE_AT_ONCE]
            added = self._added_by_gaps(product(self._axes, values[:, rows]), gaps[:, rows])
            scores[:, rows] += product(self._blends, added)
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


def find_projection(sample: Array, scale: Array, columns: tuple[str, ...] | None, most: int) -> Projection:
    """Up to `most` leading axes of a complete feature-major sample, with each column over its `scale`."""
    features, rows = sample.shape
    centre = sample.mean(axis=1)
    centred = (sample - centre[:, None]) / scale[:, None]

    # The smaller of the two Gram matrices has the same eigenvalues.
    wide = features > rows
    squares, vectors = np.linalg.eigh(centred.T @ centred if wide else centred @ centred.T)
    if not squares[-1] > 0:  # No column varies, so any axis will do.
        return Projection(
            columns,
            tuple(centre.tolist()),
            tuple(scale.tolist()),
            (tuple(np.eye(1, features)[0].tolist()),),
            (1.0,),
            0.0,
        )
    kept = np.flatnonzero(squares > _NEGLIGIBLE_VARIANCE * squares[-1])[::-1][:most]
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
