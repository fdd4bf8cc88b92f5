"""Where a column's values lie: its range, less the voids that strays and far clusters leave in it."""

import math
from typing import NamedTuple

import numpy as np

from fastgmm.kernels.layout import Array

# A gap is a void if it is so many times the length that the values fill. Two clusters are then 15 sds apart.
_VOID = 2.0


class Stretches(NamedTuple):
    """Intervals, in order, with a void between each and the next. Most columns have just one."""

    lows: Array
    highs: Array

    @classmethod
    def whole(cls, low: float, high: float) -> "Stretches":
        return cls(np.array([low]), np.array([high]))

    @classmethod
    def of(cls, values: Array) -> "Stretches":
        """Those of values that have no NaN."""
        values = np.unique(values)
        gaps = np.diff(values)
        if len(gaps) < 2:
            return cls.whole(values[0], values[-1])
        # Leaving out the widest root of their number keeps any few far values from lengthening it.
        filled_length = np.sort(gaps)[: -math.isqrt(len(gaps))].sum()
        voids = np.flatnonzero(gaps > _VOID * filled_length)
        return cls(values[np.r_[0, voids + 1]], values[np.r_[voids, -1]])

    @property
    def has_voids(self) -> bool:
        return len(self.lows) > 1

    @property
    def length(self) -> float:
        """Without the voids."""
        return float((self.highs - self.lows).sum())

    def shares(self, values: Array) -> Array:
        """Of these values, which all lie in some stretch, in each."""
        return np.bincount(self.highs.searchsorted(values), minlength=len(self.lows)) / max(len(values), 1)

    def hold(self, values: Array) -> Array:
        """Whether each value lies in some stretch."""
        return np.asarray(self.lows.searchsorted(values, side="right") > self.highs.searchsorted(values))

    def _knots(self) -> tuple[Array, Array]:
        """The ends of the stretches, and the share of the length that lies below each."""
        below = np.r_[0, np.cumsum(self.highs - self.lows)].repeat(2)[1:-1]
        return np.column_stack(self).ravel(), below / (self.length or 1.0)

    def cdf(self, values: Array) -> Array:
        """Of the distribution that is uniform over the stretches."""
        return np.interp(values, *self._knots())

    def quantile(self, shares: Array | float) -> Array:
        """The inverse of `cdf`."""
        return np.asarray(np.interp(shares, *self._knots()[::-1]))
