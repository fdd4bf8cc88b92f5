"""A component type: Student-t, as a Gaussian whose precision each row multiplies by a Gamma scale of its own.

Given the scales the conjugate updates are a Gaussian's, so only the radial function and simulation are new.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from fastgmm.kernels.elementary import LN2, log2
from fastgmm.kernels.random import log_gamma
from fastgmm.model.components.gaussian import Gaussian


class StudentRadial(NamedTuple):
    """See `fastgmm.kernels.radial.Radial`."""

    degrees: float

    def log_normaliser(self, observed):
        half = self.degrees / 2
        return math.lgamma(half + observed / 2) - math.lgamma(half) - observed / 2 * math.log(half)

    def log_profile(self, distance, observed):
        return log2(distance * (1 / self.degrees) + 1.0) * (-LN2 * (self.degrees + observed) / 2)

    def mean_scale(self, distance, observed):
        return (self.degrees + observed) / (distance + self.degrees)

    def draw_scale(self, distance, observed, repeats, stream):
        shape = repeats * (self.degrees + observed) / 2
        return math.exp(log_gamma(stream, shape)) * 2 / (self.degrees + distance)


@dataclass(frozen=True)
class StudentT(Gaussian):
    degrees: float = 6.0

    @property
    def name(self):
        return "student"

    @property
    def radial(self):
        return StudentRadial(self.degrees)

    def simulate(self, means, blocks, labels, rng):
        offsets = super().simulate(np.zeros_like(means), blocks, labels, rng)
        scales = rng.chisquare(self.degrees, (len(labels), 1)) / self.degrees
        return means[labels] + offsets / np.sqrt(scales)

    def standard_cdf(self, z):
        return stdtr(self.degrees, z)
