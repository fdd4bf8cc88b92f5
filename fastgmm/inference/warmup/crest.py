"""Follows the posterior's crest along its slowest direction, where that is far from Gaussian.

Where two components overlap much, the posterior is a long, skewed, curved ridge. A `Crest` bends one axis to
lie along the ridge, and stretches it so that the mass along it is near a standard normal's.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from fastgmm.core.arrays import Array

# The log densities and gradients of a batch of points, from one read.
Density = Callable[[Array], tuple[Array, Array]]

PROBED_SDS = 3.0
# At a probe, a log density that is off by this much, or a squared gradient to the side, calls for a crest.
_WRONG_DENSITY = 1.5
_WRONG_SIDE = 3.0
# In sds along the direction. A stride is halved whenever the crest is lost.
_LONGEST_STRIDE = 0.5
_SHORTEST_STRIDE = 0.1
_MOST_STRIDES = 24
_FURTHEST = 1e4  # In sds.
_MOST_CLIMBS = 10  # Steps towards the crest, after each stride.
_ON_CREST = 0.05  # The squared gradient to the side.
_DEPTH = 8.0  # The crest is followed until its log density has fallen by this much, as at 4 sds.
_LEAST_DEPTH = 5.0  # If it is lost sooner, some mass lies beyond it.
_LEAST_TAIL_SLOPE = 2.0  # Of the log density beyond it, for each sd.
_FINE_POINTS = 2000  # At which its mass is added up.
_KNOTS = np.linspace(-3.5, 3.5, 57)


class Crest(NamedTuple):
    """A position's coordinate along `axis` picks a place on the crest. Its other coordinates are from there.

    The crest is straight between its knots, and beyond the outermost.
    """

    axis: Array  # Of length 1.
    knots: Array  # Coordinates along the axis, in order.
    places: Array  # (knot, coordinate). They are in order along the axis too.

    def _pieces(self, positions: Array) -> tuple[Array, Array, Array]:
        """Each position's coordinate along the axis, the piece that it is in, and that piece's velocity."""
        along = np.einsum("p,np->n", self.axis, positions)
        piece = self.knots[1:-1].searchsorted(along)
        velocities = (self.places[piece + 1] - self.places[piece]) / np.diff(self.knots)[piece, None]
        return along, piece, velocities

    def bend(self, positions: Array) -> Array:
        along, piece, velocities = self._pieces(positions)
        places = self.places[piece] + (along - self.knots[piece])[:, None] * velocities
        return positions - along[:, None] * self.axis + places

    def unbend(self, points: Array) -> Array:
        """The inverse of `bend`."""
        bent = np.einsum("p,np->n", self.axis, points)
        ends = np.einsum("p,kp->k", self.axis, self.places)
        piece = ends[1:-1].searchsorted(bent)
        along = self.knots[piece] + (bent - ends[piece]) * (np.diff(self.knots) / np.diff(ends))[piece]
        on_axis = along[:, None] * self.axis
        return points - self.bend(on_axis) + on_axis

    def log_jacobian(self, positions: Array) -> Array:
        """Of `bend`."""
        return np.log(np.einsum("p,np->n", self.axis, self._pieces(positions)[2]))

    def pull_back(self, positions: Array, gradients: Array) -> Array:
        """Turn gradients at bent points into gradients in positions, with the Jacobian's steps smoothed."""
        along, _, velocities = self._pieces(positions)
        middles = (self.knots[1:] + self.knots[:-1]) / 2
        slopes = np.gradient(self.log_jacobian(middles[:, None] * self.axis), middles)
        by_axis = np.einsum("np,np->n", velocities - self.axis, gradients) + np.interp(
            along, middles, slopes, 0, 0
        )
        return gradients + by_axis[:, None] * self.axis


def probe(density: Density, centre: Array, directions: Array) -> tuple[Array, Array]:
    """Compare the posterior with a standard normal about `centre`, far out both ways along each direction.

    Returns the excess of the log density on the crest there, and the squared distance to that crest.
    """
    directions = np.r_[directions, -directions]
    log_densities, gradients = density(centre + np.r_[0 * directions[:1], PROBED_SDS * directions])
    # The crest lies a Newton step to the side.
    gradients = (gradients - gradients[0])[1:]
    aside = np.square(gradients).sum(axis=1) - np.square(np.einsum("np,np->n", gradients, directions))
    return log_densities[1:] - log_densities[0] + (aside + PROBED_SDS**2) / 2, aside


