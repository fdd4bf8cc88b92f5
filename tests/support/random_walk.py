"""A move: a Metropolis step of the means with the labels summed out, followed by a sweep for the rest."""

import math
from dataclasses import dataclass

import numpy as np

from fastgmm.inference.moves.base import Move, Offer, Schedule
from fastgmm.inference.moves.gibbs import GibbsSweep


@dataclass(frozen=True)
class RandomWalk(Move):
    name = "walk"

    scale: float

    @classmethod
    def offer(cls, pilot, required):
        move = cls(scale=1 / math.sqrt(pilot.problem.likelihood.n_rows * pilot.coordinates.size))
        schedule = Schedule((move, GibbsSweep()))
        work = pilot.iterations_per_draw(schedule.iterate) * schedule.work(pilot.costs)
        return Offer(schedule, work_per_effective_draw=work, burn_in=50)

    def step(self, chains):
        rng = chains.generator()
        current = chains.parameters
        proposal = current.copy()
        proposal.means[:] += self.scale * rng.standard_normal(current.means.shape)
        log_ratio = self.log_density(chains, proposal) - self.log_density(chains, current)
        rejected = np.log(rng.random(current.batch)) >= log_ratio
        proposal.means[rejected] = current.means[rejected]
        chains.move_to(proposal)

    def log_density(self, chains, parameters):
        log_prior = chains.model.prior.means.log_prob(parameters.means).sum(axis=1)
        return chains.likelihood.expect(parameters).log_likelihood + log_prior

    def work(self, costs, alone):
        return 2 * costs.gradient

    def settings(self):
        return {"scale": self.scale}
