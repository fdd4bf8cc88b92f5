"""Trial chains at the best mode, on which moves tune themselves. None of their draws is kept."""

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.core.sums import HALF_A_ROW
from fastgmm.inference.chains import Chains
from fastgmm.inference.problem import Problem
from fastgmm.inference.search.repairs import shares_of
from fastgmm.inference.top.curvature import dense_laplace, has_exact_curvature
from fastgmm.inference.top.lanczos import low_rank_laplace
from fastgmm.inference.top.laplace import DenseLaplace, Laplace
from fastgmm.inference.top.newton import near_top
from fastgmm.inference.top.optimise import MOST_PASSES, Origin, find_map
from fastgmm.inference.warmup.crest import Crest, trace_crest
from fastgmm.inference.warmup.ridge import trace_ridge
from fastgmm.inference.warmup.twist import trace_twist
from fastgmm.inference.warmup.whitening import Whitening
from fastgmm.inference.work import UNNOTICED_WORK, Costs, curvature_work, proposal_work
from fastgmm.kernels.vector import has_fused_multiply_add
from fastgmm.model.coordinates import Coordinates
from fastgmm.passes.backend import Crowding
from fastgmm.passes.neighbourhood import Neighbourhood

# Directions of curvature, at a pass each. A few give the slowest, and so how fast sweeps mix.
_FIRST_RANK = 8
_MOST_RANK = 600
_MOST_DIRECTION_CELLS = 1e6  # Each move multiplies by them.
# Sweeps would need 400 effective draws or more. Curvature may take the work of about a third of that.
_DRAWS_SPENT_ON_CURVATURE = 150
_MOST_REFINEMENTS = 4
_SAME_TOP = 1.0  # In squared sds. Over less, the curvature hardly changes.
_TWISTED_CURVATURE = 0.01  # Along a direction with more, a twist costs more than it saves.
_MOST_TWISTS = 3
_CROWDING_ROWS = 1024  # They give a mean over rows to within a few percent.
_THIN = 50  # A component may empty if it has fewer rows than this, plus two for each feature.
_THIN_LEVEL = 10  # Rows of one sample, for each component.
# Chains begin as if drawn from this share of the rows, so twice as spread out as the posterior. R-hat needs
# that. A component keeps at least so many rows for each feature, or it could wander off.
_DISPERSING_SHARE = 0.25
_DISPERSING_ROWS = 20
# A trial run has this many draws over all chains, and at least this many in each.
_TRIAL_DRAWS = 160
_TRIAL_LENGTH = 20
_SHORTEST_TRIAL = 4  # Where the budget has run out.
# Chances that a sweep changes K.
_WANDERING = 0.05
_SETTLED = 1e-3
_FLOAT32_ERROR = 3e-8  # Its mean relative rounding error.
_TOLERABLE_ERROR = 0.02  # In a log likelihood. It changes a probability of acceptance by 2%.


