"""The likelihood of all rows, as the small sums that passes return."""

import copy
import dataclasses
import functools
import hashlib
import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.core.randomness import Randomness
from fastgmm.core.sums import LOG_LIKELIHOOD, Sums
from fastgmm.core.terms import Terms
from fastgmm.data.background import Background
from fastgmm.data.encoding import PLAIN, Encoding
from fastgmm.data.observations import Observations
from fastgmm.data.rows import Rows, lowest
from fastgmm.data.table import ArrayTable, Result
from fastgmm.data.units import Units
from fastgmm.engines.choice import engine_type
from fastgmm.engines.engine import ShardJob
from fastgmm.kernels.tiles import as_tiles
from fastgmm.likelihood.expansion import Expansion
from fastgmm.likelihood.pinned import Pinned
from fastgmm.passes.backend import Backend, RowMix, RowScorer, Shard
from fastgmm.passes.cpu.backend import CpuBackend
from fastgmm.passes.neighbourhood import NO_SHARE, Changes, Neighbourhood, Proposals, Tally

PRECISIONS = ("auto", "float32", "float64")
# At this `Parameters.coarseness`, float32 moves a row by 6e-5 standard deviations.
COARSEST = 1024.0
# float32 resolves a probability to 2 ** -24. On this many rows, that matters for a log weight below this.
_MANY_ROWS = 100_000
_SLIGHT_LOG_WEIGHT = -10.0
# The components that a tally leaves out change a log likelihood by less than this.
MOST_LEFT_OUT = 0.02
_LEAST_SHARES = (2e-3, 8e-3)
_LEAST_POOL = 4  # Fewer mixtures are quicker by a pass each.


def _sums(
    parameters: Parameters, terms: Terms, randomness: Randomness | None, backend: Backend, shard: Shard
) -> Sums:
    return backend.sums(shard, parameters, terms, randomness)


def _tallies(
    near: Proposals, others: Parameters, terms: Terms, backend: Backend, shard: Shard
) -> tuple[Tally, Sums | None]:
    exact = backend.sums(shard, others, terms, None).tallies() if others.batch else None
    return backend.tally(shard, near, terms), exact


def _expansion(
    centre: Parameters, terms: Terms, least_share: float | None, backend: Backend, shard: Shard
) -> tuple[Sums, Array | None]:
    information = (
        None if least_share is None else backend.missing_information(shard, centre, terms, least_share)
    )
    return backend.regular_sums(shard, centre, terms), information


def _irregular_information(
    centre: Parameters, terms: Terms, least_share: float, backend: Backend, shard: Shard
) -> Array:
    return backend.irregular_information(shard, centre, terms, least_share)


def _add_pairs(first: tuple[Any, Any], second: tuple[Any, Any]) -> tuple[Any, Any]:
    """The second part of both may be None."""
    return first[0] + second[0], None if first[1] is None else first[1] + second[1]


def _least_likely(
    parameters: Parameters, terms: Terms, count: int, backend: Backend, shard: Shard
) -> tuple[Array, Array]:
    return backend.least_likely(shard, parameters, terms, count)


def _digest(backend: Backend, shard: Shard) -> bytes:
    return backend.digest(shard)


class Observer:
    """Told of the passes as they are made. This base class does nothing."""

    def on_read(self) -> None:
        """The rows are about to be read."""

    def on_expect(self, likelihood: "Likelihood", parameters: Parameters) -> None:
        """An expect pass is about to be made."""


