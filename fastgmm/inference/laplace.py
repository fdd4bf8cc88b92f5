"""The exact top of a mode, and the Laplace approximation there.

Sums over long axes go through `einsum`, so that no result depends on the threads of BLAS.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal

from fastgmm.engines.engine import Engine
from fastgmm.kernels.layout import Array
from fastgmm.model.coordinates import Coordinates

# For `find_map`, which is L-BFGS.
_MOST_PASSES = 100
_MEMORY = 20  # Pairs of steps and changes of gradient.
# It stops when so many steps in a row promise less than this in log density, which is about a seventh of an
# sd.
_QUIET_STEPS = 3
_LEAST_PROMISE = 0.02
_SUFFICIENT_RISE = 1e-4  # Armijo's share of the promise that a step must keep.
_ROUNDING = 0.02  # Noise that float32 can put in a log likelihood.
_SHORTEST_STEP = 1e-6
_LEAST_CURVATURE = 1e-6  # A step that shows less teaches nothing.

# For `approximate`, which is Lanczos's method on finite differences of the gradient.
_STEP = 0.5  # In sds: long enough to stand out from rounding, and short enough to be local.
_BREAKDOWN = 1e-6  # A new direction shorter than this lies in the span of the old ones.
# It stops when the latest few curvatures, times the root of the directions left, are this close to 1. What is
# left then changes the energy of a trajectory by about as much.
_LATEST = 4
_UNEXPLORED_ERROR = 0.3
# Up to so many curvatures below this are measured again, with steps of half their own sd.
_SLOW = 0.05
_MOST_SLOW = 16
_SLOWEST_STEPPED = 2e-4  # A longer step would leave the region in which the density is near a quadratic.


class Laplace(NamedTuple):
    """A Gaussian about the origin, with unit curvature except along a few orthonormal directions."""

    directions: Array
    curvatures: Array

    def colour(self, vectors: Array) -> Array:
        """Turn a standard normal's draws into this Gaussian's."""
        return self._times_power(vectors, -0.5)

    def whiten(self, vectors: Array) -> Array:
        """The inverse of `colour`."""
        return self._times_power(vectors, 0.5)

    def newton_step(self, gradient: Array) -> Array:
        return self._times_power(gradient[None], -1)[0]

    def _times_power(self, vectors: Array, power: float) -> Array:
        along = np.einsum("rp,np->nr", self.directions, vectors) * (self.curvatures**power - 1)
        return vectors + np.einsum("rp,nr->np", self.directions, along)


class _Probe(NamedTuple):
    """What one pass says of a point."""

    point: Array
    log_density: float
    gradient: Array
    counts: Array


def _dot(a: Array, b: Array) -> float:
    return float(np.einsum("p,p->", a, b))


def _probes(engine: Engine, coordinates: Coordinates, points: Array) -> list[_Probe]:
    with np.errstate(all="ignore"):
        parameters = coordinates.write(points, coordinates.mode.repeat(len(points)))
        sums = engine.expect(parameters)
        log_densities, gradients = coordinates.density(parameters, sums)
    return list(map(_Probe, points, log_densities, gradients, sums.counts))


def gradients_at(engine: Engine, coordinates: Coordinates, *points: Array) -> Array:
    """From one pass. Where the density overflows they are 0."""
    gradients = [probe.gradient for probe in _probes(engine, coordinates, np.array(points))]
    return np.nan_to_num(gradients, posinf=0, neginf=0)


def _ascent(gradient: Array, history: list[tuple[Array, Array]], guide: Laplace | None) -> Array:
    """The two-loop recursion of L-BFGS. `history` holds each step, and the fall in the gradient along it."""
    direction = gradient.copy()
    factors = []
    for step, fall in reversed(history):
        factors.append(_dot(step, direction) / _dot(step, fall))
        direction -= factors[-1] * fall
    if guide is not None:
        direction = guide.newton_step(direction)
    for (step, fall), factor in zip(history, reversed(factors), strict=True):
        direction += (factor - _dot(fall, direction) / _dot(step, fall)) * step
    return direction


def find_map(engine: Engine, coordinates: Coordinates, guide: Laplace | None = None) -> Coordinates:
    """Coordinates about the top of the mode. Without a guide to its curvature, the first step is EM's."""
    (here,) = _probes(engine, coordinates, np.zeros((1, coordinates.size)))
    history: list[tuple[Array, Array]] = []
    length = 1.0
    quiet_steps = 0
    for _ in range(_MOST_PASSES):
        direction = _ascent(here.gradient, history, guide)
        promise = _dot(here.gradient, direction)
        quiet_steps = quiet_steps + 1 if promise < _LEAST_PROMISE else 0
        if quiet_steps >= _QUIET_STEPS or not np.isfinite(promise) or length < _SHORTEST_STEP:
            break
        (there,) = _probes(engine, coordinates, (here.point + length * direction)[None])
        if not there.log_density > here.log_density + _SUFFICIENT_RISE * length * promise - _ROUNDING:
            length /= 4
            continue
        step = there.point - here.point
        fall = here.gradient - there.gradient
        if _dot(step, fall) > _LEAST_CURVATURE * _dot(step, step):
            history = [*history[1 - _MEMORY :], (step, fall)]
            length = 1.0
        else:
            length *= 2  # The slope has not eased, so the top is further on.
        here = there
    return Coordinates(coordinates.model, coordinates.write(here.point[None], coordinates.mode), here.counts)


