"""What a pass returns: small sums that add across any split of the rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters

# Expected counts are fractions. A component or the background holds rows if its count rounds to 1 or more.
HALF_A_ROW = 0.5

# The places in one component's sums. The first two are of the whole mixture, and add up over components.
LOG_LIKELIHOOD = 0
OUTLIERS = 1  # Rows in the background.
COUNT = 2
SCALE = 3  # The sum of its rows' precision scales (see `Radial`). For a Gaussian, it is the count.
FIRST = 4  # Then come D first moments, the second as (blocks, width, width), and D counts of missing cells.


def sums_shape(parameters: Parameters) -> tuple[int, int, int]:
    return parameters.batch, parameters.n_components, FIRST + parameters.n_features * (2 + parameters.width)


@dataclass(frozen=True, slots=True)
class Sums:
    """Sufficient statistics for a batch of mixtures. Moments are about each component's current mean."""

    packed: Array  # (batch, K, places), with places as above. The properties are its parts.
    n_features: int
    level_counts: Array | None = None  # Only in a study: `counts` for each level, shaped (batch, K, level).

    @property
    def state(self) -> tuple[Array, ...]:
        """All its arrays."""
        return (self.packed,) if self.level_counts is None else (self.packed, self.level_counts)

    def _of_state(self, state: Iterable[Array]) -> "Sums":
        packed, *level_counts = state
        return Sums(packed, self.n_features, *level_counts)

    @classmethod
    def zeros(cls, parameters: Parameters) -> "Sums":
        return cls(np.zeros(sums_shape(parameters)), parameters.n_features)

    @classmethod
    def of_tallies(cls, counts: Array, log_likelihood: Array, outliers: Array) -> "Sums":
        """Sums without moments, as if there were no features. A trace needs no more."""
        sums = cls(np.zeros((*counts.shape, FIRST)), 0)
        sums.counts[:] = counts
        sums.set_totals(log_likelihood, outliers)
        return sums

    def tallies(self) -> "Sums":
        return Sums.of_tallies(self.counts, self.log_likelihood, self.outliers)

    @property
    def log_likelihood(self) -> Array:
        """Of all rows, shaped (batch,)."""
        return self.packed[..., LOG_LIKELIHOOD].sum(-1)

    @property
    def outliers(self) -> Array:
        """How many rows the background holds, shaped (batch,)."""
        return self.packed[..., OUTLIERS].sum(-1)

    @property
    def counts(self) -> Array:
        """How many rows each component holds. This is a view, as are `scales`, `first` and `lower_second`."""
        return self.packed[..., COUNT]

    @property
    def scales(self) -> Array:
        return self.packed[..., SCALE]

    @property
    def first(self) -> Array:
        return self.packed[..., FIRST : FIRST + self.n_features]

    @property
    def lower_second(self) -> Array:
        """The second moments, (batch, K, blocks, width, width), of which only lower triangles count."""
        flat = self.packed[..., FIRST + self.n_features : -self.n_features]
        width = flat.shape[-1] // self.n_features
        return flat.reshape(*flat.shape[:-1], -1, width, width)

    @property
    def second(self) -> Array:
        """The same, made symmetric."""
        lower = self.lower_second
        if lower.shape[-1] == 1:
            return lower
        return np.tril(lower) + np.tril(lower, -1).swapaxes(-1, -2)

    @property
    def observed(self) -> Array:
        """How many of each component's rows have each feature."""
        return self.counts[..., None] - self.packed[..., -self.n_features :]

    def set_totals(self, log_likelihood: Array, outliers: Array) -> None:
        """Write what belongs to each mixture as a whole."""
        self.packed[..., [LOG_LIKELIHOOD, OUTLIERS]] = 0
        self.packed[..., 0, LOG_LIKELIHOOD] = log_likelihood
        self.packed[..., 0, OUTLIERS] = outliers

    def __getitem__(self, index: Any) -> "Sums":
        """Some mixtures, or some of their components."""
        return self._of_state(np.ascontiguousarray(array[index]) for array in self.state)

    def __add__(self, other: "Sums") -> "Sums":
        return self._of_state(ours + theirs for ours, theirs in zip(self.state, other.state, strict=True))

    def __mul__(self, factor: float) -> "Sums":
        """As if each row counted this many times."""
        return self._of_state(array * factor for array in self.state)
