"""The proportions, means and verdict of groups of components."""

import functools
import itertools

import numpy as np

from fastgmm.clustering.grouping import Grouping
from fastgmm.clustering.hierarchy import Hierarchy
from fastgmm.clustering.overlap import Density
from fastgmm.clustering.restored import RestoredMeans
from fastgmm.core.arrays import Array
from fastgmm.posterior.convergence import Verdict, judge_clusters, judged_level_weights
from fastgmm.posterior.empirical import Empirical
from fastgmm.posterior.fit import Fit
from fastgmm.posterior.proportions import Proportions


def _grouped(grouping: Grouping, by_component: Array) -> Array:
    """Components are the third axis, after chains and draws."""
    return np.moveaxis(grouping.add_up(np.moveaxis(by_component, 2, 0)), 0, 2)


def verdict_of(fit: Fit, grouping: Grouping) -> Verdict:
    draws = fit.aligned
    by_level = _grouped(grouping, judged_level_weights(draws))
    return judge_clusters(
        _grouped(grouping, draws.weights), by_level, grouping.means(draws.weights, draws.means)
    )


class Clusters(Proportions):
    """What tables and the run need of a clustering. `fastgmm.Clustering` adds the methods for users."""

    def __init__(self, posterior: Fit, hierarchy: Hierarchy, grouping: Grouping) -> None:
        self.posterior = posterior
        self.predictor = posterior.predictor
        self.hierarchy = hierarchy
        self.grouping = grouping
        self.groups = grouping.groups

    def _grouped(self, by_component: Array) -> Array:
        return _grouped(self.grouping, by_component)

    @property
    def n_clusters(self) -> int:
        """How many clusters there are."""
        return len(self.groups)

    @property
    def names(self) -> list[str]:
        """What tables and pictures call each cluster: its number, or the name that `annotate` gave it."""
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
        if self.grouping.names:
            return []  # Labels grouped these, and no merge did.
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
    def pooled_proportions(self) -> Empirical:
        """Draws of each cluster's share of all rows, shaped (chain, draw, n_clusters), even in a study."""
        return Empirical(self._grouped(self.posterior.aligned.weights))

    @functools.cached_property
    def fitted_means(self) -> Empirical:
        """As `means`, but in the columns of `posterior`, which `cluster` may have transformed or reduced."""
        draws = self.posterior.aligned
        return Empirical(self.grouping.means(draws.weights, draws.means))

    @property
    def means(self) -> Empirical:
        """Draws of each cluster's mean, shaped (chain, draw, n_clusters, n_features).

        They are in your own columns and units, or in those of a `transform` that you or an FCS file named.
        """
        run = self.posterior.run
        is_as_given = run.given_moments is None and run.encoding.projection is None
        return self.fitted_means if is_as_given else RestoredMeans(self.posterior, self.grouping)

    @functools.cached_property
    def verdict(self) -> Verdict:
        """The worst R-hat and ESS of each cluster's proportion and means, on which `converged` rests."""
        return verdict_of(self.posterior, self.grouping)

    @property
    def converged(self) -> bool:
        """Whether the search and the run finished, and the chains agree on the clusters in enough draws."""
        return self.posterior.run.is_thorough and self.verdict.converged
