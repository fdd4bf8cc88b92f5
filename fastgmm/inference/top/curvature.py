"""The exact curvature of the log density, from one read of the rows (Louis 1982).

It is the curvature that there would be if every row's shares stayed as they are, less the missing
information. Where passes cost next to nothing, it comes from differences of their gradients.
"""

import dataclasses

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.inference.top.lanczos import orthonormal_to
from fastgmm.inference.top.laplace import DenseLaplace, least_curvature
from fastgmm.inference.top.optimise import Origin, gradients_at
from fastgmm.inference.work import Costs
from fastgmm.kernels.dense import product
from fastgmm.kernels.recentring import moved
from fastgmm.kernels.tasks import side_by_side
from fastgmm.likelihood.likelihood import Likelihood
from fastgmm.model.coordinates import Coordinates
from fastgmm.passes.neighbourhood import Changes, statistics_size

# Of a finite difference, in sds. No row is read for it, so it has all the digits of float64.
_STEP = 1e-5
_STEP_OF_A_PASS = 0.1  # Long enough to stand out from float32's rounding.
_BATCH_CELLS = 1 << 17  # Of precision factors, so that NumPy's temporaries stay in cache.
# So many directions are turned, so many times, towards those of least curvature. The first few get there.
_DIRECTIONS = 8
_TURNS = 6
_LEAST_DAMPING = 1e-4  # Less than this would take too many factorisations to find.
_MOST_STATISTICS = 3000  # Each of a few matrices then takes 72 MB.


def has_exact_curvature(likelihood: Likelihood, mode: Parameters) -> bool:
    statistics = mode.n_components * (statistics_size(mode, likelihood.terms) + mode.n_levels)
    has_information = likelihood.terms.radial is None
    return statistics <= _MOST_STATISTICS and (has_information or Costs.of(likelihood, mode).is_slight)


def _axes_in_batches(coordinates: Coordinates) -> list[Array]:
    mode = coordinates.mode
    cells = mode.each_cholesky().size + mode.n_components * mode.n_levels
    batches = 1 + coordinates.size * cells // _BATCH_CELLS
    return np.array_split(np.eye(coordinates.size), min(batches, coordinates.size))


def _by_differences(likelihood: Likelihood, coordinates: Coordinates, point: Array) -> Array:
    lines = []
    for axes in _axes_in_batches(coordinates):
        ends = point + _STEP_OF_A_PASS * np.r_[-axes, axes]
        before, after = np.split(gradients_at(likelihood, coordinates, *ends), 2)
        lines.append((before - after) / (2 * _STEP_OF_A_PASS))
    curvature = np.concatenate(lines)
    return (curvature + curvature.T) / 2


def curvature_at(likelihood: Likelihood, coordinates: Coordinates, point: Array | None = None) -> Array:
    """By default at the origin, whose expansion the likelihood then keeps."""
    centre = coordinates.mode if point is None else coordinates.at(point[None])
    is_origin = point is None
    point = np.zeros(coordinates.size) if point is None else point
    if Costs.of(likelihood, centre).is_slight:
        return _by_differences(likelihood, coordinates, point)
    expansion = likelihood.expansion(centre, is_curved=True, keep=is_origin)
    sums = likelihood.all_sums(expansion)

    def gradients_and_changes(axes: Array) -> tuple[Array, Array]:
        parameters = coordinates.at(point + _STEP * axes)
        gradients = coordinates.gradient(parameters, moved(sums, parameters.means - centre.means))
        return gradients, Changes.between(centre, parameters, likelihood.terms).flat

    gradient, no_change = gradients_and_changes(np.zeros((1, coordinates.size)))
    parts = side_by_side(gradients_and_changes, likelihood.backend.threads, _axes_in_batches(coordinates))
    gradients, changes = map(np.concatenate, zip(*parts, strict=True))
    complete = (gradient - gradients) / _STEP
    jacobian = (changes - no_change) / _STEP
    missing = product(jacobian, product(jacobian, likelihood.all_information(expansion)).T)
    return (complete + complete.T) / 2 - missing


def _cholesky_or_none(matrix: Array, damping: float) -> Array | None:
    """The lower factor of a matrix with `damping` added to its diagonal, if that is positive definite."""
    try:
        return np.linalg.cholesky(matrix + damping * np.eye(len(matrix)))
    except np.linalg.LinAlgError:
        return None


def dense_laplace(likelihood: Likelihood, origin: Origin, rng: np.random.Generator) -> DenseLaplace:
    """Where the origin is no true top, every direction gets as much more curvature as the worst needs."""
    coordinates = origin.coordinates
    curvature = np.nan_to_num(curvature_at(likelihood, coordinates))
    damping = least_curvature(coordinates.counts)
    factor = _cholesky_or_none(curvature, damping)
    while factor is None:
        damping = max(3 * damping, _LEAST_DAMPING)
        # With only just enough, the worst direction would be nearly flat.
        if _cholesky_or_none(curvature, damping) is not None:
            factor = _cholesky_or_none(curvature, 2 * damping)

    # Inverse iteration on a few directions at once.
    directions = rng.standard_normal((min(_DIRECTIONS, coordinates.size), coordinates.size))
    laplace = DenseLaplace(directions, np.empty(0), factor)
    for _ in range(_TURNS):
        images = laplace.colour(laplace.pull_back(directions))
        for place, image in enumerate(images):
            directions[place] = orthonormal_to(directions[:place], image / np.abs(image).max(), rng)
    white = laplace.whiten(directions)
    curvatures, rotation = np.linalg.eigh(np.einsum("rp,sp->rs", white, white))
    directions = np.einsum("jr,jp->rp", rotation, directions)
    return dataclasses.replace(laplace, directions=directions, curvatures=curvatures)
