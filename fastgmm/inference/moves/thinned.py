"""Many Gibbs sweeps for each draw that is kept, where K is unknown and the rows are few.

On few rows K wanders, and may take thousands of sweeps to cross from one value to the next. One kernel makes
them all, on a copy of the rows in this process.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastgmm.core.parameters import Parameters
from fastgmm.core.sums import Sums, sums_shape
from fastgmm.engines.effort import Costs
from fastgmm.inference.chains import Chains
from fastgmm.inference.kernels import telescope
from fastgmm.inference.moves.base import Move
from fastgmm.inference.warmup.pilot import Pilot
from fastgmm.kernels.driver import share_out
from fastgmm.model.components.gaussian import Gaussian
from fastgmm.passes.cpu.backend import CpuBackend

_MOST_ROWS = 4096  # They make one stripe.
_MOST_SIZES = 200  # The kernel has a table of this many squared, and room for this many components.
_SETTING_UP_A_SWEEP = 5e4  # In the kernel.
# Python, and judging, take about this much work for a draw. The sweeps take so many times that, so that
# little is lost to Python, while a short run stays short.
_KEEPING_A_DRAW = 1e7
_WORK_PER_DRAW = 4 * _KEEPING_A_DRAW
_FEWEST_SWEEPS = 4  # With fewer, the kernel would not repay its compilation.


def _sweep_work(costs: Costs) -> float:
    return costs.drawing + costs.updating + _SETTING_UP_A_SWEEP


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
            not problem.sizes.fixed
            and problem.sizes.most <= _MOST_SIZES
            and problem.engine.n_rows <= _MOST_ROWS
            and not problem.engine.observations.n_incomplete
            and not problem.engine.has_errors
            and type(problem.model.component_type) is Gaussian  # The kernel has no other's updates.
            and type(problem.engine.backend) is CpuBackend
            and sweeps >= _FEWEST_SWEEPS
        )
        return cls(sweeps) if suits else None

    def step(self, chains: Chains) -> None:
        engine = chains.engine
        target = _target_of(chains)
        states = _with_room(chains.parameters, int(target.sizes[-1]))
        arguments = (target, states, chains.keys, chains.clock, self.sweeps)
        share_out(telescope.sweep_chains, arguments, len(chains.keys), chains.model.threads)
        engine.passes += self.sweeps * len(chains.keys)
        engine.reads += self.sweeps
        engine.ensure_precision(states.coarseness.max())

        # As `Parameters.stack` pads: with weightless copies of each mixture's first component.
        places = np.arange(states.sizes.max())
        padding = places >= states.sizes[:, None]
        roomy = Parameters(states.log_weights, states.means, states.precision_cholesky, target.tied)
        parameters = roomy.select(np.where(padding, 0, places))
        parameters.log_weights[padding] = -np.inf
        sums = Sums(np.where(padding[..., None], 0, states.sums[:, : len(places)]), parameters.n_features)
        chains.move_to(parameters, counted=sums, ticks=self.sweeps)

    def work(self, costs: Costs, alone: bool) -> float:
        return self.sweeps * _sweep_work(costs) + _KEEPING_A_DRAW

    def settings(self) -> dict[str, Any]:
        return {"sweeps": self.sweeps}


def _target_of(chains: Chains) -> telescope.Target:
    assert chains.sizes is not None
    engine = chains.engine
    prior = chains.model.prior
    return telescope.Target(
        tiles=engine.local_tiles(),
        n_rows=engine.n_rows,
        piled=engine.terms.piled,
        steps=engine.terms.steps,
        background=engine.terms.background,
        tied=chains.parameters.tied,
        sizes=chains.sizes.values,
        log_size_prior=chains.sizes.log_prior,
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
