"""Places the chains, chooses their moves by effective draws per unit of work, and tunes them."""

import dataclasses
import math

import numpy as np

from fastgmm.inference.chains import Chains
from fastgmm.inference.collapsed import Collapsed
from fastgmm.inference.coordinates import Coordinates
from fastgmm.inference.curvature import approximate, find_map
from fastgmm.inference.problem import Problem
from fastgmm.inference.ridge import trace_ridge
from fastgmm.inference.schedule import Costs, Schedule
from fastgmm.inference.start.modes import Start, with_empty_components
from fastgmm.inference.telescope import chains_for
from fastgmm.kernels.layout import Array, Parameters
from fastgmm.kernels.vector import has_fused_multiply_add
from fastgmm.model.family import coarseness_of

_FIRST_RANK = 8
_MOST_RANK = 600
_ACCEPTANCE = 0.65
_STEP_LADDER = (1, 2, 3, 4, 6, 8, 12, 16)
_PILOT_DRAWS = 160  # Over all chains.
_CHEAP = 2e9  # Work too small to notice: about 20 ms.
# Below this many rows a component may empty, which only a Gibbs sweep can do or undo.
_THIN = 50
# A rival mode within this of the best has at least a twentieth of its probability.
_SERIOUS_GAP = 3.0


def _rounding_error(problem: Problem, coordinates: Coordinates) -> float:
    """Roughly what float32 would add to a difference of log likelihoods, beyond random rounding."""
    coarseness = coarseness_of(problem.model.family.select(coordinates.mode, coordinates.moving))
    # Rounding a mean moves every row alike, and copies of one row all round alike.
    sample = np.nan_to_num(problem.survey.sample)
    copies = np.unique(
        np.einsum("dn,d->n", sample, 1 / problem.engine.units.scale * np.sqrt(np.arange(2, len(sample) + 2))),
        return_counts=True,
    )[1]
    repeated = math.sqrt((copies * (copies - 1.0)).sum()) * problem.engine.n_rows / sample.shape[1]
    # Added to a product that is already rounded, a constant loses the same digits in every row.
    repeated = repeated if has_fused_multiply_add() else problem.engine.n_rows
    return 3e-8 * float(
        max((coarseness * np.sqrt(coordinates.counts[coordinates.moving])).max(), coarseness.max() * repeated)
    )


