"""Expectation maximisation, for the start."""

from typing import NamedTuple

import numpy as np

from fastgmm.engines.engine import Engine
from fastgmm.kernels.layout import COUNT, FIRST, Array, Parameters, log_likelihood
from fastgmm.model.family import diagonals
from fastgmm.model.model import Model


class Fit(NamedTuple):
    """One mixture, near a mode."""

    parameters: Parameters
    counts: Array
    log_likelihood: float
    evidence: float

    @property
    def size(self) -> int:
        return len(self.counts)


def normalised(parameters: Parameters) -> Parameters:
    log_weights = parameters.log_weights
    return parameters._replace(
        log_weights=log_weights - np.logaddexp.reduce(log_weights, axis=1, keepdims=True)
    )


def from_partition(model: Model, rows: Array, labels: Array, components: int) -> Parameters:
    """The estimate from feature-major rows with known labels."""
    features = len(rows)
    roots = np.zeros((1, *model.family.block_shape(components, features)))
    parameters = Parameters(np.zeros((1, components)), np.zeros((1, components, features)), roots)
    sums, width = np.zeros(parameters.sums_shape), roots.shape[-1]
    for k in np.unique(labels):
        members = rows[:, labels == k]
        parameters.means[0, k] = members.mean(axis=1)
        offsets = (members - parameters.means[0, k, :, None]).reshape(features // width, width, -1)
        sums[0, k, COUNT] = members.shape[1]
        sums[0, k, FIRST + features :] = (offsets @ offsets.swapaxes(1, 2)).ravel()
    # The estimate learns the variance scale from the roots that it is given.
    second = sums[0, :, FIRST + features :].sum(axis=0).reshape(-1, width, width)
    variances = diagonals(second) / rows.shape[1]
    variances = variances.mean(keepdims=True) if model.family.tied_across_features else variances
    diagonals(roots)[:] = np.maximum(variances, model.floor + 1e-20) ** -0.5
    # A scale learnt from the variances swamps a thin direction that lies askew, until it is learnt again.
    for _ in range(30 if rows.shape[1] >= 4 * width * components else 1):
        before = diagonals(roots).copy()
        model.estimate(parameters, sums)
        if np.abs(diagonals(roots) / before - 1).max() < 0.05:
            break
    return parameters


def climb(engine: Engine, model: Model, start: Parameters, steps: int, tolerance: float = 1e-5) -> Fit:
    """Run EM on a batch until no member gains `tolerance` a row, and return the best."""
    parameters = normalised(start.copy())
    previous, dtype = np.full(len(parameters.means), -np.inf), engine.dtype
    for _ in range(steps):
        sums = engine.expect(parameters)
        current = log_likelihood(sums)
        engine.resolve(model.estimate(parameters, sums))
        if engine.dtype != dtype:  # Rounding may have spoilt the steps so far.
            return climb(engine, model, start, steps, tolerance)
        if np.abs(current - previous).max() < max(0.01, tolerance * engine.n_rows):
            break
        previous = current
    evidence = current + model.occam_factor(parameters, sums[..., COUNT])
    best = int(np.nan_to_num(evidence, nan=-np.inf).argmax())
    return Fit(parameters.take([best]), sums[best, :, COUNT], float(current[best]), float(evidence[best]))
