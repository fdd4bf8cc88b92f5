"""Chains over an unknown K: the telescoping sampler (Fruehwirth-Schnatter, Malsiner-Walli and Gruen 2021)."""

from collections.abc import Callable

import numpy as np

from fastgmm.engines.engine import Engine
from fastgmm.inference.chains import Chains
from fastgmm.kernels.conjugate import propose_precisions
from fastgmm.kernels.layout import COUNT, FAR, LOG_LIKELIHOOD, Array, Parameters, far_count, log_likelihood
from fastgmm.model.model import Model
from fastgmm.model.sizes import Sizes


class OpenChains(Chains):
    """The parameters are padded to the largest K of the moment, so absent components cost nothing."""

    def __init__(
        self, engine: Engine, model: Model, parameters: Parameters, keys: Array, sizes: Sizes
    ) -> None:
        super().__init__(engine, model, parameters, keys)
        self._sizes = sizes
        self._distributions: dict[tuple[int, int], Array] = {}

    def _draw_size(self, filled: int, rows: int, rng: np.random.Generator) -> int:
        if (filled, rows) not in self._distributions:
            chances = self._sizes.given_partition(filled, rows, self.model.concentration)
            self._distributions[filled, rows] = chances.cumsum()
        running = self._distributions[filled, rows]
        return int(self._sizes.values[running.searchsorted((1 - rng.random()) * running[-1])])

    def _resize(self, chain: int, sums: Array, rng: np.random.Generator) -> tuple[Parameters, Array]:
        """Redraw K and the empty components given the partition, as a Metropolis step.

        The proposal is their conditional without the floor, so it is accepted if it respects the floor.
        Empty components go to random places: moves that tell components by their place need that.
        """
        mixture = self.parameters.member(chain)
        rows = self.engine.n_rows - round(float(far_count(sums)))
        sums = sums[: mixture.means.shape[1]]
        filled = np.flatnonzero(sums[:, COUNT])
        size = self._draw_size(len(filled), rows, rng)
        if size == len(filled) == len(sums):
            return mixture, sums
        empty = rng.permutation(size) >= len(filled)
        sources = np.zeros(size, int)
        sources[~empty] = filled
        proposal = self.model.family.select(mixture, sources)
        resized = sums[sources]
        resized[empty] = 0
        if size > len(filled) and not self.model.family.tied_across_components:
            born = proposal.precision_cholesky[0, empty]
            key = self.keys[chain : chain + 1]
            if not propose_precisions(
                proposal.precision_cholesky[0, ~empty], self.model.spread, key, self.clock, born
            ):
                return mixture, sums
            proposal.precision_cholesky[0, empty] = born
        return proposal, resized

    def sweep(self) -> Array:
        drawn = self.engine.draw(self.parameters, self.keys, self.clock)
        rng = self.generator()
        resized = [self._resize(chain, sums, rng) for chain, sums in enumerate(drawn)]
        result = np.zeros((len(drawn), max(len(sums) for _, sums in resized), drawn.shape[2]))
        for chain, (mixture, sums) in enumerate(resized):
            self.engine.resolve(
                self.model.draw(mixture, sums[None], self.keys[chain : chain + 1], self.clock)
            )
            result[chain, : len(sums), COUNT] = sums[:, COUNT]
        result[:, 0, LOG_LIKELIHOOD] = log_likelihood(drawn)
        result[:, 0, FAR] = far_count(drawn)
        self.move_to(Parameters.stack([mixture for mixture, _ in resized]))
        return result

    def move_those_of_size(self, size: int, move: Callable[[Chains], object]) -> None:
        mixtures = [self.parameters.member(chain) for chain in range(len(self.keys))]
        chosen = [chain for chain, mixture in enumerate(mixtures) if mixture.means.shape[1] == size]
        if chosen:
            some = Chains(
                self.engine, self.model, Parameters.stack([mixtures[c] for c in chosen]), self.keys[chosen]
            )
            some.clock = self.clock
            move(some)
            for place, chain in enumerate(chosen):
                mixtures[chain] = some.parameters.take([place])
        self.move_to(Parameters.stack(mixtures))


def chains_for(
    engine: Engine, model: Model, parameters: Parameters, keys: Array, sizes: Sizes, clock: int = 0
) -> Chains:
    arguments = engine, model, parameters, keys
    chains = Chains(*arguments) if sizes.fixed else OpenChains(*arguments, sizes)
    chains.clock = clock
    return chains
