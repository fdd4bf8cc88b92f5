"""`cluster`: from rows to clusters, with the model chosen for the user."""

import inspect
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastgmm.advice import Advice, Message
from fastgmm.core.arrays import Array
from fastgmm.data.observations import check_repeats
from fastgmm.data.transform import as_transform, transformed
from fastgmm.errors import ConvergenceWarning, check_choice, check_count
from fastgmm.inference.budget import Budget
from fastgmm.inference.goal import Goal
from fastgmm.inference.job import Job
from fastgmm.inference.problem import Problem, check_is_mixture
from fastgmm.inference.sample import sample
from fastgmm.inference.sampler import Sampler
from fastgmm.inference.start.description import describe_density, describe_density_from
from fastgmm.inference.start.modes import Start
from fastgmm.inference.verdict_advice import why_not_converged
from fastgmm.model.components import COMPONENT_TYPES, component_type_named
from fastgmm.model.reduction import choose_model, most_components
from fastgmm.model.sizes import Sizes
from fastgmm.posterior.assessment import Assessment
from fastgmm.posterior.clustering import Clustering
from fastgmm.posterior.convergence import Verdict
from fastgmm.posterior.posterior import Posterior
from fastgmm.posterior.relabel import reorder
from fastgmm.posterior.run import Choices

# Where the clusters do not converge, it drops this share of the components, up to so many times.
_DROPPED_SHARE = 0.1
_MOST_RETREATS = 4
# A component that is a cluster by itself is kept, unless its ESS is under this share of the others' median.
_PLAINLY_SLOW = 0.25
# It fits several components for each cluster, so on few rows it may do this many times the work of `sample`.
_LEAST_WORK_FACTOR = 3
MOST_CLUSTERS = 256  # Choosing and grouping components takes time as the cube of their number.


@dataclass(frozen=True)
class _ClusterGoal(Goal):
    """Clusters that have converged, whatever the components inside them do."""

    n_clusters: int | None
    choices: Choices

    def first_guess(self, problem: Problem) -> Problem:
        if not self.choices.n_components:
            return problem
        most = most_components(
            problem.model.family, len(problem.engine.units.scale), problem.engine.n_rows, 1
        )
        return replace(problem, sizes=Sizes.of(range(1, most + 1)))

    def choose(
        self, problem: Problem, rng: np.random.Generator, budget: Budget
    ) -> tuple[Problem, Start | None]:
        problem = replace(problem, choices=self.choices)
        n_rows = problem.engine.n_rows
        fewest = self.n_clusters or 1
        if fewest > n_rows:
            raise ValueError(
                f"n_clusters is {fewest}, but X has only {n_rows:,} rows with something observed"
            )
        if not self.choices.n_components:
            return problem, None
        most = most_components(problem.model.family, len(problem.engine.units.scale), n_rows, fewest)
        return describe_density(problem, fewest, most, rng, budget)

    def judge(self, assessment: Assessment, sampler: Sampler) -> Verdict:
        return self.cut(_posterior_so_far(assessment, sampler)).verdict

    def may_choose_again(self, sampler: Sampler) -> bool:
        choices = sampler.first_run.choices or self.choices
        return choices.n_components and len(choices.abandoned) < _MOST_RETREATS

    def choose_again(
        self,
        problem: Problem,
        assessment: Assessment,
        sampler: Sampler,
        rng: np.random.Generator,
        budget: Budget,
    ) -> tuple[Problem, Start] | None:
        """Components that the rows do not fix can carry rows from one cluster to another, and slowly."""
        choices = sampler.first_run.choices or self.choices
        posterior = _posterior_so_far(assessment, sampler)
        size = posterior.hierarchy.n_components
        kept = _most_settled(
            posterior, max(size - max(1, round(_DROPPED_SHARE * size)), self.n_clusters or 1)
        )
        if len(kept) == size:
            return None
        # The chains may have found a better mode than the search did.
        best = int(assessment.whole.log_likelihood[:, -1].argmax())
        parameters = sampler.chains.parameters.pooled().take([best]).select(assessment.order[best, -1, kept])
        problem = replace(problem, choices=replace(choices, abandoned=(*choices.abandoned, size)))
        return describe_density_from(problem, parameters, sampler.first_run.start.cut_short, rng, budget)

    def cut(self, posterior: Posterior) -> Clustering:
        """Where K is unknown, the rows may have filled fewer components than there are to be clusters."""
        if self.n_clusters is None:
            return posterior.merge()
        return posterior.merge(min(self.n_clusters, posterior.hierarchy.n_components))


