"""Student-t components, under any covariance family. Their matrices are scale matrices."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr

from fastgmm.core.arrays import Array
from fastgmm.core.terms import Radial
from fastgmm.model.components.gaussian import Gaussian
from fastgmm.model.kernels.student import Student


@dataclass(frozen=True)
class StudentT(Gaussian):
    """Given each row's scale, the updates are a Gaussian's. So only the density and simulation are new."""

    degrees: float

    @property
    def tails(self) -> float:
        return self.degrees

    @property
    def radial(self) -> Radial:
        return Student(self.degrees)

    def simulate(self, means: Array, blocks: Array, labels: Array, rng: np.random.Generator) -> Array:
        offsets = super().simulate(np.zeros_like(means), blocks, labels, rng)
        scales = rng.chisquare(self.degrees, (len(labels), 1)) / self.degrees
        return means[labels] + offsets / np.sqrt(scales)

    def standard_cdf(self, z: Array) -> Array:
        return stdtr(self.degrees, z)
