"""The prior on each component's mean and covariance, in standardised units."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from fastgmm.core.arrays import Array
from fastgmm.model.components.mean_prior import MeanPrior


def log_multigamma(value: Array, width: int) -> Array:
    terms = gammaln(value[..., None] - np.arange(width) / 2)
    return terms.sum(-1) + width * (width - 1) / 4 * np.log(np.pi)


@dataclass(frozen=True)
class ComponentPrior:
    """Each block's precision is Wishart, with the inverse scale 2 diag(b).

    `scale_shape`, `scale_rate` and `floor` are shaped (blocks, width).
    """

    means: MeanPrior
    degrees: Array  # (blocks,)
    # b ~ Gamma(scale_shape, scale_rate), shared by all components. Where the shape is 0, b is the rate
    # itself.
    scale_shape: Array
    scale_rate: Array
    floor: Array  # The least variance, given the earlier features of the block.
    steps: Array  # As in `Terms`. They are part of the likelihood, but they act on the covariances alone.

    def scale_terms(self, precision_cholesky: Array) -> tuple[Array, Array]:
        """The part of the log prior that involves b, and b's conditional mean.

        A learnt b is integrated out. The gradient of the first in W is -2 W diag(b).
        """
        shape = self.scale_shape
        rate = self.scale_rate
        learnt = shape > 0
        power = precision_cholesky.shape[1] * self.degrees[:, None] / 2
        precision = np.einsum("nkcij,nkcij->ncj", precision_cholesky, precision_cholesky)

        normaliser = gammaln(shape + power) - gammaln(np.where(learnt, shape, 1)) + shape * np.log(rate)
        if_learnt = normaliser - (shape + power) * np.log(rate + precision)
        if_fixed = power * np.log(rate) - rate * precision
        mean_scale = np.where(learnt, (shape + power) / (rate + precision), rate)
        return np.where(learnt, if_learnt, if_fixed).sum((1, 2)), mean_scale
