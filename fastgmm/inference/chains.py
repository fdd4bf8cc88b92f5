"""Chains that advance in step, so that one pass serves them all."""

from collections.abc import Callable

import numpy as np

from fastgmm.engines.engine import Engine
from fastgmm.kernels.layout import COUNT, Array, Parameters
from fastgmm.model.model import Model


class Chains:
    """The whole state is the parameters, the keys and the clock: assignments are never stored."""

    def __init__(self, engine: Engine, model: Model, parameters: Parameters, keys: Array) -> None:
        self.engine = engine
        self.model = model
        self.parameters = parameters
        self.keys = keys
        self.clock = 0  # Counts moves, so that no two share their random numbers.
        self._expected: tuple[str, Array] | None = None

    def sweep(self) -> Array:
        """One Gibbs sweep. Returns the sums of the assignments that it drew."""
        sums = self.engine.draw(self.parameters, self.keys, self.clock)
        self._draw_parameters(sums)
        return sums

    def _draw_parameters(self, sums: Array) -> None:
        self.engine.resolve(self.model.draw(self.parameters, sums, self.keys, self.clock))
        self.clock += 1
        self._expected = None

    def disperse(self) -> None:
        """Scatter chains that sit at a mode, by drawing as if from a quarter of the rows."""
        sums = self.expected()
        counts = sums[..., COUNT]
        plenty = 20 * self.parameters.means.shape[2]
        self._draw_parameters(sums * np.clip(plenty / counts[counts >= 0.5].min(initial=np.inf), 0.25, 1))

    def expected(self) -> Array:
        """Sums under the responsibilities of the current state."""
        if self._expected is None or self._expected[0] != self.engine.dtype:
            self._expected = self.engine.dtype, self.engine.expect(self.parameters)
        return self._expected[1]

    def move_to(self, parameters: Parameters, expected: Array | None = None) -> None:
        self.parameters = parameters
        self.clock += 1
        self._expected = None if expected is None else (self.engine.dtype, expected)

    def move_those_of_size(self, size: int, move: Callable[["Chains"], object]) -> None:
        """Make a move that is made for mixtures of this many components."""
        move(self)

    def generator(self) -> np.random.Generator:
        """Random numbers for the next move."""
        return np.random.default_rng([int(self.keys[0]), self.clock])
