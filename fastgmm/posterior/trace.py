"""Storage for kept draws."""

import math
from typing import Any, NamedTuple

import numpy as np
import psutil

from fastgmm.data.units import Units
from fastgmm.kernels.draws import record
from fastgmm.kernels.layout import Array, Parameters
from fastgmm.model.family import Family


class Draws(NamedTuple):
    """Arrays shaped (chain, draw, ...), in the user's units."""

    weights: Array
    means: Array
    blocks: Array  # Covariances, in the blocks of `kernels.layout`.
    counts: Array  # Rows per component.
    log_likelihood: Array

    def at(self, *index: Any) -> "Draws":
        return Draws(*(part[index] for part in self))

    def copy(self) -> "Draws":
        return Draws(*(part.copy() for part in self))

    def spread_evenly(self, count: int) -> "Draws":
        """At most `count` draws from across all chains, on one axis."""
        total = self.log_likelihood.size
        picks = ((np.arange(min(count, total)) + 0.5) * total / min(count, total)).astype(int)
        return self.at(*np.unravel_index(picks, self.log_likelihood.shape))


def _shapes(family: Family, components: int, features: int) -> list[tuple[int, ...]]:
    return [
        (components,),
        (components, features),
        family.block_shape(components, features),
        (components,),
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

    def __init__(self, family: Family, units: Units, chains: int, components: int, room: int) -> None:
        self._units = units
        shapes = _shapes(family, components, len(units.scale))
        self._store = Draws(*(np.empty((chains, room, *shape)) for shape in shapes))
        self.length = 0

    @property
    def draws(self) -> Draws:
        return self._store.at(slice(None), slice(self.length))

    def add(self, parameters: Parameters, sums: Array) -> float:
        """Keep every chain's state, and return the first chain's log likelihood."""
        if self.length == self._store.weights.shape[1]:
            self._grow()
        log_likelihood = record(*parameters, sums, *self._units, self.length, *self._store)
        self.length += 1
        return log_likelihood

    def _grow(self) -> None:
        kept = self.draws
        check_fits_in_memory(sum(part.nbytes for part in kept), "a longer trace", "keep fewer draws")
        self._store = Draws(*(np.empty((len(part), 2 * self.length, *part.shape[2:])) for part in kept))
        for target, part in zip(self.draws, kept, strict=True):
            target[...] = part
