"""Jumps between the modes that the search found, whatever their numbers of components.

Sweeps change the number of clusters only by growing one from a single row, which can take thousands of them.
A jump is a Metropolis test of a draw from the Laplace approximation at a mode that is picked at random.

Every mixture belongs to the mode of its size that it is nearest to, with its components matched to the
mode's. A proposal is refused unless it belongs to the mode that it came from, in that order. So each mixture
can be proposed in one way at most, and the density of that way is all that the test needs.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.inference.chains import Chains
from fastgmm.inference.moves.base import Move
from fastgmm.inference.search.em import distances_between
from fastgmm.inference.warmup.pilot import Pilot
from fastgmm.inference.warmup.proposal import Proposal
from fastgmm.inference.warmup.whitening import Whitening
from fastgmm.inference.work import Costs
from fastgmm.model.model import Model

_STEP = 1e-5  # Of a finite difference, in sds.
_GRADIENTS_PER_STEP = 4  # Two passes, and Python for as much again.


def _free_values(parameters: Parameters) -> Array:
    """Those in which `Model.log_prior` is a density, shaped (batch, values)."""
    roots = np.linalg.inv(parameters.precision_cholesky)
    covariances = (roots @ roots.swapaxes(-1, -2))[(..., *np.tril_indices(parameters.width))]
    parts = (np.exp(parameters.log_weights[:, 1:]), parameters.means, covariances)
    return np.concatenate([part.reshape(parameters.batch, -1) for part in parts], axis=1)


class Site(NamedTuple):
    """A mode to jump to. All its components move, and it has no crest, so its Jacobian is constant."""

    proposal: Proposal
    log_constant: float  # What the coordinates' log prior leaves out of the model's, in positions.

    @classmethod
    def at(cls, whitening: Whitening) -> "Site":
        coordinates = whitening.coordinates
        steps = _STEP * np.r_[np.zeros((1, coordinates.size)), np.eye(coordinates.size)]
        mixtures = whitening.parameters_at(steps)
        values = _free_values(mixtures)
        _, log_jacobian = np.linalg.slogdet((values[1:] - values[0]) / _STEP)
        origin = mixtures.take([0])
        left_out = coordinates.model.log_prior(origin) + log_jacobian - coordinates.log_prior(origin)
        return cls(Proposal.at_mode(whitening), float(left_out[0]))

    @property
    def mode(self) -> Parameters:
        return self.proposal.whitening.coordinates.mode

    def log_ratios(self, mixtures: Parameters) -> Array:
        """Of the prior, given K and over all orders of the components, to the proposal."""
        whitening = self.proposal.whitening
        log_prior = whitening.coordinates.log_prior(mixtures) + self.log_constant
        orders = math.lgamma(mixtures.n_components + 1)
        return log_prior + orders - self.proposal.log_density(whitening.position_of(mixtures))


@dataclass(frozen=True)
class Jump(Move):
    name = "jump"

    sites: tuple[Site, ...]

    @classmethod
    def between(cls, pilots: list[Pilot]) -> Self | None:
        """Those of the pilots' modes whose exact curvature is cheap, if they are several."""
        sites = []
        for pilot in pilots:
            if pilot.curvature_is_cheap and not pilot.spent:
                pilot.refine()
                if len(pilot.coordinates.moving) == pilot.coordinates.mode.n_components:
                    sites.append(Site.at(pilot.sheared))
        return cls(tuple(sites)) if len(sites) > 1 else None

    def step(self, chains: Chains) -> None:
        rng = chains.generator()
        count = len(chains.keys)
        states = [chains.parameters.member(chain) for chain in range(count)]
        picks = rng.integers(len(self.sites), size=count)
        with np.errstate(all="ignore"):  # What overflows is refused.
            proposals = self._propose(picks, rng)
            log_ratios = self._log_ratios(chains, proposals, picks) - self._log_ratios(chains, states)
        for chain in np.flatnonzero(
            np.isfinite(log_ratios) & (log_ratios > -rng.standard_exponential(count))
        ):
            proposal = proposals[chain]
            # The posterior gives every order of the components the same density.
            states[chain] = proposal.select(rng.permutation(proposal.n_components))
        chains.move_to(Parameters.stack(states))

    def _propose(self, picks: Array, rng: np.random.Generator) -> list[Parameters]:
        proposals: dict[int, Parameters] = {}
        for pick in np.unique(picks):
            pickers = np.flatnonzero(picks == pick).tolist()
            proposal = self.sites[pick].proposal
            mixtures = proposal.whitening.parameters_at(proposal.draw(len(pickers), rng))
            proposals |= {chain: mixtures.take([place]) for place, chain in enumerate(pickers)}
        return [proposals[chain] for chain in range(len(picks))]

    def _home_of(self, mixture: Parameters) -> tuple[int, Array]:
        """The site that a mixture belongs to, or -1, and its components in the order of that site's."""
        from scipy.optimize import linear_sum_assignment  # Slow to import, and seldom needed.

        least, home, home_order = math.inf, -1, np.arange(mixture.n_components)
        for place, site in enumerate(self.sites):
            if site.mode.n_components != mixture.n_components:
                continue
            distances = distances_between(site.mode, mixture)
            if np.isfinite(distances).all():
                own, order = linear_sum_assignment(distances)
                if distances[own, order].sum() < least:
                    least, home, home_order = distances[own, order].sum(), place, order
        return home, home_order

    def _log_ratios(self, chains: Chains, mixtures: list[Parameters], sources: Array | None = None) -> Array:
        """Of the posterior to the proposal. NaN for a mixture with no home, or not at home in its source."""
        assert chains.k_prior is not None
        homes, orders = zip(*map(self._home_of, mixtures), strict=True)
        log_ratios = np.full(len(mixtures), np.nan)
        for place, site in enumerate(self.sites):
            members = [chain for chain, home in enumerate(homes) if home == place]
            if sources is not None:
                members = [n for n in members if sources[n] == place and (np.diff(orders[n]) > 0).all()]
            if members:
                in_order = Parameters.stack([mixtures[chain].select(orders[chain]) for chain in members])
                log_ratios[members] = site.log_ratios(in_order) + chains.k_prior.log_prior_of(
                    site.mode.n_components
                )
        return log_ratios + chains.likelihood.expect(Parameters.stack(mixtures)).log_likelihood

    def work(self, costs: Costs, alone: bool) -> float:
        return _GRADIENTS_PER_STEP * costs.gradient

    def settings(self) -> dict[str, Any]:
        return {"sites": len(self.sites)}

    def arrays(self) -> dict[str, Array]:
        return {
            f"site{place}_{name}": array
            for place, site in enumerate(self.sites)
            for name, array in site.proposal.whitening.arrays().items()
        }

    @classmethod
    def restored(cls, model: Model, settings: dict[str, Any], arrays: dict[str, Array]) -> Self:
        sites = []
        for place in range(settings["sites"]):
            prefix = f"site{place}_"
            own = {
                name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)
            }
            sites.append(Site.at(Whitening.restored(model, own)))
        return cls(tuple(sites))
