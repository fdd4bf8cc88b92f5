"""Proposals that are drawn from the Laplace approximation whatever the chain's state, hundreds to a read.

A chain's *pool* is its state and its next proposals. Each has a weight: the posterior's density, from every
row, over the proposal's. The weights are laid round a circle, and the chain goes round it in equal steps
from a random point. Picking that point is iterated importance resampling, and turning a uniform point leaves
it uniform, so every step leaves the posterior invariant. A Metropolis test of each proposal in turn would be
as exact, but would repeat states more often.

A poor approximation costs repeats, never exactness.
"""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import softmax

from fastgmm.engines.engine import Engine
from fastgmm.inference.chains import Chains
from fastgmm.inference.costs import PROPOSALS_PER_READ, Costs
from fastgmm.inference.moves.base import Move, Offer, Schedule
from fastgmm.inference.moves.gibbs import GibbsSweep
from fastgmm.inference.pilot import Pilot
from fastgmm.inference.whitening import Whitening
from fastgmm.kernels.layout import Array
from fastgmm.kernels.neighbourhood import Changes, Neighbourhood
from fastgmm.kernels.parameters import Parameters
from fastgmm.kernels.sums import Sums
from fastgmm.model.model import Model
from fastgmm.posterior.diagnostics import TARGET_ESS

# Each coordinate of a proposal is Student-t, so its tails are heavier than the posterior's. With this many
# degrees of freedom for the root of the number of coordinates, that adds 0.03 to a log ratio's variance.
_DEGREES_PER_ROOT = 10
_MOST_PROPOSAL_CELLS = 1 << 22  # Of precision factors in one read, to bound memory.
_TRIALS = 64  # They give the sd of the log ratios to within a tenth.
# The neighbourhood reaches this much further than any trial does. Few proposals then fall outside it.
_REACH_MARGIN = 1.4
# Past this sd of the log ratios, a rare high one holds a chain for longer than the trials can show.
_MOST_SD = 1.3
_ANCHOR_ARRAYS = ("anchor_log_weights", "anchor_means", "anchor_roots")
_LEAST_ITERATIONS_PER_DRAW = 1.25  # For each effective draw, where the approximation is good.


class Scored(NamedTuple):
    mixtures: Parameters
    tallies: Sums
    log_ratios: Array  # Of the posterior's density to the proposal's, up to a constant.


class Anchor(NamedTuple):
    """The chains' states, and their clock, when their pools were drawn. The whole lap follows from it."""

    parameters: Parameters
    clock: int


class Lap(NamedTuple):
    pools: Scored  # In order of chain. Each begins with the anchor.
    visits: Array  # (step, chain): places in `pools`.


def visit_evenly(log_ratios: Array, steps: int, rng: np.random.Generator) -> Array:
    """The place in each chain's pool, (step, chain), after each of so many equal steps round the circle."""
    # If the density of a chain's own state cannot be found, it stays. It never goes to such a state either.
    log_ratios = np.where(np.isfinite(log_ratios), log_ratios, -np.inf)
    stuck = log_ratios[:, 0] == -np.inf
    log_ratios[stuck] = -np.inf
    log_ratios[stuck, 0] = 0

    ends = np.exp(log_ratios - log_ratios.max(axis=1, keepdims=True)).cumsum(axis=1)
    turns = (rng.random(len(ends)) + np.arange(steps)[:, None] / steps) % 1
    return np.count_nonzero(ends[:, :-1] < ((1 - turns) * ends[:, -1])[..., None], axis=2)


