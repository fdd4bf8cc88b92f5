"""How far a mixture's components overlap, as measured on rows that it simulates."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from fastgmm.advice import Advice
from fastgmm.clustering.hierarchy import Group
from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.data.encoding import PLAIN
from fastgmm.data.table import ArrayTable
from fastgmm.errors import check_fits_in_memory
from fastgmm.likelihood.scorer import Scorer
from fastgmm.model.components.base import ComponentType
from fastgmm.model.prediction import FittedParameters, make_scorer
from fastgmm.passes.backend import Backend
from fastgmm.posterior.predictor import Predictor

# Per row of the lighter one. Two equal Gaussians whose means are 3 sd apart give 0.33.
_OVERLAPPING = 0.3
_SIMULATED_ROWS = 40_000
_SIMULATED_FOR_EACH = 500  # Component, at the least.
_BLOCK_CELLS = 1 << 23
_NEGLIGIBLE = 1e-6  # A membership below this adds no entropy worth its time.


@dataclass(frozen=True)
class Density:
    """One mixture in fitted units, with no piles and no background."""

    mixture: FittedParameters
    component_type: ComponentType
    backend: Backend

    @classmethod
    def of(cls, predictor: Predictor) -> "Density":
        """That at the posterior mean."""
        return cls(predictor.typical, predictor.component_type, predictor.backend)

    @classmethod
    def of_parameters(
        cls, parameters: Parameters, component_type: ComponentType, backend: Backend
    ) -> "Density":
        """That of the first of a batch, in its own units."""
        factors = np.linalg.inv(parameters.precision_cholesky[0])
        weights = np.exp(parameters.normalised().log_weights[0])
        mixture = FittedParameters(weights, parameters.means[0], factors @ factors.swapaxes(-1, -2))
        return cls(mixture, component_type, backend)

    @functools.cached_property
    def _scorer(self) -> Scorer:
        batch = FittedParameters(*(array[None] for array in self.mixture))
        return make_scorer(self.component_type, PLAIN, batch, "float64", self.backend, self.mixture.weights)

    def log_prob(self, rows: Array) -> Array:
        return self._scorer.collect(ArrayTable(rows), lambda scores: scores.log_density, memberships=False)

    def memberships(self, rows: Array) -> Array:
        """Shaped (rows, K)."""
        return self._scorer.collect(ArrayTable(rows), lambda scores: scores.memberships.T, memberships=True)

    def _simulated_blocks(self) -> Iterator[tuple[Array, Array]]:
        """Rows' memberships, shaped (K, rows), and their masses. A rare component gets as many as any."""
        weights, means, blocks = self.mixture
        each = max(_SIMULATED_FOR_EACH, _SIMULATED_ROWS // len(weights))
        labels = np.arange(len(weights)).repeat(each)
        rows = self.component_type.simulate(means, blocks, labels, np.random.default_rng(0))
        step = _BLOCK_CELLS // len(weights)
        for start in range(0, len(rows), step):
            own = slice(start, start + step)
            yield self.memberships(rows[own]).T.copy(), weights[labels[own]] / each

    @functools.cached_property
    def _simulated(self) -> tuple[Array, Array]:
        components = len(self.mixture.weights)
        size = 2 * 8 * _SIMULATED_FOR_EACH * components**2
        check_fits_in_memory(size, f"the overlaps of {components:,} components", Advice.FEWER_COMPONENTS)
        memberships, masses = zip(*self._simulated_blocks(), strict=True)
        return np.hstack(memberships), np.concatenate(masses)

    def confusion(self) -> Array:
        """For each pair, the chance that two draws of one row's component give the first and the second."""
        return np.asarray(sum((block * masses) @ block.T for block, masses in self._simulated_blocks()))

    def overlap(self, first: Group, second: Group) -> float:
        """The entropy of assignment that merging two groups removes, for each row of the lighter."""
        memberships, masses = self._simulated
        ours, theirs = (memberships[list(group)].sum(axis=0) for group in (first, second))
        shared = np.minimum(ours, theirs) > _NEGLIGIBLE
        ours = ours[shared]
        theirs = theirs[shared]
        removed = xlogy(ours + theirs, ours + theirs) - xlogy(ours, ours) - xlogy(theirs, theirs)
        lighter = min(self.mixture.weights[list(group)].sum() for group in (first, second))
        return float((removed * masses[shared]).sum() / (lighter + 1e-300))


def merges_by_overlap(density: Density) -> tuple[list[tuple[int, int]], int]:
    """The greatest overlap first (Baudry et al. 2010), and how many groups are left when none overlap.

    Posteriors from format version 1 were merged so. Each merge names a component from either side.
    """
    overlap = functools.cache(lambda pair: density.overlap(*pair))
    groups: list[Group] = [(k,) for k in range(len(density.mixture.weights))]
    merges = []
    n_apart = 1
    while len(groups) > 1:
        first, second = pair = max(itertools.combinations(groups, 2), key=overlap)
        if overlap(pair) < _OVERLAPPING:
            n_apart = max(n_apart, len(groups))
        merges.append((first[0], second[0]))
        groups = [group for group in groups if group not in pair] + [first + second]
    return merges, n_apart
