"""The covariance families. Each says only which blocks a covariance has, and who shares them."""

from dataclasses import dataclass

import numpy as np

from fastgmm.core.arrays import Array, diagonals
from fastgmm.core.parameters import Parameters
from fastgmm.data.units import Units
from fastgmm.kernels.linalg import precision_cholesky_of


@dataclass(frozen=True)
class Family:
    name: str
    correlated: bool  # One block of width D, not D blocks of width 1.
    tied: bool = False  # All components share one covariance.
    one_variance: bool = False  # All features share one variance.

    def block_shape(self, components: int, features: int) -> tuple[int, int, int, int]:
        """The shape of one mixture's covariances: (components, blocks, width, width), with 1 where shared."""
        width = features if self.correlated else 1
        blocks = 1 if self.one_variance else features // width
        return (1 if self.tied else components), blocks, width, width

    def public_axes(self) -> tuple[str, ...]:
        """The axes that scikit-learn gives the same numbers."""
        by_component = () if self.tied else ("component",)
        if self.correlated:
            return (*by_component, "feature", "feature_2")
        return by_component if self.one_variance else (*by_component, "feature")

    def public_shape(self, components: int, features: int) -> tuple[int, ...]:
        return tuple(components if axis == "component" else features for axis in self.public_axes())

    def free_entries(self, components: int, features: int) -> int:
        """How many numbers one mixture's covariances hold."""
        matrices, blocks, width, _ = self.block_shape(components, features)
        return matrices * blocks * width * (width + 1) // 2

    def pool(self, by_block: Array) -> Array:
        """Add up values shaped (..., K, blocks, width, width) over all that share a covariance."""
        if self.tied:
            by_block = by_block.sum(-4, keepdims=True)
        if self.one_variance:
            by_block = by_block.sum(-3, keepdims=True)
        return by_block

    def pool_counts(self, counts: Array, features: int) -> Array:
        """From rows in each component, (..., K), to the observations behind each block of covariance."""
        blocks = 1 if self.correlated else features
        return self.pool(np.broadcast_to(counts[..., None, None, None], (*counts.shape, blocks, 1, 1)))[
            ..., 0, 0
        ]

    def standardised(self, weights: Array, means: Array, blocks: Array, units: Units) -> Parameters:
        """A batch of mixtures with covariances in blocks, as kernels take them."""
        scale = units.scale.reshape(-1, blocks.shape[-1])[: blocks.shape[-3]]
        cholesky = precision_cholesky_of(blocks / (scale[:, :, None] * scale[:, None, :]))
        with np.errstate(divide="ignore"):
            log_weights = np.log(weights)
        return Parameters(log_weights, (means - units.centre) / units.scale, cholesky, self.tied).copy()


FULL = Family("full", correlated=True)
DIAGONAL = Family("diag", correlated=False)
SPHERICAL = Family("spherical", correlated=False, one_variance=True)
TIED = Family("tied", correlated=True, tied=True)


def variances_of(blocks: Array, components: int, features: int) -> Array:
    """Each component's variances, shaped (..., K, D)."""
    variances = diagonals(blocks).reshape(*blocks.shape[:-3], -1)
    return np.broadcast_to(variances, (*blocks.shape[:-4], components, features))


def each_block(blocks: Array, components: int) -> Array:
    """A read-only view of the covariances with an entry for every component, even if they share one."""
    return np.broadcast_to(blocks, (*blocks.shape[:-4], components, *blocks.shape[-3:]))