def _orthonormal_to(basis: Array, vector: Array, rng: np.random.Generator) -> Array:
    """The part of a vector that the basis lacks, or else of a random one, scaled to length 1."""
    for attempt in (vector, rng.standard_normal(len(vector))):
        for _ in range(2):  # Once leaves too much rounding.
            attempt = attempt - np.einsum("rp,r->p", basis, np.einsum("rp,p->r", basis, attempt))
        norm = _dot(attempt, attempt) ** 0.5
        if norm > _BREAKDOWN:
            break
    return attempt / norm


def _lanczos(
    engine: Engine, coordinates: Coordinates, rank: int, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """An orthonormal basis in which the curvature is tridiagonal, its diagonal, and its off-diagonal."""
    size = coordinates.size
    basis = np.zeros((min(rank, size), size))
    diagonal = np.zeros(len(basis))
    beside = np.zeros(len(basis))
    image = rng.standard_normal(size)  # From here on, the curvature times the last direction.
    (slope,) = gradients_at(engine, coordinates, np.zeros(size))
    for j in range(len(basis)):
        basis[j] = _orthonormal_to(basis[:j], image, rng)
        beside[j] = _dot(basis[j], image)
        image = (slope - gradients_at(engine, coordinates, _STEP * basis[j])[0]) / _STEP
        diagonal[j] = _dot(basis[j], image)
        if j >= _LATEST:
            latest_error = np.abs(1 - diagonal[j + 1 - _LATEST : j + 1]).max()
            if latest_error * (size - j) ** 0.5 < _UNEXPLORED_ERROR:
                break
    return basis[: j + 1], diagonal[: j + 1], beside[1 : j + 1]


def approximate(engine: Engine, coordinates: Coordinates, rank: int, rng: np.random.Generator) -> Laplace:
    """Find up to `rank` directions whose curvature is furthest from 1, at a pass each."""
    basis, diagonal, beside = _lanczos(engine, coordinates, rank, rng)
    curvatures, rotation = eigh_tridiagonal(diagonal, beside, lapack_driver="stev")
    directions = np.einsum("jr,jp->rp", rotation, basis)
    # Along a direction with less, one sd would be a change of order 1 in the parameters themselves.
    least = 1 / (4 * coordinates.counts.sum())

    slow = np.flatnonzero(curvatures < _SLOW)[:_MOST_SLOW]
    if len(slow):
        steps = _STEP / np.sqrt(np.maximum(np.abs(curvatures[slow]), max(least, _SLOWEST_STEPPED)))
        ends = [gradients_at(engine, coordinates, -end, end) for end in directions[slow] * steps[:, None]]
        images = np.array([before - after for before, after in ends]) / (2 * steps[:, None])
        local = np.einsum("rp,sp->rs", directions[slow], images)
        curvatures[slow], rotation = np.linalg.eigh((local + local.T) / 2)
        directions[slow] = np.einsum("jr,jp->rp", rotation, directions[slow])
    return Laplace(directions, np.maximum(np.abs(curvatures), least))
