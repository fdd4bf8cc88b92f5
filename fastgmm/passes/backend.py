"""What a back end must do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastgmm.core.arrays import UNCLEAR, Array
from fastgmm.core.parameters import Parameters
from fastgmm.core.randomness import Randomness
from fastgmm.core.sums import Sums
from fastgmm.core.terms import Terms
from fastgmm.data.encoding import Encoding
from fastgmm.data.observations import Observations
from fastgmm.data.rows import Rows
from fastgmm.data.units import Units
from fastgmm.passes.neighbourhood import Proposals, Tally

# A shard is so many consecutive rows, whatever the back end. A row's place fixes its random numbers.
SHARD_ROWS = 1 << 20
# These are the back end's own. Nothing else looks inside them.
Packed = Any  # A shard in this process's memory, or in a scratch file.
Shard = Any  # One that is where the passes run.


class RowMix(NamedTuple):
    """How many rows there are of each kind. Irregular ones are incomplete, counted or noisy."""

    regular: int
    irregular: int
    are_noisy: bool = False


class Crowding(NamedTuple):
    """How many components compete for a row, on average. Passes about a centre cost in proportion."""

    contenders: float  # Those that a tally must score, if it visits the row.
    entries: float  # Those that it does score.
    visited: float  # The share of the rows that it visits.
    pairs: float  # Those that the information pass must gather.


class PassCosts(ABC):
    """What passes cost for one mixture, in the time that a CPU takes for one multiplication.

    They are never timed, since the choice of moves, and so the draws, would then follow the machine's load.
    """

    @abstractmethod
    def workload(self, rows: RowMix) -> int:
        """How many regular rows would take as long."""

    @abstractmethod
    def draw(self, mixture: Parameters, rows: RowMix) -> float:
        """Of a draw pass."""

    @abstractmethod
    def expect(self, mixture: Parameters, rows: RowMix) -> float:
        """Of an expect pass."""

    @abstractmethod
    def crowding(self, shares: Array, rates: Array, allowance: float, least_share: float) -> Crowding:
        """From a sample's shares, shaped (K, rows), and `Neighbourhood.rates`.

        The last two are those of `Proposals`.
        """

    @abstractmethod
    def tally(self, mixture: Parameters, terms: Terms, rows: RowMix, crowding: Crowding, batch: int) -> float:
        """Of each of so many mixtures in a tally."""

    @abstractmethod
    def information(self, mixture: Parameters, terms: Terms, rows: RowMix, crowding: Crowding) -> float:
        """Of the information pass."""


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

    def clear_labels(self, rows: Rows, groups: Array) -> Array:
        """Among the components' `groups`, the most probable, where that is quick to tell; else UNCLEAR."""
        return np.full(len(rows), UNCLEAR)

    @abstractmethod
    def impute(self, rows: Rows, key: int | None) -> Array:
        """Feature-major values with each gap filled: by a draw from this `key`, or by its mean if None."""


@dataclass(frozen=True)
class Backend(ABC):
    """It owns its shards, how many of them fit, and what a pass costs. It must pickle, for Dask's workers."""

    threads: int | None = None  # Of the CPU; None is Numba's setting.

    @property
    @abstractmethod
    def costs(self) -> PassCosts:
        """Those of its passes."""

    @abstractmethod
    def holds(self, observations: Observations, encoding: Encoding, dtype: str) -> bool:
        """Whether all these rows can stay placed. If not, they are streamed from a scratch file."""

    @abstractmethod
    def pack(
        self,
        observations: Observations,
        encoding: Encoding,
        units: Units,
        dtype: str,
        first_shard: int = 0,
        on_disk: bool = False,
    ) -> list[Packed]:
        """Standardise rows, and cut them into shards, which are numbered from `first_shard`."""

    def page_in(self, packed: Packed) -> None:  # noqa: B027
        """Bring one from its scratch file into memory. Another thread calls this, before it is placed."""

    def place(self, packed: Packed) -> Shard:
        """Put one where the passes run, such as on a device. A streamed one is placed for each pass."""
        return packed

    @abstractmethod
    def digest(self, shard: Shard) -> bytes:
        """It identifies the shard's rows to a checkpoint."""

    @abstractmethod
    def sums(self, shard: Shard, parameters: Parameters, terms: Terms, randomness: Randomness | None) -> Sums:
        """One pass over a shard. Rows are drawn to components, or shared among them without `randomness`.

        If the parameters have tilts, the sums have `level_counts`.
        """

    @abstractmethod
    def regular_sums(self, shard: Shard, centre: Parameters, terms: Terms) -> Sums:
        """Those of an expect pass over the shard's regular rows, under one Gaussian mixture."""

    @abstractmethod
    def missing_information(
        self, shard: Shard, centre: Parameters, terms: Terms, least_share: float
    ) -> Array:
        """Of the same rows, as the CPU's `information` kernel defines it, with shares rounded at random.

        It is a square matrix, with a line for each statistic of each component. In a study, a line for
        each tilt follows.
        """

    @abstractmethod
    def irregular_information(
        self, shard: Shard, centre: Parameters, terms: Terms, least_share: float
    ) -> Array:
        """The same for the other rows, whose true values are unknown too. It is no part of the expansion."""

    @abstractmethod
    def tally(self, shard: Shard, proposals: Proposals, terms: Terms) -> Tally:
        """What the expansion, from those two passes, leaves out of the mixtures' counts and log likelihoods.

        That is the remainders of the regular rows, as `passes.neighbourhood` estimates them, and the other
        rows.
        """

    @abstractmethod
    def least_likely(
        self, shard: Shard, parameters: Parameters, terms: Terms, count: int
    ) -> tuple[Array, Array]:
        """The `count` rows that one mixture explains worst, shaped (rows, lines), and their log densities."""

    @abstractmethod
    def scorer(self, draws: Parameters, terms: Terms, dtype: str) -> RowScorer:
        """Prepare to score many chunks of rows in this precision."""
