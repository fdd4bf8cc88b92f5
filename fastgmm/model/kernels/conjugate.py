"""Updates means and covariances from a pass's sums: a Gibbs draw, or the M step of EM.

`model.components.prior.ComponentPrior` describes the prior's arrays.
"""

import math
from typing import NamedTuple

from fastgmm.core.arrays import Array
from fastgmm.core.sums import COUNT, FIRST, HALF_A_ROW, SCALE
from fastgmm.kernels import linalg, random, rounding
from fastgmm.kernels.jit import helper, kernel
from fastgmm.kernels.linalg import cholesky_of
from fastgmm.kernels.recentring import recentre
from fastgmm.kernels.scratch import zeros

# Keeps a covariance factorisable in float64 when a component's rows lie in a plane.
_RIDGE = 1 + 1e-12
# A tiny shape would otherwise give an empty component an infinite variance.
_LEAST_GAMMA = 1e-60


class WishartPrior(NamedTuple):
    degrees: Array
    scale_shape: Array
    scale_rate: Array
    floor: Array


class NormalParts(NamedTuple):
    log_weights: Array
    centres: Array
    precisions: Array


class Scratch(NamedTuple):
    factor: Array  # A block's matrix, and then its Cholesky factor.
    variance_scale: Array  # b, for each feature of a block.
    observed: Array  # How many rows have each of the features that share a variance.
    shift: Array  # How far a mean moves.
    # Of the part of its prior that each feature of a mean takes.
    prior_mean: Array
    prior_precision: Array


@helper
def _variance_scale(
    precision_cholesky: Array, block: int, j: int, prior: WishartPrior, drawing: bool, stream: Array
) -> float:
    """The scale b for feature j of a block, given the precisions: a draw, or its mean."""
    rate = prior.scale_rate[block, j]
    if prior.scale_shape[block, j] == 0:
        return rate
    for k in range(len(precision_cholesky)):
        for i in range(j, precision_cholesky.shape[2]):
            rate += precision_cholesky[k, block, i, j] * precision_cholesky[k, block, i, j]
    shape = prior.scale_shape[block, j] + len(precision_cholesky) * prior.degrees[block] / 2
    if drawing:
        return (random.bounded_gamma(stream, shape, math.inf) + _LEAST_GAMMA) / rate
    return shape / rate


@kernel
def variance_scales(
    precision_cholesky: Array,
    degrees: Array,
    scale_shape: Array,
    scale_rate: Array,
    floor: Array,
    drawing: bool,
    stream: Array,
) -> Array:
    """All of one mixture's b. Given them, components that share no covariance are independent."""
    prior = WishartPrior(degrees, scale_shape, scale_rate, floor)
    scales = zeros(scale_rate.shape, scale_rate)
    for block in range(len(scales)):
        for j in range(scales.shape[1]):
            scales[block, j] = _variance_scale(precision_cholesky, block, j, prior, drawing, stream)
    return scales


@kernel
def propose_precisions(
    filled: Array,
    degrees: Array,
    scale_shape: Array,
    scale_rate: Array,
    floor: Array,
    stream: Array,
    out: Array,
) -> bool:
    """Draw b given the filled components' W, and then W for empty ones from the prior with no floor.

    Returns whether all of them are above the floor.
    """
    prior = WishartPrior(degrees, scale_shape, scale_rate, floor)
    _, blocks, width, _ = filled.shape
    for block in range(blocks):
        for j in range(width):
            unit = 1 / math.sqrt(2 * _variance_scale(filled, block, j, prior, True, stream))
            for k in range(len(out)):
                square = random.chi_squared(stream, degrees[block] - (width - 1 - j)) + _LEAST_GAMMA
                if square * unit * unit * floor[block, j] > 1:
                    return False
                for i in range(j):
                    out[k, block, i, j] = 0.0
                out[k, block, j, j] = math.sqrt(square) * unit
                for i in range(j + 1, width):
                    out[k, block, i, j] = random.normal(stream) * unit
    return True


@helper
def _pool_scatter(
    sharers: Array, features: int, first_block: int, n_blocks: int, degrees: float, scratch: Scratch
) -> float:
    """Put the posterior's inverse scale in `scratch.factor`, and return its degrees of freedom.

    It pools the sums of the components in `sharers`, over the blocks that share one covariance.
    """
    factor = scratch.factor
    width = len(factor)
    for i in range(width):
        for j in range(i + 1):
            factor[i, j] = 2 * scratch.variance_scale[i] if i == j else 0.0
    for k in range(len(sharers)):
        for block in range(first_block, first_block + n_blocks):
            degrees += sharers[k, COUNT]
            for i in range(width):
                for j in range(i + 1):
                    second = sharers[k, FIRST + features + (block * width + i) * width + j]
                    factor[i, j] += abs(second) * _RIDGE if i == j else second
    return degrees


