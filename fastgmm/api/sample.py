"""`sample`: from rows to a judged posterior."""

import warnings
from typing import Any

from fastgmm.api.posterior import Posterior
from fastgmm.clustering.correcting import with_correction
from fastgmm.data.transform import Transform
from fastgmm.errors import ConvergenceWarning
from fastgmm.inference.run.goal import Goal
from fastgmm.inference.run.job import Job
from fastgmm.inference.run.verdict_advice import why_not_converged
from fastgmm.io.writing import PathLike
from fastgmm.kernels.blas import one_blas_thread
from fastgmm.model.components import component_type_named
from fastgmm.model.k_prior import KPrior
from fastgmm.model.mixture import Mixture
from fastgmm.model.prior import Prior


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
    by: Any = None,
    batch: Any = None,
    tails: float | None = None,
    errors: Any = None,
    transform: str | Transform | bool | None = None,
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
        An array or a list; a pandas, Polars or Arrow table, a record array or AnnData; a Dask collection; or
        a `File` or a path, of text, Excel, Parquet, .npy, FCS or .h5ad. One dimension is one feature, and a
        column of lists is several. NaN, masked and null cells are missing at random. X is never changed. A
        folder, a list of files or a dict of tables is a study, with one sample in each.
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
    by : array-like of shape (n_rows,) or str, optional
        Each row's sample (a patient, a site, a day), or the name of the column that holds it. Each sample
        then has its own weights, over components that all share. An unknown K is then chosen by the search.
    batch : array-like of shape (n_rows,), str, mapping or True, optional
        Each row's batch (a run day, an instrument), the name of its column, or a mapping from each sample to
        its batch. True makes each sample a batch. Every batch's offset in each column is then taken out.
    tails : float, optional
        The degrees of freedom of Student-t components, from 1 to 1000. Covariances are then scale matrices.
    errors : array-like or list of str, optional
        Each row's measurement error: standard deviations shaped like X, covariance matrices shaped (n_rows,
        n_features, n_features), or the names of the columns that hold the standard deviations, in the order
        of the features. The components then describe the values without it.
    transform : {"log1p", "arcsinh"}, Transform or False, optional
        Applied to every cell first. The posterior keeps it, and applies it to every later X. By default there
        is none, but an FCS file gets the usual arcsinh. False turns that off.
    ties : "auto" or False, default "auto"
        Repeated values, as rounding or a detector's limit leaves, stand for a spread of values. False fits
        them as exact numbers.
    outliers : "auto", True or False, default "auto"
        Rows that lie far from every component go to a uniform background of tiny weight. True learns its
        weight, for many of them; the search then chooses an unknown K. False gives every row to a component.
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
    component_type = component_type_named(covariance, tails)
    k_prior = KPrior.of(n_components)
    job = Job.checked(
        X,
        method=method,
        draws=draws,
        warmup=warmup,
        chains=chains,
        rng=rng,
        progress=progress,
        checkpoint=checkpoint,
        timeout=timeout,
        prior=prior,
        init=init,
        counts=counts,
        by=by,
        batch=batch,
        errors=errors,
        transform=transform,
        ties=ties,
        outliers=outliers,
        threads=threads,
        device=device,
        precision=precision,
    )
    with one_blas_thread():
        job = with_correction(job, False, k_prior.most if k_prior.fixed else None)
        posterior, problem = job.run(Posterior, k_prior, component_type, Goal())
    if not posterior.converged:
        message = why_not_converged(posterior, posterior.verdict, problem, job)
        warnings.warn(ConvergenceWarning(message), stacklevel=2)
    return posterior
