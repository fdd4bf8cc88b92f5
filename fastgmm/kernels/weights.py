"""Updates Dirichlet weights from a pass's counts."""

import math

from fastgmm.kernels import random
from fastgmm.kernels.jit import kernel
from fastgmm.kernels.layout import COUNT, Array


@kernel
def update_weights(
    log_weights: Array, sums: Array, concentration: float, drawing: bool, streams: Array
) -> None:
    """In place, for every chain: a draw from their conditional if `drawing`, and its mean if not."""
    chains, components = log_weights.shape
    for chain in range(chains):
        own = log_weights[chain]
        top = -math.inf
        for k in range(components):
            shape = concentration + sums[chain, k, COUNT]
            own[k] = random.log_gamma(streams[chain], shape) if drawing else math.log(shape)
            top = max(top, own[k])
        mass = 0.0
        for k in range(components):
            mass += math.exp(own[k] - top)
        normaliser = top + math.log(mass)
        for k in range(components):
            own[k] -= normaliser