def _posterior_so_far(assessment: Assessment, sampler: Sampler) -> Posterior:
    """From a copy of the draws, so that the run can go on."""
    aligned = assessment.comparable.copy()
    reorder(aligned, assessment.order)
    chains = sampler.chains
    return Posterior(
        aligned, assessment.whole, chains.model.component_type.name, sampler.first_run, chains.engine.backend
    )


def _most_settled(posterior: Posterior, count: int) -> Array:
    """The components that have most rows and mix best. There are more than `count` if more must be kept."""
    ess = np.nan_to_num(posterior.verdict.ess)
    merit = posterior.weights.mean() * ess
    for first, *others in posterior.merge().groups:
        if not others and ess[first] >= _PLAINLY_SLOW * np.median(ess):
            merit[first] = np.inf
    return np.sort(np.argsort(-merit, kind="stable")[: max(count, int(np.isinf(merit).sum()))])


def _options_of_sample(options: dict[str, Any]) -> dict[str, Any]:
    """With their defaults, but for `covariance`."""
    parameters = inspect.signature(sample).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY}
    for name in options.keys() - defaults.keys():
        raise TypeError(f"cluster() got an unexpected keyword argument {name!r}")
    del defaults["covariance"]
    return defaults | options


def _sizes(n_components: int | range | str | None, n_clusters: int | None) -> Sizes:
    if n_components is None:
        if (n_clusters or 1) > MOST_CLUSTERS:
            cause = f"{n_clusters:,} clusters were asked for, but the limit is {MOST_CLUSTERS}"
            raise ValueError(Message(cause, Advice.FEWER_CLUSTERS, Advice.PLAIN_MIXTURE))
        # The goal will replace its value. A checkpoint knows it by its name.
        name = "chosen" if n_clusters is None else f"chosen for {n_clusters} clusters"
        return replace(Sizes.of(n_clusters or 1), name=name)
    sizes = Sizes.of(n_components)
    if n_clusters is not None and n_clusters > sizes.most:
        raise ValueError(f"n_clusters is {n_clusters}, but there are only {sizes.most} components")
    return sizes


def cluster(
    X: Any,
    n_clusters: int | None = None,
    *,
    n_components: int | range | str | None = None,
    covariance: str = "auto",
    **options: Any,
) -> Clustering:
    """Find clusters, which need not be Gaussian, with intervals for their proportions and means.

    It describes the rows' density with a mixture, samples that mixture's posterior, and groups the components
    along the valleys between them. The run goes on until the clusters have converged.

    Parameters
    ----------
    X : array-like, table or path, shape (n_rows, n_features)
        In any form that `fastgmm.sample` takes.
    n_clusters : int, optional
        At most 256, unless you give `n_components`. By default, as many as valleys in the density set apart.
    n_components : int, range or "auto", optional
        As in `sample`. By default it is chosen from the rows, or is that of `init`.
    covariance : {"auto", "full", "diag", "spherical", "tied"}, default "auto"
        "auto" is "full" where the rows support that. Otherwise it reduces wide rows to principal components,
        and may be "tied". A `prior`, an `init` or `errors` keep your own columns, of which they speak.
    options
        Any other keyword of `sample`, such as `rng`, `transform`, `counts` or `checkpoint`.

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
    sizes = _sizes(n_components, n_clusters)
    choices = Choices(covariance=covariance == "auto", n_components=n_components is None)
    job = Job.checked(X, **options)
    job = replace(job, budget=replace(job.budget, least_work_factor=_LEAST_WORK_FACTOR))

    projection = None
    if covariance == "auto":
        table = transformed(job.table, as_transform(options["transform"], job.table))
        repeats = check_repeats(options["counts"], table.n_rows)
        family, projection = choose_model(
            table, repeats, n_clusters or 1, may_reduce=options["prior"] is None and table.errors is None
        )
        covariance = family.name

    goal = _ClusterGoal(n_clusters, choices)
    posterior, problem = job.run(sizes, component_type_named(covariance, tails), goal, projection)
    clustering = goal.cut(posterior)
    if not clustering.converged:
        message = why_not_converged(posterior, clustering.verdict, problem, job)
        warnings.warn(ConvergenceWarning(message), stacklevel=2)
    return clustering
