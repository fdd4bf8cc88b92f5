"""Updates parameters from a pass's sums: a Gibbs draw, or the M step of EM.

Each block's precision is Wishart with `spread[DEGREES]` degrees of freedom and inverse scale
2 diag(b). With a `HYPER_SHAPE` of 0, b is `HYPER_RATE`; otherwise it has that Gamma prior, and is
redrawn before each use. Each variance, given the earlier features of its block, is at least `FLOOR`.
"""

import math

from numpy import uint64

from fastgmm.kernels import linalg, random, rounding
from fastgmm.kernels.jit import helper, kernel
from fastgmm.kernels.layout import COUNT, FIRST, Array
from fastgmm.kernels.moments import recentre
from fastgmm.kernels.scratch import zeros

MEAN, PRECISION = range(2)
DEGREES, HYPER_SHAPE, HYPER_RATE, FLOOR = range(4)

# Keeps a covariance factorisable in float64 when a component's rows lie in a plane.
_RIDGE = 1 + 1e-12
# A tiny shape would otherwise give an empty component an infinite variance.
_LEAST_GAMMA = 1e-60


@helper
def _update_weights(
    log_weights: Array, sums: Array, concentration: float, stream: Array, drawing: bool
) -> None:
    top = -math.inf
    for k in range(len(log_weights)):
        shape = concentration + sums[k, COUNT]
        log_weights[k] = random.log_gamma(stream, shape) if drawing else math.log(shape)
        if log_weights[k] > top:
            top = log_weights[k]
    mass = 0.0
    for k in range(len(log_weights)):
        mass += math.exp(log_weights[k] - top)
    normaliser = top + math.log(mass)
    for k in range(len(log_weights)):
        log_weights[k] -= normaliser


@helper
def _variance_scale(
    precision_cholesky: Array, c: int, j: int, spread: Array, stream: Array, drawing: bool
) -> float:
    """b for feature j of block c, given these roots."""
    rate = spread[HYPER_RATE, c, j]
    if spread[HYPER_SHAPE, c, j] == 0:
        return rate
    for k in range(len(precision_cholesky)):
        for i in range(j, precision_cholesky.shape[2]):
            rate += precision_cholesky[k, c, i, j] * precision_cholesky[k, c, i, j]
    shape = spread[HYPER_SHAPE, c, j] + len(precision_cholesky) * spread[DEGREES, c, j] / 2
    return (random.bounded_gamma(stream, shape, math.inf) + _LEAST_GAMMA if drawing else shape) / rate


@kernel
def propose_precisions(filled: Array, spread: Array, keys: Array, sweep: int, out: Array) -> bool:
    """Draw b given the filled components' roots, then roots for empty ones from the prior with no floor.

    Returns whether all of them are above the floor.
    """
    width = filled.shape[2]
    stream = zeros((4,), uint64(0))
    random.open_stream(stream, keys[0], 0, sweep, random.FOR_BIRTHS)
    for c in range(filled.shape[1]):
        for j in range(width):
            unit = 1 / math.sqrt(2 * _variance_scale(filled, c, j, spread, stream, len(keys) > 0))
            for k in range(len(out)):
                square = random.chi_squared(stream, spread[DEGREES, c, j] - (width - 1 - j)) + _LEAST_GAMMA
                if square * unit * unit * spread[FLOOR, c, j] > 1:
                    return False
                for i in range(width):
                    entry = random.normal(stream) if i > j else math.sqrt(square) if i == j else 0.0
                    out[k, c, i, j] = entry * unit
    return True


