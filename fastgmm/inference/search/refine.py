"""Mends, on all rows, what a mode from a sample gets wrong."""

import math

import numpy as np

from fastgmm.core.parameters import Parameters
from fastgmm.core.randomness import Randomness
from fastgmm.data.rows import Rows
from fastgmm.inference.problem import Problem, chain_keys
from fastgmm.inference.search.births import best_birth
from fastgmm.inference.search.em import Mode, run_em
from fastgmm.inference.search.evidence import Evidence
from fastgmm.inference.search.merges import rank_merges
from fastgmm.inference.search.optimise import Origin, find_map
from fastgmm.inference.search.repairs import Repair, apply_repairs
from fastgmm.inference.search.search import Search
from fastgmm.inference.search.splits import rank_splits, split_lengthwise
from fastgmm.likelihood.likelihood import Likelihood

# EM on all rows gets about this many rows' worth of steps, within these bounds.
_EM_ROWS = 2_000_000
_FEWEST_STEPS = 3
_MOST_STEPS = 16
_STEPS_FROM_AFAR = 40
_EM_TOLERANCE = 6e-6  # A row.
# A mode is shaken by so many sweeps of so many chains, and again while that gains more than EM leaves undone.
_SHAKING_SWEEPS = 50
_SHAKEN_CHAINS = 4
_MOST_SHAKES = 3
_NEW_MODE_GAIN = 30.0
_SECOND_LOOK_CELLS = 1 << 21  # 16 MB.
MOST_BIRTHS = 8  # Each costs several passes over all rows.
_MERGES_TRIED = 2
_SPLITS_TRIED = 3  # Of each kind. Each costs up to a hundred passes over all rows.
# EM stalls within this of a mode, for each row of the merged pair. A merge that loses more has lost.
_STALL = 0.01


