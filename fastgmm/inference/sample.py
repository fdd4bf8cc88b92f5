"""`sample`: from rows to a judged posterior."""

import math
import warnings
from typing import Any

from fastgmm.data.transform import Transform
from fastgmm.errors import (
    ConvergenceWarning,
    DataWarning,
    Interrupted,
    as_generator,
    check_choice,
    check_count,
    check_seconds,
)
from fastgmm.inference.budget import SAMPLING, Budget
from fastgmm.inference.checkpoint import Checkpoint, Saver, fingerprint
from fastgmm.inference.moves import MOVES
from fastgmm.inference.problem import chain_keys, check_trace_fits, set_up
from fastgmm.inference.progress import Progress, progress_for
from fastgmm.inference.sampler import Sampler
from fastgmm.inference.stopping import first_length, next_length
from fastgmm.inference.verdict_advice import why_not_converged
from fastgmm.inference.warmup import warm_up
from fastgmm.io.inputs import as_table
from fastgmm.io.writing import PathLike
from fastgmm.model.components import component_type_named
from fastgmm.model.mixture import Mixture
from fastgmm.model.prior import Prior
from fastgmm.model.sizes import Sizes
from fastgmm.posterior.assessment import Assessment
from fastgmm.posterior.notes import data_warnings
from fastgmm.posterior.posterior import Posterior, posterior_of
from fastgmm.posterior.trace import draw_bytes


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
    device: str = "cpu",
    precision: str = "auto",
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
    timeout: float | None = None,
) -> Posterior:
    """Fit a Gaussian mixture, and return its posterior.

    It searches for the best mode, starts several chains there, and runs them until they have converged.

    Parameters
    ----------
    X : array-like, table or path, shape (n_rows, n_features)
        An array or a list; a pandas, Polars or Arrow table, or a record array; a Dask array or frame; or the
        path of a .npy, Parquet, FCS or delimited text file. One dimension is one feature. NaN, masked and
        null cells are missing at random. X is never changed.
    n_components : int, range or "auto"
        The number of components, K. A range or "auto" (1 to 100) makes K unknown, and learns it.
    covariance : {"full", "diag", "spherical", "tied"}, default "full"
        Each component has its own matrix, its own variances, its own single variance, or one matrix that all
        share.
    prior : Prior, optional
        By default the prior is vague, and follows the range of the data.
    method : {"auto", "independent", "collapsed", "gibbs"}, default "auto"
        Independent proposals suit many rows. The collapsed move suits clusters that overlap on fewer rows,
        and Gibbs sweeps those that are apart. "auto" takes whichever promises most for its work. All are
        exact, to within 0.02 in the log likelihood of all rows.
    draws : int, optional
        How many to keep for each chain. By default it runs until converged, or until its budget is spent.
    warmup : int, optional
        How many iterations each chain drops after any tuning. By default it follows the expected mixing.
    chains : int, default 4
        They share each pass over the rows.
    init : Mixture, optional
        Where to begin, in place of the search for the best mode. `Posterior.init_order` maps its components.
    counts : array-like of shape (n_rows,), optional
        How often each row occurs, as whole numbers.
    transform : {"log1p", "arcsinh"} or Transform, optional
        Applied to every cell first. The posterior keeps it, and applies it to every later X.
    ties : "auto" or False, default "auto"
        Repeated values, as rounding or a detector's limit leaves, stand for a spread of values. False fits
        them as exact numbers.
    outliers : "auto" or False, default "auto"
        Rows that lie far from every component go to a uniform background. False gives every row to a
        component.
    rng : int, numpy.random.Generator or None, default None
        On one kind of CPU a seed fixes the draws, whatever the threads and wherever the rows are.
    threads : int, optional
        By default Numba's setting, which is all cores.
    device : {"cpu"}, default "cpu"
        Where the passes over the rows run.
    precision : {"auto", "float32", "float64"}, default "auto"
        Of the stored rows. "auto" is float32, unless a cluster is too fine for it. Totals are always float64.
    progress : bool, optional
        Whether to show a bar. By default it shows in terminals and notebooks.
    checkpoint : path, optional
        A file in which the run is saved as it goes. The same call resumes from it.
    timeout : float, optional
        Seconds after which the draws so far are judged and returned. The search may take 60% of them. A pass
        or a compilation that has begun is not cut short.

    Returns
    -------
    Posterior

    Warns
    -----
    ConvergenceWarning
        If the run ends before it has converged.
    DataWarning
        If a column is idle, if the rows cannot fix the model, if many fit no component, or if K presses on
        its upper limit.

    Raises
    ------
    Interrupted
        On Ctrl-C, if some draws were kept. It holds them.

    Examples
    --------
    >>> import fastgmm
    >>> X, _ = fastgmm.datasets.toy(5000, rng=0)
    >>> posterior = fastgmm.sample(X, 2, rng=0)
    >>> posterior.converged
    True
    >>> posterior.means.mean().round(1).tolist()
    [[-1.0, -1.0], [1.0, 1.0]]
    >>> posterior.predict([[0.9, 1.2]]).tolist()
    [1]
    """
    budget = Budget.from_now(None if timeout is None else check_seconds("timeout", timeout))
    component_type = component_type_named(covariance)
    check_choice("method", method, ["auto", *MOVES])
    sizes = Sizes.of(n_components)
    chains = check_count("chains", chains)
    draws = None if draws is None else check_count("draws", draws)
    warmup = None if warmup is None else check_count("warmup", warmup, 0)
    generator = as_generator(rng)
    table = as_table(X)

    # Refuse now what would fail only after the work is done.
    length = draws or first_length(chains)
    fewest = sizes.least_for(1)
    check_trace_fits(component_type.family, fewest, table.n_features, chains, length)
    least_bytes = chains * length * draw_bytes(component_type.family, fewest, table.n_features)
    saver = Saver() if checkpoint is None else Checkpoint(checkpoint, least_bytes)
    # A checkpoint in format version 1 turns these two off.
    switches = saver.switches(ties=ties, outliers=outliers)

    with progress_for(progress) as bar:
        bar.stage("finding the mode")
        problem = set_up(
            table,
            sizes,
            component_type,
            prior=prior,
            init=init,
            counts=counts,
            transform=transform,
            threads=threads,
            device=device,
            precision=precision,
            **switches,
        )
        problem.data.warn()
        problem.engine.on_pass = bar.advance
        keys = chain_keys(generator, chains)
        # A checkpoint knows a seed by the first key that it gave.
        seed = None if rng is None else fingerprint(keys[:1])
        settings = {"method": method, "warmup": warmup, "chains": chains, "precision": precision, "rng": seed}
        sampler = saver.resume(problem, settings | switches)
        if sampler is None:
            warm = warm_up(problem, method, warmup, keys, generator, bar, budget)
            sampler = Sampler.after(warm, problem, draws, budget)
        budget.begin(SAMPLING, problem)
        posterior = _run(sampler, draws, saver, bar)

    for message in data_warnings(posterior.whole, posterior.run):
        warnings.warn(DataWarning(message), stacklevel=2)
    if not posterior.converged:
        warnings.warn(ConvergenceWarning(why_not_converged(posterior, problem, method, draws)), stacklevel=2)
    return posterior


