"""The prior, in the user's units."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from fastgmm.data.encoding import Encoding
from fastgmm.data.survey import Survey
from fastgmm.data.ties import Ties
from fastgmm.data.units import Units
from fastgmm.kernels.layout import Array
from fastgmm.model.family import Family
from fastgmm.model.mixture import Mixture, finite_array
from fastgmm.model.model import Model

# The least standard deviations, as shares of a column's range.
RANGE_FLOOR = 1e-12
DEPENDENT_FLOOR = 1e-5


def _check_field(name: str, value: Any, positive: bool = True) -> None:
    array = finite_array(name, value)
    if array.ndim > 1 or not array.size:
        raise ValueError(f"{name} must be a number or one number per feature")
    if positive and (array <= 0).any():
        raise ValueError(f"{name} must be positive")


@dataclass(frozen=True)
class Gamma:
    """A Gamma(shape, rate) hyperprior for `Prior.variance_scale`."""

    shape: Any
    rate: Any

    def __post_init__(self) -> None:
        _check_field("Gamma's shape", self.shape)
        _check_field("Gamma's rate", self.rate)


@dataclass(frozen=True)
class Prior:
    """Dirichlet weights, Normal means, and InverseGamma variances independent of the means.

    `mean_scale` is a standard deviation. Each field but `concentration` is a number or one number
    per feature, in the user's units. A field left out follows the data. `variance_floor` cuts the prior
    off below that variance.
    """

    concentration: float | None = None
    mean: Any = None
    mean_scale: Any = None
    variance_shape: Any = None
    variance_scale: Any = None
    variance_floor: Any = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None and not (field.name == "variance_scale" and isinstance(value, Gamma)):
                _check_field(field.name, value, positive=field.name != "mean")
        if self.concentration is not None and np.ndim(self.concentration) != 0:
            raise ValueError("concentration must be a single number")

    @classmethod
    def standard(cls) -> "Prior":
        """The tutorial's prior: Dirichlet(1), Normal(0, 1) and InverseGamma(1, 1)."""
        return cls(concentration=1.0, mean=0.0, mean_scale=1.0, variance_shape=1.0, variance_scale=1.0)

    @property
    def follows_data(self) -> bool:
        return self.mean is None or self.mean_scale is None or self.variance_scale is None

    def given(self) -> dict[str, Any]:
        """The fields that are not left out, as plain numbers and lists."""

        def plain(value: Any) -> Any:
            if isinstance(value, Gamma):
                return {"shape": plain(value.shape), "rate": plain(value.rate)}
            return np.asarray(value, np.float64).tolist()

        return {name: plain(value) for name, value in vars(self).items() if value is not None}

    def select(self, features: Array) -> "Prior":
        """The prior of only these features."""

        def part(value: Any) -> Any:
            if isinstance(value, Gamma):
                return Gamma(part(value.shape), part(value.rate))
            return np.asarray(value)[features] if np.size(value) > 1 else value

        return Prior(**{name: part(value) for name, value in vars(self).items()})

    def log_prob(self, mixture: Mixture) -> float:
        """The log density of weights, means and covariances, with any hyperprior integrated out."""
        units = Units.plain(mixture.n_features)
        if self.variance_floor is not None:
            raise ValueError(
                "this needs a prior without a variance_floor, whose normaliser has no closed form"
            )
        return float(self.model(mixture.family, units).log_prior(mixture.parameters(units))[0])

    def model(
        self, family: Family, units: Units, survey: Survey | None = None, ties: Ties | None = None
    ) -> Model:
        """This prior in standardised units, with the fields left out taken from `survey`.

        Where values repeat, the data's floor holds under any prior, which could otherwise be improper.
        """
        features = len(units.scale)
        mean = self.mean
        mean_scale = self.mean_scale
        scale = self.variance_scale
        floor = np.zeros(features)
        if self.follows_data:
            if survey is None:
                raise ValueError("this needs a prior given in full: mean, mean_scale and variance_scale")
            span = survey.widest_span if family.tied_across_features else survey.span
            mean = (survey.low + survey.high) / 2 if mean is None else mean
            mean_scale = span if mean_scale is None else mean_scale
            scale = Gamma(0.2, 10 / span**2) if scale is None else scale
        if survey is not None and (self.follows_data or ties is not None):
            floor = _variance_floor(survey, family)

        def per_feature(name: str, value: Any, shared: bool = False) -> Array:
            array = np.asarray(value, np.float64)
            if array.size not in (1, features):
                raise ValueError(
                    f"the prior's {name} has {array.size} values, but there are {features} features"
                )
            if shared and np.ptp(array):
                raise ValueError(f"the prior's {name} must be a single number for covariance={family.name!r}")
            return np.broadcast_to(array, features)

        one = family.tied_across_features
        if self.variance_floor is not None:
            floor = np.maximum(floor, per_feature("variance_floor", self.variance_floor, one))
        _, blocks, width, _ = family.block_shape(1, features)
        shape = 2.0 if self.variance_shape is None else self.variance_shape
        degrees = 2 * per_feature("variance_shape", shape, one or family.triangular) + width - 1
        if isinstance(scale, Gamma):
            hyper_shape = per_feature("variance_scale", scale.shape, one)
            hyper_rate = per_feature("variance_scale", scale.rate, one) * units.scale**2
        else:
            hyper_shape = np.zeros(features)
            hyper_rate = per_feature("variance_scale", scale, one) / units.scale**2
        spread = np.array([degrees, hyper_shape, hyper_rate, floor / units.scale**2])
        location = [
            (per_feature("mean", mean) - units.centre) / units.scale,
            (units.scale / per_feature("mean_scale", mean_scale)) ** 2,
        ]
        concentration = 1.0 if self.concentration is None else float(self.concentration)
        spread = spread.reshape(4, -1, width)[:, :blocks].copy()
        return Model(
            family, concentration, np.array(location), spread, Encoding(ties=ties).terms(units).steps
        )


def _variance_floor(survey: Survey, family: Family) -> Array:
    """Without a floor, tied or collinear rows make the posterior improper.

    At step ** 2 / 2 pi, a component's density at one rounded value is that of a cell that holds all of it.
    """
    step = np.where(survey.constant, 1.0, survey.step)
    share = np.where(survey.dependent & family.triangular, DEPENDENT_FLOOR, RANGE_FLOOR)
    floor: Array = np.maximum(step**2 / (2 * np.pi), (share * survey.span) ** 2)
    if family.tied_across_features and not survey.constant.all():
        floor[:] = floor[~survey.constant].min()
    return floor
