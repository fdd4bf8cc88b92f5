"""Hamiltonian Monte Carlo on the density with the labels summed out, and its tuning.

The integrator follows the Laplace approximation exactly and is kicked by what remains (Shahbaba, Lan, Johnson
and Neal 2014). At large N little remains, and one step gives an independent draw. A poor approximation costs
rejections, never exactness.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.core.sums import Sums
from fastgmm.inference.chains import Chains
from fastgmm.inference.moves.base import Move, Offer, Schedule
from fastgmm.inference.moves.gibbs import GibbsSweep
from fastgmm.inference.warmup.pilot import Pilot
from fastgmm.inference.warmup.whitening import Whitening
from fastgmm.inference.work import COLOURING_A_CELL, Costs
from fastgmm.model.model import Model

# On a Gaussian, a trajectory turns in phase space, and a quarter turn forgets where it began.
_QUARTER_TURN = np.pi / 2
_JITTER = (0.85, 1.15)  # Of each trajectory's angle, so that none is periodic.

# Tuning tries these numbers of steps, and then halves the angle up to so many times, until the acceptance is
# that at which HMC is most efficient (Beskos et al. 2013).
_STEP_LADDER = (1, 2, 3, 4, 6, 8, 12, 16)
_MOST_HALVINGS = 6
_ACCEPTANCE = 0.65
_TRIALS = 32  # Over all chains. That gives the rate to within 0.08.
_TRIALS_TO_GIVE_UP = 12  # If the rate is below half the target by then.
_SETTLING_SWEEPS = 5
_BURN_IN = 5  # Tuning has already spread the chains, and each iteration is nearly a fresh draw.
# At the target acceptance an effective draw takes two trajectories, and tuning adds about a quarter.
_TRAJECTORIES_PER_DRAW = 2.5
# A sweep rescues a chain from tails where trajectories fail. A short run seldom sees those, so going without
# one must win by this factor.
_MARGIN_TO_GO_ALONE = 1.15


@dataclass(frozen=True)
class Collapsed(Move):
    name = "collapsed"

    whitening: Whitening
    steps: int = 1
    angle: float = _QUARTER_TURN  # Of the whole trajectory.

    def step(self, chains: Chains) -> None:
        chains.move_those_of_size(self.whitening.coordinates.mode.n_components, self.transition)

    def transition(self, chains: Chains) -> Array:
        """One trajectory for every chain, accepted or not. Returns the probabilities of acceptance."""
        whitening = self.whitening
        rng = chains.generator()
        start = chains.parameters
        start_sums = chains.expected()
        turn = self.angle / self.steps * rng.uniform(*_JITTER, (start.batch, 1))
        momentum = rng.standard_normal((start.batch, whitening.coordinates.size))

        # A trajectory that overflows ends in NaN, and is rejected.
        with np.errstate(all="ignore"):
            position = whitening.position_of(start)
            start_energy = np.square(momentum).sum(1) / 2 - whitening.log_density(position, start, start_sums)
            kick = turn / 2 * self._remaining_force(position, start, start_sums)
            for _ in range(self.steps):
                position, momentum = _rotate(position, momentum + kick, turn)
                proposal = whitening.parameters_at(position, start)
                sums = chains.likelihood.expect(proposal)
                kick = turn / 2 * self._remaining_force(position, proposal, sums)
                momentum = momentum + kick
            log_density = whitening.log_density(position, proposal, sums)
            log_ratio = start_energy - (np.square(momentum).sum(1) / 2 - log_density)
            acceptance: Array = np.where(np.isfinite(log_ratio), np.exp(np.minimum(log_ratio, 0)), 0.0)

        rejected = rng.random(start.batch) >= acceptance
        for new, old in zip(proposal.state + sums.state, start.state + start_sums.state, strict=True):
            new[rejected] = old[rejected]
        chains.move_to(proposal, expected=sums)
        return acceptance

    def _remaining_force(self, position: Array, parameters: Parameters, sums: Sums) -> Array:
        """The gradient in positions, less that of the standard normal which `_rotate` follows."""
        return self.whitening.gradient(position, parameters, sums) + position

    def work(self, costs: Costs, alone: bool) -> float:
        # After another move, it must first find the gradient where it stands.
        return (self.steps if alone else self.steps + 1) * (
            costs.gradient + COLOURING_A_CELL * self.whitening.laplace.cells
        )

    def settings(self) -> dict[str, Any]:
        return {"steps": self.steps, "angle": self.angle}

    def arrays(self) -> dict[str, Array]:
        return self.whitening.arrays()

    @classmethod
    def restored(cls, model: Model, settings: dict[str, Any], arrays: dict[str, Array]) -> Self:
        return cls(Whitening.restored(model, arrays), **settings)

    @classmethod
    def offer(cls, pilot: Pilot, required: bool) -> Offer | None:
        if not required and (_outbid(pilot, steps=1) or pilot.size_wanders or pilot.spent):
            return None
        pilot.refine()
        if not required and _outbid(pilot, steps=1):  # The estimate of how sweeps mix is now better.
            return None
        pilot.run(GibbsSweep().step, _SETTLING_SWEEPS)
        tuned = _tune(pilot, pilot.has_thin_component, required)
        if tuned is None:
            return None
        move, acceptance = tuned

        blend = Schedule((move, GibbsSweep()))
        alone = Schedule((move,))
        if required:
            return Offer(blend if pilot.needs_sweeps else alone, math.inf, _BURN_IN)
        offers = []
        if not pilot.needs_sweeps and move.angle == _QUARTER_TURN:
            # An accepted quarter turn is a fresh draw, and a rejected one repeats the last.
            iterations_per_draw = 2 / acceptance - 1
            offers.append(
                Offer(alone, _MARGIN_TO_GO_ALONE * iterations_per_draw * alone.work(pilot.costs), _BURN_IN)
            )
        best_so_far = min([pilot.work_to_beat, *(offer.work_per_effective_draw for offer in offers)])
        if blend.work(pilot.costs) < best_so_far:
            offers.append(
                Offer(blend, pilot.iterations_per_draw(blend.iterate) * blend.work(pilot.costs), _BURN_IN)
            )
        return min(offers, key=lambda offer: offer.work_per_effective_draw, default=None)


def _rotate(position: Array, momentum: Array, angle: Array) -> tuple[Array, Array]:
    """The exact motion under a standard normal."""
    cosine = np.cos(angle)
    sine = np.sin(angle)
    return cosine * position + sine * momentum, cosine * momentum - sine * position


def _outbid(pilot: Pilot, steps: int) -> bool:
    """Whether trajectories of this many steps would lose to another move even at their best."""
    return pilot.work_to_beat < _TRAJECTORIES_PER_DRAW * steps * pilot.costs.gradient


def _acceptance(pilot: Pilot, move: Collapsed, thin: bool, trials: int = _TRIALS) -> float:
    rates: list[Array] = []

    def iterate(chains: Chains) -> None:
        rates.append(move.transition(chains))
        if thin:
            GibbsSweep().step(chains)

    for _ in range(math.ceil(trials / pilot.n_chains)):
        pilot.run(iterate, 1)
        if np.size(rates) >= _TRIALS_TO_GIVE_UP and np.mean(rates) < _ACCEPTANCE / 2:
            break
        if pilot.problem.meter.out_of_time:
            break
    return float(np.mean(rates))


def _tune(pilot: Pilot, thin: bool, required: bool) -> tuple[Collapsed, float] | None:
    """The cheapest trajectory that is usually accepted, and how often it is; None once it would lose."""
    move = Collapsed(pilot.whitening)
    # Acceptance means little until two iterations have spread the chains along the slow directions.
    _acceptance(pilot, dataclasses.replace(move, steps=2), thin, trials=2 * pilot.n_chains)
    for steps in _STEP_LADDER:
        if not required and _outbid(pilot, steps):
            return None
        move = dataclasses.replace(move, steps=steps)
        rate = _acceptance(pilot, move, thin)
        if rate >= _ACCEPTANCE:
            return move, rate
        if pilot.spent:
            return (move, rate) if required or rate >= _ACCEPTANCE / 2 else None
    for _ in range(_MOST_HALVINGS):
        move = dataclasses.replace(move, angle=move.angle / 2)
        rate = _acceptance(pilot, move, thin)
        if rate >= _ACCEPTANCE or pilot.spent:
            break
    return move, rate
