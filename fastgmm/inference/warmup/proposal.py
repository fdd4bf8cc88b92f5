"""The distribution of the independent move's proposals, and how well it covers the posterior."""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.core.sums import Sums
from fastgmm.inference.warmup.crest import probe
from fastgmm.inference.warmup.whitening import Whitening
from fastgmm.inference.work import Costs
from fastgmm.likelihood.likelihood import Likelihood
from fastgmm.passes.neighbourhood import REACH_MARGIN, Changes, Neighbourhood

# Each coordinate of a proposal is Student-t, so its tails are heavier than the posterior's. With this many
# degrees of freedom for the root of the number of coordinates, that adds 0.03 to a log ratio's variance.
_DEGREES_PER_ROOT = 10
# Of the noise in a log weight. A pool shares its sample of rows, so more would show in the chains' means.
_NOISE_VARIANCE = 0.04
_TELLING_VARIANCE = 0.1  # With more, trials would make the proposals look worse than they are.
_PROBED_DIRECTIONS = 3  # The slowest.
_PROBED_MASS = 0.006  # Of a standard normal, within half an sd of a probe.
# Of opposite positions. The noise in their mean gradient adds a tenth to the log ratios' variance.
_CENTRING_PAIRS = 32


class Scored(NamedTuple):
    mixtures: Parameters
    tallies: Sums
    log_ratios: Array  # Of the posterior's density to the proposal's, up to a constant.
    variances: Array  # Of the noise in those.


@dataclass(frozen=True)
class Proposal:
    whitening: Whitening
    centre: Array  # A position.
    neighbourhood: Neighbourhood  # In which its draws are quick to weigh.

    @classmethod
    def at_mode(cls, whitening: Whitening, curved_at: Parameters | None = None) -> "Proposal":
        """`curved_at` is where the exact curvature was found, if it was."""
        mode = whitening.coordinates.mode
        nowhere = Neighbourhood(curved_at or mode, np.zeros((mode.n_components, 3)), curved_at is not None)
        return cls(whitening, np.zeros(whitening.coordinates.size), nowhere)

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

    def score(
        self,
        likelihood: Likelihood,
        mixtures: Parameters,
        positions: Array,
        pools: int,
        rng: np.random.Generator,
    ) -> Scored:
        """In one read. See `Likelihood.tally`."""
        with np.errstate(all="ignore"):
            tally = likelihood.tally(
                mixtures, self.neighbourhood, pools, int(rng.spawn(1)[0].integers(2**63))
            )
            log_densities = self.whitening.log_density(positions, mixtures, tally.sums)
            return Scored(mixtures, tally.sums, log_densities - self.log_density(positions), tally.variances)

    def tried(
        self, likelihood: Likelihood, count: int, rng: np.random.Generator
    ) -> tuple["Proposal", Scored]:
        """With a neighbourhood that holds so many draws with little noise; and their scores."""
        positions = self.draw(count, rng)
        with np.errstate(all="ignore"):
            mixtures = self.whitening.parameters_at(positions)
            if Costs.of(likelihood, mixtures).is_slight:
                return self, self.score(likelihood, mixtures, positions, 1, rng)
            reach = Changes.between(self.neighbourhood.centre, mixtures, likelihood.terms).reach
        reach = REACH_MARGIN * np.nan_to_num(reach, posinf=0).max(axis=0)
        proposal = self._with(reach=reach, oversampling=1.0)
        scored = proposal.score(likelihood, mixtures, positions, 1, rng)
        variance = float(scored.variances.mean())
        proposal = proposal._with(oversampling=max(1.0, variance / _NOISE_VARIANCE))
        if variance > _TELLING_VARIANCE:
            scored = proposal.score(likelihood, mixtures, positions, 1, rng)
        return proposal, scored

    def _with(self, **changes: Any) -> "Proposal":
        return dataclasses.replace(self, neighbourhood=self.neighbourhood._replace(**changes))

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
