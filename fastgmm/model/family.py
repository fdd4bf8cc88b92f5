"""The covariance families. Each says only which blocks a covariance has, and who shares them."""

from dataclasses import dataclass

import numpy as np

from fastgmm.data.units import Units
from fastgmm.errors import check_choice
from fastgmm.kernels.layout import Array, Parameters
from fastgmm.kernels.linalg import invert_choleskys


@dataclass(frozen=True)
class Family:
    name: str
    triangular: bool
    tied_across_components: bool = False
    tied_across_features: bool = False

    def block_shape(self, components: int, features: int) -> tuple[int, int, int, int]:
        """The shape of one mixture's blocks, as in `kernels.layout`."""
        width = features if self.triangular else 1
        blocks = 1 if self.tied_across_features else features // width
        return 1 if self.tied_across_components else components, blocks, width, width

    def public_shape(self, components: int, features: int) -> tuple[int, ...]:
        """The shape that scikit-learn gives the same numbers."""
        owners = () if self.tied_across_components else (components,)
        rank = 2 if self.triangular else 0 if self.tied_across_features else 1
        return (*owners, *(features,) * rank)

    def pool(self, counts: Array, second: Array) -> tuple[Array, Array]:
        """Observations and scatter per block, from counts (..., K) and second moments."""
        observations = np.broadcast_to(counts[..., None], second.shape[:-2])
        if self.tied_across_components:
            observations = observations.sum(-2, keepdims=True)
            second = second.sum(-4, keepdims=True)
        if self.tied_across_features:
            observations = observations.sum(-1, keepdims=True)
            second = second.sum(-3, keepdims=True)
        return observations, second

    def select(self, parameters: Parameters, components: Array | list[int]) -> Parameters:
        """Chosen components of each mixture, with the weights that they had."""
        log_weights, means, precision_cholesky = parameters
        if not self.tied_across_components:
            precision_cholesky = precision_cholesky[:, components]
        return Parameters(log_weights[:, components], means[:, components], precision_cholesky).copy()

    def join(self, first: Parameters, second: Parameters) -> Parameters:
        """The components of both, with the weights that they had."""
        log_weights, means, precision_cholesky = (
            np.concatenate(pair, axis=1) for pair in zip(first, second, strict=True)
        )
        return Parameters(
            log_weights,
            means,
            first.precision_cholesky if self.tied_across_components else precision_cholesky,
        ).copy()


FAMILIES = {
    family.name: family
    for family in (
        Family("full", triangular=True),
        Family("diag", triangular=False),
        Family("spherical", triangular=False, tied_across_features=True),
        Family("tied", triangular=True, tied_across_components=True),
    )
}


def family_named(name: str) -> Family:
    return FAMILIES[check_choice("covariance", name, FAMILIES)]


def diagonals(blocks: Array) -> Array:
    """A view of each block's diagonal, shaped (..., blocks, width)."""
    return np.einsum("...ii->...i", blocks)


def variances_of(blocks: Array, components: int, features: int) -> Array:
    """Each component's variances, shaped (..., K, D)."""
    variances = diagonals(blocks).reshape(*blocks.shape[:-3], -1)
    return np.broadcast_to(variances, (*blocks.shape[:-4], components, features))


def precision_cholesky_of(covariances: Array) -> Array:
    """W for each block of covariance."""
    stack = np.array(covariances, np.float64, order="C").reshape(-1, *covariances.shape[-2:])
    precision_cholesky = np.empty_like(stack)
    invert_choleskys(stack, precision_cholesky)
    return precision_cholesky.reshape(covariances.shape)


def standardised(weights: Array, means: Array, blocks: Array, units: Units) -> Parameters:
    """A batch of mixtures in the user's units, as kernels take them."""
    scale = units.scale.reshape(-1, blocks.shape[-1])[: blocks.shape[-3]]
    precision_cholesky = precision_cholesky_of(blocks / (scale[:, :, None] * scale[:, None, :]))
    with np.errstate(divide="ignore"):
        return Parameters(np.log(weights), (means - units.centre) / units.scale, precision_cholesky).copy()


def units_of(weights: Array, means: Array, blocks: Array) -> Units:
    """Units in which the heaviest component of a batch's first mixture is near a standard normal."""
    heaviest = weights[0].argmax()
    variances = variances_of(blocks[0], *means.shape[1:])
    return Units(means[0, heaviest].copy(), np.sqrt(variances[heaviest]))


def coarseness_of(parameters: Parameters) -> Array:
    """For each component, by how many standard deviations a unit relative error can move a typical row."""
    _, means, precision_cholesky = parameters
    reach = np.abs(means).reshape(*means.shape[:2], -1, precision_cholesky.shape[-1]) + 1 / diagonals(
        precision_cholesky
    )
    return (np.abs(precision_cholesky) @ reach[..., None]).max((0, 2, 3, 4))
