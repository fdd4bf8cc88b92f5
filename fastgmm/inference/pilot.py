"""Trial chains at the best mode, on which moves tune themselves. None of their draws is kept."""

import math
from collections.abc import Callable

import numpy as np

from fastgmm.inference.chains import Chains
from fastgmm.inference.costs import UNNOTICED_WORK, Costs
from fastgmm.inference.laplace import approximate, find_map
from fastgmm.inference.problem import Problem
from fastgmm.kernels.layout import HALF_A_ROW, Array
from fastgmm.kernels.parameters import Parameters
from fastgmm.kernels.vector import has_fused_multiply_add
from fastgmm.model.coordinates import Coordinates

# Directions of curvature, at a pass each. A few give the slowest, and so how fast sweeps mix.
_FIRST_RANK = 8
_MOST_RANK = 600
_MOST_DIRECTION_CELLS = 1e6  # Each move multiplies by them.
# Sweeps would need 400 effective draws or more. Curvature may take the work of about a third of that.
_DRAWS_SPENT_ON_CURVATURE = 150
_MOST_REFINEMENTS = 3
# Chains begin as if drawn from this share of the rows, so twice as spread out as the posterior. R-hat needs
# that. A component keeps at least so many rows for each feature, or it could wander off.
_DISPERSING_SHARE = 0.25
_DISPERSING_ROWS = 20
# A trial run has this many draws over all chains, and at least this many in each.
_TRIAL_DRAWS = 160
_TRIAL_LENGTH = 20
_SETTLED_SIZE = 0.95  # The probability above which K counts as staying put.
_FLOAT32_ERROR = 3e-8  # Its mean relative rounding error.
_TOLERABLE_ERROR = 0.02  # In a log likelihood. It changes a probability of acceptance by 2%.


class Pilot:
    """Its chains keep the K of the mode, whether or not K is fixed."""

    def __init__(
        self, problem: Problem, mode: Parameters, counts: Array, keys: Array, rng: np.random.Generator
    ) -> None:
        self.problem = problem
        self.costs = Costs.of(mode, problem.engine.workload)
        self.coordinates = find_map(problem.engine, Coordinates(problem.model, mode, counts))
        self.laplace = approximate(problem.engine, self.coordinates, _FIRST_RANK, rng)
        self.chains = Chains(problem.engine, problem.model, self.coordinates.mode.repeat(len(keys)), keys)
        self.iterations = 0
        self._rng = rng
        self._disperse()

    @property
    def sweeps_per_draw(self) -> float:
        """Gibbs sweeps for each effective draw. A sweep keeps 1 - curvature of any offset (Liu 1994)."""
        return max(1.0, 2 / float(self.laplace.curvatures.min()) - 1)

    @property
    def sweeping_work(self) -> float:
        """For each effective draw, by Gibbs sweeps alone."""
        return self.sweeps_per_draw * self.costs.sweep

    def size_wanders(self) -> bool:
        """Whether K changes so often that components do not keep their places in the coordinates."""
        problem = self.problem
        if problem.sizes.fixed:
            return False
        filled = len(self.coordinates.moving)
        chances = problem.sizes.given_partition(
            filled, problem.engine.n_rows, problem.model.weights.concentration
        )
        return bool(chances.max() < _SETTLED_SIZE)

    def run(self, iterate: Callable[[Chains], None], iterations: int) -> None:
        for _ in range(iterations):
            iterate(self.chains)
        self.iterations += iterations

    def iterations_per_draw(self, iterate: Callable[[Chains], None]) -> float:
        """For each effective draw, from the slowest coordinate's lag-one autocorrelation in a short run."""
        points = []
        for _ in range(max(_TRIAL_LENGTH, _TRIAL_DRAWS // len(self.chains.keys))):
            self.run(iterate, 1)
            points.append(self.coordinates.read(self.chains.parameters))
        # With an autocorrelation r, the mean squared jump is 2 (1 - r) variances,
        # and the autocorrelation time is (1 + r) / (1 - r).
        jumps = np.square(np.diff(points, axis=0)).mean((0, 1))
        times = 4 * np.var(points, axis=(0, 1)) / np.maximum(jumps, 1e-300) - 1
        return max(1.0, float(times.max()))

    def refine(self) -> None:
        """Make the approximation good enough to propose from, and start the chains again from its top."""
        engine = self.problem.engine
        if self._rounding_error() > _TOLERABLE_ERROR:
            engine.use_float64()
        budget = max(_DRAWS_SPENT_ON_CURVATURE * self.sweeps_per_draw * self.costs.sweep, UNNOTICED_WORK)
        most = min(budget / self.costs.gradient, _MOST_RANK, _MOST_DIRECTION_CELLS / self.coordinates.size)
        rank = int(max(_FIRST_RANK, most))
        # Better curvature finds the top more exactly, and a new top has another curvature.
        for turn in range(_MOST_REFINEMENTS):
            before = self.coordinates
            self.coordinates = find_map(engine, before, self.laplace)
            if turn > 0 and self._squared_sds_from(before) < 1:
                break
            self.laplace = approximate(engine, self.coordinates, rank, self._rng)
        self.chains.move_to(self.coordinates.mode.repeat(len(self.chains.keys)))
        self._disperse()

    def _squared_sds_from(self, before: Coordinates) -> float:
        if not np.array_equal(self.coordinates.moving, before.moving):
            return math.inf
        return float(np.square(self.laplace.whiten(before.read(self.coordinates.mode))).sum())

    def _disperse(self) -> None:
        """Scatter chains that sit at the mode, by drawing their parameters as if from fewer rows."""
        chains = self.chains
        sums = chains.expected()
        thinnest = sums.counts[sums.counts >= HALF_A_ROW].min(initial=np.inf)
        share = np.clip(_DISPERSING_ROWS * chains.parameters.n_features / thinnest, _DISPERSING_SHARE, 1)
        coarseness = chains.model.draw_in_place(chains.parameters, sums * share, chains.randomness)
        chains.engine.ensure_precision(coarseness)
        chains.move_to(chains.parameters)

    def _rounding_error(self) -> float:
        """Roughly what float32 would add to a difference of log likelihoods, beyond errors that cancel."""
        engine = self.problem.engine
        moving = self.coordinates.moving
        coarseness = self.coordinates.mode.select(moving).coarseness()
        # A rounded mean moves all its rows alike. Their pulls on it cancel but for the root of their number.
        from_means = (coarseness * np.sqrt(self.coordinates.counts[moving])).max()
        # Copies of one row all round alike. Without a fused multiply-add, all rows do: a constant that is
        # added to an already rounded product loses the same digits every time.
        rounding_alike = self._copies() if has_fused_multiply_add() else engine.n_rows
        return _FLOAT32_ERROR * float(max(from_means, coarseness.max() * rounding_alike))

    def _copies(self) -> float:
        """The root of the number of pairs of equal rows, estimated from the survey's sample."""
        engine = self.problem.engine
        sample = np.nan_to_num(self.problem.data.survey.sample)
        # Along a direction with irrational slopes, only equal rows coincide.
        direction = 1 / engine.units.scale * np.sqrt(np.arange(2, len(sample) + 2))
        _, copies = np.unique(np.einsum("dn,d->n", sample, direction), return_counts=True)
        return math.sqrt((copies * (copies - 1.0)).sum()) * engine.n_rows / sample.shape[1]
