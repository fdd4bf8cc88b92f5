"""The array layouts that kernels share with the layers above.

Rows lie in tiles of shape (lines, TILE), so that a vector lane is a row. A tile has a line for each
feature, and then a line of spreads for each column in `Terms.piled`.

A covariance is block diagonal: `roots[..., k, c]` is the lower-triangular W with W'W the precision
of block c of component k. The diagonal geometry has D blocks of width 1 and the triangular one has
one block of width D. Where components or blocks share their W, that axis has length 1.

A pass returns one line of sums per component: a share of the log likelihood, a share of the count of
rows in the background, the component's count of rows, then the first and second moments about its
mean, the second as (blocks, width, width) with only the lower triangles filled, and last how many of its
rows miss each feature.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

TILE = 256
# Scratch lines are padded so that they fall in different cache sets.
PITCH = TILE + 16

LOG_LIKELIHOOD, FAR, COUNT, FIRST = range(4)


class Terms(NamedTuple):
    """What the likelihood has beyond a plain mixture, in standardised units. Each is empty if it has none."""

    # The features that have piles. A cell on a pile has a spread: the variance of what it stands for.
    piled: Array = np.empty(0, np.int64)
    # Each feature's rounding step, or 0.
    steps: Array = np.empty(0)
    # The background's log weight, then its log density in each feature.
    background: Array = np.empty(0)


PLAIN_TERMS = Terms()


class Parameters(NamedTuple):
    """A batch of mixtures, one per chain or draw, in float64."""

    log_weights: Array  # (batch, K)
    means: Array  # (batch, K, D)
    precision_cholesky: Array  # (batch, K or 1, blocks or 1, width, width)

    def take(self, index: Any) -> "Parameters":
        """Copy part of the batch."""
        return Parameters(*(np.array(part[index], order="C") for part in self))

    def copy(self) -> "Parameters":
        return self.take(slice(None))

    def repeat(self, times: int) -> "Parameters":
        return Parameters(*(part.repeat(times, axis=0) for part in self))

    def member(self, index: int) -> "Parameters":
        """A view of one mixture, without the padding that `stack` adds."""
        size = np.flatnonzero(self.log_weights[index] > -np.inf)[-1] + 1
        return Parameters(*(part[index : index + 1, :size] for part in self))

    @classmethod
    def stack(cls, mixtures: "list[Parameters]") -> "Parameters":
        """Batch single mixtures, padding the smaller with components that have no weight."""
        parts: list[Array] = []
        for members in zip(*mixtures, strict=True):
            part = np.empty((len(members), *max(member.shape[1:] for member in members)))
            for target, member in zip(part, members, strict=True):
                target[member.shape[1] :] = member[0, 0] if parts else -np.inf
                target[: member.shape[1]] = member[0]
            parts.append(part)
        return cls(*parts)

    @property
    def sums_shape(self) -> tuple[int, int, int]:
        batch, components, features = self.means.shape
        return batch, components, FIRST + features * (2 + self.precision_cholesky.shape[-1])


def moments(sums: Array, features: int) -> tuple[Array, Array, Array]:
    """Split sums into counts, first moments and symmetric second moments."""
    width = (sums.shape[-1] - FIRST) // features - 2
    second = sums[..., FIRST + features : -features].reshape(*sums.shape[:-1], -1, width, width)
    if width > 1:
        second = np.tril(second) + np.tril(second, -1).swapaxes(-1, -2)
    return sums[..., COUNT], sums[..., FIRST : FIRST + features], second


def observed_counts(sums: Array, features: int) -> Array:
    """How many of each component's rows have each feature."""
    return sums[..., COUNT, None] - sums[..., -features:]


def log_likelihood(sums: Array) -> Array:
    return sums[..., LOG_LIKELIHOOD].sum(-1)


def far_count(sums: Array) -> Array:
    """How many rows the background holds."""
    return sums[..., FAR].sum(-1)


def empty_tiles(count: int, features: int, dtype: Any) -> Array:
    """Tiles that start on a cache line; a vector that straddles two costs two loads."""
    size = count * features * TILE * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(count, features, TILE)
