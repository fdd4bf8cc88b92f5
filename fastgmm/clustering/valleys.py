"""Whether rows thin out at the border between two groups of components.

Each row's margin is its distance from the border, along the line that best parts its own component from the
nearest one on the other side. That turns a border of any shape, in any number of columns, into one point on
a line, where a valley is easy to measure.
"""

from typing import NamedTuple

import numpy as np

from fastgmm.clustering.gaussians import POOLED_ROWS, Moments
from fastgmm.clustering.labels import members_of
from fastgmm.core.arrays import Array
from fastgmm.kernels.dense import product


class Valley(NamedTuple):
    depth: float  # The log of the density at the lower of the two peaks over that at the border.
    error: float  # The scale of that estimate's noise.

    def beyond(self, errors: float) -> float:
        """The depth that is left after so many errors are allowed for."""
        return self.depth - errors * self.error


NO_VALLEY = Valley(0.0, 1.0)  # Where there are too few rows to measure one.


def _depths(ordered: Array, window: int) -> Array:
    """Of each window of values along the last axis. Density is measured by the length that holds a window."""
    lengths = ordered[..., window:] - ordered[..., :-window] + 1e-12 * np.ptp(ordered) + 1e-300
    shortest_below = np.minimum.accumulate(lengths, axis=-1)
    shortest_above = np.minimum.accumulate(lengths[..., ::-1], axis=-1)[..., ::-1]
    return np.log(lengths / np.maximum(shortest_below, shortest_above))


def _valley_between(ours: Array, theirs: Array, low: float = 0, high: float = 0) -> Valley:
    """The deepest from `low` to `high`, along a line on which two groups' rows have these places."""
    # A longer window would smooth the valley away, and a shorter one would be noisier.
    window = min(len(ours), len(theirs)) // 2
    if window < 1:
        return NO_VALLEY
    margins = np.sort(np.concatenate([ours, theirs])).astype(np.float64)
    at_border = (margins[:-window] < high) & (margins[window:] > low)
    return Valley(float(_depths(margins, window)[at_border].max(initial=0)), window**-0.5)


def deepest_valley(column: Array) -> Valley:
    """Anywhere among some values, between two peaks that each hold a tenth of them."""
    window = len(column) // 10
    return Valley(float(_depths(np.sort(column), window).max()), window**-0.5) if window else NO_VALLEY


class Borders:
    """Between groups of the components that `labels` give to some feature-major values.

    Each group has the number of its first component. `touching` says which components share a border.
    """

    def __init__(self, values: Array, labels: Array, moments: Moments, touching: Array) -> None:
        self._values = values
        self._moments = moments
        self._covariances = moments.covariances
        self._rows = members_of(labels)  # Of each component.
        self._group_rows = list(self._rows)
        self._group_moments = moments.each
        self._pull = POOLED_ROWS * len(values) * moments.pooled
        # Of each row from each group; infinite where its own component does not touch that group.
        self._margins = np.full((len(touching), len(labels)), np.inf, np.float32)
        for own, rows in enumerate(self._rows):
            others = np.flatnonzero(touching[own])
            self._margins[np.ix_(others, rows)] = self._margins_from(own, others)

    def _margins_from(self, own: int, others: Array) -> Array:
        """Of one component's rows, in sds from its border with each of some others. Its side is positive."""
        counts, means, _ = self._moments
        ours, theirs = self._covariances[own], self._covariances[others]
        gaps = means[own] - means[others]
        axes = np.linalg.solve((ours + theirs) / 2, gaps[..., None])[..., 0]
        distances = np.sqrt((axes * gaps).sum(axis=1).clip(1e-300))
        axes /= distances[:, None]
        our_sds = np.sqrt((axes @ ours * axes).sum(axis=1)) + 1e-300
        their_sds = np.sqrt(np.einsum("ki,kij,kj->k", axes, theirs, axes)) + 1e-300
        # The border lies nearer to the narrower component, and to the lighter.
        reaches = distances * our_sds / (our_sds + their_sds)
        reaches += our_sds * their_sds * np.log(counts[own] / counts[others]) / distances
        offsets = self._values[:, self._rows[own]] - means[own, :, None]
        return product(axes, offsets) + reaches.clip(0, distances)[:, None]

    def valley(self, first: int, second: int) -> Valley:
        """Between two groups that touch."""
        ours = self._margins[second, self._group_rows[first]]
        theirs = self._margins[first, self._group_rows[second]]
        return _valley_between(ours[ours < np.inf], -theirs[theirs < np.inf])

    def valley_across(self, first: int, second: int) -> Valley:
        """Between two components, which need not touch."""
        (ours,) = self._margins_from(first, np.array([second]))
        (theirs,) = self._margins_from(second, np.array([first]))
        return _valley_between(ours, -theirs)

    def straight_valley(self, first: int, second: int) -> Valley:
        """Between two groups, along Fisher's line. It misses a curved border, but has all their rows."""
        ours, theirs = (self._values[:, self._group_rows[group]] for group in (first, second))
        our_moments, their_moments = self._group_moments[first], self._group_moments[second]
        scatter = our_moments.scatters + their_moments.scatters + self._pull
        axis = np.linalg.solve(scatter, our_moments.means - their_moments.means)
        ours, theirs = np.einsum("d,dn->n", axis, ours), np.einsum("d,dn->n", axis, theirs)
        return _valley_between(ours, theirs, theirs.mean(), ours.mean())

    def join(self, first: int, second: int) -> None:
        self._group_moments[first] = self._group_moments[first].merged(self._group_moments[second])
        np.minimum(self._margins[first], self._margins[second], out=self._margins[first])
        self._group_rows[first] = np.concatenate([self._group_rows[first], self._group_rows[second]])
