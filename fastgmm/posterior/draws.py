"""The draws that a run keeps."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.core.sums import HALF_A_ROW
from fastgmm.model.family import Family
from fastgmm.model.prediction import FittedParameters
from fastgmm.posterior.renamed import HasRenamedFields, renamed

OPTIONAL_NAMES = ("level_weights", "outlier_weights")  # Most fits have no use for them.
ARRAY_NAMES = ("weights", "means", "blocks", "counts", "log_likelihood", "sizes", *OPTIONAL_NAMES)


def shapes_of_one_draw(family: Family, components: int, features: int, levels: int) -> list[tuple[int, ...]]:
    """In the order of ARRAY_NAMES."""
    blocks = family.block_shape(components, features)
    return [(components,), (components, features), blocks, (components,), (), (), (components, levels), ()]


@dataclass(frozen=True)
class Draws(HasRenamedFields):
    """Arrays in fitted units. Their leading axes are (chain, draw), until some are picked."""

    weights: Array  # In a study, the mean of the levels', by their rows.
    means: Array
    blocks: Array  # Covariances, shaped as `Family.block_shape` says.
    counts: Array  # Rows per component.
    log_likelihood: Array  # After a Gibbs sweep, that of the state from which it began.
    sizes: Array  # How many of the places are components; the rest have no weight.
    level_weights: Array  # Its last axis is the level, and is empty unless this is a study.
    outlier_weights: Array  # The background's, if it is learnt; else 0. `weights` are of the other rows.
    tied: bool  # Whether all components share one covariance.

    @property
    def arrays(self) -> tuple[Array, ...]:
        return (
            self.weights,
            self.means,
            self.blocks,
            self.counts,
            self.log_likelihood,
            self.sizes,
            self.level_weights,
            self.outlier_weights,
        )

    @classmethod
    def of_named(cls, arrays: dict[str, Array], tied: bool) -> "Draws":
        """Those in OPTIONAL_NAMES may be left out."""
        defaults = np.empty((*arrays["weights"].shape, 0)), np.zeros_like(arrays["sizes"])
        return cls(**dict(zip(OPTIONAL_NAMES, defaults, strict=True)) | renamed(arrays), tied=tied)

    def _of_arrays(self, arrays: Iterable[Array]) -> "Draws":
        return Draws(**dict(zip(ARRAY_NAMES, arrays, strict=True)), tied=self.tied)

    @property
    def n_levels(self) -> int:
        return int(self.level_weights.shape[-1])

    @property
    def by_component(self) -> list[Array]:
        """The arrays that have an entry for each component."""
        return [
            self.weights,
            self.means,
            self.counts,
            self.level_weights,
            *([] if self.tied else [self.blocks]),
        ]

    @property
    def values(self) -> FittedParameters:
        return FittedParameters(self.weights, self.means, self.blocks)

    @property
    def occupied(self) -> Array:
        """Whether each component holds rows."""
        return self.counts >= HALF_A_ROW

    @property
    def n_clusters(self) -> Array:
        return self.occupied.sum(axis=-1)

    def at(self, *index: Any) -> "Draws":
        """Index the leading axes."""
        return self._of_arrays(array[index] for array in self.arrays)

    def copy(self) -> "Draws":
        return self._of_arrays(array.copy() for array in self.arrays)

    def spread_evenly(self, count: int) -> "Draws":
        """At most `count` draws from across all chains, on one axis, without places that none uses."""
        total = self.log_likelihood.size
        count = min(count, total)
        picks = ((np.arange(count) + 0.5) * total / count).astype(int)
        index = np.unravel_index(picks, self.log_likelihood.shape)
        used = int(self.sizes[index].max())
        return self._of_arrays(
            (array[:, :, :used] if array.ndim > 2 else array)[index] for array in self.arrays
        )
