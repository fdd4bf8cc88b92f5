"""Unconstrained coordinates for some of the parameters. `model.coordinates` joins patches into a whole."""

from abc import ABC, abstractmethod

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.core.sums import Sums


class Patch(ABC):
    """Its origin is a mode. Were the labels known, the posterior would be near a standard normal in it."""

    size: int

    @abstractmethod
    def read(self, parameters: Parameters) -> Array:
        """The points of a batch, shaped (batch, size)."""

    @abstractmethod
    def write(self, points: Array, parameters: Parameters) -> None:
        """Move these parameters to the points, in place."""

    @abstractmethod
    def log_prior(self, parameters: Parameters) -> Array:
        """Of the points, Jacobian included, up to a constant."""

    @abstractmethod
    def gradient(self, parameters: Parameters, sums: Sums) -> Array:
        """Of the log prior plus the log likelihood. `sums` are from an expect pass at `parameters`."""
