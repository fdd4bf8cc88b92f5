"""Where a column's values lie: its range, less the voids that outliers and far clusters leave in it."""

import math
from typing import NamedTuple

import numpy as np

from fastgmm.core.arrays import Array

# A gap is a void if it is so many times the length that the values fill. Two clusters are then 12 sds apart.
_VOID = 2.0
_WIDEST_SHARE = 0.2  # Of the gaps. That length leaves them out, so that so many far values cannot add to it.
_WILD_SHARE = 0.05  # At most so many of a column's cells, at each end, count as wild.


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
        filled_length = np.sort(gaps)[: -math.ceil(_WIDEST_SHARE * len(gaps))].sum()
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

    def without_wild(self, values: Array, step: float) -> tuple[float, float]:
        """The range of these values, less a few that lie beyond twice its length. It may be the whole."""
        shares = self.shares(values)
        first = int((shares.cumsum() > _WILD_SHARE).argmax())
        last = len(shares) - 1 - int((shares[::-1].cumsum() > _WILD_SHARE).argmax())
        # Take in the next stretch on either side, for as long as one is near beside what is in already.
        while True:
            reach = _VOID * (self.highs[last] - self.lows[first] + step)
            if first > 0 and not self.lows[first] - self.highs[first - 1] > reach > 0:
                first -= 1
            elif last < len(shares) - 1 and not self.lows[last + 1] - self.highs[last] > reach > 0:
                last += 1
            else:
                return float(self.lows[first]), float(self.highs[last])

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
