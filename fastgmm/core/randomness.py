"""What fixes the random numbers of a move. `kernels.random` makes them."""

from typing import NamedTuple

import numpy as np

from fastgmm.core.arrays import Array

FOR_TILES, FOR_PARAMETERS, FOR_IRREGULAR, FOR_BIRTHS, FOR_SCALES = range(5)
STREAM_WORDS = 4  # A stream is a key, an index, a clock and a purpose. Each draw moves its index on.


class Randomness(NamedTuple):
    """Fixes every random number of one move. See `kernels.random`."""

    keys: Array  # One for each chain.
    clock: int  # How many moves came before.

    def of_chain(self, chain: int) -> "Randomness":
        return Randomness(self.keys[chain : chain + 1], self.clock)

    def streams(self, purpose: int) -> Array:
        """A stream for each chain, at its first number. Kernels move it on as they draw."""
        streams = np.zeros((len(self.keys), STREAM_WORDS), np.uint64)
        streams[:, 0] = self.keys
        streams[:, 2] = self.clock
        streams[:, 3] = purpose
        return streams


def generators(rng: np.random.Generator, count: int) -> list[np.random.Generator]:
    """One for each of so many tasks. The user's generator may be of a kind that cannot spawn others."""
    return list(map(np.random.default_rng, rng.integers(2**63, size=count)))
