"""What a move must do, and the list of moves that makes one iteration."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.inference.chains import Chains
from fastgmm.inference.warmup.pilot import Pilot
from fastgmm.inference.work import Costs
from fastgmm.model.model import Model


class Move(ABC):
    """Its tuning is frozen before any draw is kept, so that they all come from one Markov chain.

    A move whose steps share one pass may also remember where in that pass it is.
    """

    name: ClassVar[str]  # Its key in MOVES, or in HELPERS.
    is_sweep: ClassVar[bool] = False  # Whether it moves every component, wherever the chain is.

    @classmethod
    def offer(cls, pilot: Pilot, required: bool) -> "Offer | None":
        """Tune the move on the pilot's chains. Unless the user `required` it, it may decline.

        Every move in MOVES replaces this.
        """
        return None

    @abstractmethod
    def step(self, chains: Chains) -> None:
        """Advance every chain once, ending with `chains.move_to`."""

    @abstractmethod
    def work(self, costs: Costs, alone: bool) -> float:
        """Of one step of one chain. `alone` says that no other move comes between two of its steps."""

    @property
    def stride(self) -> int:
        """How many steps come from one pass. Judging the draws in between would save nothing."""
        return 1

    def in_blend(self) -> Self:
        """The move as it should be made where another comes between two of its steps."""
        return self

    def settings(self) -> dict[str, Any]:
        """What a checkpoint must keep of its tuning, as JSON can hold it."""
        return {}

    def arrays(self) -> dict[str, Array]:
        """The rest of its tuning. No other move may use the same names."""
        return {}

    @classmethod
    def restored(cls, model: Model, settings: dict[str, Any], arrays: dict[str, Array]) -> Self:
        """The move that gave these settings and arrays."""
        return cls(**settings)


@dataclass(frozen=True)
class Schedule:
    """The moves of one iteration, in order. Each iteration gives one draw."""

    moves: tuple[Move, ...]

    @property
    def name(self) -> str:
        return self.moves[0].name if len(self.moves) == 1 else "blend"

    @property
    def stride(self) -> int:
        return max(move.stride for move in self.moves)

    def with_sweep(self, sweep: Move) -> "Schedule":
        """These moves and then a Gibbs sweep, unless they end with one."""
        if self.moves[-1].is_sweep:
            return self
        return Schedule((*(move.in_blend() for move in self.moves), sweep))

    def work(self, costs: Costs) -> float:
        return sum(move.work(costs, alone=len(self.moves) == 1) for move in self.moves)

    def iterate(self, chains: Chains) -> None:
        for move in self.moves:
            move.step(chains)


class Offer(NamedTuple):
    schedule: Schedule
    work_per_effective_draw: float
    burn_in: float  # Iterations that its chains need before their draws count.
    starts: Parameters | None = None  # Where they begin if it wins, if not where the pilot's are.
