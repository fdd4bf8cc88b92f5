"""A flat density, which takes the rows that no component explains."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastgmm.data.table import LARGEST_VALUE
from fastgmm.kernels.layout import Array

# The weight is this over the number of rows, so at most this many rows of clean data are expected in the
# background. A stray still costs less there than in a component of its own, which has odds of 1 / N ** 2.
EXPECTED_ROWS = 0.01


@dataclass(frozen=True)
class Background:
    """Uniform between `low` and `high`, in fitted units."""

    log_weight: float
    low: tuple[float, ...]
    high: tuple[float, ...]
    log_widths: tuple[float, ...]
    # If so, `log_weight` is only a reference during a run (see `model.clutter`). In predictions it is the log
    # of the posterior mean, and the components share what that leaves.
    is_learnt: bool = False

    @classmethod
    def over(cls, low: Array, high: Array, n_rows: int) -> "Background":
        widths = np.where(high > low, high - low, 1.0)
        return cls._of_arrays(math.log(EXPECTED_ROWS / n_rows), low, high, np.log(widths))

    @classmethod
    def of_fields(cls, fields: dict[str, Any]) -> "Background":
        """From the lists that JSON made of it."""
        ranges = (fields[name] for name in ("low", "high", "log_widths"))
        return replace(
            cls._of_arrays(fields["log_weight"], *map(np.array, ranges)),
            is_learnt=fields.get("is_learnt", False),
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
        return replace(self._of_arrays(self.log_weight, low, high, log_widths), is_learnt=self.is_learnt)

    def is_bounded(self, feature: int) -> bool:
        """Not so an idle column, which follows the others."""
        return self.high[feature] < LARGEST_VALUE

    def simulate_among(self, rows: Array, labels: Array, weight: float, rng: np.random.Generator) -> None:
        """Replace this share of simulated rows by its own, labelled -1. A column with no bounds stays."""
        places = np.flatnonzero(rng.random(len(rows)) < weight)
        labels[places] = -1
        for feature, (low, high) in enumerate(zip(self.low, self.high, strict=True)):
            if self.is_bounded(feature):
                rows[places, feature] = rng.uniform(low, high, len(places))

    def covers(self, values: Array) -> Array:
        """Whether each row of feature-major values lies within the range."""
        outside = (values < np.array(self.low)[:, None]) | (values > np.array(self.high)[:, None])
        return np.asarray(~outside.any(axis=0))

    def log_density(self, values: Array) -> Array:
        """Of the observed cells of rows within the range, with the weight."""
        return self.log_weight - np.where(np.isnan(values), 0, np.array(self.log_widths)[:, None]).sum(axis=0)
