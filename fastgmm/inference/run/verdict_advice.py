"""Says why a run has not converged, with advice that fits the case."""

import math

from fastgmm.advice import Advice, Message, several
from fastgmm.inference.problem import Problem
from fastgmm.inference.run.job import Job
from fastgmm.posterior.convergence import Verdict
from fastgmm.posterior.fit import Fit
from fastgmm.posterior.summary import failure_of


def why_not_converged(posterior: Fit, verdict: Verdict, problem: Problem, job: Job) -> Message:
    """`verdict` is on the posterior's components or on its clusters."""
    method, draws, timeout = job.method, job.draws, job.budget.timeout
    failure = f"Not converged: {failure_of(verdict, posterior.run)}"
    length = f"{several(posterior.whole.sizes.shape[1], 'draw')} a chain"
    if problem.meter.out_of_time:
        return Message(f"{failure}. The timeout stopped it at {length}", Advice.LONGER_TIMEOUT)
    if posterior.run.start.cut_short and timeout < math.inf:
        return Message(f"{failure}. The search had spent its share of the timeout", Advice.LONGER_TIMEOUT)
    if posterior.run.start.cut_short:
        fewer = Advice.FEWER_CLUSTERS if verdict.subject == "cluster" else Advice.FEWER_COMPONENTS
        return Message(f"{failure}. The search had spent its budget of work", Advice.GIVE_TIMEOUT, fewer)
    if problem.data.shortfall:
        return Message(f"{failure}. Note that {problem.data.shortfall.cause}", *problem.data.shortfall.advice)
    if verdict.spare:
        return Message(
            f"{failure}. Spare components keep borrowing rows", Advice.FEWER_COMPONENTS, Advice.SPARSE_WEIGHTS
        )
    if method != "auto":
        return Message(failure, Advice.AUTOMATIC_METHOD, *([] if draws is None else [Advice.OPEN_DRAWS]))
    if draws is not None:
        return Message(failure, Advice.MORE_DRAWS, Advice.OPEN_DRAWS)
    if verdict.subject == "cluster":
        return Message(
            f"{failure}. The rows may not fix the borders of so many clusters",
            Advice.FEWER_CLUSTERS,
            Advice.MORE_DRAWS,
        )
    if math.isfinite(verdict.size_ess):
        return Message(failure, Advice.MORE_DRAWS, Advice.FIX_K)
    if verdict.apart.any():
        return Message(
            f"{failure}. The data may support several clusterings, or fewer components",
            Advice.COMPARE_CHAINS,
            Advice.ANOTHER_K,
        )
    return Message(f"{failure}. It stopped at {length}", Advice.MORE_DRAWS, Advice.FEWER_COMPONENTS)
