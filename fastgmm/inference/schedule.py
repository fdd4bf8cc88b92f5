"""What one iteration does, and what it costs."""

from dataclasses import dataclass
from typing import NamedTuple

from fastgmm.inference.chains import Chains
from fastgmm.inference.collapsed import Collapsed
from fastgmm.kernels.layout import Array, Parameters


class Costs(NamedTuple):
    """Work per chain, in multiplications. A clock would make the draws depend on the machine's load."""

    sweep: float
    gradient: float

    @classmethod
    def of(cls, parameters: Parameters, n_rows: int) -> "Costs":
        _, components, features = parameters.means.shape
        terms = 1 + features * (parameters.precision_cholesky.shape[-1] + 3) / 2
        scoring = components * (terms + 8)
        on_parameters = components * terms * (4e3 + 60 * parameters.precision_cholesky.shape[-1])
        # The constants stand for Python.
        return cls(
            sweep=n_rows * (scoring + 4 * terms + 50) + on_parameters + 1e6,
            gradient=n_rows * (2 * scoring + 20) + 3 * on_parameters + 1e7,
        )


@dataclass(frozen=True)
class Schedule:
    gibbs: bool = True
    collapsed: Collapsed | None = None

    @property
    def name(self) -> str:
        return "gibbs" if self.collapsed is None else "blend" if self.gibbs else "collapsed"

    def work(self, costs: Costs) -> float:
        # After a sweep, the collapsed move must first find the gradient where it stands.
        gradients = 0 if self.collapsed is None else self.collapsed.steps + self.gibbs
        return self.gibbs * costs.sweep + gradients * costs.gradient

    def iterate(self, chains: Chains) -> Array:
        """Advance every chain once. Returns sums whose counts go with the new state."""
        if self.collapsed is not None:
            chains.move_those_of_size(len(self.collapsed.coordinates.counts), self.collapsed.move)
        return chains.sweep() if self.gibbs else chains.expected()
