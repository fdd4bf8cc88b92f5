"""What passes cost, counted in multiplications. A clock would make the draws depend on the machine's load."""

from typing import NamedTuple

from fastgmm.kernels.parameters import Parameters

# These were fitted to timings. Only their ratios matter, and only to choose among exact moves.
_EXPONENTIAL = 8  # For each row and component.
_ADDING_A_ROW = 4  # For each of its sums, when it is drawn to one component.
_DRAWING_A_LABEL = 50
_SHARING_A_ROW = 20
_UPDATING_A_PARAMETER = 4e3
_FACTORING = 60  # For each parameter, times the width of its block.
_GRADIENT_UPDATES = 3  # Going to coordinates and back costs about three updates of the parameters.
_PYTHON_IN_A_SWEEP = 1e6
_PYTHON_IN_A_GRADIENT = 1e7

# Work too small to notice: about 20 ms.
UNNOTICED_WORK = 2e9


class Costs(NamedTuple):
    """For one chain."""

    sweep: float
    gradient: float

    @classmethod
    def of(cls, parameters: Parameters, workload: int) -> "Costs":
        """`workload` is the engine's."""
        terms = (
            1 + parameters.n_features * (parameters.width + 3) / 2
        )  # The sums, or parameters, of a component.
        scoring = parameters.n_components * (terms + _EXPONENTIAL)
        updating = parameters.n_components * terms * (_UPDATING_A_PARAMETER + _FACTORING * parameters.width)
        sweep_per_row = scoring + _ADDING_A_ROW * terms + _DRAWING_A_LABEL
        gradient_per_row = (
            2 * scoring + _SHARING_A_ROW
        )  # Sharing a row among all components costs as scoring does.
        return cls(
            sweep=workload * sweep_per_row + updating + _PYTHON_IN_A_SWEEP,
            gradient=workload * gradient_per_row + _GRADIENT_UPDATES * updating + _PYTHON_IN_A_GRADIENT,
        )
