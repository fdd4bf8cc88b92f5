"""The prior as the user states it, and its translation into a `Model`."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.data.encoding import Encoding
from fastgmm.data.survey import Survey
from fastgmm.data.ties import Ties
from fastgmm.data.units import Units
from fastgmm.errors import finite_array
from fastgmm.model.components import component_type_named
from fastgmm.model.components.base import ComponentType
from fastgmm.model.components.mean_prior import MeanPrior
from fastgmm.model.components.prior import ComponentPrior
from fastgmm.model.family import Family
from fastgmm.model.mixture import Mixture, parameters_of
from fastgmm.model.model import Model
from fastgmm.model.weights.dirichlet import DirichletWeights

# The least standard deviations, as shares of a column's range. docs/model.md gives the reasons.
RANGE_FLOOR = 1e-12
DEPENDENT_FLOOR = 1e-5
# The defaults of Richardson and Green (1997). The rate is over the square of a column's range.
_VARIANCE_SHAPE = 2.0
# Under that shape, a tight cluster inside a broad one costs more than its rows can pay. Under this it can.
BROAD_SHAPE = 1.0
CONCENTRATION = 1.0  # Of the weights' Dirichlet: every split of the rows is as likely as any other.
_SCALE_SHAPE = 0.2
_SCALE_RATE = 10


def _check_field(name: str, value: Any, positive: bool = True) -> None:
    array = finite_array(name, value)
    if array.ndim > 1 or not array.size:
        raise ValueError(f"{name} must be a number or one number per feature")
    if positive and (array <= 0).any():
        raise ValueError(f"{name} must be positive")


@dataclass(frozen=True)
class Gamma:
    """A Gamma prior for `Prior.variance_scale`, so that the rows teach the fit how wide clusters are.

    Parameters
    ----------
    shape : float or array-like of shape (n_features,)
    rate : float or array-like of shape (n_features,)
        The mean is ``shape / rate``, in the units of a variance.

    Examples
    --------
    >>> import fastgmm
    >>> fastgmm.Prior(variance_scale=fastgmm.Gamma(1, 2)).variance_scale
    Gamma(shape=1, rate=2)
    """

    __module__ = "fastgmm"  # Pickles name it by its public path, so that this file can move.

    shape: Any
    rate: Any

    def __post_init__(self) -> None:
        _check_field("Gamma's shape", self.shape)
        _check_field("Gamma's rate", self.rate)


@dataclass(frozen=True)
class Prior:
    """Dirichlet weights, Normal means, and InverseGamma variances that are independent of the means.

    Every field but `concentration` is a number or one number per feature, in the units of the fit. A field
    that you leave out follows the data. Below, R is a column's range.

    Parameters
    ----------
    concentration : float, default 1
        Of the Dirichlet. A small one, such as 0.01, empties the components that the rows do not need.
    mean : float or array-like, default the middle of the range
    mean_scale : float or array-like, default R
        The standard deviation of each component's mean about `mean`. If both are left out, R leaves out
        the voids that outliers make in a column.
    variance_shape : float or array-like, default 2
        The a of InverseGamma(a, b). A matrix is inverse Wishart, with the same prior for its variances.
    variance_scale : float, array-like or Gamma, default Gamma(0.2, 10 / R ** 2)
        The b of InverseGamma(a, b), or a prior under which it is learnt.
    variance_floor : float or array-like, optional
        The least variance allowed, beside the floor that the data's resolution sets.

    Examples
    --------
    >>> import fastgmm
    >>> X, _ = fastgmm.datasets.toy(500, rng=0)
    >>> prior = fastgmm.Prior(mean=0, mean_scale=[3, 5], variance_scale=fastgmm.Gamma(1, 2))
    >>> fastgmm.sample(X, 2, prior=prior, rng=0).converged
    True
    """

    __module__ = "fastgmm"

    concentration: float | None = None
    mean: Any = None
    mean_scale: Any = None
    variance_shape: Any = None
    variance_scale: Any = None
    variance_floor: Any = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not (name == "variance_scale" and isinstance(value, Gamma)):
                _check_field(name, value, positive=name != "mean")
        if self.concentration is not None and np.ndim(self.concentration) != 0:
            raise ValueError("concentration must be a single number")

    @classmethod
    def standard(cls) -> "Prior":
        """The prior of Edward's tutorial: Dirichlet(1), Normal(0, 1) and InverseGamma(1, 1).

        Returns
        -------
        Prior
        """
        return cls(concentration=1.0, mean=0.0, mean_scale=1.0, variance_shape=1.0, variance_scale=1.0)

    def log_prob(self, mixture: Mixture) -> float:
        """The log prior density of a mixture's weights, means and covariances.

        The prior must give `mean`, `mean_scale` and `variance_scale`, and no `variance_floor`. A `Gamma` is
        integrated out.

        Parameters
        ----------
        mixture : Mixture

        Returns
        -------
        float
        """
        if self.variance_floor is not None:
            raise ValueError(
                "this needs a prior without a variance_floor, whose normaliser has no closed form"
            )
        units = Units.plain(mixture.n_features)
        model = build_model(self, component_type_named(mixture.covariance), units)
        return float(model.log_prior(parameters_of(mixture, units))[0])


def with_broad_variances(prior: Any) -> Any:
    """With the broad `variance_shape`, unless it says something of the variances. It is not yet checked."""
    prior = Prior() if prior is None else prior
    is_open = isinstance(prior, Prior) and prior.variance_shape is None and prior.variance_scale is None
    return dataclasses.replace(prior, variance_shape=BROAD_SHAPE) if is_open else prior


def follows_data(prior: Prior) -> bool:
    return prior.mean is None or prior.mean_scale is None or prior.variance_scale is None


def fields_given(prior: Prior) -> dict[str, Any]:
    """The fields that are not left out, as plain numbers and lists."""

    def plain(value: Any) -> Any:
        if isinstance(value, Gamma):
            return {"shape": plain(value.shape), "rate": plain(value.rate)}
        return np.asarray(value, np.float64).tolist()

    return {name: plain(value) for name, value in vars(prior).items() if value is not None}


def for_features(prior: Prior, features: Array) -> Prior:
    """The prior of only these features."""

    def part(value: Any) -> Any:
        if isinstance(value, Gamma):
            return Gamma(part(value.shape), part(value.rate))
        return np.asarray(value)[features] if np.size(value) > 1 else value

    return Prior(**{name: part(value) for name, value in vars(prior).items()})


def _with_defaults(prior: Prior, family: Family, survey: Survey | None) -> Prior:
    defaults: dict[str, Any] = {"concentration": CONCENTRATION, "variance_shape": _VARIANCE_SHAPE}
    if follows_data(prior):
        if survey is None:
            raise ValueError("this needs a prior given in full: mean, mean_scale and variance_scale")
        span = survey.widest_span if family.one_variance else survey.span
        defaults["mean"] = (survey.low + survey.high) / 2
        defaults["mean_scale"] = span
        defaults["variance_scale"] = Gamma(_SCALE_SHAPE, _SCALE_RATE / span**2)
    return dataclasses.replace(
        prior, **{name: value for name, value in defaults.items() if getattr(prior, name) is None}
    )


def _data_floor(survey: Survey, family: Family) -> Array:
    """Without a floor, tied or collinear rows make the posterior improper.

    At step ** 2 / 2 pi, a component's density at one rounded value is that of a cell that holds all of it.
    """
    step = np.where(survey.constant, 1.0, survey.step)
    share = np.where(survey.dependent & family.correlated, DEPENDENT_FLOOR, RANGE_FLOOR)
    floor: Array = np.maximum(step**2 / (2 * np.pi), (share * survey.span) ** 2)
    if family.one_variance and not survey.constant.all():
        floor[:] = floor[~survey.constant].min()
    return floor


def build_model(
    prior: Prior,
    component_type: ComponentType,
    units: Units,
    survey: Survey | None = None,
    ties: Ties | None = None,
) -> Model:
    """The prior in standardised units, with the fields left out taken from `survey`."""
    family = component_type.family
    features = len(units.scale)
    _, blocks, width, _ = family.block_shape(1, features)

    def per_feature(name: str, value: Any, shared: bool = False) -> Array:
        array = np.asarray(value, np.float64)
        if array.size not in (1, features):
            raise ValueError(f"the prior's {name} has {array.size} values, but there are {features} features")
        if shared and np.ptp(array):
            raise ValueError(f"the prior's {name} must be a single number for covariance={family.name!r}")
        return np.broadcast_to(array, features)

    def per_block(values: Array) -> Array:
        return values.reshape(-1, width)[:blocks].copy()

    # Where values repeat, the data's floor holds under any prior, which could otherwise be improper.
    has_data_floor = follows_data(prior) or ties is not None
    floor = _data_floor(survey, family) if survey is not None and has_data_floor else np.zeros(features)
    if prior.variance_floor is not None:
        floor = np.maximum(floor, per_feature("variance_floor", prior.variance_floor, family.one_variance))

    means_follow_data = prior.mean is None and prior.mean_scale is None
    prior = _with_defaults(prior, family, survey)
    if means_follow_data and survey is not None:
        means = MeanPrior.over_stretches(survey, family.one_variance, units)
    else:
        means = MeanPrior.normal(
            per_feature("mean", prior.mean), per_feature("mean_scale", prior.mean_scale), units
        )
    shape = per_feature("variance_shape", prior.variance_shape, family.one_variance or family.correlated)
    if isinstance(prior.variance_scale, Gamma):
        scale_shape = per_feature("variance_scale", prior.variance_scale.shape, family.one_variance)
        scale_rate = (
            per_feature("variance_scale", prior.variance_scale.rate, family.one_variance) * units.scale**2
        )
    else:
        scale_shape = np.zeros(features)
        scale_rate = per_feature("variance_scale", prior.variance_scale, family.one_variance) / units.scale**2
    component_prior = ComponentPrior(
        means=means,
        degrees=per_block(2 * shape + width - 1)[:, 0].copy(),
        scale_shape=per_block(scale_shape),
        scale_rate=per_block(scale_rate),
        floor=per_block(floor / units.scale**2),
        steps=Encoding(ties=ties).terms(units).steps,
    )
    assert prior.concentration is not None
    return Model(component_type, component_prior, DirichletWeights(float(prior.concentration)))
