"""Looks for the clusters that the draft's sample is too small to show: rare ones, and knots."""

from collections.abc import Iterator

import numpy as np

from fastgmm.clustering.islands import FEWEST_ISLAND_ROWS, find_islands
from fastgmm.clustering.labels import members_of
from fastgmm.clustering.overlap import Density
from fastgmm.clustering.tidying import without_copies
from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.core.randomness import generators
from fastgmm.data.rows import Rows
from fastgmm.inference.problem import Problem, Target
from fastgmm.inference.search.births import rank_births, worst_rows
from fastgmm.inference.search.em import Mode, from_partition, run_em
from fastgmm.inference.search.on_all_rows import MOST_BIRTHS
from fastgmm.inference.search.repairs import Repair, apply_repairs
from fastgmm.inference.search.seeding import sketch
from fastgmm.inference.search.splits import crowd_in, draw_labels
from fastgmm.kernels.tasks import side_by_side

_BIRTHS_TRIED = 3
_STEPS = 3  # Of EM on all rows, for a newcomer to take its own.
_FEWEST_HOST_ROWS = 300  # Fewer cannot show a knot.
# A field with heavy tails has a crowd at its core, and then another. Only after those can a knot show.
_CROWDS = 4
_CROWD_STEPS = 15


def _islands(problem: Problem, parameters: Parameters, n_rows: int) -> Array:
    density = Density.of_parameters(parameters, problem.model.component_type, problem.likelihood.backend)
    return find_islands(density, n_rows, problem.data.encoding.piled)


def _with_rare_cluster(problem: Problem, mode: Mode, rng: np.random.Generator) -> Mode | None:
    likelihood = problem.likelihood
    rows = worst_rows(likelihood, mode)
    births = rank_births(likelihood, problem.model, mode, rows[without_copies(rows.values)], rng)
    for birth in births[:_BIRTHS_TRIED]:
        grown = apply_repairs(mode.parameters, [birth])
        # EM will widen it to the rest of its cluster, so half the usual cost is enough.
        if birth.gain > mode.component_cost / 2 and _may_be_island(problem, grown):
            trial = run_em(problem.target, grown, _STEPS)
            if trial.evidence > mode.evidence and _islands(problem, trial.parameters, likelihood.n_rows)[-1]:
                return trial
    return None


def _may_be_island(problem: Problem, grown: Parameters) -> bool:
    """The newcomer was fitted to the worst of its rows, which may be half of them."""
    return bool(_islands(problem, grown, 2 * problem.likelihood.n_rows)[-1])


def with_rare_clusters(problem: Problem, mode: Mode, rng: np.random.Generator) -> Mode:
    """With a component for each island among the rows that are worst explained."""
    for _ in range(MOST_BIRTHS):
        if problem.meter.out_of_time or not (grown := _with_rare_cluster(problem, mode, rng)):
            break
        mode = grown
    return mode


def _grown_by_crowds(local: Target, rows: Rows, rng: np.random.Generator) -> Iterator[Mode]:
    """Mixtures of these rows with one component more each time, for as long as a crowd pays for one."""
    values = sketch(rows, local.likelihood.terms, rng)
    mode = run_em(local, from_partition(local.model, values, np.zeros(len(rows), int), 1), 1)
    for _ in range(_CROWDS):
        labels = draw_labels(local.likelihood, mode, rows, rng)
        trials = []
        for k in np.flatnonzero(np.bincount(labels)[: mode.size] >= FEWEST_ISLAND_ROWS).tolist():
            if crowd := crowd_in(local.model, values[:, labels == k], mode.parameters.select([k]), rng):
                crowd.log_weights[:] += mode.parameters.log_weights[0, k]
                trials.append(mode.parameters.join(crowd))
        grown = run_em(local, Parameters.stack(trials), _CROWD_STEPS) if trials else mode
        if grown.evidence <= mode.evidence:
            return
        mode = grown
        yield mode


def _with_knot(problem: Problem, rows: Rows, own: Parameters, rng: np.random.Generator) -> Parameters | None:
    """A mixture for one cluster's rows that has a knot, if they have one. `own` are its components now."""
    local = problem.target.over(rows)
    modes = list(_grown_by_crowds(local, rows, rng))
    if not modes:
        return None
    mode = modes[-1]
    knots = np.flatnonzero(_islands(problem, mode.parameters, len(rows)))
    if not len(knots):
        return None
    # The cluster may be curved, so its own components get a chance too.
    beside_own = run_em(local, own.normalised().join(mode.parameters.select(knots)), _CROWD_STEPS)
    if beside_own.evidence > mode.evidence and _islands(problem, beside_own.parameters, len(rows)).any():
        return beside_own.parameters
    return mode.parameters


def with_knots(problem: Problem, mode: Mode, clusters: Array, rng: np.random.Generator) -> Mode:
    """With new components for any cluster that hides a knot. `clusters` are those of the components."""
    if problem.model.family.tied or problem.data.projection is not None:  # Every width is then much the same.
        return mode
    rows = problem.sample_rows()
    # Among rounded values, a row that is common would pass for a knot.
    rows = rows[np.sort(np.unique(np.nan_to_num(rows.values), axis=1, return_index=True)[1])]
    labels = draw_labels(problem.likelihood, mode, rows, rng)

    def repair(components: Array, rng: np.random.Generator) -> Repair | None:
        members = np.flatnonzero(np.isin(labels, components))
        if len(members) < _FEWEST_HOST_ROWS or problem.meter.out_of_time:
            return None
        own = mode.parameters.select(components)
        if not (found := _with_knot(problem, rows[members], own, rng)):
            return None
        found.log_weights[:] += np.logaddexp.reduce(own.log_weights[0])
        return Repair(0.0, tuple(components.tolist()), found)

    groups = members_of(clusters)
    found = side_by_side(repair, problem.likelihood.backend.threads, groups, generators(rng, len(groups)))
    repairs = list(filter(None, found))
    return run_em(problem.target, apply_repairs(mode.parameters, repairs), _STEPS) if repairs else mode
