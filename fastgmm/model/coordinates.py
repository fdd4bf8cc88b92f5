"""Unconstrained coordinates about a mode, and the log density in them with the labels summed out.

They are scaled so that, were the labels known, the posterior would be near a standard normal. So a curvature
below 1 is the share of the information that is left when the labels are not known.
"""

import numpy as np

from fastgmm.kernels.layout import HALF_A_ROW, Array
from fastgmm.kernels.parameters import Parameters
from fastgmm.kernels.sums import Sums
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

    def density(self, parameters: Parameters, sums: Sums) -> tuple[Array, Array]:
        """The log density, up to a constant, and its gradient, from an expect pass at `parameters`."""
        weights_prior, by_weights = self._weights.density(parameters, sums)
        components_prior, by_components = self._components.density(parameters, sums)
        value = sums.log_likelihood + components_prior + weights_prior
        return value, np.concatenate([by_weights, by_components], axis=1)
