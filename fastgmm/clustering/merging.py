"""Builds a fit's hierarchy: from the draft's rows, or else from rows that its mixture simulates."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from fastgmm.clustering.gaussians import Moments
from fastgmm.clustering.grouping import Division
from fastgmm.clustering.hierarchy import Hierarchy
from fastgmm.clustering.islands import find_islands
from fastgmm.clustering.joining import Stage, join_groups
from fastgmm.clustering.labels import groups_after, indicators, n_groups, renumbered
from fastgmm.clustering.narrowing import narrowing
from fastgmm.clustering.overlap import Density, merges_by_overlap
from fastgmm.clustering.replicates import Versions
from fastgmm.clustering.tidying import smoothed
from fastgmm.clustering.version_2 import hierarchy_by_depth
from fastgmm.core.arrays import Array
from fastgmm.data.rows import Details
from fastgmm.kernels.dense import product
from fastgmm.posterior.fit import Fit

# Rows are simulated for each component, within these limits in all.
_SIMULATED_EACH = 300
_SIMULATED = (5000, 20_000)
# In depth. Simulated rows have no chance gaps for a border to find, so Gaussians 3 sd apart can part.
_SIMULATED_LEEWAY = 0.05
_LEAST_PART = (2, 0.05)  # Of a component: in rows, and as a share.
_VOTING_DRAWS = 8


class Drafted(NamedTuple):
    """The draft's rows, as the fit's table gives them, and its verdicts on them."""

    values: Array
    details: Details
    clusters: Array
    pieces: Array
    n_apart: int
    versions: Versions


class Placed(NamedTuple):
    """Some rows, feature-major, smoothed and in fitted units, and each one's piece of the hierarchy."""

    values: Array
    pieces: Array


def islands_of(fit: Fit) -> Array:
    return find_islands(Density.of(fit.predictor), fit.run.n_observations, fit.run.encoding.piled)


def _with_islands(fit: Fit, clusters: Array) -> Array:
    """Each component's cluster, with one of its own for each island."""
    islands = islands_of(fit)
    # A cluster that has no other component is one already.
    islands &= np.bincount(clusters, ~islands)[clusters] > 0
    return np.where(islands, n_groups(clusters) - 1 + islands.cumsum(), clusters)


def _stand_ins(fit: Fit, components: Array) -> Array:
    """Feature-major rows of these components. An empty one's draws are wild, so it gets the heaviest's."""
    _, means, blocks = fit.predictor.typical
    occupied = fit.aligned.occupied.mean(axis=(0, 1))
    sources = np.where(occupied[components] > 0.5, components, fit.predictor.typical.weights.argmax())
    return fit.predictor.component_type.simulate(means, blocks, sources, np.random.default_rng(0)).T


def simulated_rows(fit: Fit, n_rows: int) -> Placed:
    """About so many, and at least one from each component, with the components that made them."""
    weights = fit.predictor.typical.weights
    components = np.arange(len(weights)).repeat(np.ceil(n_rows * weights).astype(int).clip(1))
    values = _stand_ins(fit, components)
    if fit.run.encoding.ties is not None:  # A component on a common value must not pass for a cluster.
        rng = np.random.default_rng(0)
        cells = fit.predictor.as_recorded(values.T.copy(), rng)
        values = smoothed(fit.predictor.table(cells, batch=False).per_row(np.transpose).T, rng)
    return Placed(values, components)


def hierarchy_of(fit: Fit) -> Hierarchy:
    """Of any posterior, with its components as the pieces."""
    if fit.run.merges_by_overlap:
        merges, n_apart = merges_by_overlap(Density.of(fit.predictor))
        return Hierarchy(tuple(merges), n_apart)
    if not fit.run.merges_by_rows:
        return hierarchy_by_depth(Density.of(fit.predictor), fit.aligned.counts.mean(axis=(0, 1)))
    n_components = len(fit.predictor.typical.weights)
    values, components = simulated_rows(fit, int(np.clip(_SIMULATED_EACH * n_components, *_SIMULATED)))
    tree = join_groups(values, components)
    clusters = _with_islands(fit, groups_after(tree.merges, tree.n_apart(_SIMULATED_LEEWAY)))
    return Hierarchy(
        tuple(join_groups(values, components, [Stage.completing(clusters)]).merges), n_groups(clusters)
    )


