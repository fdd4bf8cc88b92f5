"""What a run is for. `sample` and `cluster` share a `Job`, and differ in its goal."""

import numpy as np

from fastgmm.inference.budget import Budget
from fastgmm.inference.problem import Problem
from fastgmm.inference.run.sampler import Sampler
from fastgmm.inference.search.modes import FoundModes
from fastgmm.posterior.assessment import Assessment
from fastgmm.posterior.convergence import Verdict


class Goal:
    """This base class is that of `sample`: the user's own model, with every component judged."""

    def first_guess(self, problem: Problem, rng: np.random.Generator) -> Problem:
        """One that will do for weighing a learnt background, before `choose`."""
        return problem

    def choose(
        self, problem: Problem, rng: np.random.Generator, budget: Budget
    ) -> tuple[Problem, FoundModes | None]:
        """The problem that is to be sampled, and its start if settling it has found one."""
        return problem, None

    def judge(self, problem: Problem, assessment: Assessment, sampler: Sampler) -> Verdict:
        return assessment.verdict
