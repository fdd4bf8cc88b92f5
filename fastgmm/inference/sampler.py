"""Warm chains, the moves that they make, and the draws that they have kept."""

from dataclasses import dataclass, replace

import numpy as np

from fastgmm.inference.chains import Chains
from fastgmm.inference.problem import Problem, check_trace_fits
from fastgmm.inference.progress import Progress
from fastgmm.inference.schedule import Costs, Schedule
from fastgmm.inference.start.modes import choose_background, find_modes, mode_from_init
from fastgmm.inference.stopping import draw_cap, first_length
from fastgmm.inference.telescope import chains_for
from fastgmm.inference.warmup import Warmup
from fastgmm.kernels.layout import Array
from fastgmm.posterior.run import Run
from fastgmm.posterior.trace import Trace, draw_bytes

_WARMUP_FROM_INIT = 200


@dataclass
class Sampler:
    chains: Chains
    schedule: Schedule
    trace: Trace
    cap: int  # Draws per chain, where the user leaves them open.
    start: Run  # As sampling began.

    def advance(self) -> None:
        sums = self.schedule.iterate(self.chains)
        self.trace.add(self.chains.parameters, sums)

    def describe(self, complete: bool) -> Run:
        engine = self.chains.engine
        return replace(self.start, precision=engine.dtype, passes=engine.passes, complete=complete)


def warm_up(
    problem: Problem,
    method: str,
    warmup: int | None,
    draws: int | None,
    keys: Array,
    rng: np.random.Generator,
    progress: Progress,
) -> Sampler:
    engine = problem.engine
    model = problem.model
    if problem.init is not None and method == "gibbs":
        report = choose_background(problem, problem.init)
        chains = chains_for(engine, model, problem.init.repeat(len(keys)), keys, problem.sizes)
        schedule = Schedule()
        progress.stage("warming up")
        for _ in range(_WARMUP_FROM_INIT if warmup is None else warmup):
            chains.sweep()
        start = problem.describe(schedule.name, chains.clock, start=report)
    else:
        found = find_modes(problem, rng) if problem.init is None else mode_from_init(problem, problem.init)
        progress.stage("warming up")
        stage = Warmup(problem, found, keys, rng)
        schedule = stage.burn_in(stage.choose(method), warmup)
        chains = stage.chains
        start = problem.describe(
            schedule.name, stage.iterations, rival_gaps=found.gaps[1:], start=found.report
        )
    components = chains.parameters.means.shape[1]
    features = problem.statement.given.table.n_features
    check_trace_fits(model.family, components, features, len(keys), draws or first_length(len(keys)))
    work = schedule.work(Costs.of(chains.parameters, engine.load))
    cap = draw_cap(len(keys), work, draw_bytes(model.family, components, features), problem.sizes.fixed)
    return Sampler(chains, schedule, problem.new_trace(len(keys), components, draws or cap), cap, start)
