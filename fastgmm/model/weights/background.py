"""The model of the weights where the background's, e, is learnt. Its prior is uniform.

Kernels know the background by a fixed weight b. So the components' weights are given the total
T = b (1 - e) / e, which leaves every row's shares as they should be. A row's density is then too great by the
factor b + T, which the likelihood takes off.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.core.randomness import STREAM_WORDS
from fastgmm.core.sums import Sums
from fastgmm.model.kernels.weights import update_level_weights
from fastgmm.model.patch import Patch
from fastgmm.model.weights.dirichlet import DirichletWeights

_CONCENTRATION = 1.0


def log_total(parameters: Parameters) -> Array:
    return np.logaddexp.reduce(parameters.log_weights, axis=1)


@dataclass(frozen=True)
class WeightsWithBackground(DirichletWeights):
    inner: DirichletWeights  # Of the rows that are not in the background.
    log_reference: float  # Of b.

    def _update_total(self, parameters: Parameters, sums: Sums, drawing: bool, streams: Array) -> None:
        counts = np.stack([sums.counts.sum(axis=1), sums.outliers], axis=1)[..., None]
        logs = np.empty_like(counts)
        update_level_weights(logs, counts, _CONCENTRATION, drawing, streams)
        parameters.log_weights[:] += self.log_reference + logs[:, 0] - logs[:, 1]

    def draw(self, parameters: Parameters, sums: Sums, streams: Array) -> None:
        self.inner.draw(parameters, sums, streams)
        self._update_total(parameters, sums, True, streams)

    def estimate(self, parameters: Parameters, sums: Sums) -> None:
        self.inner.estimate(parameters, sums)
        self._update_total(parameters, sums, False, np.zeros((parameters.batch, STREAM_WORDS), np.uint64))

    def occam_factor(self, estimate: Parameters, counts: Array) -> Array:
        return self.inner.occam_factor(estimate.normalised(), counts)

    def patch(self, mode: Parameters, counts: Array, moving: Array) -> Patch:
        return _BackgroundPatch(
            self.inner.patch(mode.normalised(), counts, moving), self.log_reference, mode, counts
        )


class _BackgroundPatch(Patch):
    """A point is the inner patch's, and then the log odds against the background."""

    def __init__(self, inner: Patch, log_reference: float, mode: Parameters, counts: Array) -> None:
        self._inner = inner
        self._log_reference = log_reference
        self.size = inner.size + 1
        self._origin = float(self._log_odds(mode)[0])
        held = counts.sum()
        self._sd = np.sqrt(1 / (held + _CONCENTRATION) + 1 / (held * np.exp(-self._origin) + _CONCENTRATION))

    def _log_odds(self, parameters: Parameters) -> Array:
        return log_total(parameters) - self._log_reference

    def read(self, parameters: Parameters) -> Array:
        own = (self._log_odds(parameters) - self._origin) / self._sd
        return np.column_stack([self._inner.read(parameters.normalised()), own])

    def write(self, points: Array, parameters: Parameters) -> None:
        parameters.log_weights[:] -= log_total(parameters)[:, None]
        self._inner.write(points[:, :-1], parameters)
        parameters.log_weights[:] += self._log_reference + self._origin + self._sd * points[:, -1:]

    def log_prior(self, parameters: Parameters) -> Array:
        log_odds = self._log_odds(parameters)
        own = -_CONCENTRATION * (np.logaddexp(0, log_odds) + np.logaddexp(0, -log_odds))
        return self._inner.log_prior(parameters.normalised()) + own

    def gradient(self, parameters: Parameters, sums: Sums) -> Array:
        held = sums.counts.sum(axis=1) + _CONCENTRATION
        own = held - (held + sums.outliers + _CONCENTRATION) * expit(self._log_odds(parameters))
        return np.column_stack([self._inner.gradient(parameters.normalised(), sums), own * self._sd])
