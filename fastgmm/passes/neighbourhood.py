"""Mixtures that lie close to one centre, described by how they change its scores.

Whiten a row by one of the centre's components, to z. Its *statistics* are 1, then z, then the products of z's
entries within each block, and then its spreads. Under any other mixture, that Gaussian component's score is
the centre's plus a linear function of these statistics. The function's coefficients are the *changes*.
"""

from typing import NamedTuple

import numpy as np

from fastgmm.core.arrays import Array, diagonals
from fastgmm.core.parameters import Parameters
from fastgmm.core.terms import Terms
from fastgmm.kernels.rounding import discounted


def statistics_size(parameters: Parameters, terms: Terms) -> int:
    return 1 + parameters.n_features * (parameters.width + 3) // 2 + len(terms.piled)


class Changes(NamedTuple):
    """From a centre to a batch of mixtures, in nats."""

    coefficients: Array  # (batch, K, statistics)
    # (batch, K, 3). Where a score falls short of its peak by q, it changes by at most a + b sqrt(q) + c q.
    reach: Array

    @classmethod
    def between(cls, centre: Parameters, mixtures: Parameters, terms: Terms) -> "Changes":
        centre = discounted(centre, terms)
        mixtures = discounted(mixtures, terms)
        shape = (mixtures.batch, mixtures.n_components, -1)
        width = centre.width

        # A mixture whitens a row to stretch @ z + shift.
        cholesky = mixtures.each_cholesky()
        stretch = cholesky @ np.linalg.inv(centre.each_cholesky())
        shift = cholesky @ (centre.means - mixtures.means).reshape(*shape, width, 1)
        transposed = stretch.swapaxes(-1, -2)

        constant = mixtures.log_weights - centre.log_weights + np.log(diagonals(stretch)).sum((2, 3))
        constant -= np.square(shift).sum((2, 3, 4)) / 2
        linear = -(transposed @ shift).reshape(shape)
        quadratic = np.eye(width) - transposed @ stretch
        down, across = np.tril_indices(width)
        products = (quadratic[..., down, across] * np.where(down == across, 0.5, 1)).reshape(shape)
        charges = half_precisions(centre, terms.piled) - half_precisions(mixtures, terms.piled)
        coefficients = np.concatenate([constant[..., None], linear, products, charges], axis=2)

        # The eighth root of the sum of the eigenvalues' eighth powers is a cheap bound on the greatest.
        greatest = np.square(np.linalg.matrix_power(quadratic, 4)).sum((3, 4)).max(2) ** (1 / 8)
        reach = np.stack([np.abs(constant), np.sqrt(2 * np.square(linear).sum(2)), greatest], axis=2)
        return cls(coefficients, reach)


def half_precisions(parameters: Parameters, features: Array) -> Array:
    """What a unit of spread in each of these features takes from each component's score."""
    cholesky = parameters.each_cholesky()
    precisions = np.einsum("nkcij,nkcij->nkcj", cholesky, cholesky).reshape(parameters.means.shape)
    return precisions[..., features] / 2


class Neighbourhood(NamedTuple):
    """The mixtures whose changes from `centre` are within `reach`."""

    centre: Parameters
    reach: Array  # (K, 3), as in `Changes`.

    def holds(self, changes: Changes) -> Array:
        return np.asarray((changes.reach <= self.reach).all(axis=(1, 2)))


class Proposals(NamedTuple):
    """What a tally pass takes: many mixtures, which all lie in one neighbourhood."""

    mixtures: Parameters
    coefficients: Array  # Of their changes.
    neighbourhood: Neighbourhood
    allowance: float  # By how much what is left out may lower a row's log density, on average.

    def of_level(self, level: int) -> "Proposals":
        """In a study, the plain mixtures that one level's rows follow."""
        centre, reach = self.neighbourhood
        assert self.mixtures.tilts is not None
        assert centre.tilts is not None
        coefficients = self.coefficients.copy()
        coefficients[..., 0] += self.mixtures.tilts[..., level] - centre.tilts[..., level]
        reach = np.column_stack([np.abs(coefficients[..., 0]).max(axis=0), reach[:, 1:]])
        neighbourhood = Neighbourhood(centre.of_level(level), reach)
        return Proposals(self.mixtures.of_level(level), coefficients, neighbourhood, self.allowance)
