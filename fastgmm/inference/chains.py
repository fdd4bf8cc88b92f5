"""The state of chains that advance in step, so that one pass over the rows serves them all."""

from collections.abc import Callable

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.core.randomness import Randomness
from fastgmm.core.sums import Sums
from fastgmm.likelihood.likelihood import Likelihood
from fastgmm.model.k_prior import KPrior
from fastgmm.model.model import Model


class Chains:
    """The whole state is the parameters, the keys and the clock. No row's label is ever stored.

    `k_prior` is None where K is fixed. Otherwise each chain has a K of its own, and the parameters are padded
    to the largest of the moment.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        model: Model,
        parameters: Parameters,
        keys: Array,
        k_prior: KPrior | None = None,
        clock: int = 0,
    ) -> None:
        self.likelihood = likelihood
        self.model = model
        self.parameters = parameters
        self.keys = keys
        self.k_prior = None if k_prior is None or k_prior.fixed else k_prior
        self.clock = clock  # Counts moves, so that no two share their random numbers.
        self._counted: Sums | None = None
        self._expected: Sums | None = None
        self._expected_dtype = likelihood.dtype

    @property
    def randomness(self) -> Randomness:
        """For the kernels of the next move."""
        return Randomness(self.keys, self.clock)

    def generator(self, clock: int | None = None) -> np.random.Generator:
        """For the Python of the next move, or of the one that began at `clock`."""
        return np.random.default_rng([int(self.keys[0]), self.clock if clock is None else clock])

    def move_to(
        self,
        parameters: Parameters,
        *,
        counted: Sums | None = None,
        expected: Sums | None = None,
        ticks: int = 1,
    ) -> None:
        """End a move. Give any sums that it expected at the parameters, or else others with their counts."""
        self.parameters = parameters
        self.clock += ticks
        self._counted = counted
        self._expected = expected
        self._expected_dtype = self.likelihood.dtype

    def expected(self) -> Sums:
        """The sums of an expect pass at the current state. It is made only if the last move had none."""
        if self._expected is None or self._expected_dtype != self.likelihood.dtype:
            self._expected = self.likelihood.expect(self.parameters)
            self._expected_dtype = self.likelihood.dtype
        return self._expected

    def latest_sums(self) -> Sums:
        """Sums whose counts go with the current state, for the trace."""
        return self.expected() if self._counted is None else self._counted

    def move_those_of_size(self, size: int, move: Callable[["Chains"], object]) -> None:
        """Make a move that suits only mixtures of this many components."""
        chosen = np.flatnonzero(self.parameters.sizes == size)
        if self.k_prior is None or len(chosen) == len(self.keys):
            move(self)
            return
        mixtures = [self.parameters.member(chain) for chain in range(len(self.keys))]
        if len(chosen):
            batch = self.parameters.of_size(size)
            some = Chains(self.likelihood, self.model, batch, self.keys[chosen], clock=self.clock)
            move(some)
            for place, chain in enumerate(chosen):
                mixtures[chain] = some.parameters.take([place])
        self.move_to(Parameters.stack(mixtures))
