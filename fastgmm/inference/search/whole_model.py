"""Between the search, which pools a study and fixes the background's weight, and the whole model."""

from dataclasses import replace

import numpy as np

from fastgmm.core.parameters import Parameters
from fastgmm.inference.budget import SEARCH, Budget
from fastgmm.inference.problem import Problem
from fastgmm.inference.search.em import run_em
from fastgmm.inference.search.modes import FoundModes, find_modes, with_empty_components

# Levels can tell apart components that the pooled rows barely do, so the mode may lie some way off.
_EM_STEPS = 50
_EM_TOLERANCE = 1e-6  # A row.
_MODES_TRIED = 3


def untilted(problem: Problem, pooled: Parameters) -> Parameters:
    """With any levels' weights all equal to the pooled ones."""
    levels = len(problem.level_rows)
    return pooled.with_tilts(np.zeros((*pooled.log_weights.shape, levels))) if levels else pooled


def weigh_background(problem: Problem, rng: np.random.Generator, budget: Budget) -> None:
    """Give a background whose weight is to be learnt about the right one for the search.

    A first search lets it have half the rows. With less, components would take the outliers.
    """
    likelihood = problem.likelihood
    likelihood.weigh_background(0.0)
    budget.begin(SEARCH, problem)
    first = problem.init or find_modes(problem, rng).modes[0].parameters
    target = problem.in_full(first.n_components).target
    mode = run_em(target, untilted(problem, first), _EM_STEPS, _EM_TOLERANCE)
    likelihood.weigh_background(float(np.log((mode.outliers + 1) / (mode.counts.sum() + 1))))


def start_in_full(problem: Problem, start: FoundModes) -> tuple[Problem, FoundModes]:
    """Both are unchanged unless the search's model is simpler."""
    if not problem.search_is_simpler:
        return problem, start
    candidates = [with_empty_components(problem, mode) for mode in start.modes[:_MODES_TRIED]]
    size = candidates[0].n_components
    problem = problem.in_full(size)
    modes = [
        run_em(problem.target, untilted(problem, pooled), _EM_STEPS, _EM_TOLERANCE)
        for pooled in candidates
        if pooled.n_components == size
    ]
    # The gaps were those of the simpler model.
    report = replace(start.report, rival_gaps=(), next_door=())
    return problem, start._replace(modes=[max(modes, key=lambda mode: mode.evidence)], report=report)
