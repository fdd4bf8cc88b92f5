"""The prior on the number of components."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import betaln, gammaln

from fastgmm.core.arrays import Array
from fastgmm.errors import check_count

_AUTO_MOST = 100
_RANGE_MOST = 10_000


@dataclass(frozen=True)
class KPrior:
    """The values that K may take. A fixed K is the case of one value."""

    name: str
    values: Array  # In order.
    log_prior: Array
    # A cache for `draw`.
    _running: dict[tuple[int, int, float], Array] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, n_components: Any) -> "KPrior":
        if isinstance(n_components, str):
            if n_components != "auto":
                raise ValueError(
                    f"n_components must be a whole number, a range or 'auto', not {n_components!r}"
                )
            values = np.arange(1, _AUTO_MOST + 1)
            # K - 1 is beta negative binomial (1, 4, 3).
            return cls("auto", values, betaln(5, values + 2) - betaln(4, 3))
        if isinstance(n_components, range):
            if not n_components or not all(0 < n_components[end] <= _RANGE_MOST for end in (0, -1)):
                raise ValueError(
                    f"n_components must hold numbers from 1 to {_RANGE_MOST:,}, not {n_components}"
                )
            return cls(repr(n_components), np.sort(n_components), np.zeros(len(n_components)))
        size = check_count("n_components", n_components)
        return cls(str(size), np.array([size]), np.zeros(1))

    @property
    def fixed(self) -> bool:
        return len(self.values) == 1

    @property
    def most(self) -> int:
        return int(self.values[-1])

    def least_for(self, filled: int) -> int:
        """The smallest K that has room for so many filled components."""
        return int(self.values[self.values.searchsorted(filled)])

    def log_prior_of(self, size: int) -> float:
        return float(self.log_prior[self.values.searchsorted(size)])

    def log_joint(self, filled: int, rows: int, concentration: float) -> Array:
        """For each K, the terms of log p(K, partition) that involve K, plus log Gamma(rows).

        `rows` leaves out those in the background.
        """
        labellings = gammaln(self.values + 1) - gammaln(np.maximum(self.values - filled + 1, 0))
        dirichlet = betaln(self.values * concentration, rows) if rows else 0
        return self.log_prior + labellings + dirichlet

    def given_partition(self, filled: int, rows: int, concentration: float) -> Array:
        """The probability of each K."""
        log_joint = self.log_joint(filled, rows, concentration)
        masses = np.exp(log_joint - log_joint.max())
        return masses / masses.sum()

    def draw(self, filled: int, rows: int, concentration: float, rng: np.random.Generator) -> int:
        """K given the partition."""
        key = (filled, rows, concentration)
        if key not in self._running:
            self._running[key] = self.given_partition(*key).cumsum()
        running = self._running[key]
        return int(self.values[running.searchsorted((1 - rng.random()) * running[-1])])