@helper
def _update_precisions(
    precision_cholesky: Array,
    sums: Array,
    features: int,
    spread: Array,
    steps: Array,
    rows: Array,
    scale: Array,
    factor: Array,
    stream: Array,
    drawing: bool,
) -> None:
    """Covariances given the means about which `sums` were taken."""
    owners, blocks, width = precision_cholesky.shape[:3]
    sharing = features // width // blocks  # How many features have each variance.
    for c in range(blocks):
        for j in range(width):
            scale[j] = _variance_scale(precision_cholesky, c, j, spread, stream, drawing)
        for owner in range(owners):
            degrees = spread[DEGREES, c, 0]
            for i in range(width):
                for j in range(i + 1):
                    factor[i, j] = 2 * scale[i] if i == j else 0.0
            # Pool over the components and the blocks that share this root.
            for k in range(owner, owner + len(sums) // owners):
                for block in range(c, c + sharing):
                    degrees += sums[k, COUNT]
                    for i in range(width):
                        for j in range(i + 1):
                            second = sums[k, FIRST + features + (block * width + i) * width + j]
                            factor[i, j] += abs(second) * _RIDGE if i == j else second
            linalg.cholesky(factor)
            # Bartlett's decomposition: W is a triangle of independent draws over the factor.
            for i in range(width):
                line = precision_cholesky[owner, c, i]
                scatter = factor[i, i] * factor[i, i]
                bound = scatter / spread[FLOOR, c, i]
                for j in range(i):
                    line[j] = random.normal(stream) if drawing else 0.0
                if drawing:
                    shape = (degrees - (width - 1 - i)) / 2
                    square = 2 * random.bounded_gamma(stream, shape, bound / 2) + _LEAST_GAMMA
                else:
                    shape = degrees / 2
                    square = degrees if degrees < bound else bound
                if len(steps):
                    first = c * width + i
                    own_steps = steps[first : first + sharing]
                    for place in range(sharing):
                        rows[place] = 0.0
                        for k in range(owner, owner + len(sums) // owners):
                            rows[place] += sums[k, COUNT] - sums[k, sums.shape[1] - features + first + place]
                    precision = square / scatter
                    if drawing:
                        precision = rounding.move_precision(
                            line[i] * line[i],
                            precision,
                            shape,
                            scatter / 2,
                            bound / scatter,
                            rows,
                            own_steps,
                            stream,
                        )
                    else:
                        precision = rounding.best_precision(precision, shape, scatter / 2, rows, own_steps)
                    square = precision * scatter
                line[i] = math.sqrt(square)
                linalg.divide_line(line, factor, i)


@helper
def _mean_shift(
    mean: Array,
    precision_cholesky: Array,
    line: Array,
    location: Array,
    factor: Array,
    stream: Array,
    drawing: bool,
    shift: Array,
) -> None:
    """How far one component's mean moves, given its covariance."""
    width = precision_cholesky.shape[1]
    count = line[COUNT]
    per_row = 1 / count if count > 0 else 0.0
    for block in range(len(mean) // width):
        c = block % precision_cholesky.shape[0]
        start = block * width
        for i in range(width):
            for j in range(i + 1):
                factor[i, j] = location[PRECISION, start + i] if i == j else 0.0
            for m in range(i, width):
                weight = count * precision_cholesky[c, m, i]
                for j in range(i + 1):
                    factor[i, j] += weight * precision_cholesky[c, m, j]
        linalg.cholesky(factor)
        # Solve for the prior's pull away from the rows' average, which is small and well scaled.
        for i in range(width):
            average = mean[start + i] + line[FIRST + start + i] * per_row
            pull = location[PRECISION, start + i] * (location[MEAN, start + i] - average)
            for j in range(i):
                pull -= factor[i, j] * shift[start + j]
            shift[start + i] = pull / factor[i, i]
        if drawing:
            for i in range(width):
                shift[start + i] += random.normal(stream)
        linalg.divide_line(shift[start:], factor, width - 1)
        for i in range(width):
            shift[start + i] += line[FIRST + start + i] * per_row


@helper
def _coarseness(mean: Array, precision_cholesky: Array) -> float:
    """By how many standard deviations a unit relative error in a typical row can move it."""
    worst = 0.0
    width = precision_cholesky.shape[1]
    for feature in range(len(mean)):
        block = feature // width
        i = feature % width
        c = block % precision_cholesky.shape[0]
        reach = 0.0
        for j in range(i + 1):
            reach += abs(precision_cholesky[c, i, j]) * (
                abs(mean[block * width + j]) + 1 / precision_cholesky[c, j, j]
            )
        if reach > worst:
            worst = reach
    return worst


@kernel
def update(
    log_weights: Array,
    means: Array,
    precision_cholesky: Array,
    sums: Array,
    concentration: float,
    location: Array,
    spread: Array,
    steps: Array,
    keys: Array,
    sweep: int,
) -> float:
    """Update every chain in place: a draw if there are keys, an estimate if not.

    Returns the greatest coarseness among components that hold rows. An estimate leaves `sums`
    restated about the new means.
    """
    chains, components, features = means.shape
    width = precision_cholesky.shape[4]
    drawing = len(keys) > 0
    stream = zeros((4,), uint64(0))
    factor = zeros((width, width), means)
    shift = zeros((features,), means)
    rows = zeros((features,), means)
    worst = 0.0
    for chain in range(chains):
        if drawing:
            random.open_stream(stream, keys[chain], 0, sweep, random.FOR_PARAMETERS)
        _update_weights(log_weights[chain], sums[chain], concentration, stream, drawing)
        if drawing:
            _update_precisions(
                precision_cholesky[chain],
                sums[chain],
                features,
                spread,
                steps,
                rows,
                shift,
                factor,
                stream,
                drawing,
            )
        for k in range(components):
            cholesky = precision_cholesky[chain, k % precision_cholesky.shape[1]]
            _mean_shift(means[chain, k], cholesky, sums[chain, k], location, factor, stream, drawing, shift)
            for i in range(features):
                means[chain, k, i] += shift[i]
            if not drawing:
                recentre(sums[chain, k], shift, width)
        if not drawing:
            _update_precisions(
                precision_cholesky[chain],
                sums[chain],
                features,
                spread,
                steps,
                rows,
                shift,
                factor,
                stream,
                drawing,
            )
        for k in range(components):
            coarseness = _coarseness(
                means[chain, k], precision_cholesky[chain, k % precision_cholesky.shape[1]]
            )
            if sums[chain, k, COUNT] >= 0.5 and coarseness > worst:
                worst = coarseness
    return worst
