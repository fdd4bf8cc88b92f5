"""Merges overlapping components into clusters, by the entropy that a merge removes (Baudry et al. 2010)."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import xlogy

from fastgmm.kernels.layout import Array
from fastgmm.kernels.prediction import MEMBERSHIP
from fastgmm.model.mixture import Mixture, draw_rows

# Per row of the lighter one. Two equal Gaussians whose means are 3 sd apart give 0.33.
OVERLAPPING = 0.3


def merged_entropy(first: Array, second: Array, weights: Array | None = None) -> float:
    """The entropy of assignment that merging two components' memberships removes."""
    shared = np.minimum(first, second) > 1e-6
    first = first[shared]
    second = second[shared]
    removed = xlogy(first + second, first + second) - xlogy(first, first) - xlogy(second, second)
    return float((removed if weights is None else removed * weights[shared]).sum())


def merge_components(mixture: Mixture, n_clusters: int | None) -> tuple[list[list[int]], list[float]]:
    """Groups of components, heaviest first, and the overlap that each merge removed.

    Overlap is measured on rows simulated from each component, so a rare one counts as much as any.
    """
    each = max(500, 40_000 // mixture.n_components)
    labels = np.arange(mixture.n_components).repeat(each)
    rows = draw_rows(mixture.means, mixture.blocks, labels, np.random.default_rng(0))
    shares = mixture.weights[labels] / each
    # The rows are in the fitted units already.
    bare = Mixture.of_draw(mixture.weights, mixture.means, mixture.blocks, mixture.family)
    memberships: dict[tuple[int, ...], Array] = {
        (k,): line for k, line in enumerate(bare.predict_proba(rows).T.copy())
    }

    def weight(group: tuple[int, ...]) -> float:
        return float(mixture.weights[list(group)].sum())

    @functools.cache
    def overlap(pair: tuple[tuple[int, ...], tuple[int, ...]]) -> float:
        return merged_entropy(memberships[pair[0]], memberships[pair[1]], shares) / (
            min(map(weight, pair)) + 1e-300
        )

    overlaps = []
    while len(memberships) > (n_clusters or 1):
        first, second = pair = max(itertools.combinations(memberships, 2), key=overlap)
        if n_clusters is None and overlap(pair) < OVERLAPPING:
            break
        overlaps.append(overlap(pair))
        memberships[first + second] = memberships.pop(first) + memberships.pop(second)
    return [sorted(group) for group in sorted(memberships, key=weight, reverse=True)], overlaps


@dataclass(frozen=True)
class Merged:
    """Clusters that are each a group of components."""

    groups: list[list[int]]
    weights: Array
    overlaps: list[float]
    _per_row: Callable[[Any, Callable[[Array], Array]], Any]

    def combine(self, memberships: Array) -> Array:
        """From probabilities shaped (components, rows) to (clusters, rows)."""
        return _combine(self.groups, memberships)

    def predict_proba(self, X: Any) -> Any:
        groups = self.groups
        return self._per_row(X, lambda results: _combine(groups, results[MEMBERSHIP:]).T)

    def predict(self, X: Any) -> Any:
        groups = self.groups
        return self._per_row(X, lambda results: _combine(groups, results[MEMBERSHIP:]).argmax(axis=0))

    def __repr__(self) -> str:
        return f"<Merged into {len(self.groups)} clusters: {self.groups}>"


def _combine(groups: list[list[int]], memberships: Array) -> Array:
    return np.array([functools.reduce(np.add, memberships[group]) for group in groups])