class Warmup:
    def __init__(self, problem: Problem, start: Start, keys: Array, rng: np.random.Generator) -> None:
        self.problem = problem
        self.engine = problem.engine
        self.rng = rng
        self.start = start
        self.keys = keys
        mode = with_empty_components(problem, start.modes[0])
        self.costs = Costs.of(mode, self.engine.load)
        counts = np.pad(start.modes[0].counts, (0, mode.means.shape[1] - start.modes[0].size))
        self.coordinates = find_map(self.engine, Coordinates(problem.model, mode, counts), 100)
        self.laplace = approximate(self.engine, self.coordinates, _FIRST_RANK, rng)
        self.chains = Chains(problem.engine, problem.model, self.coordinates.mode.repeat(len(keys)), keys)
        self.iterations = 0

    @property
    def gibbs_time(self) -> float:
        """Sweeps per effective draw. A sweep keeps 1 - curvature of any offset (Liu 1994)."""
        return max(1.0, 2 / float(self.laplace.curvatures.min()) - 1)

    def _gibbs_is_good_enough(self, steps: int) -> bool:
        """Whether trajectories of this many steps would lose to it even at their best."""
        return self.gibbs_time * self.costs.sweep < 2.5 * steps * self.costs.gradient

    def _size_wanders(self) -> bool:
        """Whether K changes so often that components do not keep the places that a chart gives them."""
        sizes = self.problem.sizes
        size = len(self.coordinates.moving)
        return (
            not sizes.fixed
            and sizes.given_partition(size, self.engine.n_rows, self.coordinates.model.concentration).max()
            < 0.95
        )

    def _refine_approximation(self) -> None:
        if _rounding_error(self.problem, self.coordinates) > 0.02:
            self.engine.widen()
        # Spend on curvature at most a third of what Gibbs would need for the whole run.
        affordable = max(150 * self.gibbs_time * self.costs.sweep, _CHEAP) / self.costs.gradient
        rank = int(max(_FIRST_RANK, min(affordable, _MOST_RANK, 1e6 / self.coordinates.size)))
        for turn in range(3):
            before = self.coordinates
            self.coordinates = find_map(self.engine, before, 100, self.laplace)
            if (
                len(self.coordinates.moving) != len(before.moving)
                or (self.coordinates.moving != before.moving).any()
            ):
                distance = math.inf
            else:
                distance = float(
                    np.square(self.laplace.stretch(before.read(self.coordinates.mode), 0.5)).sum()
                )
            if turn and distance < 1:
                break
            self.laplace = approximate(self.engine, self.coordinates, rank, self.rng)

    def _run(self, schedule: Schedule, iterations: int) -> None:
        for _ in range(iterations):
            schedule.iterate(self.chains)
        self.iterations += iterations

    def _acceptance(self, move: Collapsed, thin: bool, trials: int = 32) -> float:
        rates = []
        for _ in range(-(-trials // len(self.keys))):
            rates.append(move.move(self.chains))
            self._run(Schedule(), int(thin))
            self.iterations += not thin
            if np.size(rates) >= 12 and np.mean(rates) < _ACCEPTANCE / 2:
                break
        return float(np.mean(rates))

    def _tune(self, thin: bool, optional: bool) -> tuple[Collapsed, float] | None:
        """The cheapest trajectory that is usually accepted, and how often it is."""
        move = Collapsed(
            self.coordinates, self.laplace, trace_ridge(self.engine, self.coordinates, self.laplace)
        )
        # Acceptance means little until the chains have spread along the slow directions.
        self._acceptance(dataclasses.replace(move, steps=2), thin, 2 * len(self.keys))
        for steps in _STEP_LADDER:
            if optional and self._gibbs_is_good_enough(steps):
                return None
            move = dataclasses.replace(move, steps=steps)
            if (rate := self._acceptance(move, thin)) >= _ACCEPTANCE:
                return move, rate
        for _ in range(6):
            move = dataclasses.replace(move, angle=move.angle / 2)
            if (rate := self._acceptance(move, thin)) >= _ACCEPTANCE:
                break
        return move, rate

    def _work_per_draw(self, schedule: Schedule) -> float:
        """From the lag-one autocorrelation of the slowest coordinate in a short run."""
        points = []
        for _ in range(max(20, _PILOT_DRAWS // len(self.keys))):
            self._run(schedule, 1)
            points.append(self.coordinates.read(self.chains.parameters))
        jump = np.square(np.diff(points, axis=0)).mean((0, 1))
        time = float((4 * np.var(points, axis=(0, 1)) / np.maximum(jump, 1e-300) - 1).max())
        return max(1.0, time) * schedule.work(self.costs)

    def choose(self, method: str) -> Schedule:
        self.chains.disperse()
        if method == "gibbs" or (
            method == "auto" and (self._gibbs_is_good_enough(1) or self._size_wanders())
        ):
            return Schedule()
        self._refine_approximation()
        self.chains.move_to(self.coordinates.mode.repeat(len(self.keys)))
        self.chains.disperse()
        self._run(Schedule(), 5)
        thin = bool(self.coordinates.counts.min() < _THIN + 2 * self.coordinates.mode.means.shape[2])
        if (tuned := self._tune(thin, optional=method == "auto")) is None:
            return Schedule()
        move, acceptance = tuned
        blend = Schedule(True, move)
        alone = Schedule(False, move)
        needs_sweeps = thin or not self.problem.sizes.fixed
        if method == "collapsed":
            return blend if needs_sweeps else alone
        works = [(self.gibbs_time * self.costs.sweep, Schedule())]
        if not needs_sweeps and move.angle == Collapsed.angle:
            # An accepted quarter turn is a fresh draw. A sweep also rescues a chain from tails where
            # trajectories fail, which a short run seldom sees, so going without must win clearly.
            works.append((1.15 * (2 / acceptance - 1) * alone.work(self.costs), alone))
        if blend.work(self.costs) < min(work for work, _ in works):
            works.append((self._work_per_draw(blend), blend))
        return min(works, key=lambda pair: pair[0])[1]

    def _visit_rivals(self) -> bool:
        """Start the last chains in modes that matter too, so that R-hat says whether chains can cross."""
        rivals = [
            fit for fit, gap in zip(self.start.modes, self.start.gaps, strict=True) if gap < _SERIOUS_GAP
        ][1:]
        mixtures = [self.chains.parameters.take([chain]) for chain in range(len(self.keys))]
        for chain, fit in enumerate(rivals[: len(self.keys) // 2], start=1):
            mixtures[-chain] = with_empty_components(self.problem, fit)
        model = self.problem.model
        sizes = self.problem.sizes
        self.chains = chains_for(
            self.engine, model, Parameters.stack(mixtures), self.keys, sizes, self.chains.clock + 1
        )
        return bool(rivals)

    def burn_in(self, schedule: Schedule, iterations: int | None) -> Schedule:
        if self._visit_rivals():
            schedule = dataclasses.replace(schedule, gibbs=True)
        if iterations is None:
            needed = 10 + 4 * self.gibbs_time if schedule.collapsed is None else 5
            iterations = int(min(500, max(needed, _CHEAP / schedule.work(self.costs))))
        self._run(schedule, iterations)
        return schedule
