"""What a back end must do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.core.randomness import Randomness
from fastgmm.core.sums import Sums
from fastgmm.core.terms import Terms
from fastgmm.data.rows import Rows
from fastgmm.passes.cpu.kernels.nearby.screening import UNCLEAR
from fastgmm.passes.cpu.shards import Shard
from fastgmm.passes.neighbourhood import Proposals


class Scores(NamedTuple):
    """Results for each row, over a batch of draws."""

    log_density: Array  # The log of the mean density.
    mean_log_density: Array
    log_density_variance: Array
    memberships: Array  # (K, rows), or (0, rows) if they were not asked for.


class RowScorer(ABC):
    """Scores standardised rows under one batch of draws. A row's result depends on no other row."""

    @abstractmethod
    def score(self, rows: Rows, memberships: bool) -> Scores:
        """Under the components alone: the background has no part in it."""

    def clear_labels(self, rows: Rows) -> Array:
        """The component with the greatest membership, where that is quick to tell; else UNCLEAR."""
        return np.full(len(rows), UNCLEAR)

    @abstractmethod
    def impute(self, rows: Rows, key: int | None) -> Array:
        """Feature-major values with each gap filled: by a draw from this `key`, or by its mean if None."""


@dataclass(frozen=True)
class Backend(ABC):
    """It travels to Dask workers, so it must pickle."""

    threads: int | None = None  # Of the CPU; None is Numba's setting.

    def place(self, shard: Shard) -> Shard:
        """The shard as `sums` wants it, such as on a device. A streamed one is placed for each pass."""
        return shard

    @abstractmethod
    def sums(self, shard: Shard, parameters: Parameters, terms: Terms, randomness: Randomness | None) -> Sums:
        """One pass over a shard. Rows are drawn to components, or shared among them without `randomness`.

        If the parameters have tilts, the sums have `level_counts`.
        """

    def tallies(self, shard: Shard, proposals: Proposals, terms: Terms) -> Sums:
        """The counts and log likelihoods of an expect pass, for many mixtures. Replace it to be quicker."""
        return self.sums(shard, proposals.mixtures, terms, None).tallies()

    @abstractmethod
    def missing_information(self, shard: Shard, centre: Parameters, terms: Terms) -> Array:
        """Of the shard's tiles, under one Gaussian mixture. The CPU's `information` kernel defines it.

        It is a square matrix, with a line for each statistic of each component. In a study, a line for
        each tilt follows.
        """

    @abstractmethod
    def least_likely(
        self, shard: Shard, parameters: Parameters, terms: Terms, count: int
    ) -> tuple[Array, Array]:
        """The `count` rows that one mixture explains worst, shaped (rows, lines), and their log densities."""

    @abstractmethod
    def scorer(self, draws: Parameters, terms: Terms, dtype: str) -> RowScorer:
        """Prepare to score many chunks of rows in this precision."""