class Refiner:
    """Each method takes and returns modes of all rows."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self._target = problem.target
        self._likelihood = problem.likelihood
        self._model = problem.model
        self._most = problem.k_prior.most
        self._rng = rng
        self.evidence = Evidence(problem.model, problem.k_prior, problem.likelihood.n_rows)
        self.sample = problem.sample_rows()
        self._second_look_rows = max(_SECOND_LOOK_CELLS // max(4, len(self.sample.values)), len(self.sample))
        self._steps = int(
            np.clip(
                _EM_ROWS // self._likelihood.backend.costs.workload(self._likelihood.row_mix),
                _FEWEST_STEPS,
                _MOST_STEPS,
            )
        )

    @property
    def is_cheap(self) -> bool:
        """Whether there are few enough rows for more than the fewest steps of EM."""
        return self._steps > _FEWEST_STEPS

    def settle(self, parameters: Parameters) -> Mode:
        return run_em(self._target, parameters, self._steps, _EM_TOLERANCE)

    def settle_from_afar(self, candidates: list[Parameters]) -> Mode:
        """The best of a sample's modes, whose many components overlap. A larger sample leads the way.

        More rows can leave such a mode shallow, beside a far better one. Chains would find that one by
        one, so sweeps look for it first.
        """
        larger = self._target.over(self._larger_sample())

        def climb(parameters: Parameters) -> Mode:
            return run_em(larger, parameters, _STEPS_FROM_AFAR, _EM_TOLERANCE)

        mode = max(map(climb, candidates), key=self.evidence)
        for _ in range(_MOST_SHAKES):
            if larger.meter.out_of_time:
                break
            shaken = climb(run_em(larger, self._swept(larger.likelihood, mode), _FEWEST_STEPS).parameters)
            gain = self.evidence(shaken) - self.evidence(mode)
            mode = shaken if gain > 0 else mode
            if gain < _NEW_MODE_GAIN:
                break
        return self.settle(mode.parameters)

    def _swept(self, likelihood: Likelihood, mode: Mode) -> Parameters:
        """Where a few chains of Gibbs sweeps get to from a mode."""
        parameters = mode.parameters.repeat(_SHAKEN_CHAINS)
        keys = chain_keys(self._rng, _SHAKEN_CHAINS)
        for clock in range(_SHAKING_SWEEPS):
            randomness = Randomness(keys, clock)
            sums = likelihood.draw(parameters, randomness)
            likelihood.ensure_precision(self._model.draw_in_place(parameters, sums, randomness))
        return parameters

    def second_look(self, mode: Mode) -> Mode:
        """Clusters that overlap, or that are small and tight, may show only on a larger sample."""
        if self._target.meter.spent:
            return mode
        search = Search(self._target, self._larger_sample(), self.evidence, self._rng)
        settled = search.settle(mode.parameters)
        found = search.improve(settled, long_shots=False)
        if found is settled:
            return mode
        return max(mode, self.settle(found.parameters), key=self.evidence)

    def with_rare_clusters(self, mode: Mode) -> Mode:
        """Give components to clusters that no sample held."""
        for _ in range(MOST_BIRTHS):
            found = self._with_birth(mode)
            if found is None:
                break
            mode = found
            if self._target.meter.out_of_time:
                break
        return mode

    def with_spare_components_used(self, mode: Mode) -> Mode:
        """Where K is fixed, split components while places are free and all rows support it.

        A split's gain grows with the rows, so one that no sample pays for can still win by far.
        """
        while (
            mode.size < self._most
            and self._likelihood.n_rows > self._second_look_rows
            and not self._target.meter.spent
        ):
            top = self._at_top(mode)
            # A sample may show which way to cut. If it does not, the longest axis is the best guess.
            splits = rank_splits(self._target, self._larger_sample(), top, _MOST_STEPS, self._rng)
            heaviest = np.argsort(-top.counts, kind="stable")[:_SPLITS_TRIED]
            splits = splits[:_SPLITS_TRIED] + [split_lengthwise(top.parameters, k) for k in heaviest]
            # EM stalls on such splits, so each is taken to its top before it is judged.
            trials = [self._at_top(self._with(top, [split])) for split in splits]
            found = max([top, *trials], key=self.evidence)
            if found is top:
                break
            mode = found
        return mode

    def with_best_size(self, mode: Mode) -> tuple[Mode, list[Mode]]:
        """Drop or add components while that helps.

        Also gives the best modes found with one fewer and with one more.
        """
        mode = self._at_top(mode)
        by_size = {mode.size: mode}
        explored = set()
        while mode.size not in explored and not self._target.meter.spent:
            explored.add(mode.size)
            for propose in (self._one_fewer, self._one_more):
                if (found := propose(mode)) is not None:
                    by_size[found.size] = max(found, by_size.get(found.size, found), key=self.evidence)
            mode = max(by_size.values(), key=self.evidence)
        return mode, [by_size[size] for size in (mode.size - 1, mode.size + 1) if size in by_size]

    def _larger_sample(self) -> Rows:
        return self._likelihood.rows_at(
            *self._likelihood.observations.sample_and_places(self._second_look_rows, self._rng)
        )

    def _on_sample(self, mode: Mode) -> Mode:
        return mode._replace(counts=mode.counts * len(self.sample) / self._likelihood.n_rows)

    def _merges(self, mode: Mode) -> list[Repair]:
        return rank_merges(self._model, self._likelihood, self.sample, self._on_sample(mode))

    def _with(self, mode: Mode, repairs: list[Repair]) -> Mode:
        return self.settle(apply_repairs(mode.parameters, repairs))

    def _at_top(self, mode: Mode) -> Mode:
        """Where clusters overlap EM stalls, and a needless component can pass for progress."""
        top = find_map(self._target, Origin.at(self._likelihood, self._model, mode.parameters, mode.counts))
        return run_em(self._target, top.coordinates.mode, 1)

    def _with_birth(self, mode: Mode) -> Mode | None:
        birth = best_birth(self._likelihood, self._model, mode, self._rng)
        repairs = [birth]
        # EM will widen it to the rest of its cluster, so half of each cost is enough.
        cost = mode.component_cost / 2
        if mode.size == self._most:
            merge = self._merges(mode)[0]
            repairs.append(merge)
            # A sample's estimate of the loss is noisy, so give the birth three sds of benefit.
            noise = 3 * math.sqrt(self._on_sample(mode).counts[list(merge.removes)].sum())
            cost = max(cost, (-merge.gain - noise) / 2 * self._likelihood.n_rows / len(self.sample))
        if birth.gain < cost:
            return None
        trial = self._with(mode, repairs)
        # The trial has had more steps of EM, so give the mode as many.
        return trial if self.evidence(trial) > self.evidence(self.settle(mode.parameters)) else None

    def _one_fewer(self, mode: Mode) -> Mode | None:
        trials = []
        for merge in self._merges(mode)[:_MERGES_TRIED] if mode.size > 1 else []:
            trial = self._with(mode, [merge])
            if self.evidence(mode) - self.evidence(trial) < _STALL * mode.counts[list(merge.removes)].sum():
                trial = self._at_top(trial)
            trials.append(trial)
            if self.evidence(trial) > self.evidence(mode):
                break
        return max(trials, key=self.evidence, default=None)

    def _one_more(self, mode: Mode) -> Mode | None:
        if mode.size == self._most:
            return None
        splits = rank_splits(self._target, self.sample, mode, _MOST_STEPS, self._rng)
        if not splits:
            return None
        trial = self._with(mode, splits[:1])
        if self.evidence(trial) > self.evidence(mode):
            return self._at_top(trial)
        # A split that fits the sample's noise can do worse on all rows than two copies of the component.
        (k,) = splits[0].removes
        copies = mode.parameters.select([k, k])
        copies.log_weights[:] -= math.log(2)
        doubled = apply_repairs(mode.parameters, [Repair(0.0, (k,), copies)])
        return max(trial, run_em(self._target, doubled, 1), key=self.evidence)
