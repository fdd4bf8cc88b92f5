"""Keeps a narrow component from gaining by sitting on the values of a rounded column.

Summed over a grid and times its step, a Gaussian density comes to 1 if it is wider than the step, but to
more if it is narrow and centred on a grid point. The likelihood divides each component by the most that
this grid mass can be. Under a matrix, the variance that counts is that given the earlier features.

Sharpness, below, is the step squared over the variance.
"""

import math

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.core.terms import Terms
from fastgmm.kernels import random
from fastgmm.kernels.jit import helper, kernel
from fastgmm.kernels.linalg import cholesky_of
from fastgmm.kernels.scratch import zeros

# Below this sharpness the grid mass is within 1e-21 of 1.
_SMOOTH = 0.4
_TERMS = 4  # Of either series; the next is below 1e-33.
# In nats. Below this effect of the grid mass, a draw that ignores it is nearly always accepted.
_SLIGHT = 0.1
_SLICE_WIDTH = 2.0  # In log precision.
_BISECTIONS = 50


@helper
def log_grid_mass(sharpness: float) -> tuple[float, float]:
    """The log of the grid mass, and its derivative in log sharpness."""
    if sharpness < _SMOOTH:
        return 0.0, 0.0
    # The plain sum converges fast for a narrow Gaussian, and its Fourier series for a wide one.
    narrow = sharpness > 2 * math.pi
    decay = sharpness / 2 if narrow else 2 * math.pi * math.pi / sharpness
    tail = moment = 0.0
    for m in range(1, _TERMS + 1):
        term = 2 * math.exp(-decay * m * m)
        tail += term
        moment += term * decay * m * m
    if narrow:
        return math.log1p(tail) + math.log(sharpness / (2 * math.pi)) / 2, 0.5 - moment / (1 + tail)
    return math.log1p(tail), moment / (1 + tail)


@helper
def _over_cells(precision: float, rows: Array, steps: Array) -> tuple[float, float]:
    """`log_grid_mass`, summed over the cells that share one precision: `rows[i]` with step `steps[i]`."""
    value = slope = 0.0
    for feature in range(len(steps)):
        own_value, own_slope = log_grid_mass(precision * steps[feature] * steps[feature])
        value += rows[feature] * own_value
        slope += rows[feature] * own_slope
    return value, slope


@helper
def feature_grid_mass(precision_cholesky: Array, k: int, feature: int, step: float) -> tuple[float, float]:
    """`log_grid_mass` of one feature of component k. `precision_cholesky` are those of one mixture."""
    width = precision_cholesky.shape[3]
    entry = cholesky_of(precision_cholesky, k, feature // width)[feature % width, feature % width]
    return log_grid_mass(entry * entry * step * step)


@kernel
def grid_masses(precision_cholesky: Array, steps: Array) -> tuple[Array, Array]:
    """Log grid masses shaped (batch, owners, features), and their derivatives in the log of W's diagonal."""
    batch, owners = precision_cholesky.shape[:2]
    values = zeros((batch, owners, len(steps)), precision_cholesky)
    slopes = zeros((batch, owners, len(steps)), precision_cholesky)
    for n in range(batch):
        for owner in range(owners):
            for feature in range(len(steps)):
                value, slope = feature_grid_mass(precision_cholesky[n], owner, feature, steps[feature])
                values[n, owner, feature] = value
                slopes[n, owner, feature] = 2 * slope
    return values, slopes


@kernel
def divide_by_grid_masses(log_weights: Array, precision_cholesky: Array, steps: Array) -> None:
    """In place, for a batch."""
    for n in range(len(log_weights)):
        for k in range(log_weights.shape[1]):
            for feature in range(len(steps)):
                log_weights[n, k] -= feature_grid_mass(precision_cholesky[n], k, feature, steps[feature])[0]


@helper
def _log_density(precision: float, shape: float, rate: float, rows: Array, steps: Array) -> float:
    """Of the log precision: a Gamma, divided by the grid mass once for each observed cell."""
    return shape * math.log(precision) - rate * precision - _over_cells(precision, rows, steps)[0]


@helper
def best_precision(plain: float, shape: float, rate: float, rows: Array, steps: Array) -> float:
    """The top of `_log_density`, given `plain`, the best that is allowed without the grid mass."""
    if _over_cells(plain, rows, steps)[1] == 0:
        return plain
    low = 0.0
    high = plain
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        if shape - rate * middle - _over_cells(middle, rows, steps)[1] > 0:
            low = middle
        else:
            high = middle
    return high


@helper
def move_precision(
    current: float,
    plain: float,
    shape: float,
    rate: float,
    most: float,
    rows: Array,
    steps: Array,
    stream: Array,
) -> float:
    """A step that leaves `_log_density`, cut off at `most`, invariant. `plain` is a draw of its Gamma."""
    current = current if current < most else most
    centre = shape / rate if shape / rate < most else most
    # The choice between the two steps must not depend on `current`.
    if _over_cells(centre, rows, steps)[0] < _SLIGHT:
        loss = _over_cells(plain, rows, steps)[0] - _over_cells(current, rows, steps)[0]
        return plain if loss <= 0 or math.log(random.uniform_pair(stream)[0]) < -loss else current
    # Slice sampling by shrinkage (Neal 2003), in the log of the precision over `current`.
    height, offset = random.uniform_pair(stream)
    level = _log_density(current, shape, rate, rows, steps) + math.log(height)
    low = -_SLICE_WIDTH * offset
    high = low + _SLICE_WIDTH
    while True:
        change = low + (high - low) * random.uniform_pair(stream)[0]
        trial = current * math.exp(change)
        if not (trial > most or _log_density(trial, shape, rate, rows, steps) < level):
            return trial
        if change < 0:
            low = change
        else:
            high = change


def discounted(parameters: Parameters, terms: Terms) -> Parameters:
    """With each weight divided by its component's grid mass, as the passes should score it."""
    if not len(terms.steps):
        return parameters
    log_weights = parameters.log_weights.copy()
    divide_by_grid_masses(log_weights, parameters.precision_cholesky, terms.steps)
    return parameters.with_log_weights(log_weights)