def _run(sampler: Sampler, draws: int | None, saver: Saver, bar: Progress) -> Posterior:
    """Keep draws, and see to it that Ctrl-C loses none."""
    covariance = sampler.chains.model.component_type.name
    backend = sampler.chains.engine.backend
    try:
        assessment = _draw_until_done(sampler, draws, saver, bar)
    except KeyboardInterrupt:
        saver.finish(complete=False)
        if not sampler.trace.length:
            raise
        kept = sampler.trace.draws
        run = sampler.describe(complete=False)
        raise Interrupted(
            f"stopped after {sampler.trace.length:,} draws a chain, which this exception holds as .posterior",
            lambda: posterior_of(Assessment(kept, run.fixed_k), covariance, run, backend),
        ) from None
    saver.finish(complete=True)
    return posterior_of(assessment, covariance, sampler.describe(complete=True), backend)


def _draw_until_done(sampler: Sampler, draws: int | None, saver: Saver, bar: Progress) -> Assessment:
    """A resumed run is judged at the same lengths as an unbroken one, so it stops at the same draw."""
    chains = len(sampler.chains.keys)
    saver.note(sampler)
    bar.advance(chains * sampler.trace.length)
    stride = sampler.schedule.stride
    effort = sampler.chains.engine.effort
    length = draws or max(1, round(min(first_length(chains), sampler.cap) / stride)) * stride
    while True:
        bar.stage("sampling", chains * length)
        while sampler.trace.length < length:
            if effort.out_of_time and sampler.trace.length and sampler.trace.length % stride == 0:
                return Assessment(sampler.trace.draws, sampler.first_run.fixed_k)
            sampler.advance()
            saver.note(sampler)
            bar.advance(chains)
        assessment = Assessment(sampler.trace.draws.at(slice(None), slice(length)), sampler.first_run.fixed_k)
        longer = None if draws else next_length(assessment.verdict, length, sampler.cap)
        if longer is None or (effort.out_of_time and length == sampler.trace.length):
            return assessment
        length = math.ceil(longer / stride) * stride
