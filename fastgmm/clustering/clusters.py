"""The proportions, means and verdict of groups of components."""

import functools
import itertools

import numpy as np

from fastgmm.clustering.comparing import simulated_trees
from fastgmm.clustering.doubt import Doubt, Sizes
from fastgmm.clustering.following import shares_of_own
from fastgmm.clustering.grouping import Grouping
from fastgmm.clustering.hierarchy import Hierarchy
from fastgmm.clustering.labels import crossed, groups_after
from fastgmm.clustering.overlap import Density
from fastgmm.clustering.pieces import Pieces
from fastgmm.clustering.replicate_trees import ReplicateTrees
from fastgmm.clustering.restored import RestoredMeans
from fastgmm.core.arrays import Array
from fastgmm.posterior.convergence import Verdict, judge_clusters, judged_level_weights
from fastgmm.posterior.empirical import Empirical
from fastgmm.posterior.fit import Fit
from fastgmm.posterior.proportions import Proportions


def grouped(grouping: Grouping, by_component: Array) -> Array:
    """Components are the third axis, after chains and draws."""
    return np.moveaxis(grouping.add_up(np.moveaxis(by_component, 2, 0)), 0, 2)


def verdict_of(fit: Fit, grouping: Grouping) -> Verdict:
    draws = fit.aligned
    by_level = grouped(grouping, judged_level_weights(draws))
    return judge_clusters(
        grouped(grouping, draws.weights),
        by_level,
        grouping.means(draws.weights, draws.means),
        fit.predictor.backend.threads,
    )


class Clusters(Proportions):
    """What tables and the run need of a clustering. `fastgmm.Clustering` adds the methods for users."""

    def __init__(
        self,
        posterior: Fit,
        hierarchy: Hierarchy,
        grouping: Grouping,
        trees: ReplicateTrees | None = None,
        doubt: Doubt | None = None,
    ) -> None:
        """Without `trees` or `doubt`, it finds them when they are first needed."""
        self.posterior = posterior
        self.predictor = posterior.predictor
        self.hierarchy = hierarchy
        self.grouping = grouping
        self.groups = grouping.groups
        self._trees = trees
        self._doubt = doubt

    @property
    def trees(self) -> ReplicateTrees:
        """What it keeps of its replicates."""
        if self._trees is None:
            self._trees = simulated_trees(self.posterior, self.hierarchy)
        return self._trees

    @property
    def doubt(self) -> Doubt:
        """How other versions of it differ."""
        if self._doubt is None:
            pieces = self.pieces
            tables = self.trees.like(pieces.clusters[: self.hierarchy.n_pieces])
            tables = [table[pieces.sources] for table in tables]
            self._doubt = Doubt.of_tables(tables, pieces.clusters, Sizes.of(self.predictor, pieces))
        return self._doubt

    @functools.cached_property
    def pieces(self) -> Pieces:
        """The parts that edits can move between clusters."""
        return Pieces.of(self.hierarchy, self.grouping)

    @property
    def piece_weights(self) -> Array:
        """The posterior mean of each piece's proportion."""
        return self.pieces.each_alone.add_up(self.predictor.typical.weights)

    @functools.cached_property
    def is_cut(self) -> bool:
        """Whether its clusters are those of a cut of the hierarchy, in whatever order."""
        ours = self.pieces.clusters
        cut = groups_after(self.hierarchy.merges, self.n_clusters)
        return len(ours) == len(cut) and np.count_nonzero(crossed(ours, cut)) == self.n_clusters

    def _grouped(self, by_component: Array) -> Array:
        return self.doubt.proportions(by_component, self.pieces)

    @functools.cached_property
    def stability(self) -> Array:
        """For each cluster, from 0 to 1, how well other rows and other starts give it back.

        Two replicates each have a cluster that matches it. This is the share of their rows that those have in
        common, on average. From 0.8 a cluster is solid, and under 0.6 it is doubtful. In a study, one
        that follows the samples has less, as if it and its stand-in were one population that a batch had cut.
        """
        if self.n_clusters == 1:
            return np.array([self.trees.wholeness])
        return self.doubt.stability(self.piece_weights) * self.shares_of_own

    @functools.cached_property
    def shares_of_own(self) -> Array:
        """Each cluster's, in itself and any that stands in for it in other samples. See `following`."""
        if self.levels is None:
            return np.ones(self.n_clusters)
        return shares_of_own(self.grouping.add_up(self.predictor.typical_level_weights))

    @property
    def n_clusters(self) -> int:
        """How many clusters there are."""
        return len(self.groups)

    @property
    def names(self) -> list[str]:
        """What tables and pictures call each cluster: its number, or the name that it was given."""
        return list(self.grouping.names or map(str, range(self.n_clusters)))

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The names of the columns of X, if they had any."""
        return self.posterior.run.encoding.given_columns(self.posterior.n_features)[0]

    @property
    def weights(self) -> Array:
        """The posterior mean of each cluster's proportion of all rows."""
        return self.grouping.add_up(self.predictor.typical.weights)

    @functools.cached_property
    def overlaps(self) -> list[float]:
        """The entropy that each merge so far removed from the labels, for each row of its lighter side."""
        if not self.is_cut:
            return []
        hierarchy = self.hierarchy
        density = Density.of(self.predictor)
        overlaps = []
        for join in itertools.islice(hierarchy.joins(), hierarchy.n_pieces - self.n_clusters):
            # A component goes with its first piece, which has its number.
            first, second = (
                tuple(piece for piece in side if piece < hierarchy.n_components) for side in join
            )
            if first and second:
                overlaps.append(density.overlap(first, second))
        return overlaps

    @functools.cached_property
    def proportions(self) -> Empirical:
        """Draws of the shares of the rows: (chain, draw, cluster), or (chain, draw, level, cluster)."""
        return super().proportions

    @functools.cached_property
    def pooled_proportions(self) -> Empirical:
        """Draws of each cluster's share of all rows, shaped (chain, draw, n_clusters), even in a study."""
        return Empirical(self._grouped(self.posterior.aligned.weights))

    @functools.cached_property
    def fitted_means(self) -> Empirical:
        """As `means`, but with the borders fixed, and in the columns of `posterior`."""
        draws = self.posterior.aligned
        return Empirical(self.grouping.means(draws.weights, draws.means))

    @property
    def means(self) -> Empirical:
        """Draws of each cluster's mean, shaped (chain, draw, n_clusters, n_features).

        They are in your own columns and units, or in those of a `transform` that you or an FCS file named.
        """
        means = RestoredMeans(self.posterior, self.pieces, self.doubt)
        return means if self.posterior.run.encoding.projection else Empirical(means.draws)

    @functools.cached_property
    def verdict(self) -> Verdict:
        """The worst R-hat and ESS of each cluster's proportion and means, on which `converged` rests."""
        return verdict_of(self.posterior, self.grouping)

    @property
    def converged(self) -> bool:
        """Whether the search and the run finished, and the chains agree on the clusters in enough draws."""
        return self.posterior.run.is_thorough and self.verdict.converged