class Likelihood:
    """Makes passes for a batch of mixtures, and counts them. It holds the terms and the precision."""

    def __init__(
        self,
        observations: Observations,
        units: Units,
        precision: str,
        backend: Backend,
        encoding: Encoding = PLAIN,
        terms: Terms | None = None,
        observer: Observer | None = None,
    ) -> None:
        """By default the `terms` are the encoding's. Rows that are encoded already need their own."""
        self.observations = observations
        self.units = units
        self.backend = backend
        self.encoding = encoding
        self.terms = encoding.terms(units) if terms is None else terms
        self.n_rows = observations.total  # With counts, and without rows that have nothing observed.
        self.pinned: Pinned | None = None
        self.has_errors = observations.table.errors is not None
        self.passes = 0  # One for each mixture of a batch.
        self.reads = 1  # One for each batch, and for each time that the shards are made.
        self.dtype = "float64" if precision == "float64" else "float32"
        self._observer = observer or Observer()
        self._local_tiles = np.empty(0, int)
        self._may_use_float64 = precision == "auto"
        self._load(observations)

    def _load(self, free: Observations) -> None:
        """Make shards of the rows that the passes are to read."""
        self.n_free = free.total
        self._expansion: tuple[tuple[Any, ...], Expansion] | None = None
        self.row_mix = RowMix(free.n_kept - free.n_irregular, free.n_irregular, self.has_errors)
        self.engine = engine_type(free, self.encoding, self.backend, self.dtype)(
            free, self.encoding, self.units, self.backend
        )
        self.engine.load(self.dtype)

    def pin_rows(self, centre: Parameters, free_counts: Array) -> None:
        """From now on, only so many copies of each row are free. The rest keep their shares at `centre`."""
        of_all = self._free_sums(centre, None)
        self._read_only(free_counts)
        of_pinned = of_all + self._free_sums(centre, None) * -1
        self.pinned = Pinned.at(centre, of_pinned, self.terms, free_counts)

    def restore_pinned(self, pinned: Pinned) -> None:
        """As they were before a checkpoint."""
        self._read_only(pinned.free_counts)
        self.pinned = pinned

    def _read_only(self, row_counts: Array) -> None:
        self.reads += 2
        self._load(Observations(self.observations.table, row_counts.astype(np.float64)))

    @property
    def learns_background(self) -> bool:
        return self.encoding.background is not None and self.encoding.background.is_learnt

    @property
    def allowance(self) -> float:
        """By how much the components that a tally leaves out may change a row's log density, on average."""
        return MOST_LEFT_OUT / self.n_rows

    @property
    def least_share(self) -> float:
        """The missing information rounds smaller shares at random. More rows average that out better."""
        return float(np.clip(_LEAST_SHARES[0] * math.sqrt(self.n_free / _MANY_ROWS), *_LEAST_SHARES))

    def count(self, passes: int, reads: int) -> None:
        """Add those that were made elsewhere: on `local_tiles`, or before a checkpoint."""
        self.passes += passes
        self.reads += reads

    def use_float64(self) -> None:
        """Move to float64 for good, if the user left the choice open."""
        if self._may_use_float64:
            self.dtype = "float64"
            self._may_use_float64 = False
            self.reads += 1
            self.engine.load(self.dtype)

    def ensure_precision(self, coarseness: float) -> None:
        """Move to float64 if a component with this `Parameters.coarseness` needs it."""
        if coarseness > COARSEST:
            self.use_float64()

    def draw(self, parameters: Parameters, randomness: Randomness) -> Sums:
        """Draw every row's component, and return the sums of those assignments."""
        if self.n_rows <= _MANY_ROWS or parameters.log_weights.min() >= _SLIGHT_LOG_WEIGHT:
            return self._completed(self._free_sums(parameters, randomness), parameters)
        # float32 resolves a tiny probability only at the start of a running sum, so the lightest go first.
        ascending = parameters.log_weights.argsort(axis=1, kind="stable")
        sums = self._free_sums(parameters.select(ascending), randomness)
        return self._completed(
            sums[np.arange(parameters.batch)[:, None], ascending.argsort(axis=1)], parameters
        )

    def expect(self, parameters: Parameters) -> Sums:
        """The sums with every row shared among the components, by its responsibilities."""
        self._observer.on_expect(self, parameters)
        return self._completed(self._free_sums(parameters, None), parameters)

    def _free_sums(self, parameters: Parameters, randomness: Randomness | None) -> Sums:
        by_shard = self._read(functools.partial(_sums, parameters, self.terms, randomness), parameters.batch)
        return functools.reduce(operator.add, by_shard)

    def _completed(self, sums: Sums, parameters: Parameters) -> Sums:
        """The sums of all rows, from those of the rows that a pass read."""
        if self.pinned is not None:
            pinned = self.pinned.sums_under(parameters, self.terms)
            sums += pinned if sums.n_features else pinned.tallies()
        if self.learns_background:  # The weights then do not add up to 1. See `model.weights.background`.
            log_totals = np.logaddexp.reduce(parameters.log_weights, axis=1, initial=self.terms.background[0])
            sums.packed[:, 0, LOG_LIKELIHOOD] -= self.n_rows * log_totals
        return sums

    def tally(self, mixtures: Parameters, neighbourhood: Neighbourhood, pools: int, seed: int) -> Tally:
        """The counts and log likelihoods of pools of mixtures, which lie one after another.

        In the neighbourhood they are quick estimates, which make exact weights for a chain whose state is the
        first of its pool. See `passes.neighbourhood`.
        """
        has_expansion = self.terms.radial is None and neighbourhood.reach.any()
        if not has_expansion or mixtures.batch < _LEAST_POOL * pools:
            return self._exact_tally(mixtures)
        changes = Changes.between(neighbourhood.centre, mixtures, self.terms)
        inside = neighbourhood.holds(changes)
        if not inside.any():
            return self._exact_tally(mixtures)

        # Rates may depend on the mixtures, so long as they do not tell which of a pool came first.
        reach = changes.reach[inside].max(axis=0)
        changes = changes.only(inside)
        expansion = self.expansion(neighbourhood.centre, neighbourhood.is_curved)
        least_share = self.least_share if neighbourhood.is_curved else NO_SHARE
        # One that is inside stands in for those that are not, which may have overflowed.
        tame = mixtures.take(np.where(inside, np.arange(mixtures.batch), inside.argmax()))
        near = Proposals(tame, changes, reach, neighbourhood, pools, (seed,), least_share, self.allowance)
        job = functools.partial(_tallies, near, mixtures.take(~inside), self.terms)
        remainders, exact = functools.reduce(_add_pairs, self._read(job, mixtures.batch))
        sums = expansion.tallies(changes.flat, self.terms) + remainders.sums
        if exact is not None:
            sums.packed[~inside] = exact.packed
        np.maximum(sums.counts, 0, out=sums.counts)
        return Tally(self._completed(sums, mixtures), remainders.variances)

    def _exact_tally(self, mixtures: Parameters) -> Tally:
        return Tally.exact(self._completed(self._free_sums(mixtures, None), mixtures))

    def expansion(self, centre: Parameters, is_curved: bool, keep: bool = True) -> Expansion:
        """It takes a read, unless it is the last that was kept."""
        key = (is_curved, self.dtype, self.terms.background_score, [part.tobytes() for part in centre.state])
        if self._expansion is not None and self._expansion[0] == key:
            return self._expansion[1]
        job = functools.partial(_expansion, centre, self.terms, self.least_share if is_curved else None)
        expansion = Expansion(centre, *functools.reduce(_add_pairs, self._read(job, 1)))
        if keep:
            self._expansion = key, expansion
        return expansion

    def all_sums(self, expansion: Expansion) -> Sums:
        """Those of an expect pass at its centre."""
        if self.row_mix.irregular:
            return self.expect(expansion.centre)
        return self._completed(expansion.sums[[0]], expansion.centre)

    def all_information(self, expansion: Expansion) -> Array:
        """The missing information of all the free rows, at the centre of a curved one."""
        assert expansion.information is not None
        if not self.row_mix.irregular:
            return expansion.information
        job = functools.partial(_irregular_information, expansion.centre, self.terms, self.least_share)
        return functools.reduce(operator.add, self._read(job, 1), expansion.information)

    def _read(self, job: ShardJob[Result], mixtures: int) -> Iterator[Result]:
        """The job's result for each shard, counted as a read by so many mixtures."""
        self.count(mixtures, 1)
        self._observer.on_read()
        return self.engine.run(job)

    def least_likely(self, parameters: Parameters, count: int) -> Rows:
        """The standardised rows that the components explain worst; worst first."""
        by_shard = self._read(functools.partial(_least_likely, parameters, self.terms, count), 1)
        rows, _ = functools.reduce(lambda worst, part: lowest([worst, part], count), by_shard)
        return Rows.of_lines(np.ascontiguousarray(rows.T), parameters.n_features, self.has_errors)

    def scorer(self, parameters: Parameters, dtype: str | None = None) -> RowScorer:
        """Scores a few other standardised rows as the passes would, on the CPU."""
        return CpuBackend(self.backend.threads).scorer(parameters, self.terms, dtype or self.dtype)

    def background_scores(self, rows: Rows) -> Array:
        """The background's log weight plus its log density, at standardised rows from among its own."""
        if not self.terms.has_background:
            return np.full(len(rows), -np.inf)
        log_weight = self.terms.background[0]
        return log_weight + np.einsum("d,dn->n", self.terms.background[1:], ~np.isnan(rows.values))

    def over(self, rows: Rows, precision: str = "auto") -> "Likelihood":
        """The same for a sample of standardised rows. So few stay on the CPU, whatever the device."""
        errors = rows.details.errors
        lines = rows.lines if errors is None else rows.values
        return Likelihood(
            Observations(ArrayTable(lines.T).with_errors(errors)),
            Units.plain(len(lines)),
            precision,
            CpuBackend(self.backend.threads),
            Encoding(background=self.encoding.background),
            self.terms,
            self._observer,
        )

    def rows_at(self, values: Array, places: Array | slice) -> Rows:
        """Standardised and pooled, from the values at these places in its table. They are overwritten."""
        details = self.observations.table.details_of(places)._replace(levels=None)
        return self.encoding.rows(values, self.units, details)

    def local_tiles(self) -> Array:
        """All of a few complete rows, counts written out, in this process. It has a leading axis of 1."""
        if self._local_tiles.dtype != self.dtype:
            values = self.observations.sample(self.n_rows, np.random.default_rng(0))
            self._local_tiles = as_tiles(self.encoding.rows(values, self.units).lines, self.dtype)[None]
        return self._local_tiles

    def set_background(self, background: Background | None) -> None:
        """With None, every row belongs to a component from now on."""
        self.encoding = dataclasses.replace(self.encoding, background=background)
        self.terms = self.encoding.terms(self.units, self.terms.radial)

    def without_background(self) -> "Likelihood":
        """A view of the same rows, in which each must belong to a component."""
        view = copy.copy(self)
        view.terms = self.terms._replace(background=self.terms.background[:0])
        return view

    def weigh_background(self, log_weight: float) -> None:
        assert self.encoding.background is not None
        self.set_background(dataclasses.replace(self.encoding.background, log_weight=log_weight))

    def digest(self) -> str:
        """Identifies the rows, as the passes see them."""
        return hashlib.sha256(
            b"".join([np.array(self.units).tobytes(), *self.engine.run(_digest)])
        ).hexdigest()
