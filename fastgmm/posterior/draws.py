"""The draws that a run keeps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgmm.kernels.layout import HALF_A_ROW, Array
from fastgmm.model.family import Family
from fastgmm.model.prediction import Values

ARRAY_NAMES = ("weights", "means", "blocks", "counts", "log_likelihood", "sizes")


def shapes_of_one_draw(family: Family, components: int, features: int) -> list[tuple[int, ...]]:
    """In the order of ARRAY_NAMES."""
    blocks = family.block_shape(components, features)
    return [(components,), (components, features), blocks, (components,), (), ()]


@dataclass(frozen=True)
class Draws:
    """Arrays in fitted units. Their leading axes are (chain, draw), until some are picked."""

    weights: Array
    means: Array
    blocks: Array  # Covariances, shaped as `Family.block_shape` says.
    counts: Array  # Rows per component.
    log_likelihood: Array  # After a Gibbs sweep, that of the state from which it began.
    sizes: Array  # How many of the places are components; the rest have no weight.
    tied: bool  # Whether all components share one covariance.

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.weights, self.means, self.blocks, self.counts, self.log_likelihood, self.sizes

    @property
    def by_component(self) -> list[Array]:
        """The arrays that have an entry for each component."""
        return [self.weights, self.means, self.counts, *([] if self.tied else [self.blocks])]

    @property
    def values(self) -> Values:
        return Values(self.weights, self.means, self.blocks)

    @property
    def occupied(self) -> Array:
        """Whether each component holds rows."""
        return self.counts >= HALF_A_ROW

    @property
    def n_clusters(self) -> Array:
        return self.occupied.sum(axis=-1)

    def at(self, *index: Any) -> "Draws":
        """Index the leading axes."""
        weights, means, blocks, counts, log_likelihood, sizes = (array[index] for array in self.arrays)
        return Draws(weights, means, blocks, counts, log_likelihood, sizes, self.tied)

    def copy(self) -> "Draws":
        weights, means, blocks, counts, log_likelihood, sizes = (array.copy() for array in self.arrays)
        return Draws(weights, means, blocks, counts, log_likelihood, sizes, self.tied)

    def spread_evenly(self, count: int) -> "Draws":
        """At most `count` draws from across all chains, on one axis, without places that none uses."""
        total = self.log_likelihood.size
        count = min(count, total)
        picks = ((np.arange(count) + 0.5) * total / count).astype(int)
        index = np.unravel_index(picks, self.log_likelihood.shape)
        used = int(self.sizes[index].max())
        weights, means, blocks, counts = (
            array[:, :, :used][index] for array in (self.weights, self.means, self.blocks, self.counts)
        )
        return Draws(weights, means, blocks, counts, self.log_likelihood[index], self.sizes[index], self.tied)
