"""The model of the weights: its prior density, draw, estimate and coordinates."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.core.randomness import STREAM_WORDS
from fastgmm.core.sums import Sums
from fastgmm.model.kernels.weights import update_weights
from fastgmm.model.patch import Patch


@dataclass(frozen=True)
class DirichletWeights:
    """One set of weights for all rows. Its methods are the counterparts of a `ComponentType`'s."""

    concentration: float

    def draw(self, parameters: Parameters, sums: Sums, streams: Array) -> None:
        update_weights(parameters.log_weights, sums.packed, self.concentration, True, streams)

    def estimate(self, parameters: Parameters, sums: Sums) -> None:
        unused_streams = np.zeros((parameters.batch, STREAM_WORDS), np.uint64)
        update_weights(parameters.log_weights, sums.packed, self.concentration, False, unused_streams)

    def log_prior(self, parameters: Parameters) -> Array:
        size = parameters.n_components
        normaliser = gammaln(size * self.concentration) - size * gammaln(self.concentration)
        if self.concentration == 1:  # A weight of 0 would otherwise give 0 times infinity.
            return np.full(parameters.batch, normaliser)
        return normaliser + (self.concentration - 1) * parameters.log_weights.sum(1)

    def occam_factor(self, estimate: Parameters, counts: Array) -> Array:
        """The labels' probability with the weights integrated out, over that at the estimate.

        `KPrior.log_joint` has the rest of the Dirichlet's normaliser, which depends on K.
        """
        integrated = gammaln(counts + self.concentration) - gammaln(self.concentration)
        held = np.maximum(counts.sum(1), 1)  # The background may hold every row.
        return (integrated - counts * estimate.log_weights).sum(1) - gammaln(held)

    def patch(self, mode: Parameters, counts: Array, moving: Array) -> Patch:
        return _WeightPatch(self.concentration, mode, counts, moving)


class _WeightPatch(Patch):
    """A point lists contrasts between the moving components' log weights. Their total weight stays put."""

    def __init__(self, concentration: float, mode: Parameters, counts: Array, moving: Array) -> None:
        self._concentration = concentration
        self._moving = moving
        self._log_weights = mode.log_weights[0, moving]
        self.size = len(moving) - 1
        # Adding one number to every log weight changes nothing. A Householder reflection puts the first axis
        # along that direction, so that the other axes are a basis for what does change.
        inverse_sds = np.sqrt(counts[moving] + concentration)
        identity = np.eye(len(moving))
        mirror = inverse_sds / np.linalg.norm(inverse_sds) + identity[0]
        basis = (identity - np.outer(mirror, mirror) / mirror[0])[1:]
        self._to_weights = basis / inverse_sds
        self._from_weights = basis * inverse_sds

    def read(self, parameters: Parameters) -> Array:
        return np.einsum(
            "jk,nk->nj", self._from_weights, parameters.log_weights[:, self._moving] - self._log_weights
        )

    def write(self, points: Array, parameters: Parameters) -> None:
        logits = self._log_weights + np.einsum("jk,nj->nk", self._to_weights, points)
        log_total = np.logaddexp.reduce(parameters.log_weights[:, self._moving], axis=1)
        correction = log_total - np.logaddexp.reduce(logits, axis=1)
        parameters.log_weights[:, self._moving] = logits + correction[:, None]

    def log_prior(self, parameters: Parameters) -> Array:
        # The Jacobian raises the Dirichlet's powers by 1.
        return self._concentration * parameters.log_weights[:, self._moving].sum(1)

    def gradient(self, parameters: Parameters, sums: Sums) -> Array:
        log_weights = parameters.log_weights[:, self._moving]
        shares = np.exp(log_weights - np.logaddexp.reduce(log_weights, axis=1, keepdims=True))
        powers = sums.counts[:, self._moving] + self._concentration
        by_logits = powers - shares * powers.sum(1, keepdims=True)
        return np.einsum("jk,nk->nj", self._to_weights, by_logits)
