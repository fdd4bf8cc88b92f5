"""A distribution given by its draws."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastgmm.errors import check_count
from fastgmm.kernels.layout import Array
from fastgmm.model.mixture import as_generator


class Empirical:
    """Draws shaped (chain, draw, ...). Summaries pool the chains."""

    def __init__(self, draws: ArrayLike) -> None:
        self.draws = np.asarray(draws)
        if self.draws.ndim < 2 or 0 in self.draws.shape[:2]:
            raise ValueError(f"draws must have shape (chain, draw, ...), not {self.draws.shape}")

    def mean(self) -> Array:
        # Averaging differences keeps the digits of values that lie far from zero.
        first = self.draws[0, 0].astype(np.float64)
        return first + np.mean([(chain - first).mean(axis=0) for chain in self.draws], axis=0)

    def std(self) -> Array:
        mean = self.mean()
        return np.sqrt(np.mean([np.square(chain - mean).mean(axis=0) for chain in self.draws], axis=0))

    def quantile(self, q: ArrayLike) -> Array:
        return np.quantile(self.draws, np.asarray(q, np.float64), axis=(0, 1))

    def interval(self, prob: float = 0.9) -> Array:
        """The lower and upper ends of the central interval, stacked on the first axis."""
        if not 0 < prob <= 1:
            raise ValueError(f"prob must be above 0 and at most 1, not {prob!r}")
        return self.quantile([(1 - prob) / 2, (1 + prob) / 2])

    def sample(self, n: int, rng: Any = None) -> Array:
        """n draws, picked with replacement."""
        picks = as_generator(rng).integers(self.draws.shape[:2], size=(check_count("n", n, 0), 2))
        return self.draws[picks[:, 0], picks[:, 1]]

    def running_mean(self) -> Array:
        """Each chain's mean up to each draw, shaped like `draws`."""
        seen = np.arange(1, self.draws.shape[1] + 1).reshape(-1, *[1] * (self.draws.ndim - 2))
        return np.cumsum(self.draws, axis=1, dtype=np.float64) / seen

    def __repr__(self) -> str:
        chains, draws, *shape = self.draws.shape
        return f"<Empirical of shape {tuple(shape)}: {chains} chains x {draws} draws>"
