"""Component types. Each owns its prior density, draw, estimate, coordinates and simulation."""

import numbers
from typing import Any

from fastgmm.errors import check_choice
from fastgmm.model.components.base import ComponentType
from fastgmm.model.components.gaussian import Gaussian
from fastgmm.model.components.student import StudentT
from fastgmm.model.family import DIAGONAL, FULL, SPHERICAL, TIED

_MOST_DEGREES = 1000  # With more, a t is a Gaussian but for float32's rounding.
# By the value of the `covariance` option, which is also what a saved file records.
COMPONENT_TYPES: dict[str, ComponentType] = {
    "full": Gaussian(FULL),
    "diag": Gaussian(DIAGONAL),
    "spherical": Gaussian(SPHERICAL),
    "tied": Gaussian(TIED),
}


def component_type_named(name: Any, tails: Any = None) -> ComponentType:
    component_type = COMPONENT_TYPES[check_choice("covariance", name, COMPONENT_TYPES)]
    if component_type.name != name:  # A fit would be saved under, and predict as, the other type.
        raise TypeError(f"the component type registered as {name!r} has the name {component_type.name!r}")
    if tails is None:
        return component_type
    if (
        isinstance(tails, bool)
        or not isinstance(tails, numbers.Real)
        or not 1 <= float(tails) <= _MOST_DEGREES
    ):
        raise ValueError(
            f"tails must be degrees of freedom from 1 to {_MOST_DEGREES}, or None, not {tails!r}"
        )
    return StudentT(component_type.family, float(tails))
