"""What a run of `cluster` is for."""

from dataclasses import dataclass, replace

import numpy as np

from fastgmm.clustering.clustering import Clustering, cut_hierarchy
from fastgmm.clustering.description import describe_density, describe_density_from
from fastgmm.clustering.hierarchy import hierarchy_of
from fastgmm.clustering.reduction import most_components
from fastgmm.core.arrays import Array
from fastgmm.inference.budget import Budget
from fastgmm.inference.problem import Problem
from fastgmm.inference.run.goal import Goal
from fastgmm.inference.run.sampler import Sampler
from fastgmm.inference.search.modes import FoundModes
from fastgmm.model.k_prior import KPrior
from fastgmm.posterior.assessment import Assessment
from fastgmm.posterior.convergence import Verdict
from fastgmm.posterior.fit import Fit
from fastgmm.posterior.relabel import reorder
from fastgmm.posterior.run import Choices

# Where the clusters do not converge, it drops this share of the components, up to so many times.
_DROPPED_SHARE = 0.1
_MOST_RETREATS = 4
# A component that is a cluster by itself is kept, unless its ESS is under this share of the others' median.
_PLAINLY_SLOW = 0.25


@dataclass(frozen=True)
class ClusterGoal(Goal):
    """Clusters that have converged, whatever the components inside them do."""

    n_clusters: int | None
    choices: Choices

    def first_guess(self, problem: Problem) -> Problem:
        if not self.choices.n_components:
            return problem
        most = most_components(
            problem.model.family, len(problem.likelihood.units.scale), problem.likelihood.n_rows, 1
        )
        return replace(problem, k_prior=KPrior.of(range(1, most + 1)))

    def choose(
        self, problem: Problem, rng: np.random.Generator, budget: Budget
    ) -> tuple[Problem, FoundModes | None]:
        problem = replace(problem, choices=self.choices)
        n_rows = problem.likelihood.n_rows
        fewest = self.n_clusters or 1
        if fewest > n_rows:
            raise ValueError(
                f"n_clusters is {fewest}, but X has only {n_rows:,} rows with something observed"
            )
        if not self.choices.n_components:
            return problem, None
        most = most_components(problem.model.family, len(problem.likelihood.units.scale), n_rows, fewest)
        return describe_density(problem, fewest, most, rng, budget)

    def judge(self, assessment: Assessment, sampler: Sampler) -> Verdict:
        return self.cut(_fit_so_far(assessment, sampler)).verdict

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
    ) -> tuple[Problem, FoundModes] | None:
        """Components that the rows do not fix can carry rows from one cluster to another, and slowly."""
        choices = sampler.first_run.choices or self.choices
        posterior = _fit_so_far(assessment, sampler)
        size = posterior.aligned.weights.shape[2]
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

    def cut(self, fit: Fit) -> Clustering:
        """Where K is unknown, the rows may have filled fewer components than there are to be clusters."""
        hierarchy = hierarchy_of(fit)
        return cut_hierarchy(fit, hierarchy, self.n_clusters and min(self.n_clusters, hierarchy.n_components))


def _fit_so_far(assessment: Assessment, sampler: Sampler) -> Fit:
    """From a copy of the draws, so that the run can go on."""
    aligned = assessment.comparable.copy()
    reorder(aligned, assessment.order)
    chains = sampler.chains
    return Fit(
        aligned,
        assessment.whole,
        chains.model.component_type.name,
        sampler.first_run,
        chains.likelihood.backend,
    )


def _most_settled(posterior: Fit, count: int) -> Array:
    """The components that have most rows and mix best. There are more than `count` if more must be kept."""
    ess = np.nan_to_num(posterior.verdict.ess)
    merit = posterior.weights.mean() * ess
    for first, *others in cut_hierarchy(posterior, hierarchy_of(posterior), None).groups:
        if not others and ess[first] >= _PLAINLY_SLOW * np.median(ess):
            merit[first] = np.inf
    return np.sort(np.argsort(-merit, kind="stable")[: max(count, int(np.isinf(merit).sum()))])
