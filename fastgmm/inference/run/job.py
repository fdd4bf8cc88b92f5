"""The course of a run: set up, resume or warm up, and draw until the goal is met."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.data.batches import Correction
from fastgmm.data.projection import Projection
from fastgmm.data.table import Table
from fastgmm.data.transform import missing_codes
from fastgmm.errors import DataWarning, Interrupted, as_generator, check_choice, check_count, check_seconds
from fastgmm.inference.budget import SAMPLING, Budget
from fastgmm.inference.moves import MOVES
from fastgmm.inference.problem import Problem, chain_keys, check_trace_fits, set_up
from fastgmm.inference.progress import Progress, progress_for
from fastgmm.inference.run.checkpoint import Checkpoint, Saver, fingerprint
from fastgmm.inference.run.goal import Goal
from fastgmm.inference.run.sampler import Sampler
from fastgmm.inference.run.stopping import first_length, next_length
from fastgmm.inference.run.warm import warm_up
from fastgmm.inference.search.modes import FoundModes
from fastgmm.inference.search.whole_model import weigh_background
from fastgmm.io.input import Input
from fastgmm.io.writing import PathLike
from fastgmm.model.components.base import ComponentType
from fastgmm.model.family import Family
from fastgmm.model.k_prior import KPrior
from fastgmm.posterior.assessment import Assessment
from fastgmm.posterior.fit import Fit, fit_of
from fastgmm.posterior.notes import data_warnings
from fastgmm.posterior.trace import draw_bytes

_USERS_STACK_LEVEL = 3  # From `Job.run`, past `sample` or `cluster`.
Result = TypeVar("Result", bound=Fit)


@dataclass(frozen=True)
class Job:
    """The options of `sample`, less those that `cluster` may choose."""

    table: Table
    method: str
    draws: int | None
    warmup: int | None
    chains: int
    rng: np.random.Generator
    is_seeded: bool
    progress: Any
    checkpoint: PathLike | None
    budget: Budget
    for_set_up: dict[str, Any]  # `set_up` checks these.
    correction: Correction | None = None  # That which `table` has had.

    @classmethod
    def checked(
        cls,
        X: Any,
        *,
        method: str,
        draws: int | None,
        warmup: int | None,
        chains: int,
        rng: Any,
        progress: Any,
        checkpoint: PathLike | None,
        timeout: float | None,
        by: Any,
        batch: Any,
        errors: Any,
        learns_codings: bool = False,
        **for_set_up: Any,
    ) -> "Job":
        """With `learns_codings`, columns of categories and dates can be features."""
        read = Input.coded_table if learns_codings else Input.table
        return cls(
            budget=Budget.from_now(None if timeout is None else check_seconds("timeout", timeout)),
            method=check_choice("method", method, ["auto", *MOVES]),
            chains=check_count("chains", chains),
            draws=None if draws is None else check_count("draws", draws),
            warmup=None if warmup is None else check_count("warmup", warmup, 0),
            rng=as_generator(rng),
            is_seeded=rng is not None,
            table=read(Input(X), by, errors, missing=missing_codes(for_set_up.get("transform")), batch=batch),
            progress=progress,
            checkpoint=checkpoint,
            for_set_up=for_set_up,
        )

    def run(
        self,
        kind: type[Result],
        k_prior: KPrior,
        component_type: ComponentType,
        goal: Goal,
        projection: Projection | None = None,
    ) -> tuple[Result, Problem]:
        """`kind` is the class of the fit that it returns, and that Ctrl-C leaves."""
        features = self.table.n_features if projection is None else len(projection.names)
        saver = self._saver(k_prior, component_type, features)
        options = self.for_set_up | saver.earlier_model()

        with progress_for(self.progress) as bar:
            bar.stage("finding the mode")
            problem = set_up(
                self.table, k_prior, component_type, projection=projection, progress=bar, **options
            )
            problem = replace(problem, correction=self.correction)
            problem.data.warn(_USERS_STACK_LEVEL)
            keys = chain_keys(self.rng, self.chains)
            sampler = saver.resume(problem, self._settings(keys, options))
            if sampler is None:
                if problem.likelihood.learns_background:
                    weigh_background(goal.first_guess(problem, self.rng), self.rng, self.budget)
                sampler = self._sampler(*goal.choose(problem, self.rng, self.budget), keys, self.rng, bar)
            posterior = self._sample(kind, problem, sampler, goal, saver, bar)

        for message in data_warnings(posterior.whole, posterior.run):
            warnings.warn(DataWarning(message), stacklevel=_USERS_STACK_LEVEL)
        return posterior, problem

    def _saver(self, k_prior: KPrior, component_type: ComponentType, features: int) -> Saver:
        """Refuses now what would fail only after the work is done."""
        least_bytes = self._check_trace_fits(component_type.family, k_prior.least_for(1), features)
        return Saver() if self.checkpoint is None else Checkpoint(self.checkpoint, least_bytes)

    def _check_trace_fits(self, family: Family, components: int, features: int) -> int:
        """Returns the least number of bytes that it will hold."""
        length = self.draws or first_length(self.chains)
        shape = (family, components, features, self.table.n_levels)
        check_trace_fits(*shape, self.chains, length)
        return self.chains * length * draw_bytes(*shape)

    def _settings(self, keys: Array, options: dict[str, Any]) -> dict[str, Any]:
        """Those that a checkpoint must match, and that the problem lacks."""
        return {
            "method": self.method,
            "warmup": self.warmup,
            "chains": self.chains,
            **{name: options[name] for name in ("precision", "ties", "outliers")},
            # A checkpoint knows a seed by the first key that it gave.
            "rng": fingerprint(keys[:1]) if self.is_seeded else None,
        }

    def _sampler(
        self, problem: Problem, start: FoundModes | None, keys: Array, rng: np.random.Generator, bar: Progress
    ) -> Sampler:
        if start is not None:  # The goal has chosen the size of the model, so check it before the warm-up.
            self._check_trace_fits(
                problem.model.family, start.modes[0].size, len(problem.likelihood.units.scale)
            )
        warm = warm_up(problem, start, self.method, self.warmup, keys, rng, bar, self.budget)
        return Sampler.after(warm, problem, self.draws, self.budget)

    def _sample(
        self, kind: type[Result], problem: Problem, sampler: Sampler, goal: Goal, saver: Saver, bar: Progress
    ) -> Result:
        """Keep draws, and see to it that Ctrl-C loses none."""
        covariance = problem.model.component_type.name
        backend = problem.likelihood.backend
        try:
            self.budget.begin(SAMPLING, problem)
            assessment = _draw_until_done(problem, sampler, self.draws, goal, saver, bar)
        except KeyboardInterrupt:
            saver.finish(complete=False)
            if not sampler.trace.length:
                raise
            kept = sampler.trace.draws
            run = sampler.describe(complete=False)
            length = sampler.trace.length
            raise Interrupted(
                f"stopped after {length:,} draws a chain, which this exception holds as .posterior",
                lambda: fit_of(kind, Assessment(kept, run), covariance, run, backend),
            ) from None
        saver.finish(complete=True)
        return fit_of(kind, assessment, covariance, sampler.describe(complete=True), backend)


def _draw_until_done(
    problem: Problem, sampler: Sampler, draws: int | None, goal: Goal, saver: Saver, bar: Progress
) -> Assessment:
    """A resumed run is judged at the same lengths as an unbroken one, so it stops at the same draw."""
    meter = problem.meter
    chains = len(sampler.chains.keys)
    run = sampler.first_run
    saver.note(sampler)
    bar.advance(chains * sampler.trace.length - bar.draws)
    stride = sampler.schedule.stride
    length = draws or max(1, round(min(first_length(chains), sampler.cap) / stride)) * stride
    while True:
        bar.stage("sampling", chains * length)
        while sampler.trace.length < length:
            if meter.out_of_time and sampler.trace.length and sampler.trace.length % stride == 0:
                return Assessment(sampler.trace.draws, run)
            sampler.advance()
            saver.note(sampler)
            bar.advance(chains)
        assessment = Assessment(
            sampler.trace.draws.at(slice(None), slice(length)), run, problem.likelihood.backend.threads
        )
        if draws:
            return assessment
        longer = next_length(goal.judge(problem, assessment, sampler), length, sampler.cap)
        if longer is None or (meter.out_of_time and length == sampler.trace.length):
            return assessment
        length = math.ceil(longer / stride) * stride
