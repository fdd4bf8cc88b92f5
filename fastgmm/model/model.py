"""A component type, its prior and the weights' model: all that a move needs besides sums."""

from dataclasses import dataclass

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.core.randomness import FOR_PARAMETERS, Randomness
from fastgmm.core.sums import Sums
from fastgmm.model.components.base import ComponentType
from fastgmm.model.components.prior import ComponentPrior
from fastgmm.model.family import Family
from fastgmm.model.weights.dirichlet import DirichletWeights


@dataclass(frozen=True)
class Model:
    component_type: ComponentType
    prior: ComponentPrior
    weights: DirichletWeights
    threads: int | None = None  # For its updates. None is Numba's setting.

    @property
    def family(self) -> Family:
        return self.component_type.family

    def draw_in_place(self, parameters: Parameters, sums: Sums, randomness: Randomness) -> float:
        """Draw weights and then components given drawn sums. Returns the greatest coarseness."""
        streams = randomness.streams(FOR_PARAMETERS)
        self.weights.draw(parameters, sums, streams)
        return self.component_type.draw(self.prior, parameters, sums, streams, self.threads)

    def estimate(self, parameters: Parameters, sums: Sums) -> float:
        """The M step of EM, in place. Returns the greatest coarseness."""
        self.weights.estimate(parameters, sums)
        return self.component_type.estimate(self.prior, parameters, sums, self.threads)

    def log_prior(self, parameters: Parameters) -> Array:
        """The log density of weights, means and covariances, where the prior has no floor."""
        return self.weights.log_prior(parameters) + self.component_type.log_prior(self.prior, parameters)

    def occam_factor(self, estimate: Parameters, counts: Array) -> Array:
        """What turns the log likelihood at an EM estimate into the log evidence of its mode.

        It is the log prior there, less the log of the peak that the posterior would have if the labels were
        known (Cheeseman and Stutz 1996). The terms that depend on the number of components alone are left
        out.
        """
        for_components = self.component_type.occam_factor(self.prior, estimate, counts)
        return self.weights.occam_factor(estimate, counts) + for_components
