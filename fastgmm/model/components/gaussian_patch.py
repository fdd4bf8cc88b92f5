"""Coordinates for the means and covariances of Gaussian components."""

import numpy as np

from fastgmm.core.arrays import Array, diagonals
from fastgmm.core.parameters import Parameters
from fastgmm.core.sums import Sums
from fastgmm.kernels.linalg import precision_cholesky_of
from fastgmm.kernels.rounding import grid_masses
from fastgmm.model.components.prior import ComponentPrior
from fastgmm.model.family import Family
from fastgmm.model.patch import Patch


def _transposed(matrices: Array) -> Array:
    return matrices.swapaxes(-1, -2)


class GaussianPatch(Patch):
    """A point lists the offsets of the means, and then the lower entries of a triangle T for each covariance.

    W = T U, where U is the mode's W with its rows scaled to a unit diagonal. So T and W have one diagonal.
    Each entry of it is (floor + exp(u)) ** -0.5, which keeps a variance above the floor for any u. exp(u) is
    called the excess.
    """

    def __init__(
        self, family: Family, prior: ComponentPrior, mode: Parameters, counts: Array, moving: Array
    ) -> None:
        self._family = family
        self._prior = prior
        self._moving = moving
        self._matrices = np.arange(1) if family.tied else moving  # The covariances that move.
        self._width = mode.width
        self._means = mode.means[0, moving]
        cholesky = mode.precision_cholesky[0, self._matrices]
        counts = counts[moving]

        prior_precision = self._in_blocks(prior.means.precision_at(self._means)[None])[0] * np.eye(mode.width)
        information = counts[:, None, None, None] * (_transposed(cholesky) @ cholesky) + prior_precision
        self._to_means = _transposed(precision_cholesky_of(information))
        self._from_means = np.linalg.inv(self._to_means)

        diagonal = diagonals(cholesky)
        self._unit = cholesky / diagonal[..., None]
        self._from_unit = np.linalg.inv(self._unit)
        degrees = (family.pool_counts(counts, mode.n_features) + prior.degrees)[..., None]
        # Where the floor binds, the variance exceeds it by about this least amount.
        excess = np.maximum(diagonal**-2.0 - prior.floor, 2 * prior.floor / degrees)
        self._log_excess = np.log(excess)
        # The posterior sd of each entry of T, and on the diagonal of u.
        self._sds = np.broadcast_to((diagonal / np.sqrt(degrees))[..., None, :], cholesky.shape).copy()
        diagonals(self._sds)[:] = np.minimum(1, np.sqrt(2 / degrees) * (1 + prior.floor / excess))
        self._lower = (..., *np.tril_indices(mode.width))
        # The powers of W's diagonal in the Wishart density of W, times the Jacobian of that diagonal in u.
        self._powers = prior.degrees[:, None] - mode.width + np.arange(mode.width) + 3
        self.size = self._means.size + self._sds[self._lower].size

    def _join(self, means: Array, triangles: Array) -> Array:
        batch = len(means)
        return np.concatenate([means.reshape(batch, -1), triangles[self._lower].reshape(batch, -1)], axis=1)

    def _in_blocks(self, vectors: Array) -> Array:
        """A column vector for each block of each moving component."""
        return vectors.reshape(len(vectors), len(self._moving), -1, self._width, 1)

    def _excess(self, diagonal: Array) -> Array:
        floor = self._prior.floor
        return np.maximum(diagonal**-2.0 - floor, 1e-16 * floor)  # Rounding can take it to 0 or below.

    def read(self, parameters: Parameters) -> Array:
        offsets = self._in_blocks(parameters.means[:, self._moving] - self._means)
        cholesky = parameters.precision_cholesky[:, self._matrices]
        triangles = cholesky @ self._from_unit
        diagonals(triangles)[:] = np.log(self._excess(diagonals(cholesky))) - self._log_excess
        return self._join(self._from_means @ offsets, triangles / self._sds)

    def write(self, points: Array, parameters: Parameters) -> None:
        means, entries = np.split(points, [self._means.size], axis=1)
        offsets = self._to_means @ self._in_blocks(means)
        parameters.means[:, self._moving] = self._means + offsets.reshape(len(points), *self._means.shape)

        triangles = np.zeros((len(points), *self._sds.shape))
        triangles[self._lower] = entries.reshape(*triangles.shape[:3], -1)
        triangles *= self._sds
        diagonal = diagonals(triangles)
        diagonal[:] = (self._prior.floor + np.exp(self._log_excess + diagonal)) ** -0.5
        parameters.precision_cholesky[:, self._matrices] = triangles @ self._unit

    def log_prior(self, parameters: Parameters) -> Array:
        diagonal = diagonals(parameters.precision_cholesky)[:, self._matrices]
        scale_term, _ = self._prior.scale_terms(parameters.precision_cholesky)
        for_means = self._prior.means.log_prob(parameters.means[:, self._moving]).sum(1)
        for_diagonal = (self._powers * np.log(diagonal) + np.log(self._excess(diagonal))).sum((1, 2, 3))
        return scale_term + for_means + for_diagonal

    def gradient(self, parameters: Parameters, sums: Sums) -> Array:
        prior = self._prior
        means = parameters.means[:, self._moving]
        cholesky = parameters.precision_cholesky[:, self._matrices]
        diagonal = diagonals(cholesky)
        excess = self._excess(diagonal)
        _, scale = prior.scale_terms(parameters.precision_cholesky)

        # The gradient in a mean: its precision times the first moment, plus the prior's pull.
        by_means = _transposed(cholesky) @ (cholesky @ self._in_blocks(sums.first[:, self._moving]))
        by_means += self._in_blocks(prior.means.gradient(means))

        # The gradient in W, from the squares in the likelihood and in the prior, and then in T.
        scatter = self._family.pool(sums.second)[:, self._matrices]
        by_cholesky = -(cholesky @ scatter + 2 * cholesky * scale[:, None, :, None, :])
        by_triangles = by_cholesky @ _transposed(self._unit)

        # The diagonal also has the determinants and the grid masses, and is then taken from T to u.
        by_diagonal = diagonals(by_triangles)
        observations = self._family.pool_counts(sums.counts, parameters.n_features)[:, self._matrices]
        by_diagonal += (observations[..., None] + self._powers) / diagonal
        if len(prior.steps):
            by_diagonal -= self._grid_slopes(parameters, sums) / diagonal
        by_diagonal[:] = 1 - 0.5 * by_diagonal * excess * diagonal**3
        return self._join(_transposed(self._to_means) @ by_means, by_triangles * self._sds)

    def _grid_slopes(self, parameters: Parameters, sums: Sums) -> Array:
        """The derivative of all observed cells' log grid masses, in the log of W's diagonal."""
        _, slopes = grid_masses(parameters.precision_cholesky, self._prior.steps)
        by_block = (slopes * sums.observed).reshape(*sums.counts.shape, -1, self._width, 1)
        return self._family.pool(by_block)[..., 0][:, self._matrices]