class Pilot:
    """Its chains keep the K of the mode, whether or not K is fixed."""

    def __init__(
        self,
        problem: Problem,
        mode: Parameters,
        counts: Array,
        keys: Array,
        rng: np.random.Generator,
        has_rivals: bool = False,
    ) -> None:
        self.problem = problem
        self.costs = Costs.of(problem.likelihood, mode)
        self.iterations = 0
        self.best_work = math.inf  # For each effective draw, among the offers so far.
        self.rng = rng
        self.n_chains = len(keys)
        self.curved_at: Parameters | None = None  # Where the exact curvature was last found.
        self._keys = keys
        self._has_rivals = has_rivals  # Other modes that may hold some of the posterior.
        self._origin = Origin.at(problem.likelihood, problem.model, mode, counts)
        self._laplace: Laplace | None = None
        self._chains: Chains | None = None
        self._refined = False

    @property
    def coordinates(self) -> Coordinates:
        return self._origin.coordinates

    @property
    def laplace(self) -> Laplace:
        """A rough one, until `refine` replaces it. Asking for it takes the coordinates to the top."""
        if self._laplace is None:
            self._origin = find_map(self.problem.target, self._origin)
            self._laplace = low_rank_laplace(self.problem.target, self.coordinates, _FIRST_RANK, self.rng)
        return self._laplace

    @property
    def chains(self) -> Chains:
        """They begin scattered about the mode, with parameters that are drawn as if from fewer rows."""
        if self._chains is None:
            likelihood = self.problem.likelihood
            parameters = self.coordinates.mode.repeat(self.n_chains)
            chains = Chains(likelihood, self.problem.model, parameters, self._keys)
            sums = self._origin.sums[[0] * self.n_chains]
            thinnest = sums.counts[sums.counts >= HALF_A_ROW].min(initial=np.inf)
            share = np.clip(_DISPERSING_ROWS * parameters.n_features / thinnest, _DISPERSING_SHARE, 1)
            likelihood.ensure_precision(
                chains.model.draw_in_place(parameters, sums * share, chains.randomness)
            )
            chains.move_to(parameters)
            self._chains = chains
        return self._chains

    @functools.cached_property
    def sheared(self) -> Whitening:
        self.refine()
        ridge = trace_ridge(self.problem.likelihood, self.coordinates, self.laplace)
        return Whitening(self.coordinates, self.laplace, ridge)

    @property
    def whitening(self) -> Whitening:
        """`sheared`, with a crest where the slowest direction needs one."""
        return dataclasses.replace(self.sheared, crest=self._crest[0])

    def twisted(self) -> Whitening:
        """`whitening`, with a twist along any directions that are slow enough to gain by one."""
        whitening = self.whitening
        laplace = self.laplace
        count = min(_MOST_TWISTS, int((laplace.curvatures < _TWISTED_CURVATURE).sum()))
        cost = 2 * count * self.curvature_cost
        if not isinstance(laplace, DenseLaplace) or not count or cost > self.problem.meter.remaining:
            return whitening
        self.problem.meter.add(cost)
        curvature_at = functools.partial(whitening.curvature_at, self.problem.likelihood)
        return dataclasses.replace(whitening, twist=trace_twist(curvature_at, laplace.factor, count))

    @property
    def ridge_is_covered(self) -> bool:
        """Whether `whitening` follows the slowest direction for as far as it has mass."""
        return self._crest[1]

    @functools.cached_property
    def _crest(self) -> tuple[Crest | None, bool]:
        if self.spent:
            return None, False
        return trace_crest(
            functools.partial(self.sheared.densities_at, self.problem.likelihood), self.laplace.slowest(1)[0]
        )

    @functools.cached_property
    def _shares(self) -> Array:
        rows = self.problem.sample_rows()[:_CROWDING_ROWS]
        return shares_of(self.problem.likelihood, self.coordinates.mode.pooled(), rows)

    def _crowding(self, neighbourhood: Neighbourhood | None = None) -> Crowding:
        likelihood = self.problem.likelihood
        rates = (
            neighbourhood or Neighbourhood.of_posterior(self.coordinates.mode, self.coordinates.counts)
        ).rates
        return likelihood.backend.costs.crowding(
            self._shares, rates, likelihood.allowance, likelihood.least_share
        )

    def proposal_cost(self, neighbourhood: Neighbourhood | None = None) -> float:
        """Without its neighbourhood, the least that it is likely to be."""
        return proposal_work(self.problem.likelihood, self.coordinates.mode, self._crowding(neighbourhood))

    @property
    def curvature_cost(self) -> float:
        """Of the exact curvature; infinite if that cannot be had."""
        if not has_exact_curvature(self.problem.likelihood, self.coordinates.mode):
            return math.inf
        return curvature_work(self.problem.likelihood, self.coordinates.mode, self._crowding())

    @property
    def curvature_is_cheap(self) -> bool:
        """Beside the fewest sweeps that a run could take."""
        return self.curvature_cost <= max(_DRAWS_SPENT_ON_CURVATURE * self.costs.sweep, UNNOTICED_WORK)

    @property
    def has_thin_component(self) -> bool:
        """Whether a component may empty. Only a sweep can do or undo that."""
        return bool(self.coordinates.counts.min() < _THIN + 2 * self.coordinates.mode.n_features)

    @property
    def is_thin(self) -> bool:
        """Whether a component is, or a sample has so few rows that its weights are far from Gaussian."""
        fewest = _THIN_LEVEL * self.coordinates.mode.n_components
        return self.has_thin_component or bool((self.problem.level_rows < fewest).any())

    @property
    def needs_sweeps(self) -> bool:
        """Whether the moves in the coordinates cannot reach all of the posterior by themselves."""
        return self.is_thin or not self.problem.k_prior.fixed

    @property
    def spent(self) -> bool:
        """Whether tuning must make do with what it has."""
        return self.problem.meter.spent

    @property
    def work_to_beat(self) -> float:
        return min(self.best_work, self.sweeping_work)

    @property
    def sweeps_per_draw(self) -> float:
        """Gibbs sweeps for each effective draw. A sweep keeps 1 - curvature of any offset (Liu 1994)."""
        return max(1.0, 2 / float(self.laplace.curvatures.min()) - 1)

    @property
    def sweeping_work(self) -> float:
        """For each effective draw, by Gibbs sweeps alone."""
        return self.sweeps_per_draw * self.costs.sweep

    @property
    def _chance_of_another_size(self) -> float:
        """In one sweep."""
        problem = self.problem
        if problem.k_prior.fixed:
            return 0.0
        filled = len(self.coordinates.moving)
        chances = problem.k_prior.given_partition(
            filled, problem.likelihood.n_rows, problem.model.weights.concentration
        )
        return float(1 - chances.max())

    @property
    def size_wanders(self) -> bool:
        """Whether K changes so often that components do not keep their places in the coordinates."""
        return self._chance_of_another_size > _WANDERING

    @property
    def size_is_settled(self) -> bool:
        """Whether a run would hardly see another K, even were every draw a sweep."""
        has_jumps = self._has_rivals and not self.problem.k_prior.fixed
        return not has_jumps and self._chance_of_another_size < _SETTLED

    def run(self, iterate: Callable[[Chains], None], iterations: int) -> None:
        for _ in range(iterations):
            iterate(self.chains)
        self.iterations += iterations

    def iterations_per_draw(self, iterate: Callable[[Chains], None]) -> float:
        """For each effective draw, from the slowest coordinate's lag-one autocorrelation in a short run."""
        points = []
        for _ in range(max(_TRIAL_LENGTH, _TRIAL_DRAWS // self.n_chains)):
            self.run(iterate, 1)
            points.append(self.coordinates.read(self.chains.parameters))
            if self.spent and len(points) >= _SHORTEST_TRIAL:
                break
        # With an autocorrelation r, the mean squared jump is 2 (1 - r) variances,
        # and the autocorrelation time is (1 + r) / (1 - r).
        jumps = np.square(np.diff(points, axis=0)).mean((0, 1))
        times = 4 * np.var(points, axis=(0, 1)) / np.maximum(jumps, 1e-300) - 1
        return max(1.0, float(times.max()))

    def refine(self) -> None:
        """Make the approximation good enough to propose from. Call it before `chains` is first used."""
        if self._refined:
            return
        self._refined = True
        likelihood = self.problem.likelihood
        approximate = self._way_to_approximate()
        if self._rounding_error() > _TOLERABLE_ERROR:
            likelihood.use_float64()
            self._origin = self._origin._replace(sums=likelihood.expect(self.coordinates.mode))
        if self._laplace is None and self.curvature_cost < math.inf:
            passes = min(MOST_PASSES, math.ceil(self.curvature_cost / self.costs.gradient))
            self._origin = near_top(self.problem.target, self._origin, passes, self.rng)
        # Better curvature finds the top more exactly, and a new top has another curvature.
        for _ in range(_MOST_REFINEMENTS):
            before = self.coordinates
            self._laplace = approximate(self._origin)
            top = find_map(self.problem.target, self._origin, self._laplace)
            if not np.array_equal(top.coordinates.moving, before.moving):
                break
            self._origin = top
            if (
                np.square(self._laplace.whiten(before.read(top.coordinates.mode))).sum() < _SAME_TOP
                or self.spent
            ):
                break

    def _way_to_approximate(self) -> Callable[[Origin], Laplace]:
        """The exact curvature if it is cheap, or if it costs no more than Lanczos's method would."""
        if self.curvature_is_cheap or self.curvature_cost <= self._curvature_budget():
            return self._dense_laplace
        most = min(
            self._curvature_budget() / self.costs.gradient,
            _MOST_RANK,
            _MOST_DIRECTION_CELLS / self.coordinates.size,
        )
        rank = int(max(_FIRST_RANK, most))
        guide = self.laplace
        self._origin = find_map(
            self.problem.target, self._origin, guide
        )  # So that so many passes are seldom made twice.
        return lambda origin: low_rank_laplace(self.problem.target, origin.coordinates, rank, self.rng)

    def _dense_laplace(self, origin: Origin) -> Laplace:
        self.problem.meter.add(self.curvature_cost)
        self.curved_at = origin.coordinates.mode
        return dense_laplace(self.problem.likelihood, origin, self.rng)

    def _curvature_budget(self) -> float:
        wanted = _DRAWS_SPENT_ON_CURVATURE * self.sweeping_work
        return max(min(wanted, self.problem.meter.remaining / 2), UNNOTICED_WORK)

    def _rounding_error(self) -> float:
        """Roughly what float32 would add to a difference of log likelihoods, beyond errors that cancel."""
        likelihood = self.problem.likelihood
        moving = self.coordinates.moving
        coarseness = self.coordinates.mode.select(moving).coarseness()
        # A rounded mean moves all its rows alike. Their pulls on it cancel but for the root of their number.
        from_means = (coarseness * np.sqrt(self.coordinates.counts[moving])).max()
        # Copies of one row all round alike. Without a fused multiply-add, all rows do: a constant that is
        # added to an already rounded product loses the same digits every time.
        rounding_alike = self._copies() if has_fused_multiply_add() else likelihood.n_rows
        return _FLOAT32_ERROR * float(max(from_means, coarseness.max() * rounding_alike))

    def _copies(self) -> float:
        """The root of the number of pairs of equal rows, estimated from the survey's sample."""
        likelihood = self.problem.likelihood
        sample = np.nan_to_num(self.problem.data.survey.sample)
        # Along a direction with irrational slopes, only equal rows coincide.
        direction = 1 / likelihood.units.scale * np.sqrt(np.arange(2, len(sample) + 2))
        _, copies = np.unique(np.einsum("dn,d->n", sample, direction), return_counts=True)
        return math.sqrt((copies * (copies - 1.0)).sum()) * likelihood.n_rows / sample.shape[1]
