"""Straightens the ridge along which overlapping components trade rows.

Far along a slow direction the other parameters must curve, to keep the moments of the whole. A shear
by a quadratic in the slow coordinates follows that curve. It keeps volumes, so any shear is exact.
"""

import itertools
from typing import NamedTuple

import numpy as np

from fastgmm.engines.engine import Engine
from fastgmm.inference.laplace import Laplace, gradients_at
from fastgmm.kernels.layout import Array
from fastgmm.model.coordinates import Coordinates

_MOST_DIRECTIONS = 3  # Each pair of them costs two passes.
_SLOW = 0.03  # Along a direction with more curvature, the posterior is too short to bend.
_STEP = 0.3  # Of a second difference, in standard deviations.


class Ridge(NamedTuple):
    """Acts on whitened points. `bends[a, b]`, orthogonal to every slow direction, multiplies t[a] * t[b]."""

    slow: Array
    bends: Array

    @classmethod
    def straight(cls, size: int) -> "Ridge":
        return cls(np.empty((0, size)), np.empty((0, 0, size)))

    def _along(self, points: Array) -> Array:
        return np.einsum("ap,np->na", self.slow, points)

    def shift(self, points: Array) -> Array:
        """What bending adds to a point. It is the same before and after."""
        along = self._along(points)
        return np.einsum("na,nb,abp->np", along, along, self.bends)

    def pull_back(self, points: Array, gradients: Array) -> Array:
        """Turn gradients at bent points into gradients at straight ones."""
        slopes = 2 * np.einsum("nb,abp,np->na", self._along(points), self.bends, gradients)
        return gradients + np.einsum("na,ap->np", slopes, self.slow)


def trace_ridge(engine: Engine, coordinates: Coordinates, laplace: Laplace) -> Ridge:
    """From second differences of the gradient."""
    order = laplace.curvatures.argsort()[: min(_MOST_DIRECTIONS, coordinates.size // 2)]
    slow = laplace.directions[order[laplace.curvatures[order] < _SLOW]]
    if not len(slow):
        return Ridge.straight(coordinates.size)
    centre = gradients_at(engine, coordinates, np.zeros(coordinates.size))
    bends = np.zeros((len(slow), *slow.shape))

    def bend(direction: Array) -> Array:
        end = laplace.colour(_STEP * direction[None])[0]
        return laplace.colour(gradients_at(engine, coordinates, end, -end) - centre).mean(axis=0) / _STEP**2

    for a, direction in enumerate(slow):
        bends[a, a] = bend(direction)
    for a, b in itertools.combinations(range(len(slow)), 2):
        bends[a, b] = bends[b, a] = (bend(slow[a] + slow[b]) - bends[a, a] - bends[b, b]) / 2
    return Ridge(slow, bends - np.einsum("abc,cp->abp", np.einsum("abp,cp->abc", bends, slow), slow))
