"""Positions, in which the posterior about a mode is near a standard normal. Moves propose in them."""

import dataclasses
from dataclasses import dataclass

from fastgmm.inference.laplace import DenseLaplace, Laplace, LowRankLaplace
from fastgmm.inference.ridge import Ridge
from fastgmm.kernels.layout import Array
from fastgmm.kernels.parameters import Parameters
from fastgmm.model.coordinates import Coordinates
from fastgmm.model.model import Model


@dataclass(frozen=True)
class Whitening:
    """A position is a point that has been whitened by the approximation, and then straightened.

    Both steps have constant Jacobians, so a position's log density is its point's.
    """

    coordinates: Coordinates
    laplace: Laplace
    ridge: Ridge

    def position_of(self, parameters: Parameters) -> Array:
        white = self.laplace.whiten(self.coordinates.read(parameters))
        return white - self.ridge.shift(white)

    def parameters_at(self, positions: Array, base: Parameters) -> Parameters:
        """`base` gives the components that do not move."""
        return self.coordinates.write(self.laplace.colour(positions + self.ridge.shift(positions)), base)

    def pull_back(self, positions: Array, gradients: Array) -> Array:
        """Turn gradients in the coordinates into gradients in positions."""
        return self.ridge.pull_back(positions, self.laplace.pull_back(gradients))

    def arrays(self) -> dict[str, Array]:
        """What a checkpoint keeps of it."""
        mode = self.coordinates.mode
        return {
            "mode_log_weights": mode.log_weights,
            "mode_means": mode.means,
            "mode_roots": mode.precision_cholesky,
            "mode_counts": self.coordinates.counts,
            **{field.name: getattr(self.laplace, field.name) for field in dataclasses.fields(self.laplace)},
            **self.ridge._asdict(),
        }

    @classmethod
    def restored(cls, model: Model, arrays: dict[str, Array]) -> "Whitening":
        mode = Parameters(
            arrays["mode_log_weights"], arrays["mode_means"], arrays["mode_roots"], model.family.tied
        )
        form = DenseLaplace if "factor" in arrays else LowRankLaplace
        laplace = form(*(arrays[field.name] for field in dataclasses.fields(form)))
        coordinates = Coordinates(model, mode, arrays["mode_counts"])
        return cls(coordinates, laplace, Ridge(arrays["slow"], arrays["bends"]))
