"""The peaks of a mixture's density, and the passes between them. All heights are log densities."""

from typing import NamedTuple

import numpy as np

from fastgmm.clustering.overlap import Density
from fastgmm.core.arrays import Array, diagonals
from fastgmm.kernels.linalg import precision_cholesky_of

_NEIGHBOURS = 12  # Of each component. The pass to one further off is too low to matter, and is estimated.
_STEPS = np.linspace(0, 1, 33)  # Along a ridgeline.
# In sds of either component. Those steps could miss the bottom of a wider valley, so it too is estimated.
_WIDEST_HALF_GAP = 6.0


class Landscape(NamedTuple):
    peaks: Array  # (K,): the height at each component's mean.
    passes: Array  # (K, K): the lowest height on the way from one mean to another.
    shares: Array  # (K, K): each component's share of the density at the first's mean.
    sds_to: Array  # (K, K): how far the second's mean is from the first's, in the first's sds.
    log_widths: Array  # (K,): the mean log sd along each component's axes.

    @property
    def depths(self) -> Array:
        """(K, K): how far the pass lies below the lower of the two peaks."""
        return np.minimum.outer(self.peaks, self.peaks) - self.passes


def _whitened(cholesky: Array, offsets: Array) -> Array:
    """Offsets shaped (rows, D), under one covariance's W."""
    return np.einsum("cij,ncj->nci", cholesky, offsets.reshape(len(offsets), len(cholesky), -1))


def _ridgeline(precisions: Array, means: Array) -> Array:
    """Points of the curve that holds every mode and saddle of two Gaussians (Ray and Lindsay 2005).

    Even steps in the blend of the two precisions all land by the narrower component. So a second set is
    weighted by the precisions along the gap, which makes it even in distance.
    """
    gap = (means[1] - means[0]).reshape(precisions.shape[1], -1, 1)
    stiffness = (gap.swapaxes(1, 2) @ precisions @ gap).sum(axis=(1, 2, 3)) + 1e-300
    evened = _STEPS / stiffness[1] / (_STEPS / stiffness[1] + (1 - _STEPS) / stiffness[0])
    shares = np.r_[_STEPS, evened]
    blend = np.stack([1 - shares, shares], axis=1)
    pulls = shares[:, None, None, None] * (precisions[1] @ gap)
    offsets = np.linalg.solve(np.einsum("sk,kcij->scij", blend, precisions), pulls)
    return means[0] + offsets.reshape(len(shares), -1)


def survey_landscape(density: Density) -> Landscape:
    _, means, blocks = density.mixture
    components, features = means.shape
    width = blocks.shape[-1]
    blocks = np.broadcast_to(blocks, (components, features // width, width, width))
    cholesky = precision_cholesky_of(blocks)
    precisions = cholesky.swapaxes(-1, -2) @ cholesky
    peaks = density.log_prob(means)

    offsets = [_whitened(cholesky[k], means - means[k]) for k in range(components)]
    sds_to = np.sqrt(np.square(offsets).sum(axis=(2, 3)))
    # On the straight line between two means, one point is as many sds from either.
    half_gaps = sds_to * sds_to.T / np.maximum(sds_to + sds_to.T, 1e-300)
    passes = np.minimum.outer(peaks, peaks) - half_gaps**2 / 2

    is_near = half_gaps.argsort(axis=1).argsort(axis=1) <= _NEIGHBOURS
    pairs = np.argwhere(np.triu((is_near | is_near.T) & (half_gaps < _WIDEST_HALF_GAP), 1))
    if len(pairs):
        points = np.concatenate([_ridgeline(precisions[pair], means[pair]) for pair in pairs])
        lowest = density.log_prob(points).reshape(len(pairs), -1).min(axis=1)
        passes[pairs[:, 0], pairs[:, 1]] = passes[pairs[:, 1], pairs[:, 0]] = lowest

    return Landscape(
        peaks=peaks,
        passes=passes,
        shares=density.memberships(means),
        sds_to=sds_to,
        log_widths=-np.log(diagonals(cholesky)).mean((1, 2)),
    )
