"""Expectation maximisation (EM), which climbs from a guess to the nearest mode."""

from typing import NamedTuple

import numpy as np

from fastgmm.engines.engine import Engine
from fastgmm.kernels.layout import COUNT, FIRST, Array, Parameters, far_count, log_likelihood
from fastgmm.model.family import coarseness_of, diagonals
from fastgmm.model.model import Model

# In nats. A step that gains less is lost in the rounding of float32, however few the rows.
_LEAST_GAIN = 0.01
# The variance scale is learnt again until no sd moves by this share, or this many times.
_SCALE_TOLERANCE = 0.05
_MOST_SCALE_ROUNDS = 30
# With fewer rows than this for each feature of each component, the scale would shrink without end.
_ROWS_TO_LEARN_SCALE = 4
# Components are twins if the squared distance between their means, in sds, plus that between their log
# weights, is below this. EM stops short of a mode by less, and distinct modes differ by more.
_TWIN_DISTANCE = 0.5


class Mode(NamedTuple):
    """One mixture, at or near a mode of the posterior."""

    parameters: Parameters
    counts: Array  # Rows in each component.
    far: float  # Rows in the background.
    log_likelihood: float
    evidence: float  # Its log, without the terms that depend on the number of components alone.

    @property
    def size(self) -> int:
        return len(self.counts)

    @property
    def component_cost(self) -> float:
        """The log likelihood that a component must add, on average, to pay for its parameters."""
        return (self.log_likelihood - self.evidence) / self.size


def same_mode(first: Mode, second: Mode) -> bool:
    """Whether each component of either has a twin, in weight and place, in the other."""
    return first.size == second.size and not lacking(first, second) and not lacking(second, first)


def lacking(mode: Mode, other: Mode) -> list[int]:
    """The components of `mode` that have no twin in `other`."""
    own = mode.parameters
    theirs = other.parameters
    without_twin = []
    for k in range(mode.size):
        cholesky = own.precision_cholesky[0, k % own.precision_cholesky.shape[1]]
        gaps = (theirs.means[0] - own.means[0, k]).reshape(other.size, -1, cholesky.shape[-1], 1)
        distances = np.square(cholesky @ gaps).sum((1, 2, 3))
        distances += np.square(theirs.log_weights[0] - own.log_weights[0, k])
        if distances.min() > _TWIN_DISTANCE:
            without_twin.append(k)
    return without_twin


def normalised(parameters: Parameters) -> Parameters:
    """With weights that add up to 1."""
    total = np.logaddexp.reduce(parameters.log_weights, axis=1, keepdims=True)
    return parameters._replace(log_weights=parameters.log_weights - total)


def from_partition(model: Model, values: Array, labels: Array, components: int) -> Parameters:
    """The estimate from complete feature-major values with known labels."""
    features, rows = values.shape
    precision_cholesky = np.zeros((1, *model.family.block_shape(components, features)))
    width = precision_cholesky.shape[-1]
    parameters = Parameters(
        np.zeros((1, components)), np.zeros((1, components, features)), precision_cholesky
    )
    sums = np.zeros(parameters.sums_shape)
    for k in np.unique(labels):
        members = values[:, labels == k]
        parameters.means[0, k] = members.mean(axis=1)
        offsets = (members - parameters.means[0, k, :, None]).reshape(features // width, width, -1)
        sums[0, k, COUNT] = members.shape[1]
        sums[0, k, FIRST + features : -features] = (offsets @ offsets.swapaxes(1, 2)).ravel()

    # The estimate learns the variance scale from the roots that it is given, so give it the pooled variances.
    second = sums[0, :, FIRST + features : -features].sum(axis=0).reshape(-1, width, width)
    variances = diagonals(second) / rows
    if model.family.tied_across_features:
        variances = variances.mean(keepdims=True)
    diagonals(precision_cholesky)[:] = np.maximum(variances, model.floor + 1e-20) ** -0.5

    # A scale learnt from the variances swamps a thin direction that lies askew, until it is learnt again.
    enough_rows = rows >= _ROWS_TO_LEARN_SCALE * width * components
    for _ in range(_MOST_SCALE_ROUNDS if enough_rows else 1):
        before = diagonals(precision_cholesky).copy()
        model.estimate(parameters, sums)
        if np.abs(diagonals(precision_cholesky) / before - 1).max() < _SCALE_TOLERANCE:
            break
    return parameters


def run_em(engine: Engine, model: Model, start: Parameters, steps: int, tolerance: float = 1e-5) -> Mode:
    """Run EM on a batch until no member gains `tolerance` a row, and return the best."""
    parameters = normalised(start.copy())
    # A component too fine for float32 would lose its rows to the background in the first step.
    engine.resolve(coarseness_of(parameters).max())
    previous = np.full(len(parameters.means), -np.inf)
    dtype = engine.dtype
    for _ in range(steps):
        sums = engine.expect(parameters)
        current = log_likelihood(sums)
        engine.resolve(model.estimate(parameters, sums))
        if engine.dtype != dtype:  # Rounding may have spoilt the steps so far.
            return run_em(engine, model, start, steps, tolerance)
        if np.abs(current - previous).max() < max(_LEAST_GAIN, tolerance * engine.n_rows):
            break
        previous = current
    evidence = current + model.occam_factor(parameters, sums[..., COUNT])
    best = int(np.nan_to_num(evidence, nan=-np.inf).argmax())
    return Mode(
        parameters=parameters.take([best]),
        counts=sums[best, :, COUNT],
        far=float(far_count(sums[best])),
        log_likelihood=float(current[best]),
        evidence=float(evidence[best]),
    )