def _climb(density: Density, axis: Array, point: Array) -> tuple[Array, float] | None:
    """The highest point with the same coordinate along the axis, and its log density, if it is found."""
    best, height, side = point, -np.inf, np.zeros_like(point)
    length = 1.0
    for _ in range(_MOST_CLIMBS):
        point = best + length * side
        (log_density,), (gradient,) = density(point[None])
        if not log_density > height:
            length /= 3
            continue
        new_side = gradient - np.einsum("p,p->", gradient, axis) * axis
        # Barzilai and Borwein's step: the inverse of the curvature that the last one met.
        fall = np.einsum("p,p->", side, side - new_side)
        length = min(length * np.square(side).sum() / fall, 4.0) if fall > 0 else 1.0
        best, height, side = point, float(log_density), new_side
        if np.square(side).sum() < _ON_CREST:
            break
    return (best, height) if np.isfinite(height) and np.square(side).sum() < 1 else None


def _follow(density: Density, axis: Array, top: float) -> tuple[list[Array], list[float]]:
    """Points of the crest, from the origin outwards, and how far below the top each is."""
    points = [0 * axis]
    depths = [0.0]
    heading = axis  # For each sd along the axis.
    stride = _LONGEST_STRIDE
    while len(points) <= _MOST_STRIDES and depths[-1] < _DEPTH and stride >= _SHORTEST_STRIDE:
        found = _climb(density, axis, points[-1] + stride * heading)
        # After a vast step to the side, rounding can lose the coordinate along the axis.
        if found is None or np.abs(found[0]).max() > _FURTHEST:
            stride /= 2
            continue
        heading = (found[0] - points[-1]) / stride
        points.append(found[0])
        depths.append(top - found[1])
    return points, depths


def _with_tail(points: list[Array], depths: list[float], axis: Array) -> tuple[list[Array], list[float]]:
    """With one more point, straight on, where an exponential tail would have died away."""
    step = points[-1] - points[-2]
    stride = float(np.einsum("p,p->", step, axis))
    slope = max((depths[-1] - depths[-2]) / stride, _LEAST_TAIL_SLOPE)
    return [*points, points[-1] + step / stride * _DEPTH / slope], [*depths, depths[-1] + _DEPTH]


def _fit(axis: Array, points: Array, depths: Array) -> Crest:
    """Each knot goes where the crest has as much mass behind it as a standard normal has."""
    from scipy.interpolate import PchipInterpolator  # Slow to import, and seldom needed.

    along = np.einsum("p,kp->k", axis, points)
    fine = np.linspace(along[0], along[-1], _FINE_POINTS)
    masses = np.exp(-PchipInterpolator(along, depths - depths.min())(fine))
    shares = (masses.cumsum() - masses / 2) / masses.sum()
    bent = np.interp(ndtr(_KNOTS), shares, fine)
    places = PchipInterpolator(along, points)(bent)
    # Interpolating each coordinate by itself does not quite keep the one along the axis.
    places += (bent - np.einsum("p,kp->k", axis, places))[:, None] * axis
    return Crest(axis, _KNOTS, places)


def trace_crest(density: Density, axis: Array) -> tuple[Crest | None, bool]:
    """The crest, unless a straight axis will do or none is found; and whether little mass lies beyond it."""
    with np.errstate(all="ignore"):
        excess, aside = probe(density, 0 * axis, axis[None])
        if np.abs(excess).max() < _WRONG_DENSITY and aside.max() < _WRONG_SIDE:
            return None, True
        (top,), _ = density(0 * axis[None])
        ahead, depths_ahead = _follow(density, axis, top)
        behind, depths_behind = _follow(density, -axis, top)
    if min(len(ahead), len(behind)) == 1:
        return None, False
    is_covered = min(depths_ahead[-1], depths_behind[-1]) - min(depths_ahead + depths_behind) >= _LEAST_DEPTH
    ahead, depths_ahead = _with_tail(ahead, depths_ahead, axis)
    behind, depths_behind = _with_tail(behind, depths_behind, -axis)
    crest = _fit(axis, np.array(behind[:0:-1] + ahead), np.array(depths_behind[:0:-1] + depths_ahead))
    return crest, bool(is_covered)
