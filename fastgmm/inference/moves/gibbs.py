"""The Gibbs sweep: every row's label given the parameters, and then the parameters given the labels."""

from fastgmm.inference.chains import Chains
from fastgmm.inference.moves.base import Move, Offer, Schedule
from fastgmm.inference.moves.telescope import telescoping_sweep
from fastgmm.inference.moves.thinned import ThinnedSweeps
from fastgmm.inference.warmup.pilot import Pilot
from fastgmm.inference.work import Costs

# Chains forget their start after a few sweeps, plus a few times the sweeps that one effective draw takes.
_LEAST_BURN_IN = 10
_BURN_IN_DRAWS = 4


class GibbsSweep(Move):
    name = "gibbs"
    is_sweep = True

    @classmethod
    def offer(cls, pilot: Pilot, required: bool) -> Offer:
        burn_in = _LEAST_BURN_IN + _BURN_IN_DRAWS * pilot.sweeps_per_draw
        if not required and (thinned := ThinnedSweeps.suited_to(pilot)):
            work = pilot.sweeps_per_draw * thinned.work(pilot.costs, alone=True) / thinned.sweeps
            return Offer(Schedule((thinned,)), work, max(_LEAST_BURN_IN, burn_in / thinned.sweeps))
        return Offer(Schedule((cls(),)), pilot.sweeping_work, burn_in)

    def step(self, chains: Chains) -> None:
        if chains.k_prior is not None:
            telescoping_sweep(chains, chains.k_prior)
            return
        # The labels live only inside this pass. Their sums are all that the parameters' conditionals need.
        sums = chains.likelihood.draw(chains.parameters, chains.randomness)
        coarseness = chains.model.draw_in_place(chains.parameters, sums, chains.randomness)
        # A component may have become too narrow for rows in float32.
        chains.likelihood.ensure_precision(coarseness)
        chains.move_to(chains.parameters, counted=sums)

    def work(self, costs: Costs, alone: bool) -> float:
        return costs.sweep
