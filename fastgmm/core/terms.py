"""What the likelihood has beyond a Gaussian mixture."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from fastgmm.core.arrays import Array


class Pool(NamedTuple):
    """Room for a radial function's random numbers, which it may carry from one tile to the next."""

    stream: Array
    uniforms: Array  # Two lines.
    draws: Array  # Twice a tile's worth.
    held: Array  # One number: how many of the draws are unused. It is 0 as a stripe begins.


class Radial(Protocol):
    """A NamedTuple of numbers, whose methods Numba can compile. `observed` counts a row's observed cells.

    A vector takes + - * / with numbers or vectors, and the functions of `kernels.vector` and
    `kernels.elementary`.
    """

    def log_normaliser(self, observed: int) -> float:
        """The log of this density's constant, over that of the Gaussian with the same matrix."""

    def log_profile(self, distance: Any, observed: int) -> Any:
        """The rest of the log density, for a vector of squared distances. A Gaussian's is -distance / 2."""

    def mean_scale(self, distance: Any, observed: int) -> Any:
        """The mean of a row's scale given its squared distance, for a vector of them."""

    def draw_scale(self, distance: float, observed: int, row_counts: float, stream: Array) -> float:
        """The sum of the scales of so many repeats of a row, drawn with `kernels.random`."""

    def draw_tile_scales(self, line: Array, observed: int, pool: Pool) -> None:
        """Replace each of a tile's squared distances by a draw of its row's scale."""


class Terms(NamedTuple):
    """What the likelihood has beyond a Gaussian mixture, in standardised units and in kernels' order."""

    # The features that have piles. A cell on a pile has a spread: the variance of what it stands for.
    piled: Array = np.empty(0, np.int64)
    # Each feature's rounding step, which may be 0. Empty if no value repeats.
    steps: Array = np.empty(0)
    # The background's log weight, then its log density in each feature. Empty if there is none.
    background: Array = np.empty(0)
    radial: Radial | None = None

    @property
    def has_background(self) -> bool:
        return len(self.background) > 0

    @property
    def background_score(self) -> float:
        """The background's log weight plus its log density, at a complete row."""
        return float(self.background.sum()) if self.has_background else -np.inf


PLAIN_TERMS = Terms()
