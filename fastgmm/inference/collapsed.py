"""Hamiltonian Monte Carlo on the density with the assignments summed out.

The integrator follows the Gaussian approximation exactly and is kicked by what remains (Shahbaba,
Lan, Johnson and Neal 2014). At large N little remains, and one step gives an independent draw. A
poor approximation costs rejections, never exactness.
"""

from dataclasses import dataclass

import numpy as np

from fastgmm.inference.chains import Chains
from fastgmm.inference.coordinates import Coordinates
from fastgmm.inference.curvature import Laplace
from fastgmm.inference.ridge import Ridge
from fastgmm.kernels.layout import Array


@dataclass(frozen=True)
class Collapsed:
    coordinates: Coordinates
    laplace: Laplace
    ridge: Ridge
    steps: int = 1
    angle: float = np.pi / 2  # Of the whole trajectory. A quarter turn forgets the start.

    def move(self, chains: Chains) -> Array:
        """One transition of every chain. Returns the probabilities of acceptance."""
        coordinates = self.coordinates
        laplace = self.laplace
        ridge = self.ridge
        rng = chains.generator()
        start = chains.parameters
        start_sums = chains.expected()
        batch = len(start.means)
        turn = self.angle / self.steps * rng.uniform(0.85, 1.15, (batch, 1))
        cosine = np.cos(turn)
        sine = np.sin(turn)
        momentum = rng.standard_normal((batch, coordinates.size))
        # A trajectory that overflows ends in NaN, and is rejected.
        with np.errstate(all="ignore"):
            position = laplace.stretch(coordinates.read(start), 0.5)
            position -= ridge.shift(position)
            value, gradient = coordinates.density(start, start_sums)
            energy = np.square(momentum).sum(1) / 2 - value
            kick = turn / 2 * (ridge.pull_back(position, laplace.stretch(gradient)) + position)
            for _ in range(self.steps):
                momentum = momentum + kick
                position, momentum = cosine * position + sine * momentum, cosine * momentum - sine * position
                proposal = coordinates.write(laplace.stretch(position + ridge.shift(position)), start)
                sums = chains.engine.expect(proposal)
                value, gradient = coordinates.density(proposal, sums)
                kick = turn / 2 * (ridge.pull_back(position, laplace.stretch(gradient)) + position)
                momentum = momentum + kick
            log_ratio = energy - (np.square(momentum).sum(1) / 2 - value)
            acceptance: Array = np.where(np.isfinite(log_ratio), np.exp(np.minimum(log_ratio, 0)), 0.0)
        rejected = rng.random(batch) >= acceptance
        for new, old in zip((*proposal, sums), (*start, start_sums), strict=True):
            new[rejected] = old[rejected]
        chains.move_to(proposal, sums)
        return acceptance
