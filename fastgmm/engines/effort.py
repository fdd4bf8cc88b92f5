"""What passes cost, counted in multiplications. A clock would make the draws depend on the machine's load.

Two cores do about 1e11 in a second.
"""

import math
import time
from typing import NamedTuple

from fastgmm.core.parameters import Parameters
from fastgmm.passes.cpu.shards import IRREGULAR_COST

# These were fitted to timings. They choose among exact moves, and end runs that would go on and on.
_EXPONENTIAL = 8  # For each row and component.
_ADDING_A_ROW = 4  # For each of its sums, when it is drawn to one component.
_DRAWING_A_LABEL = 50
_SHARING_A_ROW = 20
_VISITING_AN_IRREGULAR_ROW = 4e3
_VISITING_A_COMPONENT = 6e4
UPDATING_A_PARAMETER = 4e3
_UPDATING_A_TILT = 8e3
_FACTORING = 25  # For each parameter, times the width of its block.
_GRADIENT_UPDATES = 3  # Going to coordinates and back costs about three updates of the parameters.
_PYTHON_IN_A_SWEEP = 1e6
_PYTHON_IN_AN_EM_STEP = 5e6
_PYTHON_IN_A_GRADIENT = 1e7

# Work too small to notice: about 20 ms.
UNNOTICED_WORK = 2e9


class Costs(NamedTuple):
    """For one mixture."""

    drawing: float  # The rows' part of a draw pass.
    sharing: float  # That of an expect pass.
    updating: float  # The parameters.

    @classmethod
    def of(
        cls,
        components: int,
        features: int,
        width: int,
        n_regular: int,
        n_irregular: int = 0,
        n_levels: int = 0,
    ) -> "Costs":
        terms = 1 + features * (width + 3) / 2  # The sums, or parameters, of a component.
        scoring = components * (terms + _EXPONENTIAL)
        rows = n_regular + IRREGULAR_COST * n_irregular
        visiting = _VISITING_AN_IRREGULAR_ROW * n_irregular
        return cls(
            drawing=rows * (scoring + _ADDING_A_ROW * terms + _DRAWING_A_LABEL) + visiting,
            # Sharing a row among all components costs as scoring does.
            sharing=rows * (2 * scoring + _SHARING_A_ROW) + visiting,
            updating=components
            * (
                _VISITING_A_COMPONENT
                + terms * (UPDATING_A_PARAMETER + _FACTORING * width)
                + n_levels * _UPDATING_A_TILT
            ),
        )

    @property
    def sweep(self) -> float:
        return self.drawing + self.updating + _PYTHON_IN_A_SWEEP

    @property
    def gradient(self) -> float:
        return self.sharing + _GRADIENT_UPDATES * self.updating + _PYTHON_IN_A_GRADIENT


class Effort:
    """The work of the expect passes so far, and how much more the stage at hand may do."""

    def __init__(self) -> None:
        self.total = 0.0
        self._limit = math.inf
        self._deadline = math.inf

    def add(self, parameters: Parameters, costs: Costs) -> None:
        self.total += (
            parameters.batch * (costs.sharing + _GRADIENT_UPDATES * costs.updating) + _PYTHON_IN_AN_EM_STEP
        )

    def allow(self, work: float, deadline: float) -> None:
        """`deadline` is on the clock of `time.monotonic`."""
        self._limit = self.total + work
        self._deadline = deadline

    @property
    def remaining(self) -> float:
        return self._limit - self.total

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() >= self._deadline

    @property
    def spent(self) -> bool:
        """Whether the stage should end with what it has."""
        return self.remaining < 0 or self.out_of_time
