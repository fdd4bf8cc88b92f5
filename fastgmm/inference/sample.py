"""Runs chains from the start to a verdict."""

import math
import warnings
from typing import Any

from fastgmm.data.inputs import as_table
from fastgmm.data.transform import Transform
from fastgmm.errors import ConvergenceWarning, DataWarning, Interrupted, check_choice, check_count
from fastgmm.files import PathLike
from fastgmm.inference.checkpoint import Checkpoint, fingerprint
from fastgmm.inference.problem import chain_keys, check_trace_fits, set_up
from fastgmm.inference.progress import Progress
from fastgmm.inference.sampler import Sampler, warm_up
from fastgmm.inference.stopping import first_length, next_length
from fastgmm.model.family import family_named
from fastgmm.model.mixture import Mixture, as_generator
from fastgmm.model.prior import Prior
from fastgmm.model.sizes import Sizes
from fastgmm.posterior.convergence import Verdict, judge
from fastgmm.posterior.modal import modal_draws
from fastgmm.posterior.posterior import Posterior
from fastgmm.posterior.relabel import alignment, reorder
from fastgmm.posterior.summary import far_note, limit_note
from fastgmm.posterior.trace import draw_bytes

METHODS = ("auto", "gibbs", "collapsed")


def _keep_draws(
    sampler: Sampler, draws: int | None, checkpoint: Checkpoint | None, bar: Progress
) -> Posterior:
    """A resumed run is judged at the same lengths as an unbroken one, so it stops at the same draw."""
    chains = len(sampler.chains.keys)
    family = sampler.chains.model.family
    trace = sampler.trace
    threads = sampler.chains.engine.threads
    length = draws or first_length(chains)
    try:
        if checkpoint:
            checkpoint.note(sampler)
        bar.advance(chains * trace.length)
        while True:
            bar.stage("sampling", length * chains)
            while trace.length < length:
                sampler.advance()
                if checkpoint:
                    checkpoint.note(sampler)
                bar.advance(chains)
            whole = trace.draws.at(slice(None), slice(length))
            compared = whole if sampler.start.limit is None else modal_draws(whole)
            order = alignment(compared)
            verdict = judge(compared, whole, order)
            if length == (length := draws or next_length(verdict, length, sampler.cap)):
                break
    except KeyboardInterrupt:
        if checkpoint:
            checkpoint.finish(complete=False)
        if not trace.length:
            raise
        kept = trace.draws
        run = sampler.describe(complete=False)
        raise Interrupted(
            f"stopped after {trace.length:,} draws a chain, which this exception holds as .posterior",
            lambda: Posterior.of_draws(kept, family, run, threads),
        ) from None
    if checkpoint:
        checkpoint.finish(complete=True)
    reorder(compared, order)
    posterior = Posterior(compared, whole, family, sampler.describe(complete=True), threads)
    posterior.verdict = verdict
    return posterior


def _advice(verdict: Verdict, method: str, draws: int | None, length: int) -> str:
    if verdict.spare:
        return "Spare components keep borrowing rows: lower n_components, or use Prior(concentration=0.01)."
    if method != "auto":
        return 'Try method="auto"' + ("." if draws is None else " and draws=None.")
    if draws is not None:
        return "Raise draws, or pass draws=None to run until converged."
    if math.isfinite(verdict.size_ess):
        return "Pass a larger draws, or fix n_components at a likely value."
    if verdict.apart.any():
        return "The data may support several clusterings: compare the chains, or try another n_components."
    return f"It stopped at {length:,} draws a chain: pass a larger draws, or try fewer components."


def sample(
    X: Any,
    n_components: int | range | str,
    *,
    covariance: str = "full",
    prior: Prior | None = None,
    method: str = "auto",
    draws: int | None = None,
    warmup: int | None = None,
    chains: int = 4,
    init: Mixture | None = None,
    counts: Any = None,
    transform: str | Transform | None = None,
    ties: str | bool = "auto",
    outliers: str | bool = "auto",
    rng: Any = None,
    threads: int | None = None,
    precision: str = "auto",
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> Posterior:
    """Sample the posterior of a Gaussian mixture. docs/api.md describes every option."""
    family = family_named(covariance)
    seeded = rng is not None
    rng = as_generator(rng)
    check_choice("method", method, METHODS)
    sizes = Sizes.of(n_components)
    chains = check_count("chains", chains)
    draws = None if draws is None else check_count("draws", draws)
    warmup = None if warmup is None else check_count("warmup", warmup, 0)
    table = as_table(X)
    least = sizes.least_for(1), table.n_features
    check_trace_fits(family, *least, chains, length := draws or first_length(chains))
    saver = (
        None if checkpoint is None else Checkpoint(checkpoint, chains * length * draw_bytes(family, *least))
    )

    if saver and saver.is_of_plain_model:
        ties = outliers = False

    with Progress(progress) as bar:
        problem = set_up(
            table, counts, sizes, family, prior, init, threads, precision, transform, ties, outliers
        )
        problem.statement.warn()
        problem.engine.on_pass = bar.advance
        keys = chain_keys(rng, chains)
        settings = {"method": method, "warmup": warmup, "chains": chains, "precision": precision}
        if not (saver and saver.is_of_plain_model):
            settings |= {"ties": ties, "outliers": outliers}
        resumed = saver and saver.resume(
            problem, settings | {"rng": fingerprint(keys[:1] if seeded else None)}
        )
        sampler = resumed or warm_up(problem, method, warmup, draws, keys, rng, bar)
        posterior = _keep_draws(sampler, draws, saver, bar)

    for note in filter(None, [limit_note(posterior.whole, posterior.run), far_note(posterior.run)]):
        warnings.warn(note, DataWarning, stacklevel=2)
    if not posterior.converged:
        advice = _advice(posterior.verdict, method, draws, posterior.whole.sizes.shape[1])
        warnings.warn(
            f"Not converged: {posterior.verdict.failure()}. {advice}", ConvergenceWarning, stacklevel=2
        )
    return posterior
