"""Positions, in which the posterior about a mode is near a standard normal. Moves propose in them."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.core.sums import Sums
from fastgmm.inference.warmup.crest import Crest
from fastgmm.inference.warmup.laplace import DenseLaplace, Laplace, LowRankLaplace
from fastgmm.inference.warmup.ridge import Ridge
from fastgmm.likelihood.likelihood import Likelihood
from fastgmm.model.coordinates import Coordinates
from fastgmm.model.model import Model


@dataclass(frozen=True)
class Whitening:
    """A position is a point that has been whitened by the approximation, and then straightened."""

    coordinates: Coordinates
    laplace: Laplace
    ridge: Ridge
    crest: Crest | None = None

    def position_of(self, parameters: Parameters) -> Array:
        white = self.laplace.whiten(self.coordinates.read(parameters))
        sheared = white - self.ridge.shift(white)
        return sheared if self.crest is None else self.crest.unbend(sheared)

    def parameters_at(self, positions: Array, base: Parameters | None = None) -> Parameters:
        """`base` gives the components that do not move. By default they are the mode's."""
        base = base or self.coordinates.mode.repeat(len(positions))
        sheared = self._sheared(positions)
        return self.coordinates.write(self.laplace.colour(sheared + self.ridge.shift(sheared)), base)

    def log_density(self, positions: Array, parameters: Parameters, sums: Sums) -> Array:
        """Up to a constant, from an expect or tally pass at the positions' `parameters`."""
        log_jacobian = 0.0 if self.crest is None else self.crest.log_jacobian(positions)
        return self.coordinates.log_density(parameters, sums) + log_jacobian

    def gradient(self, positions: Array, parameters: Parameters, sums: Sums) -> Array:
        """From an expect pass. Along a crest it is a little smoothed, which HMC's test makes up for."""
        white = self.laplace.pull_back(self.coordinates.gradient(parameters, sums))
        sheared = self.ridge.pull_back(self._sheared(positions), white)
        return sheared if self.crest is None else self.crest.pull_back(positions, sheared)

    def densities_at(self, likelihood: Likelihood, positions: Array) -> tuple[Array, Array]:
        """The log densities and their gradients, in one read."""
        with np.errstate(all="ignore"):
            parameters = self.parameters_at(positions)
            sums = likelihood.expect(parameters)
            return self.log_density(positions, parameters, sums), self.gradient(positions, parameters, sums)

    def _sheared(self, positions: Array) -> Array:
        return positions if self.crest is None else self.crest.bend(positions)

    def arrays(self) -> dict[str, Array]:
        """What a checkpoint keeps of it."""
        return {
            **self.coordinates.mode.named("mode"),
            "mode_counts": self.coordinates.counts,
            **{field.name: getattr(self.laplace, field.name) for field in dataclasses.fields(self.laplace)},
            **self.ridge._asdict(),
            **({} if self.crest is None else self.crest._asdict()),
        }

    @classmethod
    def restored(cls, model: Model, arrays: dict[str, Array]) -> "Whitening":
        mode = Parameters.of_named(arrays, "mode", model.family.tied)
        form = DenseLaplace if "factor" in arrays else LowRankLaplace
        laplace = form(*(arrays[field.name] for field in dataclasses.fields(form)))
        coordinates = Coordinates(model, mode, arrays["mode_counts"])
        crest = Crest(*(arrays[name] for name in Crest._fields)) if "knots" in arrays else None
        return cls(coordinates, laplace, Ridge(arrays["slow"], arrays["bends"]), crest)
