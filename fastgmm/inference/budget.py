"""How much work, and how much of the user's `timeout`, each stage of a run may take.

The whole is about 20 seconds' work, or that of 30 default scikit-learn fits if that is more.
"""

import math
import time
from dataclasses import dataclass
from typing import NamedTuple

from fastgmm.inference.problem import Problem

# A scikit-learn fit takes about so many iterations. One costs, for each row and component, a polynomial in
# the number of features with these coefficients, which were fitted to timings.
_ITERATIONS_PER_FIT = 12
_WITH_MATRICES = (6000, 1000, 7)
_WITH_VARIANCES = (5500, 80, 0)
_USUAL_COMPONENTS = 16  # Stands for K, where that is unknown.


class Stage(NamedTuple):
    least_work: float
    fits: float
    timeout_share: float  # By which it must end.


# Not all work is counted, and machines are often slower than the counts assume, so these add up to less.
SEARCH = Stage(least_work=2.5e11, fits=3, timeout_share=0.6)
WARM_UP = Stage(least_work=1.5e11, fits=2, timeout_share=0.8)
SAMPLING = Stage(least_work=6e11, fits=12, timeout_share=1.0)


_STUDY_FACTOR = 6  # On the least work. A study has far more weights, and slower moves for them.
# On the work of sampling. Passes over rows with errors are so dear that even an easy run needs more.
_ERRORS_FACTOR = 1.5


@dataclass(frozen=True)
class Budget:
    began: float = 0.0  # On the clock of `time.monotonic`.
    timeout: float = math.inf
    least_work_factor: float = 1.0

    @classmethod
    def from_now(cls, timeout: float | None) -> "Budget":
        return cls(time.monotonic(), math.inf if timeout is None else timeout)

    def work(self, stage: Stage, problem: Problem) -> float:
        k_prior = problem.k_prior
        rows = problem.likelihood.observations.n_kept
        components = min(k_prior.most, rows) if k_prior.fixed else min(k_prior.most, _USUAL_COMPONENTS)
        features = len(problem.likelihood.units.scale)
        constant, linear, quadratic = _WITH_MATRICES if problem.model.family.correlated else _WITH_VARIANCES
        iteration = rows * components * (constant + linear * features + quadratic * features**2)
        factor = max(self.least_work_factor, _STUDY_FACTOR if len(problem.level_rows) else 1)
        work = max(factor * stage.least_work, stage.fits * _ITERATIONS_PER_FIT * iteration)
        return work * _ERRORS_FACTOR if problem.likelihood.has_errors and stage is SAMPLING else work

    def begin(self, stage: Stage, problem: Problem) -> None:
        # A search that is cut short cannot converge, so the user must have a way to let it go on.
        work = math.inf if stage is SEARCH and self.timeout < math.inf else self.work(stage, problem)
        problem.meter.allow(work, self.began + stage.timeout_share * self.timeout)
