"""Chooses the model that describes the draft's clusters: its axes, its components and its covariances.

All values are the sample's, complete and feature-major.
"""

from collections.abc import Callable

import numpy as np

from fastgmm.clustering.gaussians import POOLED_ROWS, Moments
from fastgmm.clustering.joining import Stage, join_groups
from fastgmm.clustering.labels import group_of_each, n_groups, renumbered
from fastgmm.core.arrays import Array, diagonals
from fastgmm.kernels.dense import product
from fastgmm.model.components.prior import log_multigamma
from fastgmm.model.prior import BROAD_SHAPE, Prior

# Up to the first number of columns are always kept. So are up to the second, if there are so many rows for
# each parameter of so many components.
_FEW_COLUMNS = (10, 20)
_ROWS_PER_PARAMETER = 10
_FEW_COMPONENTS = 8
# A reduction keeps every axis along which the clusters' means have this variance, in that within clusters.
_SEPARATING = 0.1
_MOST_AXES = 20
# It is then filled up to one axis for each so many rows of a cluster, within these limits.
_ROWS_PER_AXIS = 20
_FILLED_AXES = (8, 16)
_FEWEST_ROWS = 10  # Of a component that is only part of a cluster, besides two for each feature.
_MEAN_SPREAD = 10  # The variance of a component's mean, in its own, before any row is seen.
# The components have at most about this many parameters, unless the clusters need more. It bounds the time.
_MOST_PARAMETERS = 3000
_STRENGTHS = 4.0 ** np.arange(3)  # Of the pull to a shared covariance, over the least.


def _parameters_each(features: int) -> float:
    return 1 + features * (features + 3) / 2


def keeps_columns(features: int, rows: int, n_clusters: int) -> bool:
    """The user's own columns are worth keeping: their gaps and ties are then modelled exactly."""
    parameters = max(n_clusters, _FEW_COMPONENTS) * _parameters_each(features)
    fewest, most = _FEW_COLUMNS
    return features <= fewest or (features <= most and rows >= _ROWS_PER_PARAMETER * parameters)


def separating_axes(scores: Array, clusters: Array, pieces: Array) -> Array:
    """Blends of the scores, one a line: those that part the clusters, and then those that part pieces."""
    axes, variances = Moments.of(scores, clusters).discriminants()
    count = min(int(np.count_nonzero(variances > _SEPARATING)), _MOST_AXES)
    # A cluster differs from its neighbours in shape too, so more axes help where there are rows to fix them.
    wanted = int(np.clip(len(clusters) // (_ROWS_PER_AXIS * n_groups(clusters)), *_FILLED_AXES))
    if count >= min(wanted, len(axes)):
        return axes[:count]
    others = axes[count:]
    blends, _ = Moments.of(product(others, scores), pieces).discriminants()
    extra = blends[: wanted - count] @ others
    return np.vstack([axes[:count], extra / np.linalg.norm(blends[: len(extra)], axis=1, keepdims=True)])


def _log_evidence(counts: Array, scatters: Array, scale: Array, degrees: float) -> Array:
    """Of rows with these scatters, under an inverse Wishart prior; less a constant for each row."""
    width = len(scale)
    after = np.asarray(degrees + counts)
    normalisers = log_multigamma(after / 2, width) - log_multigamma(np.array(degrees / 2), width)
    return (
        normalisers
        + (degrees * np.linalg.slogdet(scale)[1] - after * np.linalg.slogdet(scale + scatters)[1]) / 2
    )


def _pruned(
    moments: Moments, merges: list[tuple[int, int]], evidence: Callable[[Moments], float], price: float
) -> Array:
    """Each piece's component, in the pruning of the tree that has most evidence, less a price for each."""
    groups = moments.each
    best = [evidence(group) - price for group in groups]
    members = [[piece] for piece in range(len(groups))]
    component_of = np.arange(len(groups))
    for first, second in merges:
        groups[first] = groups[first].merged(groups[second])
        members[first] += members[second]
        apart = best[first] + best[second]
        best[first] = max(apart, evidence(groups[first]) - price)
        if best[first] > apart or apart == -np.inf:
            component_of[members[first]] = first
    return renumbered(component_of)


def choose_components(values: Array, pieces: Array, clusters: Array) -> Array:
    """Each row's component. A cluster is one Gaussian unless its pieces are plainly better described apart.

    The pieces are joined as usual, and that tree is pruned by the evidence of rows and labels together
    (Biernacki et al. 2000). Components that would only share one cloud gain nothing by that measure.
    """
    moments = Moments.of(values, pieces)
    features = len(values)
    degrees = features + 1 + features
    scale = features * moments.pooled

    def evidence(group: Moments) -> float:
        for_labels = group.counts * np.log(group.counts / len(pieces)) - np.log(len(pieces)) / 2
        for_mean = -features / 2 * np.log(_MEAN_SPREAD * group.counts)
        if group.counts < _FEWEST_ROWS + 2 * features:  # It would come and go with a few outlying rows.
            return -np.inf
        return float(_log_evidence(group.counts, group.scatters, scale, degrees) + for_labels + for_mean)

    cluster_of = group_of_each(pieces, clusters)
    tree = join_groups(values, pieces, [Stage.completing(cluster_of)])

    merges = tree.merges[: len(cluster_of) - n_groups(clusters)]
    most = max(_MOST_PARAMETERS / _parameters_each(features), n_groups(clusters))
    price = 0.0
    while n_groups(component_of := _pruned(moments, merges, evidence, price)) > most:
        price = 2 * price + _parameters_each(features)
    return component_of[pieces]


def choose_prior(values: Array, components: Array, is_reduced: bool) -> Prior:
    """It pulls each covariance to a shared one, with the strength that has most evidence.

    The shared one is diagonal. A reduction's axes make it so, and it is then known. In the user's own columns
    it is learnt, and the pull may be as weak as `sample`'s.
    """
    moments = Moments.of(values, components)
    features = len(values)
    variances = diagonals(moments.pooled)

    def evidence(shape: float) -> float:
        scale = np.diag(2 * shape * variances)
        return float(_log_evidence(moments.counts, moments.scatters, scale, 2 * shape + features - 1).sum())

    if is_reduced:
        shape = max(POOLED_ROWS * features / 2 * _STRENGTHS, key=evidence)
        return Prior(variance_shape=shape, variance_scale=shape * variances)
    # With rows enough for every component, a pull would do nothing but hide knots.
    needs_pull = moments.counts.min() < _parameters_each(features)
    return Prior(variance_shape=max(BROAD_SHAPE * _STRENGTHS, key=evidence) if needs_pull else BROAD_SHAPE)
