"""The distribution of the independent move's proposals, and how well it covers the posterior."""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.core.sums import Sums
from fastgmm.inference.warmup.crest import probe
from fastgmm.inference.warmup.whitening import Whitening
from fastgmm.likelihood.likelihood import Likelihood
from fastgmm.passes.neighbourhood import Changes, Neighbourhood

# Each coordinate of a proposal is Student-t, so its tails are heavier than the posterior's. With this many
# degrees of freedom for the root of the number of coordinates, that adds 0.03 to a log ratio's variance.
_DEGREES_PER_ROOT = 10
# The neighbourhood reaches this much further than any trial does. Few proposals then fall outside it.
_REACH_MARGIN = 1.4
_PROBED_DIRECTIONS = 3  # The slowest.
_PROBED_MASS = 0.006  # Of a standard normal, within half an sd of a probe.
# Of opposite positions. The noise in their mean gradient adds a tenth to the log ratios' variance.
_CENTRING_PAIRS = 32


class Scored(NamedTuple):
    mixtures: Parameters
    tallies: Sums
    log_ratios: Array  # Of the posterior's density to the proposal's, up to a constant.


@dataclass(frozen=True)
class Proposal:
    whitening: Whitening
    centre: Array  # A position.
    reach: Array  # Of the neighbourhood in which its draws are quick to score.

    @classmethod
    def at_mode(cls, whitening: Whitening) -> "Proposal":
        coordinates = whitening.coordinates
        return cls(whitening, np.zeros(coordinates.size), np.zeros((coordinates.mode.n_components, 3)))

    @property
    def _degrees(self) -> float:
        return _DEGREES_PER_ROOT * math.sqrt(len(self.centre))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Positions."""
        return self.centre + rng.standard_t(self._degrees, (count, len(self.centre)))

    def log_density(self, positions: Array) -> Array:
        half = self._degrees / 2
        normaliser = math.lgamma(half + 0.5) - math.lgamma(half) - math.log(2 * math.pi * half) / 2
        squares = np.square(positions - self.centre)
        return (normaliser - (half + 0.5) * np.log1p(squares / self._degrees)).sum(axis=1)

    def score(self, likelihood: Likelihood, mixtures: Parameters, positions: Array) -> Scored:
        """In one read."""
        with np.errstate(all="ignore"):
            tallies = likelihood.tally(mixtures, Neighbourhood(self.whitening.coordinates.mode, self.reach))
            log_ratios = self.whitening.log_density(positions, mixtures, tallies) - self.log_density(
                positions
            )
        return Scored(mixtures, tallies, log_ratios)

    def tried(
        self, likelihood: Likelihood, count: int, rng: np.random.Generator
    ) -> tuple["Proposal", Scored]:
        """With a reach that holds so many draws, and their scores."""
        positions = self.draw(count, rng)
        with np.errstate(all="ignore"):
            mixtures = self.whitening.parameters_at(positions)
            reach = Changes.between(self.whitening.coordinates.mode, mixtures, likelihood.terms).reach
        proposal = dataclasses.replace(self, reach=_REACH_MARGIN * np.nan_to_num(reach, posinf=0).max(axis=0))
        return proposal, proposal.score(likelihood, mixtures, positions)

    def recentred(self, likelihood: Likelihood, rng: np.random.Generator) -> "Proposal":
        """A skewed posterior's mass lies beside its top. Move to where the mean gradient is 0."""
        offsets = rng.standard_normal((_CENTRING_PAIRS, len(self.centre)))
        _, gradients = self.whitening.densities_at(likelihood, self.centre + np.r_[offsets, -offsets])
        return dataclasses.replace(
            self, centre=self.centre + np.nan_to_num(gradients, posinf=0, neginf=0).mean(axis=0)
        )

    def tail_excess(self, likelihood: Likelihood) -> float:
        """Roughly what the far ends of the slowest directions add to the mean square of the weights.

        Overlapping components can trade rows along a long, curved ridge, which no short trial would visit.
        """
        directions = self.whitening.laplace.slowest(_PROBED_DIRECTIONS)
        with np.errstate(all="ignore"):
            excess, aside = probe(
                functools.partial(self.whitening.densities_at, likelihood), self.centre, directions
            )
            return float(_PROBED_MASS * np.exp(2 * excess + aside).sum())
