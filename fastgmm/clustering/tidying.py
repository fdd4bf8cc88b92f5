"""Tidies a sample, so that only its clusters show: strays, copies, gaps and coarse values must not.

Only the draft sees these values. The posterior is of the rows as they are. All values are feature-major.
"""

import numpy as np
from scipy.special import gammaln

from fastgmm.clustering.graph import nearest_rows
from fastgmm.core.arrays import Array
from fastgmm.data.stretches import Stretches

FEWEST_ROWS = 5  # Of a cluster. Fewer, far from the rest, are strays.
# A tied value is spread far enough to reach this share of its own rows, or of the others if they are fewer.
_REACH = 0.1
_CLUTTER_NEIGHBOURS = 20  # They give a density to within about a fifth.


def stray_cells(values: Array) -> Array:
    """Whether each cell lies beyond a void in its column, with too few others to be a cluster."""
    strays = np.zeros(values.shape, bool)
    for column, is_stray in zip(values, strays, strict=True):
        seen = np.flatnonzero(~np.isnan(column))
        if len(seen) and (stretches := Stretches.of(column[seen])).has_voids:
            places = stretches.highs.searchsorted(column[seen])
            sizes = np.bincount(places)
            is_stray[seen] = (sizes[places] < FEWEST_ROWS) & (sizes.max() >= 2 * FEWEST_ROWS)
    return strays


def without_copies(values: Array) -> Array:
    """The places of the rows, with each that was copied just once.

    Among whole numbers, equal rows are the density and not copies. So a row keeps its repeats if some other
    differs from it in just one cell, or in two that are side by side, as shares of a total must.
    """
    codes = np.array([np.unique(column, return_inverse=True)[1] for column in values], np.uint64)
    keys = np.random.default_rng(0).integers(2**64, size=(len(values), 1), dtype=np.uint64) | np.uint64(1)
    parts = codes * keys
    hashes = parts.sum(axis=0)
    _, firsts, rows = np.unique(hashes, return_index=True, return_inverse=True)
    is_crowded = np.zeros(len(firsts), bool)
    if len(parts) > 2:
        parts += np.roll(parts, 1, axis=0)
    for part in parts if len(firsts) < len(rows) else ():
        _, rest, counts = np.unique((hashes - part)[firsts], return_inverse=True, return_counts=True)
        is_crowded |= counts[rest] > 1
    return np.union1d(firsts, np.flatnonzero(is_crowded[rows]))


def _spread(column: Array, rng: np.random.Generator) -> Array:
    """Triangular noise turns the counts of whole numbers into the density that joins them by lines."""
    distinct, places, counts = np.unique(column, return_inverse=True, return_counts=True)
    reach = np.ceil(_REACH * np.minimum(counts, len(column) - counts)).astype(int)
    # The place among the distinct values of each row in order, with one beyond each end.
    ordered = np.r_[-1, np.sort(places), -1]
    lasts = counts.cumsum()
    ends = ordered[np.clip([lasts - counts + 1 - reach, lasts + reach], 0, len(column) + 1)]
    gaps = np.where(ends < 0, np.inf, np.abs(distinct[ends] - distinct))
    widths = np.where(counts > 1, gaps.min(axis=0), 0)
    # A value tapers only as far as the one that it reaches spreads back. Else a gap would be left between.
    tapers = np.minimum(widths, widths[np.choose(gaps.argmin(axis=0), ends)]) / 2
    noise = rng.uniform(-1, 1, (2, len(column)))
    return column + (widths - tapers)[places] * noise[0] + tapers[places] * noise[1]


def smoothed(values: Array, rng: np.random.Generator) -> Array:
    """Complete values, with those that are tied spread out to their neighbours."""
    return np.array([_spread(column, rng) for column in values])


def is_clutter(values: Array) -> Array:
    """Whether each lies where rows are sparser than if all were spread evenly over the columns' ranges."""
    spans = np.ptp(values, axis=1)
    unit = values[spans > 0] / spans[spans > 0, None]
    features, rows = unit.shape
    if rows <= 2 * _CLUTTER_NEIGHBOURS or not features:
        return np.zeros(rows, bool)
    radii = np.linalg.norm(unit - unit[:, nearest_rows(unit, _CLUTTER_NEIGHBOURS)[:, -1]], axis=0)
    log_volumes = features * np.log(np.sqrt(np.pi) * radii + 1e-300) - gammaln(features / 2 + 1)
    return np.asarray(log_volumes > np.log(_CLUTTER_NEIGHBOURS / rows))
