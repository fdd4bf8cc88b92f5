"""Storage for kept draws."""

import math
from typing import Any, NamedTuple

import numpy as np
import psutil

from fastgmm.data.units import Units
from fastgmm.kernels.draws import record
from fastgmm.kernels.layout import Array, Parameters
from fastgmm.model.family import Family
from fastgmm.model.idle import Idle


class Draws(NamedTuple):
    """Arrays shaped (chain, draw, ...), in the user's units."""

    weights: Array
    means: Array
    blocks: Array  # Covariances, in the blocks of `kernels.layout`.
    counts: Array  # Rows per component.
    log_likelihood: Array  # After a Gibbs sweep, that of the state from which it began.
    sizes: Array  # How many of the places are components; the rest have no weight.

    def at(self, *index: Any) -> "Draws":
        return Draws(*(part[index] for part in self))

    def copy(self) -> "Draws":
        return Draws(*(part.copy() for part in self))

    @property
    def n_clusters(self) -> Array:
        """How many components hold rows."""
        return (self.counts >= 0.5).sum(axis=-1)

    def spread_evenly(self, count: int) -> "Draws":
        """At most `count` draws from across all chains, on one axis."""
        total = self.log_likelihood.size
        picks = ((np.arange(min(count, total)) + 0.5) * total / min(count, total)).astype(int)
        index = np.unravel_index(picks, self.log_likelihood.shape)
        widest = int(self.sizes[index].max())
        return Draws(*(part[:, :, :widest][index] if part.ndim > 2 else part[index] for part in self))


def _shapes(family: Family, components: int, features: int) -> list[tuple[int, ...]]:
    return [
        (components,),
        (components, features),
        family.block_shape(components, features),
        (components,),
        (),
        (),
    ]


def draw_bytes(family: Family, components: int, features: int) -> int:
    return 8 * sum(map(math.prod, _shapes(family, components, features)))


def check_fits_in_memory(size: int, what: str, advice: str) -> None:
    available = psutil.virtual_memory().available if size > 1 << 26 else math.inf
    if size > available:
        raise MemoryError(
            f"{what} needs {size / 1e9:,.1f} GB, but {available / 1e9:.1f} GB of memory is free; {advice}"
        )


class Trace:
    """Grows as draws are added. Room that is not yet written takes no physical memory."""

    def __init__(
        self, family: Family, units: Units, chains: int, components: int, room: int, idle: Idle | None
    ) -> None:
        self._family = family
        self._units = units if idle is None else idle.units
        self._idle = idle
        self._store = self._allocate(chains, components, room)
        self.length = 0

    def _allocate(self, chains: int, components: int, room: int) -> Draws:
        shapes = _shapes(self._family, components, len(self._units.scale))
        return Draws(*(np.empty((chains, room, *shape)) for shape in shapes))

    @property
    def draws(self) -> Draws:
        return self._store.at(slice(None), slice(self.length))

    def add(self, parameters: Parameters, sums: Array) -> float:
        """Keep every chain's state, and return the first chain's log likelihood."""
        _, room, places = self._store.weights.shape
        if self.length == room:
            self.refill(self.draws, places, 2 * room)
        if sums.shape[1] > places:
            self.refill(self.draws, sums.shape[1] + places // 8, 2 * self.length + 16)
        if self._idle is not None:
            parameters, sums = self._idle.expand(parameters, sums)
        log_likelihood = record(*parameters, sums, *self._units, self.length, *self._store)
        self.length += 1
        return log_likelihood

    def refill(self, kept: Draws, components: int, room: int) -> None:
        """Start again from a copy of `kept`, in a larger store."""
        chains, length, places = kept.weights.shape
        size = chains * length * draw_bytes(self._family, components, len(self._units.scale))
        check_fits_in_memory(size, "a longer trace", "keep fewer draws")
        store = self._allocate(chains, components, room)
        for target, part in zip(store, kept, strict=True):
            if part.ndim == 2:
                target[:, :length] = part
            else:
                target[:, :length, : part.shape[2]] = part
                target[:, :length, part.shape[2] :] = part[:, :, :1]
        store.weights[:, :length, places:] = store.counts[:, :length, places:] = 0
        self._store = store
        self.length = length
