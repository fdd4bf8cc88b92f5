"""A family and a prior in standardised units: everything that a move needs besides sums."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from fastgmm.engines.blocks import NO_KEYS
from fastgmm.kernels import conjugate
from fastgmm.kernels.conjugate import DEGREES, FLOOR, HYPER_RATE, HYPER_SHAPE
from fastgmm.kernels.layout import PLAIN_TERMS, Array, Parameters
from fastgmm.model.family import Family, diagonals


def _log_multigamma(value: Array, width: int) -> Array:
    terms = gammaln(value[..., None] - np.arange(width) / 2)
    return terms.sum(-1) + width * (width - 1) / 4 * np.log(np.pi)


class Model(NamedTuple):
    family: Family
    concentration: float
    location: Array  # Lines as in `kernels.conjugate`.
    spread: Array
    steps: Array = PLAIN_TERMS.steps  # As in `Terms`.

    @property
    def degrees(self) -> Array:
        """Wishart degrees of freedom, per block."""
        return self.spread[DEGREES, :, 0]

    @property
    def floor(self) -> Array:
        return self.spread[FLOOR]

    def draw(self, parameters: Parameters, sums: Array, keys: Array, sweep: int) -> float:
        """Draw parameters from their conditionals, in place. Returns their coarseness."""
        return conjugate.update(
            *parameters, sums, self.concentration, self.location, self.spread, self.steps, keys, sweep
        )

    def estimate(self, parameters: Parameters, sums: Array) -> float:
        """The M step of EM, in place. Returns the estimate's coarseness."""
        return self.draw(parameters, sums, NO_KEYS, 0)

    def scale_terms(self, precision_cholesky: Array) -> tuple[Array, Array]:
        """The part of the log prior that involves the variance scale b, and b's conditional mean.

        A learnt b is integrated out. The gradient of the first in W is -2 W diag(b).
        """
        power = precision_cholesky.shape[1] * self.spread[DEGREES] / 2
        shape = self.spread[HYPER_SHAPE]
        rate = self.spread[HYPER_RATE]
        precision = np.einsum("nkcij,nkcij->ncj", precision_cholesky, precision_cholesky)
        learnt = shape > 0
        normaliser = gammaln(shape + power) - gammaln(np.where(learnt, shape, 1)) + shape * np.log(rate)
        integrated = normaliser - (shape + power) * np.log(rate + precision)
        terms = np.where(learnt, integrated, power * np.log(rate) - rate * precision)
        return terms.sum((1, 2)), np.where(learnt, (shape + power) / (rate + precision), rate)

    def mean_terms(self, means: Array) -> Array:
        """The log prior of each component's mean."""
        centre, precision = self.location
        return 0.5 * (np.log(precision / (2 * np.pi)) - precision * (means - centre) ** 2).sum(-1)

    def log_prior(self, parameters: Parameters) -> Array:
        """The log density of weights, means and covariances, where the floor is 0."""
        log_weights, means, precision_cholesky = parameters
        alpha = self.concentration
        components = log_weights.shape[1]
        width = precision_cholesky.shape[-1]
        weights = gammaln(components * alpha) - components * gammaln(alpha)
        if alpha != 1:
            weights = weights + (alpha - 1) * log_weights.sum(1)
        log_root = np.log(diagonals(precision_cholesky)).sum(-1)
        blocks = (self.degrees + width + 1) * log_root - _log_multigamma(self.degrees / 2, width)
        return (
            weights
            + self.mean_terms(means).sum(1)
            + blocks.sum((1, 2))
            + self.scale_terms(precision_cholesky)[0]
        )

    def occam_factor(self, estimate: Parameters, counts: Array) -> Array:
        """What turns the log likelihood at an EM estimate into the log evidence of its mode.

        It is the log prior there less the log of the complete-data posterior's peak (Cheeseman
        and Stutz 1996), without the terms that depend on the number of components alone.
        """
        log_weights, means, precision_cholesky = estimate
        features = means.shape[2]
        width = precision_cholesky.shape[-1]
        shares = counts + self.concentration
        weights = gammaln(shares) - gammaln(self.concentration) - counts * log_weights
        conditional = (
            np.broadcast_to(diagonals(precision_cholesky), (*counts.shape, features // width, width)) ** 2
        )
        information = counts[..., None] * conditional.reshape(means.shape) + self.location[1]
        location = self.mean_terms(means) - 0.5 * np.log(information / (2 * np.pi)).sum(-1)
        observations = self.family.pool(counts, np.empty((*counts.shape, features // width, 0, 0)))[0]
        half = (self.degrees + observations) / 2
        peak = width * half * (np.log(half) - 1) - _log_multigamma(half, width)
        prior = self.degrees * np.log(diagonals(precision_cholesky)).sum(-1) - _log_multigamma(
            self.degrees / 2, width
        )
        components = (weights + location).sum(1) - gammaln(counts.sum(1))
        return components + (prior - peak).sum((1, 2)) + self.scale_terms(precision_cholesky)[0]
