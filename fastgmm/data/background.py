"""A flat density, which takes the rows that no component explains."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.data.stretches import Stretches
from fastgmm.data.table import LARGEST_VALUE

# The weight is this over the number of rows, so at most this many rows of clean data are expected in the
# background. An outlier still costs less there than in a component of its own, which has odds of 1 / N ** 2.
EXPECTED_ROWS = 0.01
# A fixed background spans at least so many sds each way. Over a narrower range it would be denser than a
# Gaussian, as in a clipped or binary column, and in many such columns it would take every row.
LEAST_REACH = 3.0
# A learnt one spreads this share of its mass over the whole range, so that a row in a void has some density.
_LOG_SHARE_IN_VOIDS = math.log(1e-6)


@dataclass(frozen=True)
class Background:
    """Uniform between `low` and `high`, but for any `voids`. It is in fitted units."""

    log_weight: float
    low: tuple[float, ...]
    high: tuple[float, ...]
    log_widths: tuple[float, ...]
    # If so, `log_weight` is only a reference during a run (see `model.weights.background`). In predictions
    # it is the log of the posterior mean, and the components share what that leaves.
    is_learnt: bool = False
    # The column, the start and the end of each. `log_widths` leave them out.
    voids: tuple[tuple[int, float, float], ...] = ()

    @classmethod
    def over(cls, low: Array, high: Array, n_rows: int) -> "Background":
        widths = np.where(high > low, high - low, 1.0)
        return cls._of_arrays(math.log(EXPECTED_ROWS / n_rows), low, high, np.log(widths))

    def as_learnt(self, low: Array, high: Array) -> "Background":
        """With a learnt weight, and voids beyond this box, or one wild value would thin it everywhere."""
        ends = [
            *enumerate(zip(self.low, low.tolist(), strict=True)),
            *enumerate(zip(high.tolist(), self.high, strict=True)),
        ]
        voids = tuple((feature, start, end) for feature, (start, end) in ends if start < end)
        learnt = replace(self, is_learnt=True, voids=voids)
        log_widths = list(self.log_widths)
        for feature in learnt._features_with_voids:
            log_widths[feature] = math.log(learnt.stretches(feature).length)
        return replace(learnt, log_widths=tuple(log_widths))

    @classmethod
    def of_fields(cls, fields: dict[str, Any]) -> "Background":
        """From the lists that JSON made of it."""
        ranges = (fields[name] for name in ("low", "high", "log_widths"))
        return replace(
            cls._of_arrays(fields["log_weight"], *map(np.array, ranges)),
            is_learnt=fields.get("is_learnt", False),
            voids=tuple(map(tuple, fields.get("voids", ()))),
        )

    @classmethod
    def _of_arrays(cls, log_weight: float, *arrays: Array) -> "Background":
        low, high, log_widths = (tuple(array.tolist()) for array in arrays)
        return cls(log_weight, low, high, log_widths)

    def among(self, places: Array, log_widths: Array) -> "Background":
        """The same, where these columns stand at `places` among unbounded ones of these widths."""
        low = np.full(len(log_widths), -LARGEST_VALUE)
        high = np.full(len(log_widths), LARGEST_VALUE)
        log_widths = log_widths.copy()
        low[places] = self.low
        high[places] = self.high
        log_widths[places] = self.log_widths
        voids = tuple((int(places[feature]), start, end) for feature, start, end in self.voids)
        widened = self._of_arrays(self.log_weight, low, high, log_widths)
        return replace(widened, is_learnt=self.is_learnt, voids=voids)

    @property
    def _features_with_voids(self) -> set[int]:
        return {feature for feature, _, _ in self.voids}

    def stretches(self, feature: int) -> Stretches:
        """Those over which it is uniform in one column."""
        ends = [end for own, *void in self.voids if own == feature for end in void]
        lows, highs = np.reshape([self.low[feature], *ends, self.high[feature]], (-1, 2)).T
        return Stretches(lows, highs)

    def is_bounded(self, feature: int) -> bool:
        """Not so an idle column, which follows the others."""
        return self.high[feature] < LARGEST_VALUE

    def simulate_among(self, rows: Array, labels: Array, weight: float, rng: np.random.Generator) -> None:
        """Replace this share of simulated rows by its own, labelled -1. A column with no bounds stays."""
        places = np.flatnonzero(rng.random(len(rows)) < weight)
        labels[places] = -1
        for feature in filter(self.is_bounded, range(len(self.low))):
            rows[places, feature] = self.stretches(feature).quantile(rng.random(len(places)))

    def log_level(self, values: Array) -> Array:
        """The weight times the density of each feature-major row's observed cells, as if it reached there."""
        return self.log_weight - np.where(np.isnan(values), 0, np.array(self.log_widths)[:, None]).sum(axis=0)

    def log_density(self, values: Array) -> Array:
        """The same, where it does reach."""
        low, high = np.array([self.low, self.high])[..., None]
        log_density = self.log_level(values)
        if self.voids:
            features = sorted(self._features_with_voids)
            is_seen = ~np.isnan(values[features])
            is_held = np.array([self.stretches(feature).hold(values[feature]) for feature in features])
            thinning = np.array(self.log_widths)[features, None] - np.log(high - low + 1e-300)[features]
            in_void = (is_seen & ~is_held).any(axis=0)
            log_density += in_void * (_LOG_SHARE_IN_VOIDS + (thinning * is_seen).sum(axis=0))
        return np.where(((values < low) | (values > high)).any(axis=0), -np.inf, log_density)
