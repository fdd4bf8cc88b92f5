"""The search's loop: fit a mixture by EM, and take repairs for as long as one raises its evidence."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import numpy as np

from fastgmm.core.parameters import Parameters
from fastgmm.core.sums import HALF_A_ROW
from fastgmm.data.rows import Rows
from fastgmm.inference.problem import Problem, Target
from fastgmm.inference.search.em import Mode, run_em, same_mode
from fastgmm.inference.search.evidence import Evidence
from fastgmm.inference.search.merges import rank_merges
from fastgmm.inference.search.repairs import Repair, apply_repairs
from fastgmm.inference.search.splits import Splitter


class Effort(NamedTuple):
    """How far EM goes. `tolerance` and `slack` are in log likelihood for each row."""

    steps: int
    tolerance: float
    slack: float  # At one size, a gain below this over the root of K is further steps of EM, and no new mode.


ON_A_SAMPLE = Effort(steps=24, tolerance=6e-5, slack=2e-4)
ON_ALL_ROWS = Effort(steps=16, tolerance=6e-6, slack=0.0)
# On many rows EM takes fewer steps: about so many rows' worth, but no fewer than so many.
_EM_ROWS = 2_000_000
FEWEST_STEPS = 3
_LEAST_SLACK = 0.5  # In all, whatever the effort.
_CREEP = 3e-4  # In log evidence for each row. Further steps of EM often add so much, and change no repair.
_MODES_KEPT = 6  # A few more than are reported, since some may turn out to be twins on all rows.
_SPARE_ROUNDS = 20  # Of repairs, beyond one for each component. They only guard against a cycle.
_LARGER_SAMPLE_CELLS = 1 << 21  # 16 MB.
_LEAST_ROW_CELLS = 8  # A row with fewer takes as long to search.

# A kind of repair. It gives modes to try in place of one, the most promising first.
Trials = Callable[["Search", Mode], Iterator[Mode]]


class Search:
    """It fits and judges modes on the rows of `target`, and ranks repairs on `rows`, a sample of those.

    Its modes hold filled components only.
    """

    def __init__(
        self, target: Target, rows: Rows, evidence: Evidence, effort: Effort, rng: np.random.Generator
    ) -> None:
        self.target = target
        self.rows = rows
        self.evidence = evidence
        self.effort = effort
        self.rng = rng
        self.most = evidence.k_prior.most
        self.modes: list[Mode] = []  # The best that it has seen within that limit, distinct and in order.
        self.splitter = Splitter(target, rows)
        self._dead_ends: list[Mode] = []
        self._merges: tuple[Mode | None, list[Repair]] = None, []  # Those last asked for.

    @classmethod
    def on_sample(cls, target: Target, rows: Rows, evidence: Evidence, rng: np.random.Generator) -> Self:
        return cls(target.over(rows), rows, dataclasses.replace(evidence, rows=len(rows)), ON_A_SAMPLE, rng)

    @classmethod
    def on_all_rows(cls, problem: Problem, rng: np.random.Generator) -> Self:
        likelihood = problem.likelihood
        affordable = _EM_ROWS // likelihood.backend.costs.workload(likelihood.row_mix)
        effort = ON_ALL_ROWS._replace(steps=int(np.clip(affordable, FEWEST_STEPS, ON_ALL_ROWS.steps)))
        evidence = Evidence(problem.model, problem.k_prior, likelihood.n_rows)
        return cls(problem.target, problem.sample_rows(), evidence, effort, rng)

    def settle(self, parameters: Parameters, steps: int | None = None, rival: Mode | None = None) -> Mode:
        """Run EM, drop components that empty, and remember the mode.

        EM ends early if it cannot beat `rival`, which has as many components.
        """
        to_beat = -math.inf if rival is None else rival.evidence
        mode = run_em(self.target, parameters, steps or self.effort.steps, self.effort.tolerance, to_beat)
        if (mode.counts < HALF_A_ROW).any() and mode.size > 1:
            kept = np.flatnonzero(mode.counts >= min(HALF_A_ROW, mode.counts.max()))
            return self.settle(mode.parameters.select(kept[: mode.size - 1]), steps)
        if mode.size <= self.most:
            twins = [other for other in self.modes if same_mode(other, mode)]
            others = [other for other in self.modes if not any(other is twin for twin in twins)]
            best_twin = max([mode, *twins], key=self.evidence)
            self.modes = sorted([best_twin, *others], key=self.evidence, reverse=True)[:_MODES_KEPT]
        return mode

    def repaired(self, mode: Mode, repairs: list[Repair], steps: int | None = None) -> Mode:
        return self.settle(apply_repairs(mode.parameters, repairs), steps)

    def climb(self, mode: Mode, *kinds: Trials, rounds: int | None = None) -> Mode:
        """Go to the first of a mode's trials that is better, until none is.

        It ends with the budget of work, unless it is given so many `rounds` in its place.
        """
        meter = self.target.meter

        def must_end() -> bool:
            return meter.spent if rounds is None else meter.out_of_time

        for _ in range(rounds or _SPARE_ROUNDS + self.most):
            if self.most == 1 or must_end():
                break
            start = mode
            for trial in (trial for kind in kinds for trial in kind(self, start)):
                needed = self._slack(mode) if trial.size == mode.size else 0
                if self.evidence(trial) > self.evidence(mode) + needed:
                    is_new = not self.reaches(trial, start, _CREEP)
                    mode = trial
                    if is_new:  # If not, EM has only crept on, and the trials so far would fail again.
                        break
                if must_end():
                    return mode
            else:
                break
        return mode

    def note_dead_end(self, mode: Mode) -> None:
        """Every repair has failed there, so a later start that gets there need try none."""
        self._dead_ends.append(mode)

    def is_dead_end(self, mode: Mode) -> bool:
        return any(self.reaches(mode, end, _CREEP) for end in self._dead_ends)

    def reaches(self, mode: Mode, other: Mode, within: float) -> bool:
        """Whether they are one mode, and their log evidence is `within` so much for each row."""
        gap = abs(self.evidence(mode) - self.evidence(other))
        return gap <= max(1.0, within * self.evidence.rows) and same_mode(mode, other)

    def _slack(self, mode: Mode) -> float:
        return max(_LEAST_SLACK, self.effort.slack * self.evidence.rows / math.sqrt(mode.size))

    @property
    def sampled_share(self) -> float:
        """How many `rows` there are for each row of the target."""
        return len(self.rows) / self.evidence.rows

    def merges(self, mode: Mode) -> list[Repair]:
        """Each way to merge two neighbours, the best first, with its gain on `rows`."""
        if self._merges[0] is not mode:
            on_rows = mode._replace(counts=mode.counts * self.sampled_share)
            self._merges = mode, rank_merges(self.target.model, self.target.likelihood, self.rows, on_rows)
        return self._merges[1]

    def splits(self, mode: Mode, steps: int) -> list[Repair]:
        return self.splitter.ranked(mode, steps, self.rng)

    @property
    def larger_sample_rows(self) -> int:
        return max(_LARGER_SAMPLE_CELLS // max(_LEAST_ROW_CELLS, len(self.rows.values)), len(self.rows))

    def larger_sample(self) -> Rows:
        """A fresh one of the target's rows."""
        likelihood = self.target.likelihood
        return likelihood.rows_at(
            *likelihood.observations.sample_and_places(self.larger_sample_rows, self.rng)
        )
