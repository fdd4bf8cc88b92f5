"""Chooses how many components describe the rows' density, for `cluster`, and finds their mode.

Real clusters are not Gaussian, so the evidence alone would add components for as long as rows are added. Here
they are chosen on a sample of fixed size, and each must pay a price for every row.
"""

import math
from dataclasses import replace

import numpy as np

from fastgmm.clustering.hierarchy import Hierarchy, are_stragglers, build_hierarchy
from fastgmm.clustering.overlap import Density
from fastgmm.clustering.reduction import parameters_each
from fastgmm.core.parameters import Parameters
from fastgmm.inference.budget import SEARCH, Budget
from fastgmm.inference.problem import Problem
from fastgmm.inference.search.em import Mode, distances_between
from fastgmm.inference.search.evidence import Evidence
from fastgmm.inference.search.modes import FoundModes, with_background_settled
from fastgmm.inference.search.on_all_rows import MOST_BIRTHS, with_rare_clusters
from fastgmm.inference.search.search import Search
from fastgmm.inference.search.shaking import settle_from_afar
from fastgmm.inference.search.starts import Starts
from fastgmm.model.k_prior import KPrior
from fastgmm.model.prediction import FittedParameters
from fastgmm.posterior.run import StartReport

# In nats a row, for each of a component's parameters. On the sample, it about doubles what they cost.
_PRICE = 3e-4
# If the limit on components binds, and this share of them are clusters by themselves, some cluster may lack a
# component. The limit is then doubled, up to so many.
_MOSTLY_APART = 0.95
_MOST_COMPONENTS = 256
# A border that no valley marks can only follow those of components. So where more clusters are asked for than
# stand apart, components are free, up to so many for each cluster.
_FINE_COMPONENTS = 2.5
_MODES_SETTLED = 3  # A sample can misrank them.
_MOST_SEARCHES = 4
_MOST_SIZES = 2  # At which one search makes independent starts.


def _hierarchy(problem: Problem, mode: Mode) -> Hierarchy:
    """It does not depend on the units."""
    parameters = mode.parameters
    factors = np.linalg.inv(parameters.precision_cholesky[0])
    mixture = FittedParameters(
        np.exp(parameters.log_weights[0]), parameters.means[0], factors @ factors.swapaxes(-1, -2)
    )
    return build_hierarchy(
        Density(mixture, problem.model.component_type, problem.likelihood.backend), mode.counts
    )


def _search(
    problem: Problem, fewest: int, most: int, unit_price: float, rng: np.random.Generator
) -> tuple[list[Mode], StartReport]:
    """One start grows until components stop paying. Others then look for a better mode of that size.

    The best of those may show that another size is better, so that is done once more if it does. It returns
    the best few modes of the sample, with counts as of all rows.
    """
    price = unit_price * parameters_each(problem.model.family, len(problem.likelihood.units.scale))
    sample = problem.sample_rows()

    def starts_among(k_prior: KPrior) -> Starts:
        evidence = Evidence(problem.model, k_prior, problem.likelihood.n_rows, price, fewest)
        return Starts(problem.target, sample, evidence, rng)

    any_size = starts_among(KPrior.of(range(1, most + 1)))
    mode = any_size.start_from(any_size.seed_any_size(min(most, len(sample))))
    for _ in range(_MOST_SIZES):
        one_size = starts_among(KPrior.of(max(mode.size, fewest)))
        one_size.start_from(one_size.search.settle(mode.parameters))
        one_size.run()
        best = one_size.search.modes[0]
        mode = any_size.start_from(any_size.search.settle(best.parameters))
        if mode.size == best.size or problem.meter.spent:
            break
    report = StartReport(n_starts=len(one_size.ends), n_agreeing=one_size.reaching(best))
    scaling = problem.likelihood.n_rows / len(one_size.search.rows)
    close = [mode for mode in one_size.search.modes if mode.size == best.size][:_MODES_SETTLED]
    return [mode._replace(counts=mode.counts * scaling) for mode in close], report


def _with_rare_clusters(problem: Problem, candidates: list[Mode], rng: np.random.Generator) -> Mode:
    """The mode on all rows, with a component for each cluster that was too rare to pay and stands apart."""
    k_prior = KPrior.of(range(1, candidates[0].size + MOST_BIRTHS + 1))
    search = Search.on_all_rows(replace(problem, k_prior=k_prior), rng)
    mode = settle_from_afar(search, [candidate.parameters for candidate in candidates])
    grown = with_rare_clusters(search, mode)
    if grown is mode:
        return mode
    hierarchy = _hierarchy(problem, grown)
    old = set(distances_between(mode.parameters, grown.parameters).argmin(axis=1).tolist())
    rare = [k for group in hierarchy.groups(hierarchy.n_apart) if old.isdisjoint(group) for k in group]
    return search.settle(mode.parameters.join(grown.parameters.select(rare))) if rare else mode


def describe_density(
    problem: Problem, n_clusters: int, most: int, rng: np.random.Generator, budget: Budget
) -> tuple[Problem, FoundModes]:
    """The problem with a fixed number of components, enough for `n_clusters`, and its start.

    The search takes up to `most` components, and more where all of those stand apart.
    """
    fewest = n_clusters
    unit_price = _PRICE
    fine = min(most, math.ceil(_FINE_COMPONENTS * n_clusters))
    for _ in range(_MOST_SEARCHES):
        budget.begin(SEARCH, replace(problem, k_prior=KPrior.of(most)))
        modes, report = _search(problem, fewest, most, unit_price, rng)
        mode = modes[0]
        cut_short = problem.meter.spent
        weights = np.exp(mode.parameters.log_weights[0])
        lacking = n_clusters - int((~are_stragglers(weights, problem.likelihood.n_rows)).sum())
        if problem.meter.out_of_time:
            break
        if lacking > 0 and mode.size + lacking <= problem.likelihood.n_rows:
            fewest = mode.size + lacking
            most = max(most, fewest)
        elif (
            mode.size == most < _MOST_COMPONENTS and _hierarchy(problem, mode).n_apart >= _MOSTLY_APART * most
        ):
            most = min(2 * most, _MOST_COMPONENTS)
        elif unit_price and mode.size < fine and _hierarchy(problem, mode).n_apart < n_clusters:
            unit_price = 0.0
            most = fine
        else:
            break
    mode = _with_rare_clusters(problem, modes, rng)
    cut_short |= problem.meter.out_of_time
    problem = replace(problem, k_prior=KPrior.of(max(mode.size, n_clusters)))
    return problem, with_background_settled(problem, [mode], replace(report, cut_short=cut_short))


def describe_density_from(
    problem: Problem, parameters: Parameters, was_cut_short: bool, rng: np.random.Generator, budget: Budget
) -> tuple[Problem, FoundModes]:
    """The problem with just these components, and the start to which they settle."""
    problem = replace(problem, k_prior=KPrior.of(parameters.n_components))
    budget.begin(SEARCH, problem)
    mode = settle_from_afar(Search.on_all_rows(problem, rng), [parameters])
    return problem, with_background_settled(problem, [mode], StartReport(cut_short=was_cut_short))
