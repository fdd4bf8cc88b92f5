"""Runs chains from the start to a verdict."""

import warnings
from typing import Any

import numpy as np

from fastgmm.data.survey import warn_of_idle_columns
from fastgmm.data.table import as_table
from fastgmm.errors import ConvergenceWarning, check_choice, check_count
from fastgmm.inference.chains import Chains
from fastgmm.inference.em import climb
from fastgmm.inference.plan import Costs, Plan
from fastgmm.inference.problem import Problem, chain_keys, check_trace_fits, set_up
from fastgmm.inference.progress import Progress
from fastgmm.inference.start import Modes, find_modes
from fastgmm.inference.stopping import draw_cap, first_length, next_length
from fastgmm.inference.warmup import Warmup
from fastgmm.model.family import family_named
from fastgmm.model.mixture import Mixture, as_generator
from fastgmm.model.prior import Prior
from fastgmm.posterior.convergence import Verdict, judge
from fastgmm.posterior.posterior import Posterior
from fastgmm.posterior.relabel import align
from fastgmm.posterior.trace import Trace, draw_bytes

METHODS = ("auto", "gibbs", "collapsed")
_WARMUP_FROM_INIT = 200


def _warm_up(
    problem: Problem,
    method: str,
    warmup: int | None,
    n_chains: int,
    rng: np.random.Generator,
    progress: Progress,
) -> tuple[Chains, Plan, dict[str, Any]]:
    keys = chain_keys(rng, n_chains)
    if problem.init is not None and method == "gibbs":
        chains = Chains(problem.engine, problem.model, problem.init.repeat(n_chains), keys)
        progress.stage("warming up")
        for _ in range(_WARMUP_FROM_INIT if warmup is None else warmup):
            chains.sweep()
        return chains, Plan(), {"warmup": chains.clock}
    if problem.init is None:
        modes = find_modes(problem, rng)
    else:
        modes = Modes([climb(problem.engine, problem.model, problem.init, 50)], [0.0])
    progress.stage("warming up")
    stage = Warmup(problem, modes, keys, rng)
    plan = stage.burn_in(stage.choose(method), warmup)
    return stage.chains, plan, {"warmup": stage.iterations, "rival_gaps": modes.gaps[1:]}


def _advice(verdict: Verdict, method: str, draws: int | None, length: int) -> str:
    if verdict.spare:
        return "Spare components keep borrowing rows: lower n_components, or use Prior(concentration=0.01)."
    if method != "auto":
        return 'Try method="auto"' + ("." if draws is None else " and draws=None.")
    if draws is not None:
        return "Raise draws, or pass draws=None to run until converged."
    if verdict.apart.any():
        return "The data may support several clusterings: compare the chains, or try another n_components."
    return f"It stopped at {length:,} draws a chain: pass a larger draws, or try fewer components."


def sample(
    X: Any,
    n_components: int,
    *,
    covariance: str = "full",
    prior: Prior | None = None,
    method: str = "auto",
    draws: int | None = None,
    warmup: int | None = None,
    chains: int = 4,
    init: Mixture | None = None,
    rng: Any = None,
    threads: int | None = None,
    precision: str = "auto",
    progress: bool | None = None,
) -> Posterior:
    """Sample the posterior of a Gaussian mixture. docs/api.md describes every option."""
    family, rng = family_named(covariance), as_generator(rng)
    check_choice("method", method, METHODS)
    components, chains = check_count("n_components", n_components), check_count("chains", chains)
    draws = None if draws is None else check_count("draws", draws)
    warmup = None if warmup is None else check_count("warmup", warmup, 0)
    table = as_table(X)
    length = draws or first_length(chains)
    check_trace_fits(family, components, table.n_features, chains, length)

    with Progress(progress) as bar:
        problem = set_up(table, components, family, prior, init, threads, precision)
        warn_of_idle_columns(problem.survey)
        problem.engine.on_pass = bar.advance
        state, plan, details = _warm_up(problem, method, warmup, chains, rng, bar)
        work = plan.work(Costs.of(state.parameters, table.n_rows))
        cap = draws or draw_cap(chains, work, draw_bytes(family, components, table.n_features))
        trace = Trace(family, problem.engine.units, chains, components, cap)
        while trace.length < length:
            bar.stage("sampling", length * chains)
            while trace.length < length:
                sums = plan.iterate(state)
                trace.add(state.parameters, sums)
                bar.advance(chains)
            align(trace.draws)
            verdict = judge(trace.draws)
            length = draws or next_length(verdict, length, cap)

    posterior = Posterior(trace.draws, family, problem.describe(plan.name, **details), threads)
    posterior.verdict = verdict
    if not verdict.converged:
        message = f"Not converged: {verdict.failure()}. {_advice(verdict, method, draws, length)}"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return posterior
