"""Kernels on kept draws: writing them in the user's units, and comparing them with a pivot."""

import math

from fastgmm.core.arrays import Array
from fastgmm.core.sums import COUNT, LOG_LIKELIHOOD, OUTLIERS
from fastgmm.kernels import linalg
from fastgmm.kernels.jit import kernel
from fastgmm.kernels.scratch import zeros


@kernel
def record(
    log_weights: Array,
    means: Array,
    precision_cholesky: Array,
    sums: Array,
    centre: Array,
    scale: Array,
    draw: int,
    kept_weights: Array,
    kept_means: Array,
    kept_covariances: Array,
    kept_counts: Array,
    kept_log_likelihood: Array,
    kept_sizes: Array,
) -> float:
    """Write every chain's state at place `draw` of arrays shaped (chain, draw, ...).

    Places for components past the last get no weight. Returns the first chain's log likelihood.
    """
    chains, components, features = means.shape
    width = precision_cholesky.shape[4]
    factor = zeros((width, width), means)
    log_volume = 0.0
    for i in range(features):
        log_volume += math.log(scale[i])
    for chain in range(chains):
        log_likelihood = 0.0
        size = 0
        for k in range(kept_means.shape[2]):
            kept_counts[chain, draw, k] = 0.0
            kept_weights[chain, draw, k] = 0.0
            # Spare places repeat the components, so that every mean is finite.
            for i in range(features):
                kept_means[chain, draw, k, i] = centre[i] + scale[i] * means[chain, k % components, i]
        for k in range(components):
            rows = sums[chain, k, COUNT] + sums[chain, k, OUTLIERS]
            log_likelihood += sums[chain, k, LOG_LIKELIHOOD] - rows * log_volume
            kept_counts[chain, draw, k] = sums[chain, k, COUNT]
            kept_weights[chain, draw, k] = math.exp(log_weights[chain, k])
            size += 1 if log_weights[chain, k] > -math.inf else 0
        kept_log_likelihood[chain, draw] = log_likelihood
        kept_sizes[chain, draw] = size
        for k in range(kept_covariances.shape[2]):
            for c in range(precision_cholesky.shape[2]):
                linalg.invert(linalg.cholesky_of(precision_cholesky[chain], k, c), factor)
                covariance = kept_covariances[chain, draw, k, c]
                for i in range(width):
                    for j in range(i + 1):
                        entry = linalg.dot(factor[i], factor[j], j + 1)
                        entry *= scale[c * width + i] * scale[c * width + j]
                        covariance[i, j] = covariance[j, i] = entry
    return kept_log_likelihood[0, draw]


@kernel
def matching_costs(
    weights: Array,
    means: Array,
    covariances: Array,
    constants: Array,
    centres: Array,
    precisions: Array,
    out: Array,
) -> None:
    """`out[draw, k, j]`: the loss from explaining the rows of a draw's k by the pivot's j.

    `constants` holds the pivot's log weights plus half the log determinants of its precisions.
    """
    draws, components, features = means.shape
    width = covariances.shape[4]
    offset = zeros((width,), means)
    for draw in range(draws):
        for k in range(components):
            for j in range(len(centres)):
                loss = 0.0
                for block in range(features // width):
                    c = block % covariances.shape[2]
                    owner = k % covariances.shape[1]
                    pivot_owner = j % precisions.shape[0]
                    for a in range(width):
                        offset[a] = means[draw, k, block * width + a] - centres[j, block * width + a]
                        for b in range(a + 1):
                            second = covariances[draw, owner, c, a, b] + offset[a] * offset[b]
                            loss += precisions[pivot_owner, c, a, b] * (second if b < a else second / 2)
                out[draw, k, j] = weights[draw, k] * (loss - constants[j])
