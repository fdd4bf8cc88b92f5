"""Looks for the best mode on a sample of the rows, by seeding and then splitting and merging."""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from fastgmm.engines.engine import engine_for
from fastgmm.inference.em import Fit, climb, from_partition
from fastgmm.inference.repairs import Repair, apply_repairs, disjoint, rank_merges, rank_splits
from fastgmm.inference.seeding import borrow_missing, k_means, views
from fastgmm.kernels.layout import Array, Parameters
from fastgmm.model.model import Model

# What having this many filled components, on this many rows, adds to the log evidence.
SizeTerm = Callable[[int, int], float]

_EM_STEPS = 60
_EXCHANGES = 8  # Failed exchanges after which a mode counts as the best nearby.


def same_mode(first: Fit, second: Fit) -> bool:
    """Whether each component of either has a twin, in weight and place, in the other."""

    def covers(a: Parameters, b: Parameters) -> bool:
        for k, mean in enumerate(a.means[0]):
            root = a.roots[0, k % a.roots.shape[1]]
            gaps = (b.means[0] - mean).reshape(first.size, -1, root.shape[-1], 1)
            distance = np.square(root @ gaps).sum((1, 2, 3)) + np.square(
                b.log_weights[0] - a.log_weights[0, k]
            )
            if distance.min() > 0.5:
                return False
        return True

    a, b = first.parameters, second.parameters
    return first.size == second.size and covers(a, b) and covers(b, a)


class Search:
    """Fits hold filled components only, at most `most` of them."""

    def __init__(
        self,
        model: Model,
        rows: Array,
        most: int,
        size_term: SizeTerm,
        threads: int | None,
        rng: np.random.Generator,
    ) -> None:
        self.model, self.rows, self.most, self.rng = model, rows, most, rng
        self.engine = engine_for(rows, "auto", threads)
        self._size_term = size_term
        self.modes: list[Fit] = []  # Distinct, best first.

    def score(self, fit: Fit) -> float:
        return fit.evidence + self._size_term(fit.size, self.engine.n_rows)

    def settle(self, parameters: Parameters, steps: int = _EM_STEPS) -> Fit:
        """Climb, drop components that empty, and remember the mode."""
        fit = climb(self.engine, self.model, parameters, steps)
        if (fit.counts < 0.5).any() and fit.size > 1:
            kept = np.flatnonzero(fit.counts >= min(0.5, fit.counts.max()))
            return self.settle(self.model.family.select(fit.parameters, kept), steps)
        if fit.size <= self.most:
            modes = sorted([fit, *self.modes], key=self.score, reverse=True)
            twins = [mode for mode in modes if mode is fit or same_mode(mode, fit)]
            self.modes = [mode for mode in modes if not any(mode is twin for twin in twins[1:])][:6]
        return fit

    def seed(self, size: int, scale: Array, times: int) -> None:
        rows = borrow_missing(self.rows[:, : max(3072, 60 * size)])
        options = views(rows, scale)
        for turn in range(times):
            labels = k_means(options[turn % len(options)], size, self.rng)
            self.settle(from_partition(self.model, rows, labels, labels.max() + 1))

    def seed_any_size(self, most: int, scale: Array) -> None:
        """Seed ever more components, until the best mode has far fewer."""
        size = 1
        self.seed(size, scale, 1)
        while size < min(most, max(4, 2 * self.modes[0].size)):
            size = min(most, 2 * size)
            self.seed(size, scale, 2)

    def merges(self, fit: Fit) -> list[Repair]:
        return rank_merges(self.model, self.engine, self.rows, fit)

    def _with(self, fit: Fit, repairs: list[Repair], steps: int = _EM_STEPS) -> Fit:
        return self.settle(apply_repairs(self.model, fit.parameters, repairs), steps)

    def _exchange(self, fit: Fit, splits: list[Repair]) -> Fit:
        """Split, let the others adjust, then merge back down to the limit."""
        trial = self._with(fit, splits, _EM_STEPS if fit.size + len(splits) <= self.most else _EM_STEPS // 3)
        siblings = (trial.size - 2, trial.size - 1) if len(splits) == 1 and trial.size > 2 else ()
        while trial.size > self.most:
            merges = [merge for merge in self.merges(trial) if merge.removes != siblings]
            trial = self._with(trial, disjoint(merges, trial.size - self.most))
        return trial

    def _prunings(self, fit: Fit) -> Iterator[Fit]:
        # With fewer rows than features, evidence reflects the prior more than the rows.
        if fit.size == 1 or self.engine.n_rows < 2 * len(self.rows) * fit.size:
            return
        cost = (fit.log_likelihood - fit.evidence) / fit.size
        merges = disjoint([merge for merge in self.merges(fit) if -merge.gain < 1.2 * cost], fit.size)
        while merges:
            yield self._with(fit, merges)
            merges = merges[: len(merges) // 2]

    def _growths(self, fit: Fit, adventurous: bool) -> Iterator[Fit]:
        rows = self.engine.n_rows
        size = min(fit.size + 1, self.most)
        bonus = self._size_term(size, rows) - self._size_term(size - 1, rows)
        splits = rank_splits(self.model, self.engine, self.rows, fit, 20 if adventurous else 60, self.rng)
        promising = [split for split in splits if split.gain + max(bonus, bonus / 2) > 0]
        count = min(len(promising), self.most - fit.size)
        if fit.size == self.most and promising:
            losses = [-merge.gain for merge in disjoint(self.merges(fit), len(promising))]
            count = sum(split.gain > loss for split, loss in zip(promising, losses, strict=False))
        while count > adventurous:
            yield self._exchange(fit, promising[:count])
            count //= 2
        # The estimates ignore how the other components would adjust, so an exchange can beat them.
        # Neighbours can also trim a component that spans two clusters until it looks Gaussian.
        heaviest = sorted(splits, key=lambda split: -fit.counts[split.removes])
        alternating = itertools.chain(*zip(heaviest, splits, strict=True))
        queue = list({split.removes: split for split in alternating}.values())
        for split in queue[: adventurous * min(_EXCHANGES, 2 + len(promising))]:
            yield self._exchange(fit, [split])

    def improve(self, fit: Fit, adventurous: bool = True) -> Fit:
        """Take repairs for as long as one helps; unless adventurous, try only those expected to."""
        # A small gain at the same size is more likely further steps of EM than a new mode.
        margin = max(0.5, 2e-4 * self.engine.n_rows / math.sqrt(fit.size))
        for _ in range(20 + self.most if self.most > 1 else 0):
            for trial in itertools.chain(self._prunings(fit), self._growths(fit, adventurous)):
                if self.score(trial) > self.score(fit) + margin * (trial.size == fit.size):
                    fit = trial
                    break
            else:
                break
        return fit
