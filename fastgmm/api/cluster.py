"""`cluster`: from rows to clusters, with the model chosen for the user."""

import inspect
import warnings
from dataclasses import replace
from typing import Any

from fastgmm.advice import Advice, Message
from fastgmm.api.posterior import Posterior
from fastgmm.api.sample import sample
from fastgmm.clustering.clustering import Clustering
from fastgmm.clustering.correcting import with_correction
from fastgmm.clustering.plan import make_plan, may_transform
from fastgmm.clustering.restored import with_given_moments
from fastgmm.errors import ConvergenceWarning, check_choice, check_count
from fastgmm.inference.problem import check_is_mixture
from fastgmm.inference.run.job import Job
from fastgmm.inference.run.verdict_advice import why_not_converged
from fastgmm.kernels.blas import one_blas_thread
from fastgmm.model.components import COMPONENT_TYPES, component_type_named
from fastgmm.model.k_prior import KPrior

# It fits several components for each cluster, so on few rows it may do this many times the work of `sample`.
_LEAST_WORK_FACTOR = 3
MOST_CLUSTERS = 256  # Choosing and grouping components takes time as the cube of their number.


def _options_of_sample(options: dict[str, Any]) -> dict[str, Any]:
    """With their defaults, but for `covariance`."""
    parameters = inspect.signature(sample).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY}
    for name in options.keys() - defaults.keys():
        raise TypeError(f"cluster() got an unexpected keyword argument {name!r}")
    del defaults["covariance"]
    return defaults | options


def _k_prior(n_components: int | range | str | None, n_clusters: int | None) -> KPrior:
    if n_components is None:
        if (n_clusters or 1) > MOST_CLUSTERS:
            cause = f"{n_clusters:,} clusters were asked for, but the limit is {MOST_CLUSTERS}"
            raise ValueError(Message(cause, Advice.FEWER_CLUSTERS, Advice.PLAIN_MIXTURE))
        # The goal will replace its value. A checkpoint knows it by its name.
        name = "chosen" if n_clusters is None else f"chosen for {n_clusters} clusters"
        return replace(KPrior.of(n_clusters or 1), name=name)
    k_prior = KPrior.of(n_components)
    if n_clusters is not None and n_clusters > k_prior.most:
        raise ValueError(f"n_clusters is {n_clusters}, but there are only {k_prior.most} components")
    return k_prior


def cluster(
    X: Any,
    n_clusters: int | None = None,
    *,
    n_components: int | range | str | None = None,
    covariance: str = "auto",
    **options: Any,
) -> Clustering:
    """Find clusters, which need not be Gaussian, with intervals for their proportions and means.

    It transforms skewed columns, drafts the clusters on a sample, and describes each by one Gaussian or a
    few. It then samples that mixture's posterior on all rows, until the clusters have converged.

    Parameters
    ----------
    X : array-like, table or path, shape (n_rows, n_features)
        In any form that `fastgmm.sample` takes. Categories and dates are features too: all those of a frame,
        and those that a `File` names.
    n_clusters : int, optional
        At most 256, unless you give `n_components`. By default, as many as valleys in the density set apart.
    n_components : int, range or "auto", optional
        As in `sample`, whose components are then merged. By default the draft gives them, or else `init`.
    covariance : {"auto", "full", "diag", "spherical", "tied"}, default "auto"
        "auto" pulls full matrices towards a shared one, and reduces wide rows to the axes that part the
        clusters. Any other keeps your own columns.
    options
        Any other keyword of `sample`, such as `rng`, `by`, `batch` or `checkpoint`. `transform=False` leaves
        every column as it is. So do a `prior`, an `init` and `errors`, which speak of your own columns.

    Returns
    -------
    Clustering

    Warns
    -----
    ConvergenceWarning
        If the run ends before the clusters have converged.
    DataWarning
        As `sample` does.

    Raises
    ------
    Interrupted
        On Ctrl-C, if some draws were kept. It holds their posterior, which `merge` groups.

    Examples
    --------
    >>> import fastgmm, numpy
    >>> rng = numpy.random.default_rng(0)
    >>> X = rng.standard_t(4, (3000, 2)) + 20 * (rng.random((3000, 1)) < 0.3)
    >>> clusters = fastgmm.cluster(X, rng=0)
    >>> clusters.n_clusters
    2
    >>> clusters.predict([[0, 0], [20, 20]]).tolist()
    [0, 1]
    """
    n_clusters = None if n_clusters is None else check_count("n_clusters", n_clusters)
    check_choice("covariance", covariance, ["auto", *COMPONENT_TYPES])
    options = _options_of_sample(options)
    tails = options.pop("tails")
    init = options["init"]
    if init is not None:
        check_is_mixture(init)
        n_components = init.n_components if n_components is None else n_components
        covariance = init.covariance if covariance == "auto" else covariance
    k_prior = _k_prior(n_components, n_clusters)
    component_type_named("full", tails)  # Refuses bad `tails` before any work is done.
    job = Job.checked(X, learns_codings=True, **options)
    job = replace(job, budget=replace(job.budget, least_work_factor=_LEAST_WORK_FACTOR))

    with one_blas_thread():
        job = with_correction(job, may_transform(job), None)
        model, goal, given = make_plan(
            job, n_clusters, None if covariance == "auto" else covariance, n_components is None
        )
        job = replace(job, for_set_up=job.for_set_up | model.options)
        component_type = component_type_named(model.covariance, tails)
        posterior, problem = job.run(Posterior, k_prior, component_type, goal, model.projection)
        clustering = goal.cut(problem, with_given_moments(posterior, given))
    if not clustering.converged:
        message = why_not_converged(posterior, clustering.verdict, problem, job)
        warnings.warn(ConvergenceWarning(message), stacklevel=2)
    return clustering
