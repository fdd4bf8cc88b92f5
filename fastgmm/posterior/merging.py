"""Merges overlapping components into clusters, by the entropy that a merge removes (Baudry et al. 2010)."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import xlogy

from fastgmm.kernels.layout import Array
from fastgmm.model.mixture import unchecked_mixture
from fastgmm.posterior.predictor import Predictor

# Per row of the lighter one. Two equal Gaussians whose means are 3 sd apart give 0.33.
OVERLAPPING = 0.3
_SIMULATED_ROWS = 40_000
_SIMULATED_FOR_EACH = 500  # Component, at the least.
_NEGLIGIBLE = 1e-6  # A membership below this adds no entropy worth its time.

Group = tuple[int, ...]


def merged_entropy(first: Array, second: Array, weights: Array | None = None) -> float:
    """The entropy of assignment that merging two components' memberships removes."""
    shared = np.minimum(first, second) > _NEGLIGIBLE
    first = first[shared]
    second = second[shared]
    removed = xlogy(first + second, first + second) - xlogy(first, first) - xlogy(second, second)
    return float((removed if weights is None else removed * weights[shared]).sum())


@dataclass(frozen=True, eq=False, repr=False)
class Merged:
    """Clusters that are each a group of components. `Posterior.merge` returns one.

    Attributes
    ----------
    groups : list of list of int
        The components of each cluster, heaviest cluster first.
    weights : ndarray of shape (n_clusters,)
    overlaps : list of float
        The entropy that each merge removed, for each row of its lighter side.
    """

    groups: list[list[int]]
    weights: Array
    overlaps: list[float]
    _predictor: Predictor

    def predict_proba(self, X: Any) -> Any:
        """Each row's probability of belonging to each cluster.

        Parameters
        ----------
        X : array-like, table or path, shape (n_rows, n_features)
            Rows in your own units, in any form that `fastgmm.sample` takes. Named columns are matched by
            name.

        Returns
        -------
        ndarray of shape (n_rows, n_clusters)
        """
        groups = self.groups
        return self._predictor.from_memberships(X, lambda memberships: combine(groups, memberships).T)

    def predict(self, X: Any) -> Any:
        """Each row's most probable cluster.

        Parameters
        ----------
        X : array-like, table or path, shape (n_rows, n_features)
            Rows in your own units, in any form that `fastgmm.sample` takes. Named columns are matched by
            name.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        groups = self.groups
        return self._predictor.from_memberships(
            X, lambda memberships: combine(groups, memberships).argmax(axis=0)
        )

    def __repr__(self) -> str:
        return f"<Merged into {len(self.groups)} clusters: {self.groups}>"


def combine(groups: list[list[int]], memberships: Array) -> Array:
    """From probabilities shaped (components, rows) to (clusters, rows)."""
    return np.array([functools.reduce(np.add, memberships[group]) for group in groups])


def merge_components(predictor: Predictor, n_clusters: int | None) -> Merged:
    """Overlap is measured on rows simulated from each component, so a rare one counts as much as any."""
    mixture = predictor.typical
    components = len(mixture.weights)
    each = max(_SIMULATED_FOR_EACH, _SIMULATED_ROWS // components)
    labels = np.arange(components).repeat(each)
    rows = predictor.component_type.simulate(mixture.means, mixture.blocks, labels, np.random.default_rng(0))
    shares = mixture.weights[labels] / each
    # The rows are in fitted units already, so they are scored without the fit's encoding.
    probabilities = unchecked_mixture(mixture, predictor.component_type.name).predict_proba(rows)
    memberships: dict[Group, Array] = {(k,): line for k, line in enumerate(probabilities.T.copy())}

    def weight(group: Group) -> float:
        return float(mixture.weights[list(group)].sum())

    @functools.cache
    def overlap(pair: tuple[Group, Group]) -> float:
        lighter = min(map(weight, pair)) + 1e-300
        return merged_entropy(memberships[pair[0]], memberships[pair[1]], shares) / lighter

    overlaps = []
    while len(memberships) > (n_clusters or 1):
        pair = max(itertools.combinations(memberships, 2), key=overlap)
        if n_clusters is None and overlap(pair) < OVERLAPPING:
            break
        overlaps.append(overlap(pair))
        first, second = pair
        memberships[first + second] = memberships.pop(first) + memberships.pop(second)
    groups = [sorted(group) for group in sorted(memberships, key=weight, reverse=True)]
    return Merged(groups, np.array([mixture.weights[group].sum() for group in groups]), overlaps, predictor)