@helper
def _count_observed(sharers: Array, features: int, first_feature: int, n_features: int, out: Array) -> None:
    gaps = sharers.shape[1] - features + first_feature
    for place in range(n_features):
        out[place] = 0.0
        for k in range(len(sharers)):
            out[place] += sharers[k, COUNT] - sharers[k, gaps + place]


@helper
def _update_precisions(
    precision_cholesky: Array,
    sums: Array,
    prior: WishartPrior,
    steps: Array,
    drawing: bool,
    stream: Array,
    scratch: Scratch,
) -> None:
    """One mixture's covariances, given the means about which `sums` were taken."""
    matrices, blocks, width, _ = precision_cholesky.shape
    features = len(scratch.shift)
    components_each = len(sums) // matrices  # That share each covariance.
    blocks_each = features // width // blocks
    factor = scratch.factor
    for block in range(blocks):
        for j in range(width):
            scratch.variance_scale[j] = _variance_scale(precision_cholesky, block, j, prior, drawing, stream)
        for matrix in range(matrices):
            # Either one matrix serves all components, or each has its own.
            sharers = sums[matrix : matrix + components_each]
            degrees = _pool_scatter(sharers, features, block, blocks_each, prior.degrees[block], scratch)
            linalg.cholesky(factor)
            # Bartlett's decomposition: W is a triangle of independent draws, divided by the factor.
            for i in range(width):
                row = precision_cholesky[matrix, block, i]
                scatter = factor[i, i] * factor[i, i]
                bound = scatter / prior.floor[block, i]
                for j in range(i):
                    row[j] = random.normal(stream) if drawing else 0.0
                if drawing:
                    shape = (degrees - (width - 1 - i)) / 2
                    square = 2 * random.bounded_gamma(stream, shape, bound / 2) + _LEAST_GAMMA
                else:
                    shape = degrees / 2
                    square = degrees if degrees < bound else bound
                if len(steps):
                    # A rounded column's grid mass tilts the distribution of this entry alone.
                    feature = block * width + i
                    own_steps = steps[feature : feature + blocks_each]
                    rows = scratch.observed
                    _count_observed(sharers, features, feature, blocks_each, rows)
                    plain = square / scatter
                    if drawing:
                        current = row[i] * row[i]
                        most = bound / scatter
                        tilted = rounding.move_precision(
                            current, plain, shape, scatter / 2, most, rows, own_steps, stream
                        )
                    else:
                        tilted = rounding.best_precision(plain, shape, scatter / 2, rows, own_steps)
                    square = tilted * scatter
                row[i] = math.sqrt(square)
                linalg.divide_line(row, factor, i)


@helper
def _choose_parts(
    mean: Array, sums: Array, parts: NormalParts, drawing: bool, stream: Array, scratch: Scratch
) -> None:
    """Pick the part of the prior for each feature of one mean: a draw, or the likeliest for its rows.

    An empty component's part and mean are drawn together, since its present mean may be only a placeholder.
    """
    for i in range(len(mean)):
        chosen = 0
        top = -math.inf
        for part in range(len(parts.centres) if len(parts.centres) > 1 else 0):
            score = parts.log_weights[part, i]
            if sums[SCALE] > 0:
                value = mean[i] if drawing else mean[i] + sums[FIRST + i] / sums[SCALE]
                precision = parts.precisions[part, i]
                score += (math.log(precision) - precision * (value - parts.centres[part, i]) ** 2) / 2
            if drawing:
                score -= math.log(-math.log(random.uniform_pair(stream)[0]))  # Gumbel's trick.
            if score > top:
                chosen = part
                top = score
        scratch.prior_mean[i] = parts.centres[chosen, i]
        scratch.prior_precision[i] = parts.precisions[chosen, i]


