"""Standardised units, in which kernels work."""

from typing import NamedTuple

import numpy as np

from fastgmm.core.arrays import Array


class Units(NamedTuple):
    """A standardised value is (value - centre) / scale."""

    centre: Array
    scale: Array

    @classmethod
    def plain(cls, features: int) -> "Units":
        return cls(np.zeros(features), np.ones(features))

    def standardise(self, values: Array) -> Array:
        """Convert feature-major values in place."""
        values -= self.centre[:, None]
        values *= 1 / self.scale[:, None]
        return values

    @property
    def log_volume(self) -> float:
        """What a standardised log density has over one in the user's units."""
        return float(np.log(self.scale).sum())
