"""The Laplace approximation at the top of a mode, in two forms. `curvature` and `lanczos` find them.

Sums over long axes go through `einsum` or `kernels.dense`, so that no result depends on the threads of BLAS.
"""

import dataclasses
import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.kernels.dense import inverse_triangle, product


@dataclass(frozen=True)
class Laplace(ABC):
    """A Gaussian about the origin of some `Coordinates`. Its methods take a vector in each row."""

    directions: Array  # Orthonormal. They include those along which the curvature is least.
    curvatures: Array  # Along each of them.

    @property
    def is_exact(self) -> bool:
        """Whether it has the curvature along every direction."""
        return False

    @property
    def cells(self) -> int:
        """How many numbers it holds."""
        return sum(getattr(self, field.name).size for field in dataclasses.fields(self))

    @abstractmethod
    def colour(self, vectors: Array) -> Array:
        """Turn a standard normal's draws into this Gaussian's."""

    @abstractmethod
    def whiten(self, vectors: Array) -> Array:
        """The inverse of `colour`."""

    @abstractmethod
    def pull_back(self, gradients: Array) -> Array:
        """Turn gradients at coloured vectors into gradients at white ones."""

    def slowest(self, count: int) -> Array:
        """So many of the directions of least curvature, as white vectors of length 1."""
        white = self.whiten(self.directions[self.curvatures.argsort()[:count]])
        return white / np.sqrt(np.square(white).sum(axis=1, keepdims=True))

    def newton_step(self, gradient: Array) -> Array:
        return self.colour(self.pull_back(gradient[None]))[0]


@dataclass(frozen=True)
class LowRankLaplace(Laplace):
    """Across its `directions`, the curvature is 1."""

    def colour(self, vectors: Array) -> Array:
        return self._times_power(vectors, -0.5)

    def whiten(self, vectors: Array) -> Array:
        return self._times_power(vectors, 0.5)

    def pull_back(self, gradients: Array) -> Array:
        return self.colour(gradients)  # That map is symmetric.

    def _times_power(self, vectors: Array, power: float) -> Array:
        along = np.einsum("rp,np->nr", self.directions, vectors) * (self.curvatures**power - 1)
        return vectors + np.einsum("rp,nr->np", self.directions, along)


@dataclass(frozen=True)
class DenseLaplace(Laplace):
    factor: Array  # The curvature's lower Cholesky factor.

    @property
    def is_exact(self) -> bool:
        return True

    @functools.cached_property
    def _inverse(self) -> Array:
        return inverse_triangle(self.factor)

    @functools.cached_property
    def _transposed_inverse(self) -> Array:
        return np.ascontiguousarray(self._inverse.T)

    def colour(self, vectors: Array) -> Array:
        return product(vectors, self._inverse)

    def whiten(self, vectors: Array) -> Array:
        return product(vectors, self.factor)

    def pull_back(self, gradients: Array) -> Array:
        return product(gradients, self._transposed_inverse)


def least_curvature(counts: Array) -> float:
    """Along a direction with less, one sd would be a change of order 1 in the parameters themselves."""
    return float(1 / (4 * max(counts.sum(), 1)))