@helper
def _find_shift(
    mean: Array,
    precision_cholesky: Array,
    k: int,
    sums: Array,
    drawing: bool,
    stream: Array,
    scratch: Scratch,
) -> None:
    """Put in `scratch.shift` how far component k's mean moves, given its covariance and its `sums`."""
    factor = scratch.factor
    shift = scratch.shift
    prior_mean = scratch.prior_mean
    prior_precision = scratch.prior_precision
    width = len(factor)
    per_row = 1 / sums[SCALE] if sums[SCALE] > 0 else 0.0
    for block in range(len(mean) // width):
        cholesky = cholesky_of(precision_cholesky, k, block)
        start = block * width
        # The posterior's precision is the prior's plus that of the rows.
        for i in range(width):
            for j in range(i + 1):
                factor[i, j] = prior_precision[start + i] if i == j else 0.0
            for m in range(i, width):
                linalg.add_multiple(factor[i], sums[SCALE] * cholesky[m, i], cholesky[m], 0, i + 1)
        linalg.cholesky(factor)
        # Solve for the prior's pull away from the rows' average, which is small and well scaled.
        for i in range(width):
            average = mean[start + i] + sums[FIRST + start + i] * per_row
            pull = prior_precision[start + i] * (prior_mean[start + i] - average)
            for j in range(i):
                pull -= factor[i, j] * shift[start + j]
            shift[start + i] = pull / factor[i, i]
        if drawing:
            for i in range(width):
                shift[start + i] += random.normal(stream)
        linalg.divide_line(shift[start:], factor, width - 1)
        for i in range(width):
            shift[start + i] += sums[FIRST + start + i] * per_row


@helper
def _coarseness(mean: Array, precision_cholesky: Array, k: int) -> float:
    """As `Parameters.coarseness`, for one component, without the cost of NumPy in every sweep."""
    worst = 0.0
    width = precision_cholesky.shape[3]
    for feature in range(len(mean)):
        block = feature // width
        i = feature % width
        cholesky = cholesky_of(precision_cholesky, k, block)
        reach = 0.0
        for j in range(i + 1):
            reach += abs(cholesky[i, j]) * (abs(mean[block * width + j]) + 1 / cholesky[j, j])
        if reach > worst:
            worst = reach
    return worst


@kernel
def update_components(
    means: Array,
    precision_cholesky: Array,
    sums: Array,
    part_log_weights: Array,
    part_centres: Array,
    part_precisions: Array,
    degrees: Array,
    scale_shape: Array,
    scale_rate: Array,
    floor: Array,
    steps: Array,
    drawing: bool,
    streams: Array,
) -> float:
    """Update every chain in place. Returns the greatest coarseness among the components that hold rows.

    A draw takes covariances given the means, and then means given the new covariances. An estimate takes
    means first, and leaves `sums` restated about them.
    """
    chains, components, features = means.shape
    width = precision_cholesky.shape[4]
    prior = WishartPrior(degrees, scale_shape, scale_rate, floor)
    scratch = Scratch(
        factor=zeros((width, width), means),
        variance_scale=zeros((width,), means),
        observed=zeros((features,), means),
        shift=zeros((features,), means),
        prior_mean=zeros((features,), means),
        prior_precision=zeros((features,), means),
    )
    parts = NormalParts(part_log_weights, part_centres, part_precisions)
    worst = 0.0
    for chain in range(chains):
        stream = streams[chain]
        cholesky = precision_cholesky[chain]
        if drawing:
            _update_precisions(cholesky, sums[chain], prior, steps, drawing, stream, scratch)
        for k in range(components):
            _choose_parts(means[chain, k], sums[chain, k], parts, drawing, stream, scratch)
            _find_shift(means[chain, k], cholesky, k, sums[chain, k], drawing, stream, scratch)
            for i in range(features):
                means[chain, k, i] += scratch.shift[i]
            if not drawing:
                recentre(sums[chain, k], scratch.shift, width)
        if not drawing:
            _update_precisions(cholesky, sums[chain], prior, steps, drawing, stream, scratch)
        for k in range(components):
            coarseness = _coarseness(means[chain, k], cholesky, k)
            if sums[chain, k, COUNT] >= HALF_A_ROW and coarseness > worst:
                worst = coarseness
    return worst


@kernel
def update_some_chains(
    means: Array,
    precision_cholesky: Array,
    sums: Array,
    prior: tuple[Array, ...],
    drawing: bool,
    streams: Array,
    coarseness: Array,
    start: int,
    stop: int,
) -> None:
    """`update_components` for the chains from `start` to `stop`. Its result goes to `coarseness[start]`."""
    own = slice(start, stop)
    arguments = (means[own], precision_cholesky[own], sums[own], *prior, drawing, streams[own])
    coarseness[start] = update_components(*arguments)
