"""Unconstrained coordinates about a mode, and the log density in them with the labels summed out.

They are scaled so that, were the labels known, the posterior would be near a standard normal. So a curvature
below 1 is the share of the information that is left when the labels are not known.
"""

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.core.sums import HALF_A_ROW, Sums
from fastgmm.model.model import Model


class Coordinates:
    """Covers the components that hold rows at the mode, which are called moving. The others stay put."""

    def __init__(self, model: Model, mode: Parameters, counts: Array) -> None:
        self.model = model
        self.mode = mode
        self.counts = counts
        self.moving = np.flatnonzero(counts >= min(HALF_A_ROW, counts.max()))
        self._weights = model.weights.patch(mode, counts, self.moving)
        self._components = model.component_type.patch(model.prior, mode, counts, self.moving)
        self.size = self._weights.size + self._components.size

    def read(self, parameters: Parameters) -> Array:
        """The points of a batch, shaped (batch, size)."""
        return np.concatenate([self._weights.read(parameters), self._components.read(parameters)], axis=1)

    def write(self, points: Array, base: Parameters) -> Parameters:
        """A copy of `base`, with the moving components at `points`."""
        result = base.copy()
        self._weights.write(points[:, : self._weights.size], result)
        self._components.write(points[:, self._weights.size :], result)
        return result

    def at(self, points: Array) -> Parameters:
        """The mode, with its moving components at each of `points`."""
        return self.write(points, self.mode.repeat(len(points)))

    def log_prior(self, parameters: Parameters) -> Array:
        """Up to a constant."""
        return self._components.log_prior(parameters) + self._weights.log_prior(parameters)

    def log_density(self, parameters: Parameters, sums: Sums) -> Array:
        """Up to a constant, from an expect or tally pass at `parameters`."""
        return sums.log_likelihood + self.log_prior(parameters)

    def gradient(self, parameters: Parameters, sums: Sums) -> Array:
        """Of the log density, from an expect pass at `parameters`."""
        parts = [self._weights.gradient(parameters, sums), self._components.gradient(parameters, sums)]
        return np.concatenate(parts, axis=1)

    def density(self, parameters: Parameters, sums: Sums) -> tuple[Array, Array]:
        """The log density and its gradient."""
        return self.log_density(parameters, sums), self.gradient(parameters, sums)
