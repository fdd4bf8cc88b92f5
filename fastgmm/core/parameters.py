"""A batch of mixtures, as a pass takes it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgmm.core.arrays import Array, diagonals

_NAMES = ("log_weights", "means", "roots", "tilts")


@dataclass(frozen=True, slots=True)
class Parameters:
    """A batch of mixtures, one for each chain or draw, in standardised units and float64.

    A covariance is block diagonal: either D blocks of width 1, or one of width D. Each block is held as W,
    the lower triangle for which W'W is its precision.
    """

    log_weights: Array  # (batch, K). It is minus infinity only for padding; see `stack`.
    means: Array  # (batch, K, D)
    precision_cholesky: Array  # (batch, K, blocks, width, width), with 1 for an axis whose members share W.
    tied: bool  # Whether all components share one covariance.
    # Only in a study, and shaped (batch, K, level): each level's log weights, less the pooled `log_weights`.
    tilts: Array | None = None

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        """In the order in which kernels take them."""
        return self.log_weights, self.means, self.precision_cholesky

    @property
    def state(self) -> tuple[Array, ...]:
        """`arrays`, and any tilts."""
        return self.arrays if self.tilts is None else (*self.arrays, self.tilts)

    @classmethod
    def of_state(cls, state: Iterable[Array], tied: bool) -> "Parameters":
        log_weights, means, cholesky, *tilts = state
        return cls(log_weights, means, cholesky, tied, *tilts)

    def named(self, prefix: str) -> dict[str, Array]:
        """`state`, as a checkpoint keeps it."""
        return {f"{prefix}_{name}": array for name, array in zip(_NAMES, self.state, strict=False)}

    @classmethod
    def of_named(cls, arrays: dict[str, Array], prefix: str, tied: bool) -> "Parameters":
        return cls.of_state((arrays[key] for name in _NAMES if (key := f"{prefix}_{name}") in arrays), tied)

    @property
    def n_levels(self) -> int:
        """0 unless it is of a study."""
        return 0 if self.tilts is None else self.tilts.shape[2]

    @property
    def level_log_weights(self) -> Array:
        """Shaped (batch, K, level)."""
        assert self.tilts is not None
        return self.log_weights[..., None] + self.tilts

    def pooled(self) -> "Parameters":
        """A view in which all rows have the same weights."""
        return Parameters(*self.arrays, self.tied)

    def of_level(self, level: int) -> "Parameters":
        """The plain mixtures that one level's rows follow."""
        assert self.tilts is not None
        return self.pooled().with_log_weights(self.log_weights + self.tilts[..., level])

    def with_tilts(self, tilts: Array) -> "Parameters":
        return Parameters(*self.arrays, self.tied, tilts)

    @property
    def batch(self) -> int:
        return len(self.means)

    @property
    def n_components(self) -> int:
        return self.means.shape[1]

    @property
    def n_features(self) -> int:
        return self.means.shape[2]

    @property
    def width(self) -> int:
        """Of a block."""
        return self.precision_cholesky.shape[4]

    @property
    def values_each(self) -> float:
        """How many sums, or parameters, a component has."""
        return 1 + self.n_features * (self.width + 3) / 2

    def each_cholesky(self) -> Array:
        """A read-only view of W for every component and block, whether shared or not."""
        shape = (self.batch, self.n_components, self.n_features // self.width, self.width, self.width)
        return np.broadcast_to(self.precision_cholesky, shape)

    def coarseness(self) -> Array:
        """For each component, by how many of its sds a relative error of 1 would move a typical row."""
        means = np.abs(self.means).reshape(self.batch, self.n_components, -1, self.width)
        typical_row = means + 1 / diagonals(self.precision_cholesky)
        return (np.abs(self.precision_cholesky) @ typical_row[..., None]).max((0, 2, 3, 4))

    def with_log_weights(self, log_weights: Array) -> "Parameters":
        return Parameters(log_weights, self.means, self.precision_cholesky, self.tied, self.tilts)

    def normalised(self) -> "Parameters":
        """With weights that add up to 1."""
        return self.with_log_weights(
            self.log_weights - np.logaddexp.reduce(self.log_weights, axis=1, keepdims=True)
        )

    def take(self, index: Any) -> "Parameters":
        """A copy of some of the batch."""
        return Parameters.of_state((np.array(array[index], order="C") for array in self.state), self.tied)

    def copy(self) -> "Parameters":
        return self.take(slice(None))

    def repeat(self, times: int) -> "Parameters":
        return self.take(np.arange(self.batch).repeat(times))

    def select(self, components: Array | list[int]) -> "Parameters":
        """A copy of some components, with the weights that they had. They may be given for each mixture."""
        index = (np.arange(self.batch)[:, None], np.asarray(components, int))
        cholesky = self.precision_cholesky if self.tied else self.precision_cholesky[index]
        tilts = None if self.tilts is None else self.tilts[index]
        return Parameters(self.log_weights[index], self.means[index], cholesky, self.tied, tilts).copy()

    def join(self, other: "Parameters") -> "Parameters":
        """The components of both, with their pooled weights. A tied covariance stays this one's."""
        pairs = zip(self.arrays, other.arrays, strict=True)
        log_weights, means, cholesky = (np.concatenate(pair, axis=1) for pair in pairs)
        return Parameters(
            log_weights, means, self.precision_cholesky if self.tied else cholesky, self.tied
        ).copy()

    def member(self, index: int) -> "Parameters":
        """A view of one mixture, without the padding that `stack` adds."""
        size = np.flatnonzero(self.log_weights[index] > -np.inf)[-1] + 1
        return Parameters.of_state((array[index : index + 1, :size] for array in self.state), self.tied)

    @property
    def sizes(self) -> Array:
        """How many components each mixture has, without the padding."""
        return self.n_components - (self.log_weights[:, ::-1] > -np.inf).argmax(axis=1)

    def of_size(self, size: int) -> "Parameters":
        """A copy of the mixtures that have so many components."""
        return self.take((self.sizes == size, slice(size)))

    @classmethod
    def stack(cls, mixtures: Sequence["Parameters"]) -> "Parameters":
        """Batch single mixtures. The smaller are padded with weightless copies of their first component."""
        parts = zip(*(mixture.state for mixture in mixtures), strict=True)
        stacked = cls.of_state((_padded([array[0] for array in part]) for part in parts), mixtures[0].tied)
        for padded, mixture in zip(stacked.log_weights, mixtures, strict=True):
            padded[mixture.n_components :] = -np.inf
        return stacked


def _padded(arrays: list[Array]) -> Array:
    stacked = np.empty((len(arrays), *max(array.shape for array in arrays)))
    for target, array in zip(stacked, arrays, strict=True):
        target[: len(array)] = array
        target[len(array) :] = array[0]
    return stacked
