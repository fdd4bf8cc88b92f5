"""Compares replicates with a fit, row by row: those of its draft, or else those of rows that it simulates."""

import numpy as np

from fastgmm.clustering.doubt import matches
from fastgmm.clustering.gaussians import Moments, fit_gaussians, scored
from fastgmm.clustering.hierarchy import Hierarchy
from fastgmm.clustering.labels import crossed, n_groups, renumbered
from fastgmm.clustering.merging import Placed, islands_of, simulated_rows
from fastgmm.clustering.overlap import Density
from fastgmm.clustering.replicate_trees import ReplicateTrees
from fastgmm.clustering.replicates import Replicates, Versions
from fastgmm.clustering.sample import MOST_ROWS, take_sample
from fastgmm.core.arrays import Array
from fastgmm.data.observations import Observations
from fastgmm.data.table import ArrayTable
from fastgmm.data.transform import NO_TRANSFORM
from fastgmm.kernels.dense import product
from fastgmm.kernels.tasks import side_by_side
from fastgmm.model.prediction import FittedParameters
from fastgmm.posterior.fit import Fit

_STEPS_TO_MODE = 30  # Of EM.
_MOST_AXES = 20  # In which those are taken.
_ERRORS = 2.0


def _island_rows(fit: Fit, islands: Array, values: Array, n_versions: int) -> Array:
    """Each row's place among the islands in each version, or -1. Draws of the posterior stand in here."""
    found = np.full((n_versions, values.shape[1]), -1)
    if len(islands):
        places = np.full(len(fit.predictor.typical.weights), -1)
        places[islands] = range(len(islands))
        draws = fit.aligned.spread_evenly(n_versions).values
        for version in range(n_versions):
            mixture = FittedParameters(*(each[version % len(each)] for each in draws))
            density = Density(mixture, fit.predictor.component_type, fit.predictor.backend)
            found[version] = places[density.memberships(values.T).argmax(axis=1)]
    return found


def _at_modes(values: Array, labellings: list[Array], threads: int | None) -> list[Array]:
    """Each with one Gaussian for each cluster, fitted to all the rows.

    One that ends plainly less likely than the first, by Vuong's (1989) test, gives way to that.
    """
    axes, _ = Moments.of(values, renumbered(labellings[0])).discriminants()
    scores = product(axes[:_MOST_AXES], values - values.mean(axis=1, keepdims=True))

    def at_mode(labels: Array) -> tuple[Array, Array]:
        return scored(scores, *fit_gaussians(scores, renumbered(labels), _STEPS_TO_MODE))

    modes = side_by_side(at_mode, threads, labellings)
    first, first_densities = modes[0]
    found = []
    for labels, densities in modes:
        losses = first_densities - densities
        is_worse = losses.mean() > _ERRORS * losses.std() / np.sqrt(len(losses))
        found.append(first if is_worse else labels)
    return found


def _as_ours(labels: Array, ours: Array) -> Array:
    """With the numbers of the clusters that they stand for, and numbers after those for the rest."""
    found, _ = matches(crossed(ours, labels))
    return np.where(found < n_groups(ours), found, n_groups(ours) + np.arange(len(found)))[labels]


def _finished(
    fit: Fit, values: Array, ours: Array, drafted: Array, versions: Versions, is_exact: bool
) -> Array:
    """Our clusters, but for the rows on which each replicate differs from the draft.

    If `is_exact`, each cluster is one Gaussian that stands apart, and no row is pinned. The posterior then
    moves the borders itself, so only a replicate in another mode differs.
    """
    labellings = [
        max(
            pair,
            key=lambda labels: (
                matches(crossed(drafted, labels))[1] / max(n_groups(labels), n_groups(drafted))
            ),
        )
        for pair in zip(versions.told, versions.natural, strict=True)
    ]
    if is_exact:
        drafted, *labellings = _at_modes(values, [drafted, *labellings], fit.predictor.backend.threads)
    drafted = _as_ours(drafted, ours)
    theirs = np.array([_as_ours(labels, ours) for labels in labellings])
    return np.where(theirs == drafted, ours, theirs)


def compared(
    fit: Fit, hierarchy: Hierarchy, placed: Placed, drafted: Array, versions: Versions, n_clusters: int
) -> ReplicateTrees:
    """The draft and the replicates' `told` clusters are versions of the hierarchy's cut into so many."""
    values, pieces = placed
    islands = np.flatnonzero(islands_of(fit))
    island_rows = _island_rows(fit, islands, values, len(versions.told))

    def tables(labellings: Array, widths: list[int]) -> list[Array]:
        made = [np.zeros((hierarchy.n_pieces, width + len(islands))) for width in widths]
        for table, labels, island, width in zip(made, labellings, island_rows, widths, strict=True):
            np.add.at(table, (pieces, np.where(island < 0, labels, width + island)), 1)
            table[islands, width + np.arange(len(islands))] += 1  # The sample may have none of its rows.
        return made

    wholeness = float(np.mean([np.bincount(labels).max() / len(labels) for labels in versions.natural]))
    finished = {}
    ours = hierarchy.clusters(n_clusters, fit.predictor.typical.weights)[pieces]
    rows = np.flatnonzero(~np.isin(hierarchy.owners[pieces], islands))
    if n_clusters > 1 and len(rows):
        is_exact = not fit.run.pinned_rows and n_clusters == hierarchy.n_components <= hierarchy.n_apart
        labellings = np.tile(ours, (len(versions.told), 1))
        labellings[:, rows] = _finished(
            fit, values[:, rows], ours[rows], drafted[rows], versions.at(rows), is_exact
        )
        finished[n_clusters] = tables(labellings, list(map(n_groups, labellings)))
    by_component = tables(versions.components, [len(merges) + 1 for merges in versions.merges])
    island_pieces = np.flatnonzero(np.isin(hierarchy.owners, islands)).tolist()
    return ReplicateTrees(by_component, versions.merges, island_pieces, finished, wholeness)


def simulated_trees(fit: Fit, hierarchy: Hierarchy) -> ReplicateTrees:
    """For a fit that had no draft, on as many rows as it had. Its pieces are its components."""
    n_clusters = hierarchy.n_apart
    values, _ = simulated_rows(fit, min(fit.run.n_observations, MOST_ROWS))
    rng = np.random.default_rng(0)
    sample = take_sample(Observations(ArrayTable(values.T)), NO_TRANSFORM, NO_TRANSFORM, 1, rng)
    values = values[:, sample.places]
    components = Density.of(fit.predictor).memberships(values.T).argmax(axis=1)
    ours = renumbered(hierarchy.clusters(n_clusters, fit.predictor.typical.weights)[components])
    n_seen = len(np.unique(ours[~islands_of(fit)[components]])) or 1
    replicates = Replicates(sample.scores, n_seen, rng, fit.predictor.backend.threads)
    versions = Versions.of(replicates, replicates.labellings(None), replicates.labellings(n_seen))
    return compared(fit, hierarchy, Placed(values, components), ours, versions, n_clusters)
