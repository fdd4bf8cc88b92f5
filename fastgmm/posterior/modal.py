"""Where K is unknown, picks the draws whose components can be compared."""

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.posterior.draws import Draws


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
    chains, draws = modal_places(whole)
    labels = np.nonzero(whole.occupied[chains, draws])[2].reshape(*chains.shape, -1)
    index = (chains[..., None], draws[..., None], labels)
    weights = whole.weights[index]
    return Draws(
        weights=weights / weights.sum(axis=2, keepdims=True),
        means=whole.means[index],
        blocks=whole.blocks[chains, draws] if whole.tied else whole.blocks[index],
        counts=whole.counts[index],
        log_likelihood=whole.log_likelihood[chains, draws],
        sizes=np.full(chains.shape, float(labels.shape[2])),
        level_weights=whole.level_weights[index],
        outlier_weights=whole.outlier_weights[chains, draws],
        tied=whole.tied,
    ).copy()
