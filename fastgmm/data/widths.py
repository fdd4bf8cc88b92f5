"""How wide a spread of values a pile stands for, judged by the cells next to it."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, xlogy

from fastgmm.core.arrays import Array

# The smallest window about a pile holds this many cells, and each next one this many times more.
_FIRST_WINDOW = 4
_GROWTH = 1.5
_BINS = 4  # Enough to show a slope and a bend. Finer ones would reject a fit for a chance bump.
# A Gaussian's mean density within one sd of its centre is this much below its peak, in logs.
_ONE_SD_FALL = 0.156
# How far beyond a limit, in its own sds, the centre of the clipped cluster may lie.
_DEPTHS = np.linspace(-3, 3, 121)
# A window that holds nearly all of the cluster needs finer depths: those that leave these shares outside it.
_LEFT_OVER = np.geomspace(1e-6, 0.05, 60)


class Neighbours(NamedTuple):
    """Cells in order of their distance from a pile."""

    distances: Array
    running: Array  # How many cells lie within each distance.
    step: float

    @classmethod
    def of(cls, distances: Array, counts: Array, step: float) -> "Neighbours":
        order = distances.argsort(kind="stable")
        distances = distances[order]
        running = counts[order].cumsum()
        last = np.diff(distances, append=np.inf) > step / 4  # Equal distances count together.
        return cls(distances[last], running[last], step)

    def _place(self, cells: float | Array) -> Array:
        return np.minimum(self.running.searchsorted(cells), len(self.running) - 1)

    def radius(self, cells: float) -> float:
        """The distance within which this many cells lie, or else all of them."""
        return float(self.distances[self._place(cells)])

    def per_step(self, cells: float) -> float:
        """The mean count of one rounding step, over the nearest `cells`, which lie on one side."""
        if not len(self.distances):
            return 0.0
        place = self._place(cells)
        return float(self.running[place] * self.step / self.distances[place])

    def gap(self, count: float) -> float:
        """The width of the nearly empty space about a pile of `count` cells, or 0 if there is none.

        Under an even density, the nearest twentieth of any cells lie within a twentieth of their radius.
        """
        cells = max(min(count, self.running[-1] / 2), 4 * _FIRST_WINDOW)
        nearest = self.radius(max(cells / 20, 2))
        return nearest if nearest > max(self.radius(cells) / 2, 2.5 * self.step) else 0.0

    def within(self, radii: Array | float) -> Array:
        """How many cells lie within each radius."""
        return np.r_[0, self.running][self.distances.searchsorted(radii + self.step / 4, side="right")]

    def bins(self, radius: float) -> tuple[Array, Array]:
        """The far edges of a few equal bins of whole steps in a window, and the cells within each."""
        edges = radius * np.arange(1, _BINS + 1) / _BINS
        if self.step:
            edges = np.unique(np.ceil(edges / self.step - 0.01)) * self.step
        return edges, self.within(edges)

    def windows(self, most: float) -> tuple[Array, Array]:
        """The radii of ever wider windows that hold up to `most` cells, and how many each holds."""
        number = 1 + max(0, int(math.log(most / _FIRST_WINDOW, _GROWTH)))
        places = np.unique(self._place(_FIRST_WINDOW * _GROWTH ** np.arange(number)))
        return self.distances[places], self.running[places]


def flat_radius(near: Neighbours) -> float:
    """The radius over which the mean density stays what it is next to the pile: one sd, for a Gaussian."""
    radii, cells = near.windows(near.running[-1])
    radii = radii + near.step / 2
    log_densities = np.log(cells / radii)
    noise = 2.5 / np.sqrt(cells)
    # Lepski's rule: stop at the first window that disagrees with a smaller one by more than chance.
    for window in range(1, len(radii)):
        change = np.abs(log_densities[window] - log_densities[:window])
        if (change > _ONE_SD_FALL + noise[:window]).any():
            return float(radii[window - 1])
    return float(radii[-1])


def _excess(depth: float, sd: float) -> tuple[float, float]:
    """The mean and sd of how far a Gaussian lies beyond a limit, given that it does."""
    hazard = math.exp(-depth * depth / 2) / math.sqrt(2 * math.pi) / float(ndtr(depth))
    return sd * (depth + hazard), sd * math.sqrt(1 - hazard * (depth + hazard))


def _fit_window(radii: Array, cells: Array, count: float) -> tuple[float, float, float]:
    """The depth, sd and deviance of the clipped Gaussian that best explains a pile and its windows."""
    # For each depth, the pile's share of the widest window fixes the sd.
    share = count / (count + cells[-1])
    reach = np.r_[ndtr(_DEPTHS) / share, 1 - _LEFT_OVER]
    reach = reach[reach < 1]
    depths = ndtri(reach * share)
    sds = radii[-1] / (ndtri(reach) - depths)
    masses = np.diff(ndtr(depths[:, None] + np.r_[0, radii] / sds[:, None]), axis=1)
    expected = np.maximum(cells[-1] * masses / masses.sum(axis=1, keepdims=True), 1e-300)
    seen = np.diff(cells, prepend=0)
    deviances = 2 * xlogy(seen, seen / expected).sum(axis=1)
    # A narrow window hardly tells depths apart. A standard normal prior then gives a half-normal tail.
    best = (deviances + depths**2).argmin()
    return float(depths[best]), float(sds[best]), float(deviances[best])


def beyond_limit(near: Neighbours, count: float) -> tuple[float, float]:
    """The mean and sd of how far beyond a limit the `count` cells on it would have been.

    They are taken to continue the widest stretch next to the limit that one Gaussian fits.
    """
    # The cells need be no further out than if the whole column were one clipped Gaussian.
    others = near.running[-1]
    depth = float(ndtri(count / (count + others)))
    median = float(ndtri((count + others / 2) / (count + others)))
    widest = _excess(depth, near.radius(others / 2) / (median - depth))

    radii, _ = near.windows(max(count, _FIRST_WINDOW))
    # On a coarse grid, the first few steps can hold all of the cluster that is in view.
    first_steps = near.distances[:_BINS][near.running[:_BINS] >= _FIRST_WINDOW]
    for radius in np.union1d(radii, first_steps)[::-1]:
        edges, cells = near.bins(radius)
        depth, sd, deviance = _fit_window(edges, cells, count)
        degrees = max(len(edges) - 1, 1)
        if deviance < degrees + 3 * math.sqrt(2 * degrees):  # Three sds above a chi-squared's mean.
            return min(_excess(depth, sd), widest)
    return widest
