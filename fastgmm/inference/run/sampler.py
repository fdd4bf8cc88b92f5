"""Warm chains, the moves that they make, and the draws that they have kept."""

from dataclasses import dataclass, replace

from fastgmm.inference.budget import SAMPLING, Budget
from fastgmm.inference.chains import Chains
from fastgmm.inference.moves.base import Schedule
from fastgmm.inference.problem import Problem, check_trace_fits, working_bytes
from fastgmm.inference.run.stopping import draw_cap, first_length
from fastgmm.inference.run.warm import Warm
from fastgmm.inference.work import Costs, judging_work
from fastgmm.memory import free_memory
from fastgmm.posterior.run import Run
from fastgmm.posterior.trace import Trace, draw_bytes


@dataclass
class Sampler:
    chains: Chains
    schedule: Schedule
    trace: Trace
    cap: int  # The most draws a chain, where the user leaves their number open.
    first_run: Run  # The record as sampling began.

    def __post_init__(self) -> None:
        self._first_reads = self.chains.likelihood.reads

    @classmethod
    def after(cls, warm: Warm, problem: Problem, draws: int | None, budget: Budget) -> "Sampler":
        """With an empty trace. `draws` is the user's."""
        parameters = warm.chains.parameters
        shape = (
            problem.model.family,
            parameters.n_components,
            problem.data.given.table.n_features,
            parameters.n_levels,
        )
        check_trace_fits(*shape, parameters.batch, draws or first_length(parameters.batch))
        work = warm.schedule.work(Costs.of(problem.likelihood, parameters)) + judging_work(
            parameters, problem.likelihood.n_rows
        )
        cap = draw_cap(parameters.batch, work, draw_bytes(*shape), budget.work(SAMPLING, problem))
        room = free_memory() // (parameters.batch * working_bytes(*shape))
        cap = min(cap, max(room, first_length(parameters.batch)))
        stride = warm.schedule.stride
        cap = max(stride, cap - cap % stride)
        trace = problem.new_trace(parameters.batch, parameters.n_components, draws or cap)
        return cls(warm.chains, warm.schedule, trace, cap, warm.run)

    def advance(self) -> None:
        """Make and keep one more draw of every chain."""
        self.schedule.iterate(self.chains)
        self.trace.add(self.chains.parameters, self.chains.latest_sums())

    def describe(self, complete: bool) -> Run:
        """The record as it stands now."""
        likelihood = self.chains.likelihood
        reads = (self.first_run.reads or 0) + likelihood.reads - self._first_reads
        return replace(
            self.first_run,
            precision=likelihood.dtype,
            passes=likelihood.passes,
            reads=reads,
            complete=complete,
        )
