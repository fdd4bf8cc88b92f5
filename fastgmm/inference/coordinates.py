"""Unconstrained coordinates about a mode, and the collapsed log density in them.

They are scaled so that, were the assignments known, the posterior would be near a standard normal.
What curvature they show beyond that is the information that the assignments would add.
"""

import numpy as np

from fastgmm.kernels.layout import Array, Parameters, log_likelihood, moments, observed_counts
from fastgmm.kernels.rounding import grid_masses
from fastgmm.model.family import diagonals, precision_cholesky_of
from fastgmm.model.model import Model


class Coordinates:
    """Covers the components that hold rows at the mode. The rest, and their total weight, stay put.

    A point lists weight contrasts, mean offsets, then the entries of T, where W = T U and U is the
    mode's W with its rows scaled to a unit diagonal. T's diagonal is (floor + exp(u)) ** -0.5.
    """

    def __init__(self, model: Model, mode: Parameters, counts: Array) -> None:
        self.model = model
        self.mode = mode
        self.counts = counts
        self.moving = np.flatnonzero(counts >= min(0.5, counts.max()))
        self._owners = np.arange(1) if model.family.tied_across_components else self.moving
        log_weights = mode.log_weights[0, self.moving]
        self._means = mode.means[0, self.moving]
        precision_cholesky = mode.precision_cholesky[0, self._owners]
        counts = counts[self.moving]
        size, self._features = self._means.shape
        self._width = width = precision_cholesky.shape[-1]

        # Reflect one axis onto the direction in which log weights move without moving weights.
        strength = np.sqrt(counts + model.concentration)
        mirror = strength / np.linalg.norm(strength) + np.eye(size)[0]
        basis = (np.eye(size) - np.outer(mirror, mirror) / mirror[0])[1:]
        self._log_weights = log_weights
        self._to_weights = basis / strength
        self._from_weights = basis * strength

        prior = model.location[1].reshape(-1, width, 1) * np.eye(width)
        information = (
            counts[:, None, None, None] * (precision_cholesky.swapaxes(-1, -2) @ precision_cholesky) + prior
        )
        self._to_means = precision_cholesky_of(information).swapaxes(-1, -2)
        self._from_means = np.linalg.inv(self._to_means)

        diagonal = diagonals(precision_cholesky)
        self._unit = precision_cholesky / diagonal[..., None]
        self._from_unit = np.linalg.inv(self._unit)
        observations = model.family.pool(counts, np.empty((size, self._features // width, 0, 0)))[0]
        degrees = (observations + model.degrees)[..., None]
        # Where the floor binds, the variance exceeds it by about this least amount.
        excess = np.maximum(diagonal**-2.0 - model.floor, 2 * model.floor / degrees)
        self._log_excess = np.log(excess)
        self._steps = np.broadcast_to(
            (diagonal / np.sqrt(degrees))[..., None, :], precision_cholesky.shape
        ).copy()
        diagonals(self._steps)[:] = np.minimum(1, np.sqrt(2 / degrees) * (1 + model.floor / excess))
        self._lower = (..., *np.tril_indices(width))
        # The Wishart density in W, and the Jacobian of W's diagonal in u.
        self._powers = model.degrees[:, None] - width + np.arange(width) + 3
        self._ends = np.cumsum([size - 1, self._means.size])
        self.size = int(self._ends[1] + self._steps[self._lower].size)

    def _join(self, weights: Array, means: Array, triangles: Array) -> Array:
        batch = len(weights)
        return np.concatenate(
            [weights, means.reshape(batch, -1), triangles[self._lower].reshape(batch, -1)], axis=1
        )

    def _in_blocks(self, vectors: Array) -> Array:
        return vectors.reshape(len(vectors), len(self.moving), -1, self._width, 1)

    def _excess(self, diagonal: Array) -> Array:
        return np.maximum(diagonal**-2.0 - self.model.floor, 1e-16 * self.model.floor)

    def read(self, parameters: Parameters) -> Array:
        log_weights = parameters.log_weights[:, self.moving]
        means = parameters.means[:, self.moving]
        precision_cholesky = parameters.precision_cholesky[:, self._owners]
        triangles = precision_cholesky @ self._from_unit
        diagonals(triangles)[:] = np.log(self._excess(diagonals(precision_cholesky))) - self._log_excess
        weights = np.einsum("jk,nk->nj", self._from_weights, log_weights - self._log_weights)
        return self._join(
            weights, self._from_means @ self._in_blocks(means - self._means), triangles / self._steps
        )

    def write(self, points: Array, base: Parameters) -> Parameters:
        """A copy of `base`, with the moving components at `points`."""
        result = base.copy()
        batch = len(points)
        weights, means, entries = np.split(points, self._ends, axis=1)
        logits = self._log_weights + np.einsum("jk,nj->nk", self._to_weights, weights)
        total = np.logaddexp.reduce(base.log_weights[:, self.moving], axis=1) - np.logaddexp.reduce(
            logits, axis=1
        )
        result.log_weights[:, self.moving] = logits + total[:, None]
        offsets = self._to_means @ self._in_blocks(means)
        result.means[:, self.moving] = self._means + offsets.reshape(batch, -1, self._features)
        triangles = np.zeros((batch, *self._steps.shape))
        triangles[self._lower] = entries.reshape(*triangles.shape[:3], -1)
        triangles *= self._steps
        diagonal = diagonals(triangles)
        diagonal[:] = (self.model.floor + np.exp(self._log_excess + diagonal)) ** -0.5
        result.precision_cholesky[:, self._owners] = triangles @ self._unit
        return result

    def density(self, parameters: Parameters, sums: Array) -> tuple[Array, Array]:
        """The log density, up to a constant, and its gradient, from an expect pass at `parameters`."""
        model = self.model
        counts, first, second = moments(sums, self._features)
        log_weights = parameters.log_weights[:, self.moving]
        means = parameters.means[:, self.moving]
        precision_cholesky = parameters.precision_cholesky[:, self._owners]
        diagonal = diagonals(precision_cholesky)
        excess = self._excess(diagonal)
        scale_term, scale = model.scale_terms(parameters.precision_cholesky)
        value = log_likelihood(sums) + scale_term + model.mean_terms(means).sum(1)
        value += model.concentration * log_weights.sum(1)
        value += (self._powers * np.log(diagonal) + np.log(excess)).sum((1, 2, 3))

        pulls = counts[:, self.moving] + model.concentration
        shares = np.exp(log_weights - np.logaddexp.reduce(log_weights, axis=1, keepdims=True))
        by_weights = np.einsum("jk,nk->nj", self._to_weights, pulls - shares * pulls.sum(1, keepdims=True))

        by_means = precision_cholesky.swapaxes(-1, -2) @ (
            precision_cholesky @ self._in_blocks(first[:, self.moving])
        )
        by_means += self._in_blocks(model.location[1] * (model.location[0] - means))

        observations, scatter = (part[:, self._owners] for part in model.family.pool(counts, second))
        by_triangles = -(
            precision_cholesky @ scatter + 2 * precision_cholesky * scale[:, None, :, None, :]
        ) @ self._unit.swapaxes(-1, -2)
        by_diagonal = diagonals(by_triangles)
        by_diagonal += (observations[..., None] + self._powers) / diagonal
        if len(model.steps):
            # Each observed cell's density is divided by its component's grid mass.
            slopes = grid_masses(parameters.precision_cholesky, model.steps)[1] * observed_counts(
                sums, self._features
            )
            blocks = slopes.reshape(*counts.shape, -1, self._width, 1)
            by_diagonal -= model.family.pool(counts, blocks)[1][..., 0][:, self._owners] / diagonal
        by_diagonal[:] = 1 - 0.5 * by_diagonal * excess * diagonal**3
        return value, self._join(
            by_weights, self._to_means.swapaxes(-1, -2) @ by_means, by_triangles * self._steps
        )
