"""What a component type must do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.core.randomness import Randomness
from fastgmm.core.sums import Sums
from fastgmm.core.terms import Radial
from fastgmm.model.components.prior import ComponentPrior
from fastgmm.model.family import Family
from fastgmm.model.patch import Patch


@dataclass(frozen=True)
class ComponentType(ABC):
    """A distribution with a mean and a matrix. The weights are not its concern.

    Methods that return a log density give one for each mixture of the batch.
    """

    family: Family

    @property
    def name(self) -> str:
        """Its key in COMPONENT_TYPES."""
        return self.family.name

    @property
    def tails(self) -> float | None:
        """The `tails` option that, with its name, gives this type."""
        return None

    @property
    def radial(self) -> Radial | None:
        """How its density falls with distance. None is as a Gaussian's does."""
        return None

    @abstractmethod
    def draw(
        self, prior: ComponentPrior, parameters: Parameters, sums: Sums, streams: Array, threads: int | None
    ) -> float:
        """Draw means and covariances given drawn sums, in place. Returns their greatest coarseness."""

    @abstractmethod
    def estimate(
        self, prior: ComponentPrior, parameters: Parameters, sums: Sums, threads: int | None
    ) -> float:
        """The M step of EM, in place. Returns the greatest coarseness."""

    @abstractmethod
    def propose_empty(
        self, prior: ComponentPrior, mixture: Parameters, empty: Array, randomness: Randomness
    ) -> bool:
        """Draw covariances for one mixture's `empty` components, in place. Returns whether they may stay."""

    @abstractmethod
    def log_prior(self, prior: ComponentPrior, parameters: Parameters) -> Array:
        """The log density of means and covariances, where the prior has no floor."""

    @abstractmethod
    def occam_factor(self, prior: ComponentPrior, estimate: Parameters, counts: Array) -> Array:
        """Its part of `Model.occam_factor`."""

    @abstractmethod
    def patch(self, prior: ComponentPrior, mode: Parameters, counts: Array, moving: Array) -> Patch:
        """Coordinates about a mode for the means and covariances of the `moving` components."""

    @abstractmethod
    def simulate(self, means: Array, blocks: Array, labels: Array, rng: np.random.Generator) -> Array:
        """A row from component `labels[n]` of one mixture, for each n."""

    @abstractmethod
    def standard_cdf(self, z: Array) -> Array:
        """The distribution function of one feature, where its mean is 0 and its diagonal entry is 1."""


def check_takes_errors(component_type: ComponentType, counts: Any = None) -> None:
    if component_type.radial is not None:
        raise ValueError(
            "errors cannot be combined with tails: a Student-t plus a Gaussian has no closed form"
        )
    if counts is not None:
        raise ValueError("errors cannot be combined with counts; write out the counts of each row")
