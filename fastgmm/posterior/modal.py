"""Where K is unknown, picks the draws whose components can be compared."""

import numpy as np

from fastgmm.kernels.layout import Array
from fastgmm.posterior.trace import Draws


def modal_places(whole: Draws) -> tuple[Array, Array]:
    """The chain and place of the draws that have the most probable number of clusters.

    Chains hold different numbers of them, so they are joined in order and cut into equal pieces.
    """
    clusters = whole.n_clusters
    places = np.flatnonzero(clusters == np.bincount(clusters.ravel()).argmax())
    pieces = min(len(clusters), len(places))
    chains, draws = np.divmod(places[: len(places) // pieces * pieces].reshape(pieces, -1), clusters.shape[1])
    return chains, draws


def modal_draws(whole: Draws) -> Draws:
    """A copy of those draws, without their empty components."""
    index = modal_places(whole)
    filled = whole.counts[index] >= 0.5
    labels = np.nonzero(filled)[2].reshape(*filled.shape[:2], -1)
    weights, means, blocks, counts = (
        part[index[0][..., None], index[1][..., None], labels] if part.shape[2] > 1 else part[index]
        for part in whole[:4]
    )
    sizes = np.full(labels.shape[:2], float(labels.shape[2]))
    weights /= weights.sum(axis=2, keepdims=True)
    return Draws(weights, means, blocks, counts, whole.log_likelihood[index], sizes).copy()
