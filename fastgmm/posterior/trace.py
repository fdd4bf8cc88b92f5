"""Growing storage for kept draws."""

import math

import numpy as np
from scipy.special import expit

from fastgmm.advice import Advice
from fastgmm.core.parameters import Parameters
from fastgmm.core.sums import Sums
from fastgmm.data.units import Units
from fastgmm.errors import check_fits_in_memory
from fastgmm.model.family import Family
from fastgmm.model.idle import Idle
from fastgmm.model.weights.background import log_total
from fastgmm.posterior import draws as kept
from fastgmm.posterior.draws import shapes_of_one_draw
from fastgmm.posterior.kernels.draws import record


def draw_bytes(family: Family, components: int, features: int, levels: int) -> int:
    return 8 * sum(map(math.prod, shapes_of_one_draw(family, components, features, levels)))


class Trace:
    """Grows as draws are added. Room that is not yet written takes no physical memory."""

    def __init__(
        self,
        family: Family,
        units: Units,
        chains: int,
        components: int,
        levels: int,
        room: int,
        idle: Idle | None,
        log_reference: float | None = None,
    ) -> None:
        """`log_reference` is that of a learnt background. See `model.weights.background`."""
        self._log_reference = log_reference
        self._family = family
        self._units = units if idle is None else idle.units
        self._idle = idle
        self._levels = levels
        self._store = self._allocate(chains, components, room)
        self.length = 0

    def _allocate(self, chains: int, components: int, room: int) -> kept.Draws:
        shapes = shapes_of_one_draw(self._family, components, len(self._units.scale), self._levels)
        arrays = {
            name: np.empty((chains, room, *shape))
            for name, shape in zip(kept.ARRAY_NAMES, shapes, strict=True)
        }
        return kept.Draws(**arrays, tied=self._family.tied)

    @property
    def draws(self) -> kept.Draws:
        """A view of those so far."""
        return self._store.at(slice(None), slice(self.length))

    def add(self, parameters: Parameters, sums: Sums) -> float:
        """Keep every chain's state, in fitted units, and return the first chain's log likelihood.

        That comes from `sums`, so after a sweep it is of the state from which the sweep began.
        """
        _, room, places = self._store.weights.shape
        if self.length == room:
            self.refill(self.draws, places, 2 * room)
        if parameters.n_components > places:
            # K has outgrown the store. Leave some to spare, so that this is rare.
            self.refill(self.draws, parameters.n_components + places // 8, 2 * self.length + 16)
        *common, level_weights, outlier_weights = self._store.arrays
        outlier_weights[:, self.length] = 0
        if self._log_reference is not None:
            outlier_weights[:, self.length] = expit(self._log_reference - log_total(parameters))
            parameters = parameters.normalised()
        if self._levels:
            level_weights[:, self.length] = np.exp(parameters.level_log_weights)
        if self._idle is not None:
            parameters, sums = self._idle.expand(parameters, sums)
        log_likelihood = record(*parameters.arrays, sums.packed, *self._units, self.length, *common)
        self.length += 1
        return log_likelihood

    def refill(self, draws: kept.Draws, components: int, room: int) -> None:
        """Start again from a copy of `draws`, in a larger store."""
        chains, length, places = draws.weights.shape
        size = chains * length * draw_bytes(self._family, components, len(self._units.scale), self._levels)
        check_fits_in_memory(size, "a longer trace", Advice.FEWER_DRAWS)
        store = self._allocate(chains, components, room)
        filled = store.at(slice(None), slice(length))
        filled.log_likelihood[:] = draws.log_likelihood
        filled.sizes[:] = draws.sizes
        filled.outlier_weights[:] = draws.outlier_weights
        if draws.tied:
            filled.blocks[:] = draws.blocks
        for target, array in zip(filled.by_component, draws.by_component, strict=True):
            target[:, :, :places] = array
            target[:, :, places:] = array[
                :, :, :1
            ]  # Padding is a copy of the first component, with no weight.
        filled.weights[:, :, places:] = 0
        filled.counts[:, :, places:] = 0
        self._store = store
        self.length = length
