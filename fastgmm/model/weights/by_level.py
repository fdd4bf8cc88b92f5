"""The model of a study's weights: each level draws its own from one Dirichlet."""

from dataclasses import dataclass

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.core.randomness import STREAM_WORDS
from fastgmm.core.sums import Sums
from fastgmm.model.kernels.weights import update_level_weights
from fastgmm.model.patch import Patch
from fastgmm.model.weights import probit
from fastgmm.model.weights.dirichlet import DirichletWeights


def _log_sum(logs: Array, axis: int) -> Array:
    """It keeps the axis. `np.logaddexp.reduce` would take several times as long."""
    top = logs.max(axis=axis, keepdims=True)
    return top + np.log(np.exp(logs - top).sum(axis=axis, keepdims=True))


@dataclass(frozen=True)
class LevelWeights(DirichletWeights):
    """The pooled weights are no parameters. They are the mean of the levels', by their rows."""

    rows: Array  # Of each level.

    def assign(self, parameters: Parameters, level_log_weights: Array) -> None:
        """Set the pooled weights and the tilts, in place, from an array shaped (batch, K, level)."""
        assert parameters.tilts is not None
        log_shares = np.log(self.rows / self.rows.sum() + 1e-300)
        pooled = _log_sum(level_log_weights + log_shares, axis=2)
        parameters.log_weights[:] = pooled[..., 0]
        parameters.tilts[:] = level_log_weights - pooled

    def _update(self, parameters: Parameters, sums: Sums, drawing: bool, streams: Array) -> None:
        log_weights = np.empty_like(sums.level_counts)
        update_level_weights(log_weights, sums.level_counts, self.concentration, drawing, streams)
        self.assign(parameters, log_weights)

    def draw(self, parameters: Parameters, sums: Sums, streams: Array) -> None:
        self._update(parameters, sums, True, streams)

    def estimate(self, parameters: Parameters, sums: Sums) -> None:
        self._update(parameters, sums, False, np.zeros((parameters.batch, STREAM_WORDS), np.uint64))

    def patch(self, mode: Parameters, counts: Array, moving: Array) -> Patch:
        return _LevelPatch(self, mode, moving)


class _LevelPatch(Patch):
    """A point lists, for each level, a `probit` of each moving component's weight over the heaviest's.

    Samples often lack a component. The log of such a weight has a long tail on one side and a wall on the
    other, where proposals fail. Its probit is nearly Gaussian. Each level's total moving weight stays put.
    """

    def __init__(self, weights: LevelWeights, mode: Parameters, moving: Array) -> None:
        self._weights = weights
        self._moving = moving
        self.size = (len(moving) - 1) * mode.n_levels
        log_weights = mode.level_log_weights[0, moving]
        heaviest = log_weights.argmax(axis=0)
        # These index arrays shaped (batch, K, level).
        levels = np.arange(mode.n_levels)
        others = np.arange(len(moving) - 1)[:, None]
        self._heaviest = (slice(None), moving[heaviest][None], levels)
        self._others = (slice(None), moving[others + (others >= heaviest)], levels)

        shapes = np.exp(mode.level_log_weights) * weights.rows + weights.concentration
        self._log_unit = np.log(shapes[self._heaviest])  # It turns a ratio of weights into a number of rows.
        self._origin = self._probits(mode)
        # With known labels, a log ratio has a variance of 1 / shape, and the heaviest's, which all share.
        self._sds = 1 / (np.sqrt(shapes[self._others]) * probit.slopes(self._origin).value)
        self._shared = np.sqrt(shapes[self._others] / shapes[self._heaviest])
        self._stretch = np.sqrt(1 + np.square(self._shared).sum(axis=1, keepdims=True))

    def _probits(self, parameters: Parameters) -> Array:
        log_weights = parameters.level_log_weights
        return probit.of_log(log_weights[self._others] - log_weights[self._heaviest] + self._log_unit)

    def _correlate(self, vectors: Array) -> Array:
        """Multiply by the symmetric root of I + q q', where q is what the ratios share."""
        return vectors + self._shared * (self._shared * vectors).sum(axis=1, keepdims=True) / (
            1 + self._stretch
        )

    def _decorrelate(self, vectors: Array) -> Array:
        along = (self._shared * vectors).sum(axis=1, keepdims=True)
        return vectors - self._shared * along / (self._stretch * (1 + self._stretch))

    def read(self, parameters: Parameters) -> Array:
        offsets = (self._probits(parameters) - self._origin) / self._sds
        return self._decorrelate(offsets).reshape(parameters.batch, self.size)

    def write(self, points: Array, parameters: Parameters) -> None:
        offsets = self._correlate(points.reshape(len(points), *self._origin.shape[1:]))
        log_weights = parameters.level_log_weights
        log_total = _log_sum(log_weights[:, self._moving], axis=1)
        log_weights[self._heaviest] = self._log_unit
        log_weights[self._others] = probit.to_log(self._origin + self._sds * offsets)
        log_weights[:, self._moving] += log_total - _log_sum(log_weights[:, self._moving], axis=1)
        self._weights.assign(parameters, log_weights)

    def log_prior(self, parameters: Parameters) -> Array:
        # The Jacobian of the log ratios raises the Dirichlet's powers by 1. That of their probits follows.
        in_logs = self._weights.concentration * parameters.level_log_weights[:, self._moving].sum(axis=(1, 2))
        return in_logs + np.log(probit.slopes(self._probits(parameters)).value).sum(axis=(1, 2))

    def gradient(self, parameters: Parameters, sums: Sums) -> Array:
        assert sums.level_counts is not None
        log_weights = parameters.level_log_weights
        shares = np.exp(log_weights[self._others] - _log_sum(log_weights[:, self._moving], axis=1))
        powers = sums.level_counts + self._weights.concentration
        by_logs = powers[self._others] - shares * powers[:, self._moving].sum(axis=1, keepdims=True)
        slopes, by_jacobian = probit.slopes(self._probits(parameters))
        return self._correlate((by_logs * slopes + by_jacobian) * self._sds).reshape(
            parameters.batch, self.size
        )
