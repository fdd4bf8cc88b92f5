"""Warm chains, the moves that they make, and the draws that they have kept."""

from dataclasses import dataclass, replace

import numpy as np

from fastgmm.inference.chains import Chains
from fastgmm.inference.em import climb
from fastgmm.inference.plan import Costs, Plan
from fastgmm.inference.problem import Problem, check_trace_fits
from fastgmm.inference.progress import Progress
from fastgmm.inference.start import Modes, find_modes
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
    plan: Plan
    trace: Trace
    cap: int  # Draws per chain, where the user leaves them open.
    start: Run  # As sampling began.

    def advance(self) -> None:
        sums = self.plan.iterate(self.chains)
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
    engine, model = problem.engine, problem.model
    if problem.init is not None and method == "gibbs":
        chains, plan = chains_for(engine, model, problem.init.repeat(len(keys)), keys, problem.sizes), Plan()
        progress.stage("warming up")
        for _ in range(_WARMUP_FROM_INIT if warmup is None else warmup):
            chains.sweep()
        start = problem.describe(plan.name, chains.clock)
    else:
        if problem.init is None:
            modes = find_modes(problem, rng)
        else:
            modes = Modes([climb(engine, model, problem.init, 50)], [0.0])
        progress.stage("warming up")
        stage = Warmup(problem, modes, keys, rng)
        plan = stage.burn_in(stage.choose(method), warmup)
        chains, start = stage.chains, problem.describe(plan.name, stage.iterations, rival_gaps=modes.gaps[1:])
    components, features = chains.parameters.means.shape[1], problem.statement.given.table.n_features
    check_trace_fits(model.family, components, features, len(keys), draws or first_length(len(keys)))
    work = plan.work(Costs.of(chains.parameters, engine.load))
    cap = draw_cap(len(keys), work, draw_bytes(model.family, components, features), problem.sizes.fixed)
    return Sampler(chains, plan, problem.new_trace(len(keys), components, draws or cap), cap, start)