@dataclass
class Independent(Move):
    name = "independent"

    whitening: Whitening
    reach: Array  # Of the neighbourhood in which proposals are quick to score.
    # Of a lap, and proposals in a pool. Above 1, all components must move, and no other move come between.
    steps: int
    relative_cost: float = 1.0  # Of a step, in gradients.
    anchor: Anchor | None = None  # Of the lap that the chains are on.
    _lap: Lap | None = field(default=None, init=False, repr=False)

    def step(self, chains: Chains) -> None:
        chains.move_those_of_size(self.whitening.coordinates.mode.n_components, self.transition)

    def transition(self, chains: Chains) -> None:
        """The next step of the lap, or the first of a new one."""
        if self.anchor is None or chains.clock >= self.anchor.clock + self.steps:
            self.anchor = Anchor(chains.parameters.copy(), chains.clock)
            self._lap = None
        if self._lap is None:
            self._lap = self._lap_from(self.anchor, chains)
        pools, visits = self._lap
        places = visits[chains.clock - self.anchor.clock]
        chains.move_to(pools.mixtures.take(places), counted=pools.tallies[places])

    def _lap_from(self, anchor: Anchor, chains: Chains) -> Lap:
        size = 1 + self.steps
        firsts = np.arange(anchor.parameters.batch) * size
        rng = chains.generator(anchor.clock)
        positions = self.draw_positions(len(firsts) * size, rng)
        with np.errstate(all="ignore"):  # A proposal that overflows gets no weight.
            mixtures = self.whitening.parameters_at(positions, anchor.parameters.repeat(size))
            positions[firsts] = self.whitening.position_of(anchor.parameters)
        for target, array in zip(mixtures.arrays, anchor.parameters.arrays, strict=True):
            target[firsts] = array
        pools = self.score(chains.engine, mixtures, positions)
        return Lap(pools, firsts + visit_evenly(pools.log_ratios.reshape(-1, size), self.steps, rng))

    @property
    def _degrees(self) -> float:
        return _DEGREES_PER_ROOT * math.sqrt(self.whitening.coordinates.size)

    def draw_positions(self, count: int, rng: np.random.Generator) -> Array:
        return rng.standard_t(self._degrees, (count, self.whitening.coordinates.size))

    def log_proposal(self, positions: Array) -> Array:
        """The log density of `draw_positions`, up to a constant."""
        return -(self._degrees + 1) / 2 * np.log1p(np.square(positions) / self._degrees).sum(axis=1)

    def score(self, engine: Engine, mixtures: Parameters, positions: Array) -> Scored:
        """In one read."""
        coordinates = self.whitening.coordinates
        with np.errstate(all="ignore"):
            tallies = engine.tally(mixtures, Neighbourhood(coordinates.mode, self.reach))
            log_ratios = coordinates.log_density(mixtures, tallies) - self.log_proposal(positions)
        return Scored(mixtures, tallies, log_ratios)

    @property
    def stride(self) -> int:
        return self.steps

    def in_blend(self) -> Self:
        return dataclasses.replace(self, steps=1, relative_cost=2.0)

    def work(self, costs: Costs, alone: bool) -> float:
        return self.relative_cost * costs.gradient

    def settings(self) -> dict[str, Any]:
        clock = None if self.anchor is None else self.anchor.clock
        return {"steps": self.steps, "relative_cost": self.relative_cost, "anchor_clock": clock}

    def arrays(self) -> dict[str, Array]:
        arrays = self.whitening.arrays() | {"reach": self.reach}
        if self.anchor is not None:
            arrays |= dict(zip(_ANCHOR_ARRAYS, self.anchor.parameters.arrays, strict=True))
        return arrays

    @classmethod
    def restored(cls, model: Model, settings: dict[str, Any], arrays: dict[str, Array]) -> Self:
        move = cls(
            Whitening.restored(model, arrays), arrays["reach"], settings["steps"], settings["relative_cost"]
        )
        if settings["anchor_clock"] is not None:
            log_weights, means, cholesky = (arrays[name] for name in _ANCHOR_ARRAYS)
            move.anchor = Anchor(
                Parameters(log_weights, means, cholesky, model.family.tied), settings["anchor_clock"]
            )
        return move

    @classmethod
    def offer(cls, pilot: Pilot, required: bool) -> Offer | None:
        if not required and (pilot.needs_sweeps or not _may_win(pilot)):
            return None
        pilot.refine()
        move, trials = cls._tried(pilot)
        schedule = Schedule((move,)).with_sweep(GibbsSweep()) if pilot.needs_sweeps else Schedule((move,))
        sd = float(trials.log_ratios.std())
        if not sd <= _MOST_SD:
            return Offer(schedule, math.inf, GibbsSweep.offer(pilot, required).burn_in) if required else None

        # Trials that are picked by their weights are as good as draws, so the chains need no burn-in.
        picks = pilot.rng.choice(_TRIALS, pilot.n_chains, p=softmax(trials.log_ratios))
        pilot.chains.move_to(trials.mixtures.take(picks))
        # The mean square of lognormal weights, and what whole numbers of visits add to it.
        iterations_per_draw = math.exp(sd * sd) + 1 / 6
        return Offer(schedule, iterations_per_draw * schedule.work(pilot.costs), burn_in=0)

    @classmethod
    def _tried(cls, pilot: Pilot) -> tuple[Self, Scored]:
        """The move that suits the pilot's approximation, and some of its proposals."""
        engine = pilot.problem.engine
        mode = pilot.coordinates.mode
        per_read = min(PROPOSALS_PER_READ, _MOST_PROPOSAL_CELLS // mode.each_cholesky().size)
        steps = max(1, per_read // pilot.n_chains - 1)
        move = cls(pilot.whitening, np.empty(0), steps, pilot.proposal_cost / pilot.costs.gradient)
        positions = move.draw_positions(_TRIALS, pilot.rng)
        with np.errstate(all="ignore"):
            mixtures = move.whitening.parameters_at(positions, mode.repeat(_TRIALS))
            reach = Changes.between(mode, mixtures, engine.terms).reach
        move.reach = _REACH_MARGIN * np.nan_to_num(reach, posinf=0).max(axis=0)
        return move, move.score(engine, mixtures, positions)


def _may_win(pilot: Pilot) -> bool:
    """Whether proposals, at their best, would beat sweeps. It costs no pass where sweeps are dear."""
    work = _LEAST_ITERATIONS_PER_DRAW * pilot.proposal_cost + pilot.curvature_cost / TARGET_ESS
    return pilot.curvature_cost < math.inf and (work < pilot.costs.sweep or work < pilot.work_to_beat)
