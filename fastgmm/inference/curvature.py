"""The exact top of a mode, and a Gaussian approximation there.

Sums over long axes go through `einsum`, so that no result depends on the threads of BLAS.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal

from fastgmm.engines.engine import Engine
from fastgmm.inference.coordinates import Coordinates
from fastgmm.kernels.layout import COUNT, Array

_MEMORY = 20  # Pairs that L-BFGS keeps.
_ROUNDING = 0.02  # Noise that float32 can put in a log likelihood.
_STEP = 0.5  # Of a finite difference, in standard deviations.
_SLOW = 0.05  # Below this, a curvature needs a longer step to stand out from rounding.


class Laplace(NamedTuple):
    """Centred on a chart's origin, with unit curvature except along a few orthonormal directions."""

    directions: Array
    curvatures: Array

    def stretch(self, vectors: Array, power: float = -0.5) -> Array:
        """Multiply by a power of the curvature; -0.5 turns white noise into this Gaussian's."""
        along = np.einsum("rp,np->nr", self.directions, vectors) * (self.curvatures**power - 1)
        return vectors + np.einsum("rp,nr->np", self.directions, along)


def _dot(a: Array, b: Array) -> float:
    return float(np.einsum("p,p->", a, b))


def _evaluate(engine: Engine, coordinates: Coordinates, points: Array) -> tuple[Array, Array, Array]:
    with np.errstate(all="ignore"):
        parameters = coordinates.write(points, coordinates.mode.repeat(len(points)))
        sums = engine.expect(parameters)
        return *coordinates.density(parameters, sums), sums[..., COUNT]


def _ascent(
    gradient: Array, history: list[tuple[Array, Array]], precondition: Callable[[Array], Array]
) -> Array:
    """The two-loop recursion of L-BFGS."""
    direction = gradient.copy()
    factors = []
    for step, fall in reversed(history):
        factors.append(_dot(step, direction) / _dot(step, fall))
        direction -= factors[-1] * fall
    direction = precondition(direction)
    for (step, fall), factor in zip(history, reversed(factors), strict=True):
        direction += (factor - _dot(fall, direction) / _dot(step, fall)) * step
    return direction


def find_map(
    engine: Engine, coordinates: Coordinates, passes: int, guide: Laplace | None = None
) -> Coordinates:
    """A chart about the top of the mode, by L-BFGS. Unguided, its first step is one of EM."""
    point = np.zeros(coordinates.size)
    value, gradient, counts = (part[0] for part in _evaluate(engine, coordinates, point[None]))
    history: list[tuple[Array, Array]] = []
    length = 1.0
    quiet = 0
    for _ in range(passes):
        direction = _ascent(
            gradient, history, lambda v: v if guide is None else guide.stretch(v[None], -1)[0]
        )
        promise = _dot(gradient, direction)
        quiet = quiet + 1 if promise < 0.02 else 0
        if quiet >= 3 or not np.isfinite(promise) or length < 1e-6:
            break
        trial = point + length * direction
        new_value, new_gradient, new_counts = (
            part[0] for part in _evaluate(engine, coordinates, trial[None])
        )
        if not new_value > value + 1e-4 * length * promise - _ROUNDING:
            length /= 4
            continue
        step = trial - point
        fall = gradient - new_gradient
        if _dot(step, fall) > 1e-6 * _dot(step, step):
            history = [*history[1 - _MEMORY :], (step, fall)]
            length = 1.0
        else:
            length *= 2  # The slope has not eased, so the top is further on.
        point = trial
        value = new_value
        gradient = new_gradient
        counts = new_counts
    return Coordinates(coordinates.model, coordinates.write(point[None], coordinates.mode), counts)


def gradients_at(engine: Engine, coordinates: Coordinates, *points: Array) -> Array:
    return np.nan_to_num(_evaluate(engine, coordinates, np.array(points))[1], posinf=0, neginf=0)


def _lanczos(
    engine: Engine, coordinates: Coordinates, rank: int, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """An orthonormal basis in which the curvature is tridiagonal, and those diagonals."""
    basis = np.zeros((min(rank, coordinates.size), coordinates.size))
    diagonal, beside = np.zeros((2, len(basis)))
    vector = rng.standard_normal(coordinates.size)
    slope = gradients_at(engine, coordinates, np.zeros(coordinates.size))[0]
    for j in range(len(basis)):
        for attempt in (vector, rng.standard_normal(coordinates.size)):
            for _ in range(2):
                attempt = attempt - np.einsum("rp,r->p", basis[:j], np.einsum("rp,p->r", basis[:j], attempt))
            if (norm := _dot(attempt, attempt) ** 0.5) > 1e-6:
                break
        basis[j] = attempt / norm
        beside[j] = _dot(basis[j], vector)
        vector = (slope - gradients_at(engine, coordinates, _STEP * basis[j])[0]) / _STEP
        diagonal[j] = _dot(basis[j], vector)
        # The latest entries bound how far from 1 the unexplored curvatures are.
        latest = slice(max(0, j - 3), j + 1)
        if j > 3 and np.abs(1 - diagonal[latest]).max() * (coordinates.size - j) ** 0.5 < 0.3:
            break
    return basis[: j + 1], diagonal[: j + 1], beside[1 : j + 1]


def approximate(engine: Engine, coordinates: Coordinates, rank: int, rng: np.random.Generator) -> Laplace:
    """Find up to `rank` directions whose curvature is furthest from 1, at a pass each."""
    basis, diagonal, beside = _lanczos(engine, coordinates, rank, rng)
    curvatures, rotation = eigh_tridiagonal(diagonal, beside, lapack_driver="stev")
    directions = np.einsum("jr,jp->rp", rotation, basis)
    least = 1 / (4 * coordinates.counts.sum())

    if len(slow := np.flatnonzero(curvatures < _SLOW)[:16]):
        steps = 0.5 / np.sqrt(np.maximum(np.abs(curvatures[slow]), max(least, 2e-4)))
        ends = [gradients_at(engine, coordinates, -end, end) for end in directions[slow] * steps[:, None]]
        images = np.array([before - after for before, after in ends]) / (2 * steps[:, None])
        local = np.einsum("rp,sp->rs", directions[slow], images)
        curvatures[slow], rotation = np.linalg.eigh((local + local.T) / 2)
        directions[slow] = np.einsum("jr,jp->rp", rotation, directions[slow])
    return Laplace(directions, np.maximum(np.abs(curvatures), least))
