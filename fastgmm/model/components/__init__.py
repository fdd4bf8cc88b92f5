"""Component types. Each owns its prior density, draw, estimate, coordinates and simulation."""

from typing import Any

from fastgmm.errors import check_choice
from fastgmm.model.components.base import ComponentType
from fastgmm.model.components.gaussian import Gaussian
from fastgmm.model.family import DIAGONAL, FULL, SPHERICAL, TIED

# By the value of the `covariance` option, which is also what a saved file records.
COMPONENT_TYPES: dict[str, ComponentType] = {
    "full": Gaussian(FULL),
    "diag": Gaussian(DIAGONAL),
    "spherical": Gaussian(SPHERICAL),
    "tied": Gaussian(TIED),
}


def component_type_named(name: Any) -> ComponentType:
    component_type = COMPONENT_TYPES[check_choice("covariance", name, COMPONENT_TYPES)]
    if component_type.name != name:  # A fit would be saved under, and predict as, the other type.
        raise TypeError(f"the component type registered as {name!r} has the name {component_type.name!r}")
    return component_type
