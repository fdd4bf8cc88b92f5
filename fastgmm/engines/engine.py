"""What every engine does, and the engine for shards in this process's memory."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Callable, Iterator

import numpy as np

from fastgmm.data.encoding import PLAIN, Encoding
from fastgmm.data.observations import Observations
from fastgmm.data.rows import Rows
from fastgmm.data.table import ArrayTable, Result
from fastgmm.data.units import Units
from fastgmm.engines.blocks import IRREGULAR_COST, NO_KEYS, discounted, least_likely_in, lowest, sum_shard
from fastgmm.engines.scorer import RowScorer
from fastgmm.engines.shards import Shard, build_shards, digest_of
from fastgmm.kernels.layout import Array, Parameters

PRECISIONS = ("auto", "float32", "float64")
# At this coarseness float32 moves a row by 6e-5 standard deviations.
COARSEST = 1024.0
_SLIGHT = -10.0  # A log weight.

ShardJob = Callable[[Shard, int | None], Result]


class Effort:
    """Roughly the multiplications spent on EM. A clock would make the draws depend on the machine's load."""

    # What Python adds to a pass, and what updating one parameter costs, in multiplications.
    _PER_PASS = 5e6
    _PER_PARAMETER = 2e3

    def __init__(self) -> None:
        self.total = 0.0

    def add(self, parameters: Parameters, rows: int) -> None:
        self.total += math.prod(parameters.sums_shape) * (rows + self._PER_PARAMETER) + self._PER_PASS


class Engine:
    """Runs passes for a batch of mixtures, and counts them. Other engines replace `_load` and `_each`."""

    def __init__(
        self,
        observations: Observations,
        units: Units,
        precision: str,
        threads: int | None,
        encoding: Encoding = PLAIN,
    ) -> None:
        self.observations = observations
        self.units = units
        self.threads = threads
        self.encoding = encoding
        self.terms = encoding.terms(units)
        self.n_rows = observations.total
        # How many ordinary rows a pass costs as much as.
        self.load = observations.n_kept + (IRREGULAR_COST - 1) * observations.n_irregular
        self.passes = 0
        self.effort = Effort()
        self.on_pass: Callable[[], None] | None = None
        self.dtype = "float64" if precision == "float64" else "float32"
        self._may_widen = precision == "auto"
        self._load()

    def _load(self) -> None:
        self._shards: list[Shard] = []  # Frees the old ones first.
        self._shards = build_shards(self.observations, self.encoding, self.units, self.dtype)

    def _each(self, job: ShardJob[Result]) -> Iterator[Result]:
        """The job's result for each shard, in order."""
        for shard in self._shards:
            yield job(shard, self.threads)

    def widen(self) -> None:
        """Move to float64 for good, if the user left the choice open."""
        if self._may_widen:
            self.dtype = "float64"
            self._may_widen = False
            self._load()

    def resolve(self, coarseness: float) -> None:
        if coarseness > COARSEST:
            self.widen()

    def draw(self, parameters: Parameters, keys: Array, sweep: int) -> Array:
        """Sums under sampled assignments."""
        self.passes += len(parameters.means)
        if self.on_pass is not None:
            self.on_pass()
        if not (len(keys) and self.n_rows > 100_000 and parameters.log_weights.min() < _SLIGHT):
            return self._sum(parameters, keys, sweep)
        # float32 resolves a tiny probability only at the start of a running sum, so the lightest go first.
        chains = np.arange(len(keys))[:, None]
        order = parameters.log_weights.argsort(axis=1, kind="stable")
        ascending = Parameters(*(part[chains, order] if part.shape[1] > 1 else part for part in parameters))
        return np.ascontiguousarray(self._sum(ascending.copy(), keys, sweep)[chains, order.argsort(axis=1)])

    def _sum(self, parameters: Parameters, keys: Array, sweep: int) -> Array:
        job = functools.partial(sum_shard, discounted(parameters, self.terms), self.terms, keys, sweep)
        return functools.reduce(np.add, self._each(job))

    def expect(self, parameters: Parameters) -> Array:
        """Sums under responsibilities."""
        self.effort.add(parameters, self.load)
        return self.draw(parameters, NO_KEYS, 0)

    def least_likely(self, parameters: Parameters, count: int) -> Rows:
        """The standardised rows that the components explain worst; worst first."""
        self.passes += 1
        job = functools.partial(least_likely_in, discounted(parameters, self.terms), self.terms, count)
        rows, _ = functools.reduce(lambda worst, part: lowest([worst, part], count), self._each(job))
        return Rows.of_lines(np.ascontiguousarray(rows.T), parameters.means.shape[2])

    def scorer(self, parameters: Parameters, dtype: str | None = None) -> RowScorer:
        """Scores other standardised rows as the passes would."""
        return RowScorer(parameters, self.terms, dtype or self.dtype, self.threads)

    def over(self, rows: Rows, precision: str = "auto") -> "Engine":
        """An engine for the same likelihood over other standardised rows, in memory."""
        lines = rows.lines
        engine = Engine(Observations(ArrayTable(lines.T)), Units.plain(len(lines)), precision, self.threads)
        engine.terms = self.terms
        engine.effort = self.effort
        engine.on_pass = self.on_pass
        return engine

    def drop_background(self) -> None:
        """From now on, every row belongs to a component."""
        self.encoding = dataclasses.replace(self.encoding, background=None)
        self.terms = self.encoding.terms(self.units)

    def digest(self) -> str:
        """Identifies the rows, as the passes see them."""
        return hashlib.sha256(b"".join([np.array(self.units).tobytes(), *self._each(digest_of)])).hexdigest()
