"""Many Gibbs sweeps for each draw that is kept, where K is unknown and the rows are few.

On few rows K wanders, and may take thousands of sweeps to cross from one value to the next. One kernel makes
them all, on a copy of the rows in this process.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastgmm.core.parameters import Parameters
from fastgmm.core.sums import Sums, sums_shape
from fastgmm.inference.chains import Chains
from fastgmm.inference.kernels import telescope
from fastgmm.inference.moves.base import Move
from fastgmm.inference.warmup.pilot import Pilot
from fastgmm.inference.work import KEEPING_A_DRAW, SETTING_UP_A_COMPILED_SWEEP, Costs
from fastgmm.kernels.driver import share_out
from fastgmm.model.components.gaussian import Gaussian

_MOST_ROWS = 4096  # They make one stripe.
_MOST_SIZES = 200  # The kernel has a table of this many squared, and room for this many components.
# The sweeps take four times the work of keeping their draw: little is lost, and a short run stays short.
_WORK_PER_DRAW = 4 * KEEPING_A_DRAW
_FEWEST_SWEEPS = 4  # With fewer, the kernel would not repay its compilation.


def _sweep_work(costs: Costs) -> float:
    return costs.drawing + costs.updating + SETTING_UP_A_COMPILED_SWEEP


@dataclass(frozen=True)
class ThinnedSweeps(Move):
    name = "thinned"
    is_sweep = True

    sweeps: int

    @classmethod
    def suited_to(cls, pilot: Pilot) -> Self | None:
        problem = pilot.problem
        sweeps = int(_WORK_PER_DRAW / _sweep_work(pilot.costs))
        suits = (
            not problem.k_prior.fixed
            and problem.k_prior.most <= _MOST_SIZES
            and problem.likelihood.n_rows <= _MOST_ROWS
            and not problem.likelihood.observations.n_incomplete
            and not problem.likelihood.has_errors
            and type(problem.model.component_type) is Gaussian  # The kernel has no other's updates.
            and sweeps >= _FEWEST_SWEEPS
        )
        return cls(sweeps) if suits else None

    def step(self, chains: Chains) -> None:
        likelihood = chains.likelihood
        target = _target_of(chains)
        states = _with_room(chains.parameters, int(target.sizes[-1]))
        arguments = (target, states, chains.keys, chains.clock, self.sweeps)
        share_out(telescope.sweep_chains, arguments, len(chains.keys), chains.model.threads)
        likelihood.count(passes=self.sweeps * len(chains.keys), reads=self.sweeps)
        likelihood.ensure_precision(states.coarseness.max())

        # As `Parameters.stack` pads: with weightless copies of each mixture's first component.
        places = np.arange(states.sizes.max())
        padding = places >= states.sizes[:, None]
        roomy = Parameters(states.log_weights, states.means, states.precision_cholesky, target.tied)
        parameters = roomy.select(np.where(padding, 0, places))
        parameters.log_weights[padding] = -np.inf
        sums = Sums(np.where(padding[..., None], 0, states.sums[:, : len(places)]), parameters.n_features)
        chains.move_to(parameters, counted=sums, ticks=self.sweeps)

    def work(self, costs: Costs, alone: bool) -> float:
        return self.sweeps * _sweep_work(costs) + KEEPING_A_DRAW

    def settings(self) -> dict[str, Any]:
        return {"sweeps": self.sweeps}


def _target_of(chains: Chains) -> telescope.Target:
    assert chains.k_prior is not None
    likelihood = chains.likelihood
    prior = chains.model.prior
    return telescope.Target(
        tiles=likelihood.local_tiles(),
        n_rows=likelihood.n_rows,
        piled=likelihood.terms.piled,
        steps=likelihood.terms.steps,
        background=likelihood.terms.background,
        tied=chains.parameters.tied,
        sizes=chains.k_prior.values,
        log_size_prior=chains.k_prior.log_prior,
        concentration=chains.model.weights.concentration,
        means=(*prior.means,),
        degrees=prior.degrees,
        scale_shape=prior.scale_shape,
        scale_rate=prior.scale_rate,
        floor=prior.floor,
    )


def _with_room(parameters: Parameters, most: int) -> telescope.States:
    roomy = parameters.select(np.minimum(np.arange(most), parameters.n_components - 1))
    sizes = (parameters.log_weights > -np.inf).sum(axis=1)
    return telescope.States(sizes, *roomy.arrays, np.zeros(sums_shape(roomy)), np.zeros(parameters.batch))
