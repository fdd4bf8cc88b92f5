"""One start: seeds a mixture on a sample of the rows, and repairs it for as long as that helps."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fastgmm.core.parameters import Parameters
from fastgmm.core.sums import HALF_A_ROW
from fastgmm.data.rows import Rows
from fastgmm.inference.problem import Target
from fastgmm.inference.search.births import best_birth
from fastgmm.inference.search.em import Mode, from_partition, lacking, run_em, same_mode
from fastgmm.inference.search.evidence import Evidence
from fastgmm.inference.search.merges import rank_merges
from fastgmm.inference.search.repairs import Repair, apply_repairs, disjoint
from fastgmm.inference.search.seeding import k_means, sketch, views, without_outliers
from fastgmm.inference.search.splits import rank_splits

# Steps of EM: to reach a mode; for the neighbours of a new component to make room; to rank rival merges.
_EM_STEPS = 24
_ADJUSTING_STEPS = 8
_SCREENING_STEPS = 5
_MERGES_SCREENED = 3  # The bound that ranks them ignores the other components, and often errs among these.
_MODES_KEPT = 6  # A few more than are reported, since some may turn out to be twins on all rows.
# k-means needs only this many rows, or this many for each component if that is more.
_SEEDING_ROWS = 3072
_SEEDING_ROWS_PER_COMPONENT = 60
# Splits are tried though their estimates say no, since those ignore how the other components would adjust.
_FEWEST_LONG_SHOTS = 2
_MOST_LONG_SHOTS = 8
# A merge's loss is an upper bound, so one that seems this many times too dear may still pay.
_MERGE_LEEWAY = 1.2
# At one size, a gain below this for each row, over the root of K, is further steps of EM and no new mode.
_EM_SLACK = 2e-4
_LEAST_SLACK = 0.5
_SMALLEST_OVERSHOOT = 4  # Two components may fit no better than one where four do, as on a square.
_SPARE_ROUNDS = 20  # Of repairs, beyond one for each component. They only guard against a cycle.


class Search:
    """Works on `rows`. Its modes hold filled components only, and no more than the largest K."""

    def __init__(self, target: Target, rows: Rows, evidence: Evidence, rng: np.random.Generator) -> None:
        self.target = target.over(rows)
        self.likelihood = self.target.likelihood
        self.rows = rows
        self.evidence = dataclasses.replace(evidence, rows=len(rows))
        self.modes: list[Mode] = []  # The best that it has seen, distinct and in order.
        self._model = evidence.model
        self._most = evidence.k_prior.most
        self._scale = target.likelihood.units.scale
        self._rng = rng
        self._dead_ends: list[Mode] = []  # Where every repair has failed. A start that gets there ends.

    def settle(self, parameters: Parameters, steps: int = _EM_STEPS, rival: Mode | None = None) -> Mode:
        """Run EM, drop components that empty, and remember the mode.

        EM ends early if it cannot beat `rival`, which has as many components.
        """
        to_beat = -math.inf if rival is None else rival.evidence
        mode = run_em(self.target, parameters, steps, to_beat=to_beat)
        if (mode.counts < HALF_A_ROW).any() and mode.size > 1:
            kept = np.flatnonzero(mode.counts >= min(HALF_A_ROW, mode.counts.max()))
            return self.settle(mode.parameters.select(kept[: mode.size - 1]), steps)
        if mode.size <= self._most:
            twins = [other for other in self.modes if same_mode(other, mode)]
            others = [other for other in self.modes if not any(other is twin for twin in twins)]
            best_twin = max([mode, *twins], key=self.evidence)
            self.modes = sorted([best_twin, *others], key=self.evidence, reverse=True)[:_MODES_KEPT]
        return mode

    def seed(self, size: int, steps: int = _EM_STEPS) -> Mode:
        """The best mode that k-means leads to, over several ideas of distance."""
        rows = self.rows[: max(_SEEDING_ROWS, _SEEDING_ROWS_PER_COMPONENT * size)]
        values = sketch(rows, self.likelihood.terms, self._rng)
        if self.likelihood.terms.has_background:
            values = without_outliers(values)
        modes = []
        for view in views(values, self._scale) if size > 1 else [values]:
            labels = k_means(view, size, self._rng)
            modes.append(self.settle(from_partition(self._model, values, labels, labels.max() + 1), steps))
        return max(modes, key=self.evidence)

    def seed_any_size(self, most: int) -> Mode:
        """Double the number of components until the best mode has half as many or fewer."""
        size = 1
        best = self.seed(size)
        while size < min(most, max(_SMALLEST_OVERSHOOT, 2 * best.size)) and not self.target.meter.spent:
            size = min(most, 2 * size)
            best = max(best, self.seed(size), key=self.evidence)
        return best

    def improve(self, mode: Mode, long_shots: bool = True) -> Mode:
        """Take repairs for as long as one helps."""

        def trials(mode: Mode) -> Iterator[Mode]:
            if not any(self._is_same(mode, end) for end in self._dead_ends):
                yield from self._prunings(mode)
                yield from self._growths(mode, long_shots)
                yield from self._births(mode)

        self._dead_ends.append(self._climb(mode, trials))
        return self._dead_ends[-1]

    def borrow(self, mode: Mode, rivals: Sequence[Mode]) -> Mode:
        """Take components from `rivals` for as long as one helps."""
        return self._climb(mode, lambda mode: self._transplants(mode, rivals))

    def _climb(self, mode: Mode, trials: Callable[[Mode], Iterator[Mode]]) -> Mode:
        """Go to the first of a mode's trials that is better, until none is, or the budget is spent."""
        for _ in range(_SPARE_ROUNDS + self._most if self._most > 1 else 0):
            if self.target.meter.spent:
                break
            for trial in trials(mode):
                needed = self._slack(mode) if trial.size == mode.size else 0
                if self.evidence(trial) > self.evidence(mode) + needed:
                    mode = trial
                    break
                if self.target.meter.spent:
                    return mode
            else:
                break
        return mode

    def _slack(self, mode: Mode) -> float:
        return max(_LEAST_SLACK, _EM_SLACK * len(self.rows) / math.sqrt(mode.size))

    def _is_same(self, mode: Mode, other: Mode) -> bool:
        return abs(self.evidence(mode) - self.evidence(other)) < self._slack(mode) and same_mode(mode, other)

    def merges(self, mode: Mode) -> list[Repair]:
        return rank_merges(self._model, self.likelihood, self.rows, mode)

    def splits(self, mode: Mode, steps: int = _EM_STEPS) -> list[Repair]:
        return rank_splits(self.target, self.rows, mode, steps, self._rng)

    def _with(self, mode: Mode, repairs: list[Repair], steps: int = _EM_STEPS) -> Mode:
        return self.settle(apply_repairs(mode.parameters, repairs), steps)

    def _merged_down(self, mode: Mode, barred: tuple[int, ...] = (), rival: Mode | None = None) -> Mode:
        """Merge until the number of components is allowed. The first merge is not of the pair `barred`."""
        while mode.size > self._most:
            merges = [merge for merge in self.merges(mode) if merge.removes != barred]
            barred = ()
            if mode.size > self._most + 1:
                # Several at once, but the last with care.
                mode = self._with(mode, disjoint(merges, mode.size - self._most - 1), _ADJUSTING_STEPS)
                continue
            trials = [apply_repairs(mode.parameters, [merge]) for merge in merges[:_MERGES_SCREENED]]
            best = run_em(self.target, Parameters.stack(trials), _SCREENING_STEPS)
            mode = self.settle(best.parameters, rival=rival)
        return mode

    def _exchange(self, mode: Mode, repairs: list[Repair]) -> Mode:
        """Add components, let the others adjust, and then merge back down if there are too many."""
        if mode.size + len(repairs) <= self._most:
            return self._with(mode, repairs)
        grown = self._with(mode, repairs, _ADJUSTING_STEPS)
        one_split = len(repairs) == 1 and repairs[0].removes and grown.size > 2
        barred = (grown.size - 2, grown.size - 1) if one_split else ()
        return self._merged_down(grown, barred, rival=mode if mode.size == self._most else None)

    def _prunings(self, mode: Mode) -> Iterator[Mode]:
        """Modes with fewer components: all the cheap merges at once, then half of them, and so on."""
        # With fewer rows than that, evidence reflects the prior more than the rows.
        if mode.size == 1 or len(self.rows) < 2 * len(self.rows.values) * mode.size:
            return
        saving = mode.component_cost + self.evidence.price * len(self.rows)
        cheap = [merge for merge in self.merges(mode) if -merge.gain < _MERGE_LEEWAY * saving]
        merges = disjoint(cheap, mode.size)
        while merges:
            yield self._with(mode, merges)
            merges = merges[: len(merges) // 2]

    def _growths(self, mode: Mode, long_shots: bool) -> Iterator[Mode]:
        """Modes with splits: all that promise to pay, then half of them, and so on; then single ones."""
        size = min(mode.size + 1, self._most)
        for_size = self.evidence.of_size(size) - self.evidence.of_size(size - 1)
        splits = self.splits(mode, _ADJUSTING_STEPS if long_shots else _EM_STEPS)
        # A split's estimate is low, since its neighbours have not adjusted, so it bears half of any cost.
        promising = [split for split in splits if split.gain + max(for_size, for_size / 2) > 0]
        count = min(len(promising), self._most - mode.size)
        if mode.size == self._most and promising:
            losses = [-merge.gain for merge in disjoint(self.merges(mode), len(promising))]
            count = sum(split.gain > loss for split, loss in zip(promising, losses, strict=False))
        fewest = 2 if long_shots else 1  # The long shots try every single split that matters.
        while count >= fewest:
            yield self._exchange(mode, promising[:count])
            count //= 2
        if not long_shots:
            return
        # Neighbours can trim a component that spans two clusters until it looks Gaussian, so the heaviest
        # take turns with the most promising.
        heaviest = sorted(splits, key=lambda split: -mode.counts[split.removes])
        in_turn = {split.removes: split for pair in zip(heaviest, splits, strict=True) for split in pair}
        for split in list(in_turn.values())[: min(_MOST_LONG_SHOTS, _FEWEST_LONG_SHOTS + len(promising))]:
            yield self._exchange(mode, [split])

    def _births(self, mode: Mode) -> Iterator[Mode]:
        birth = best_birth(self.likelihood, self._model, mode, self._rng)
        # EM will widen it to the rest of its cluster, so half the usual cost is enough.
        if birth.gain > mode.component_cost / 2:
            yield self._exchange(mode, [birth])

    def _transplants(self, mode: Mode, rivals: Sequence[Mode]) -> Iterator[Mode]:
        """Modes with a component that a rival has and this one lacks."""
        foreign = ((rival, k) for rival in rivals for k in lacking(rival, mode))
        for rival, k in itertools.islice(foreign, _MOST_LONG_SHOTS):
            yield self._exchange(mode, [Repair(0.0, (), rival.parameters.select([k]))])
