"""Proposals that are drawn from the Laplace approximation whatever the chain's state, hundreds to a read.

A chain's *pool* is its state and its next proposals. Each has a weight: the posterior's density
over the proposal's. The weights are laid round a circle, and the chain goes round it in equal steps
from a random point. Picking that point is iterated importance resampling, and turning a uniform point leaves
it uniform, so every step leaves the posterior invariant. A Metropolis test of each proposal in turn would be
as exact, but would repeat states more often.

A poor approximation costs repeats, never exactness. The weights are those of `Likelihood.tally`, which needs
only a sample of the rows.
"""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import softmax

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.inference.chains import Chains
from fastgmm.inference.moves.base import Move, Offer, Schedule
from fastgmm.inference.moves.gibbs import GibbsSweep
from fastgmm.inference.warmup.pilot import Pilot
from fastgmm.inference.warmup.proposal import Proposal, Scored
from fastgmm.inference.warmup.whitening import Whitening
from fastgmm.inference.work import PROPOSALS_PER_READ, Costs
from fastgmm.model.model import Model
from fastgmm.passes.neighbourhood import Neighbourhood
from fastgmm.posterior.diagnostics import TARGET_ESS

_MOST_PROPOSAL_CELLS = 1 << 22  # Of precision factors and tilts in one read, to bound memory.
_POOL = 64  # Or a multiple, so that it fills whole vectors.
_TRIALS = 64  # They give the sd of the log ratios to within a tenth.
# Iterations for each effective draw: where the approximation is good, and where a rare high weight would hold
# a chain for longer than the trials can show.
_FEWEST_ITERATIONS = 1.25
_MOST_ITERATIONS = 20
_WORTH_MENDING = (2, 1000)  # With fewer it saves less than it costs, and with more it cannot save enough.
# Past so many, a rare weight is high enough to hold its chain for many laps. Most of such a weight is chance
# in the fast directions, which so many sweeps between laps draw afresh.
_NEEDS_RESCUE = 2.5
_RESCUING_SWEEPS = 3
_MOST_TAIL_EXCESS = 1.0  # More shows a tail that the proposals do not follow.
# Sweeps go wherever the posterior does. If they would take under a second, only such proposals replace them.
_LITTLE_WORK = 1e11
_NEARLY_PERFECT = 1.5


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

    proposal: Proposal
    # Of a lap, and proposals in a pool. Above 1, all components must move, and no other move come between.
    steps: int
    relative_cost: float = 1.0  # Of a step, in gradients.
    sweeps: int = 0  # Before each lap. Only they can change K.
    anchor: Anchor | None = None  # Of the lap that the chains are on.
    _lap: Lap | None = field(default=None, init=False, repr=False)

    @property
    def _size(self) -> int:
        return self.proposal.whitening.coordinates.mode.n_components

    def step(self, chains: Chains) -> None:
        """The next step of the lap, or the first of a new one. A chain with another K sits the lap out."""
        if self.anchor is None or chains.clock >= self.anchor.clock + self.steps:
            for _ in range(self.sweeps):
                GibbsSweep().step(chains)
            self.anchor = Anchor(chains.parameters.copy(), chains.clock)
            self._lap = None
        chains.move_those_of_size(self._size, self._go_round)

    def _go_round(self, chains: Chains) -> None:
        assert self.anchor is not None
        if self._lap is None:
            starts = self.anchor.parameters.of_size(self._size)
            self._lap = self._lap_from(self.anchor._replace(parameters=starts), chains)
        pools, visits = self._lap
        places = visits[chains.clock - self.anchor.clock]
        chains.move_to(pools.mixtures.take(places), counted=pools.tallies[places])

    def _lap_from(self, anchor: Anchor, chains: Chains) -> Lap:
        size = 1 + self.steps
        firsts = np.arange(anchor.parameters.batch) * size
        rng = chains.generator(anchor.clock)
        positions = self.proposal.draw(len(firsts) * size, rng)
        with np.errstate(all="ignore"):  # A proposal that overflows gets no weight.
            mixtures = self.proposal.whitening.parameters_at(positions, anchor.parameters.repeat(size))
            positions[firsts] = self.proposal.whitening.position_of(anchor.parameters)
        for target, array in zip(mixtures.state, anchor.parameters.state, strict=True):
            target[firsts] = array
        pools = self.proposal.score(chains.likelihood, mixtures, positions, len(firsts), rng)
        return Lap(pools, firsts + visit_evenly(pools.log_ratios.reshape(-1, size), self.steps, rng))

    @property
    def stride(self) -> int:
        return self.steps

    def in_blend(self) -> Self:
        return dataclasses.replace(self, steps=1, relative_cost=2.0, sweeps=0)

    def work(self, costs: Costs, alone: bool) -> float:
        return self.relative_cost * costs.gradient + self.sweeps * costs.sweep / self.steps

    def settings(self) -> dict[str, Any]:
        clock = None if self.anchor is None else self.anchor.clock
        return {
            "steps": self.steps,
            "relative_cost": self.relative_cost,
            "sweeps": self.sweeps,
            "anchor_clock": clock,
            "is_curved": self.proposal.neighbourhood.is_curved,
            "oversampling": self.proposal.neighbourhood.oversampling,
        }

    def arrays(self) -> dict[str, Array]:
        arrays = self.proposal.whitening.arrays() | {
            "centre": self.proposal.centre,
            "reach": self.proposal.neighbourhood.reach,
            **self.proposal.neighbourhood.centre.named("expanded"),
        }
        if self.anchor is not None:
            arrays |= self.anchor.parameters.named("anchor")
        return arrays

    @classmethod
    def restored(cls, model: Model, settings: dict[str, Any], arrays: dict[str, Array]) -> Self:
        whitening = Whitening.restored(model, arrays)
        # Checkpoints of format version 2 weighed every row, about the mode.
        neighbourhood = Neighbourhood(whitening.coordinates.mode, arrays["reach"])
        if "oversampling" in settings:
            centre = Parameters.of_named(arrays, "expanded", model.family.tied)
            neighbourhood = Neighbourhood(
                centre, arrays["reach"], settings["is_curved"], settings["oversampling"]
            )
        proposal = Proposal(whitening, arrays["centre"], neighbourhood)
        move = cls(proposal, settings["steps"], settings["relative_cost"], settings["sweeps"])
        if settings["anchor_clock"] is not None:
            parameters = Parameters.of_named(arrays, "anchor", model.family.tied)
            move.anchor = Anchor(parameters, settings["anchor_clock"])
        return move

    @classmethod
    def offer(cls, pilot: Pilot, required: bool) -> Offer | None:
        needs_blend = pilot.is_thin or not pilot.size_is_settled
        if not required and (needs_blend or pilot.spent or not _may_win(pilot)):
            return None
        pilot.refine()
        proposal, trials = _tune(pilot)
        iterations = _trusted_iterations(pilot, proposal, trials, required)
        mode = pilot.coordinates.mode
        cells = mode.each_cholesky().size + mode.n_components * mode.n_levels
        pool = _POOL * max(1, PROPOSALS_PER_READ // (_POOL * pilot.n_chains))
        move = cls(
            proposal,
            steps=max(1, min(pool, _MOST_PROPOSAL_CELLS // (cells * pilot.n_chains)) - 1),
            relative_cost=pilot.proposal_cost(proposal.neighbourhood) / pilot.costs.gradient,
            sweeps=_RESCUING_SWEEPS if iterations > _NEEDS_RESCUE else int(not pilot.problem.k_prior.fixed),
        )
        schedule = Schedule((move,)).with_sweep(GibbsSweep()) if needs_blend else Schedule((move,))
        if iterations == math.inf:
            # Proposals alone might never reach part of the posterior, and the chains would not show that.
            blend = schedule.with_sweep(GibbsSweep())
            return Offer(blend, math.inf, GibbsSweep.offer(pilot, required).burn_in) if required else None
        # Trials that are picked by their weights are as good as draws, so the chains need no burn-in.
        picks = pilot.rng.choice(
            _TRIALS, pilot.n_chains, p=softmax(np.nan_to_num(trials.log_ratios, nan=-np.inf))
        )
        return Offer(
            schedule, iterations * schedule.work(pilot.costs), burn_in=0, starts=trials.mixtures.take(picks)
        )


def _iterations_per_draw(trials: Scored) -> float:
    """The mean square of the weights. Lognormal ones would give exp(sd ** 2), but these have more tail."""
    log_ratios = np.nan_to_num(trials.log_ratios, nan=-np.inf)
    with np.errstate(all="ignore"):
        # Only the upper half has a say: a few proposals that are far too poor cost no more than their places.
        sd = np.sqrt(2 * np.square(np.maximum(log_ratios - np.median(log_ratios), 0)).mean())
        return float(np.nan_to_num(np.exp(sd * sd) * (1 + sd), nan=np.inf, posinf=np.inf))


def _trusted_iterations(pilot: Pilot, proposal: Proposal, trials: Scored, required: bool) -> float:
    """For each effective draw; infinite if the proposals cannot be trusted to reach all of the posterior."""
    iterations = _iterations_per_draw(trials)
    if iterations > _MOST_ITERATIONS or not pilot.ridge_is_covered:
        return math.inf
    tail_excess = proposal.tail_excess(pilot.problem.likelihood)
    iterations += tail_excess
    sweeps_will_do = not required and pilot.sweeping_work * TARGET_ESS < _LITTLE_WORK
    if not tail_excess <= _MOST_TAIL_EXCESS or (sweeps_will_do and iterations > _NEARLY_PERFECT):
        return math.inf
    return iterations


def _tune(pilot: Pilot) -> tuple[Proposal, Scored]:
    """The better of a plain proposal and, if that is poor, a mended one; and some of its draws."""
    likelihood = pilot.problem.likelihood
    seed = pilot.rng.integers(2**63)  # The same noise for both, so that they differ by little else.

    def tried(proposal: Proposal) -> tuple[Proposal, Scored]:
        return proposal.tried(likelihood, _TRIALS, np.random.default_rng(seed))

    plain = tried(Proposal.at_mode(pilot.whitening, pilot.curved_at))
    if not _WORTH_MENDING[0] < _iterations_per_draw(plain[1]) < _WORTH_MENDING[1]:
        return plain
    mended = tried(Proposal.at_mode(pilot.twisted(), pilot.curved_at).recentred(likelihood, pilot.rng))
    return min(mended, plain, key=lambda candidate: _iterations_per_draw(candidate[1]))


def _may_win(pilot: Pilot) -> bool:
    """Whether proposals, at their best, would beat sweeps. It costs no pass where sweeps are dear."""
    work = _FEWEST_ITERATIONS * pilot.proposal_cost() + pilot.curvature_cost / TARGET_ESS
    affordable = pilot.curvature_cost < pilot.problem.meter.remaining
    return affordable and (work < pilot.costs.sweep or work < pilot.work_to_beat)
