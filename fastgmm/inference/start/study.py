"""Takes a study from the start that its pooled rows gave, to one where each level has its own weights."""

from dataclasses import replace

import numpy as np

from fastgmm.inference.problem import Problem
from fastgmm.inference.start.em import run_em
from fastgmm.inference.start.modes import Start, with_empty_components
from fastgmm.kernels.parameters import Parameters

# Levels can tell apart components that the pooled rows barely do, so the mode may lie some way off.
_EM_STEPS = 50
_EM_TOLERANCE = 1e-6  # A row.
_MODES_TRIED = 3


def untilted(problem: Problem, pooled: Parameters) -> Parameters:
    """With any levels' weights all equal to the pooled ones."""
    levels = len(problem.level_rows)
    return pooled.with_tilts(np.zeros((*pooled.log_weights.shape, levels))) if levels else pooled


def start_per_level(problem: Problem, start: Start) -> tuple[Problem, Start]:
    """Both are unchanged unless this is a study."""
    if not len(problem.level_rows):
        return problem, start
    candidates = [with_empty_components(problem, mode) for mode in start.modes[:_MODES_TRIED]]
    size = candidates[0].n_components
    problem = problem.per_level(size)
    modes = [
        run_em(problem.engine, problem.model, untilted(problem, pooled), _EM_STEPS, _EM_TOLERANCE)
        for pooled in candidates
        if pooled.n_components == size
    ]
    # The gaps were those of the pooled model.
    report = replace(start.report, rival_gaps=(), next_door=())
    return problem, Start([max(modes, key=lambda mode: mode.evidence)], report)
