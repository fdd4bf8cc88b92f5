"""The sample from which the draft is made: tidied, transformed, and on its principal axes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fastgmm.clustering.skew import choose_cofactors
from fastgmm.clustering.tidying import FEWEST_ROWS, is_clutter, smoothed, stray_cells, without_copies
from fastgmm.clustering.valleys import deepest_valley
from fastgmm.core.arrays import Array
from fastgmm.data.observations import Observations
from fastgmm.data.projection import Projection, find_projection
from fastgmm.data.stretches import Stretches
from fastgmm.data.transform import Transform, apply_transform
from fastgmm.inference.search.seeding import borrow_missing

# It has the greater number of rows, unless they would have more cells than this.
MOST_ROWS = 5000
_ROWS = (1024, MOST_ROWS)
_CELLS = 1 << 22
# It keeps one principal axis for each so many rows, within these limits. With more, any groups would part.
_ROWS_PER_AXIS = 10
_AXES = (8, 60)
_LEAST_KEPT_SHARE = 0.2  # If clutter seems to leave fewer of the rows, it cannot be told from the clusters.
_LEAST_REAL_SHARE = 0.25  # Of an axis's variance.
# A column counts for more by the depth of its own valley, beyond so many errors and up to so much.
_ERRORS = 4
_MOST_DEPTH = 0.7


@dataclass(frozen=True)
class Sample:
    places: Array  # Of its rows in the table.
    has_strays: Array  # Whether each had a stray cell.
    values: Array  # Feature-major, transformed and `smoothed`.
    transform: Transform
    principal: Projection
    # Whether the table holds only many copies of a few rows. Each of those is then a cluster.
    is_of_few_points: bool

    @property
    def whole_rows(self) -> Array:
        """Those that had no stray cell, in the order of the table."""
        order = self.places.argsort(kind="stable")
        return order[~self.has_strays[order]]

    def without_clutter(self, fewest: int) -> "Sample":
        """For a fit that learns a background, which will take those rows."""
        kept = np.flatnonzero(~is_clutter(self.values))
        if len(kept) < max(fewest, _LEAST_KEPT_SHARE * len(self.places)):
            return self
        return replace(
            self, places=self.places[kept], has_strays=self.has_strays[kept], values=self.values[:, kept]
        )

    @property
    def scores(self) -> Array:
        return self.principal.scores(self.values.copy())


def _with_cofactors(given: Transform, cofactors: Array) -> Transform:
    if not cofactors.any():
        return given
    linear = np.flatnonzero(cofactors == 0).tolist()
    return Transform("arcsinh", np.where(cofactors > 0, cofactors, 1.0), given.missing, linear)


def _scale(column: Array) -> float:
    """Its range, which clusters fill and noise does not; but less, to count for more, if it has a valley."""
    depth = np.clip(deepest_valley(column).beyond(_ERRORS), 0, _MOST_DEPTH)
    return float((Stretches.of(column).length or np.ptp(column) or 1.0) * np.exp(-depth))


def _principal_axes(
    values: Array, columns: tuple[str, ...] | None, left_out: Sequence[int] = ()
) -> Projection:
    most = int(np.clip(values.shape[1] // _ROWS_PER_AXIS, *_AXES))
    scales = np.array([_scale(column) for column in values])
    others = values.copy()
    others[list(left_out)] = values[list(left_out)].mean(axis=1, keepdims=True)
    return find_projection(others, scales, columns, most)


def _redundant_columns(principal: Projection, exact: Array) -> list[int]:
    """From the axes of the smoothed values, and the values before that.

    Along some axes, such as the total of shares, rows vary only because they were smoothed. The columns there
    would give away each other's exact values, with the gaps between those. So the chief one must go.
    """
    is_made = principal.scores(exact.copy()).var(axis=1) < _LEAST_REAL_SHARE * np.array(principal.variances)
    return [] if is_made.all() else np.abs(principal.axes)[is_made].argmax(axis=1).tolist()


def take_sample(
    observations: Observations,
    given: Transform,
    chosen: Transform | None,
    fewest: int,
    rng: np.random.Generator,
) -> Sample:
    """It has `fewest` rows or more. The observations have had the `given` transform.

    The sample has the `chosen` one, or with None one that suits it. If that is another, the given one only
    marks missing cells.
    """
    if not observations.total:
        raise ValueError("X has nothing observed: every cell is missing")
    if fewest > observations.total:
        raise ValueError(
            f"n_clusters is {fewest}, but X has only {observations.total:,} rows with something observed"
        )
    table = observations.table
    size = max(int(np.clip(_CELLS // table.n_features, *_ROWS)), fewest)
    cells, places = observations.sample_and_places(size, rng)
    kept = without_copies(cells)
    is_of_few_points = fewest <= len(kept) < 2 * FEWEST_ROWS and FEWEST_ROWS * len(kept) <= len(places)
    if len(kept) >= fewest:
        cells, places = cells[:, kept], places[kept]

    strays = stray_cells(cells)
    cells[strays] = np.nan
    # A row that is mostly strays has too little left to place it.
    kept = np.flatnonzero(2 * strays.sum(axis=0) < len(cells))
    if len(kept) >= max(fewest, len(places) / 2):
        cells, places, strays = cells[:, kept], places[kept], strays[:, kept]
    filled = borrow_missing(cells, rng)
    values = smoothed(filled, rng)

    principal = _principal_axes(values, table.columns)
    redundant = _redundant_columns(principal, filled)  # A transform would hide them.
    transform = chosen or _with_cofactors(given, choose_cofactors(filled, values))
    if transform != given:  # Smoothed anew, or the transform would heap each tie's cells at its ends.
        values = smoothed(apply_transform(replace(transform, missing=()), filled), rng)
    if redundant or transform != given:
        principal = _principal_axes(values, table.columns, redundant)
    return Sample(places, np.asarray(strays.any(axis=0)), values, transform, principal, is_of_few_points)
