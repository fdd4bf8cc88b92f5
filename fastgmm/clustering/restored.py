"""Draws of principal components' scores, seen in the user's columns."""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from fastgmm.advice import Advice
from fastgmm.core.arrays import Array
from fastgmm.data.projection import Projection
from fastgmm.errors import check_fits_in_memory
from fastgmm.posterior.empirical import Empirical

_BLOCK_CELLS = 1 << 22


class RestoredEmpirical(Empirical):
    """Its summaries take a few columns at a time, since every draw of very many would not fit in memory."""

    def __init__(self, scores: Empirical, projection: Projection) -> None:
        self._scores = scores
        self._centre = np.array(projection.centre)
        self._loadings = projection.loadings

    @property
    def shape(self) -> tuple[int, ...]:
        return *self._scores.shape[:-1], len(self._centre)

    @functools.cached_property
    def draws(self) -> Array:  # type: ignore[override]
        what = f"every draw of the means of {len(self._centre):,} columns"
        check_fits_in_memory(8 * int(np.prod(self.shape)), what, Advice.SUMMARIES)
        return self._restored(self._scores.draws)

    def _restored(self, scores: Array, columns: slice = slice(None)) -> Array:
        values = scores @ self._loadings[:, columns]
        values += self._centre[columns]
        return values

    def _by_blocks(self, summary: Callable[[Empirical], Array]) -> Array:
        step = max(1, _BLOCK_CELLS // self._scores.draws[..., 0].size)
        blocks = (slice(start, start + step) for start in range(0, len(self._centre), step))
        summaries = [summary(Empirical(self._restored(self._scores.draws, block))) for block in blocks]
        return np.concatenate(summaries, axis=-1)

    def mean(self) -> Array:
        return self._restored(self._scores.mean())

    def std(self) -> Array:
        return self._by_blocks(Empirical.std)

    def quantile(self, q: ArrayLike) -> Array:
        return self._by_blocks(lambda block: block.quantile(q))

    def sample(self, n: int, rng: object = None) -> Array:
        return self._restored(self._scores.sample(n, rng))
