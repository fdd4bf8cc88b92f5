"""Updates Dirichlet weights from a pass's counts."""

import math

from fastgmm.core.arrays import Array
from fastgmm.core.sums import COUNT
from fastgmm.kernels import random
from fastgmm.kernels.jit import helper, kernel


@helper
def _update(log_weights: Array, counts: Array, concentration: float, drawing: bool, stream: Array) -> None:
    top = -math.inf
    for k in range(len(counts)):
        shape = concentration + counts[k]
        log_weights[k] = random.log_gamma(stream, shape) if drawing else math.log(shape)
        top = max(top, log_weights[k])
    mass = 0.0
    for k in range(len(counts)):
        mass += math.exp(log_weights[k] - top)
    normaliser = top + math.log(mass)
    for k in range(len(counts)):
        log_weights[k] -= normaliser


@kernel
def update_weights(
    log_weights: Array, sums: Array, concentration: float, drawing: bool, streams: Array
) -> None:
    """In place, for every chain: a draw from their conditional if `drawing`, and its mean if not."""
    for chain in range(len(log_weights)):
        _update(log_weights[chain], sums[chain, :, COUNT], concentration, drawing, streams[chain])


@kernel
def update_level_weights(
    log_weights: Array, counts: Array, concentration: float, drawing: bool, streams: Array
) -> None:
    """The same for each level of a study. Both arrays are shaped (chain, K, level)."""
    for chain in range(len(log_weights)):
        for level in range(counts.shape[2]):
            _update(
                log_weights[chain, :, level], counts[chain, :, level], concentration, drawing, streams[chain]
            )