def _memberships(fit: Fit, drafted: Drafted) -> Array:
    scorer = fit.predictor.membership_scorer(_VOTING_DRAWS)
    return scorer.score(drafted.values.copy(), drafted.details, memberships=True).memberships


def voted_clusters(fit: Fit, drafted: Drafted) -> Array:
    """Each component's cluster: that of most of its rows, so long as every cluster keeps a component."""
    votes = _memberships(fit, drafted) @ indicators(drafted.clusters)
    clusters = votes.argmax(axis=1)
    components, own = linear_sum_assignment(votes, maximize=True)
    clusters[components] = own
    return _with_islands(fit, clusters)


def _parting(component: int, pieces: Array, values: Array, parts: Array) -> Division:
    """Linear borders between the parts of one component's rows."""
    centre = values.mean(axis=1)
    offsets = values - centre[:, None]
    axes = narrowing(values)
    moments = Moments.of(product(axes, offsets), parts)
    shares = moments.counts / len(parts)
    slopes = np.linalg.solve(moments.pooled, moments.means.T).T
    intercepts = np.log(shares) - (slopes * moments.means).sum(axis=1) / 2
    fields = (
        pieces,
        centre,
        slopes @ axes,
        intercepts,
        shares,
        (offsets @ indicators(parts) / moments.counts).T,
    )
    return Division(component, *(field.tolist() for field in fields))


def drafted_hierarchy(fit: Fit, drafted: Drafted) -> tuple[Hierarchy, Placed]:
    """Components are parted along the draft's pieces, so that a cluster can be cut finer than they are."""
    clusters = voted_clusters(fit, drafted)
    components = _memberships(fit, drafted).argmax(axis=0)
    scorer = fit.predictor.membership_scorer(_VOTING_DRAWS)
    values = smoothed(scorer.points(drafted.values.copy(), drafted.details), np.random.default_rng(0))

    owners = list(range(len(clusters)))
    pieces = components.copy()
    partings = []
    for k in range(len(clusters)):
        rows = np.flatnonzero(components == k)
        sizes = np.bincount(drafted.pieces[rows])
        rows = rows[sizes[drafted.pieces[rows]] >= max(_LEAST_PART[0], _LEAST_PART[1] * len(rows))]
        parts = renumbered(drafted.pieces[rows])
        if parts.any():
            numbers = np.r_[k, len(owners) + np.arange(parts.max())]
            owners += [k] * parts.max()
            pieces[rows] = numbers[parts]
            partings.append(_parting(k, numbers, values[:, rows], parts))

    unseen = np.setdiff1d(range(len(clusters)), components)
    is_island = clusters >= n_groups(drafted.clusters)
    n_islands = int(is_island.sum())
    n_apart = min(drafted.n_apart, len(np.unique(clusters[~is_island])) or 1) + n_islands
    # Islands are light, and so cheap to join. But clusters that no valley parts must go before them.
    stages = [Stage.completing(clusters[owners]), Stage(np.where(is_island, clusters, -1)[owners], n_apart)]
    tree = join_groups(np.c_[values, _stand_ins(fit, unseen)], np.r_[pieces, unseen], stages)
    hierarchy = Hierarchy(tuple(tree.merges), min(drafted.n_apart + n_islands, len(owners)), tuple(partings))
    for parting in partings:  # As `predict` would place them.
        rows = np.flatnonzero(components == parting.component)
        pieces[rows] = np.array(parting.clusters)[parting.chances(values[:, rows]).argmax(axis=0)]
    return hierarchy, Placed(values, pieces)
