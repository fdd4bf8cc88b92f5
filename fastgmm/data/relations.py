"""Columns that others determine, such as a total."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastgmm.core.arrays import Array


class Relation(NamedTuple):
    """In fitted units, a column is `intercept` plus `slopes` times all columns, to within `noise`."""

    column: int
    intercept: float
    slopes: tuple[float, ...]
    noise: float
    parts: tuple[
        int, ...
    ]  # The columns that move it by more than its noise, and so can be read back from it.

    def value(self, values: Array) -> Array:
        """From feature-major values, with gaps counted as 0."""
        return self.intercept + np.einsum("d,dn->n", self.slopes, np.nan_to_num(values))


def _snapped(cells: Array, anchors: Array, tolerance: float) -> Array:
    if not len(anchors):
        return cells
    nearest = anchors[((anchors[1:] + anchors[:-1]) / 2).searchsorted(cells)]
    return np.where(np.abs(cells - nearest) <= tolerance, nearest, cells)


def recover(relations: Sequence[Relation], anchors: Sequence[Array], values: Array) -> Array:
    """Fill the gaps of feature-major values that the relations determine, in place.

    A result within rounding of one of its column's sorted `anchors` becomes that value, so that it still
    ties. Returns which rows are left with a relation that says something of their gaps.
    """
    rows = np.flatnonzero(np.isnan(values).any(axis=0))
    gappy = values[:, rows]
    untold = np.zeros(values.shape[1], bool)
    progress = True
    # One relation can fill a gap that another needs.
    while progress:
        progress = False
        untold[:] = False
        for relation in relations:
            unknown = np.isnan(gappy[list(relation.parts)]) & ~np.isnan(gappy[relation.column])
            untold[rows[unknown.sum(axis=0) > 1]] = True
            for part, alone in zip(relation.parts, unknown & (unknown.sum(axis=0) == 1), strict=True):
                slope = relation.slopes[part]
                cells = (gappy[relation.column, alone] - relation.value(gappy[:, alone])) / slope
                gappy[part, alone] = _snapped(cells, anchors[part], relation.noise / abs(slope) / 10)
                progress |= bool(alone.any())
    values[:, rows] = gappy
    return untold
