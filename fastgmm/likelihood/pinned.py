"""Rows that keep the memberships which they have under one mixture, whatever the draw.

They enter the posterior as labelled rows do, through sums that never change (Kunkel and Peruggia 2020).
"""

from dataclasses import dataclass

import numpy as np

from fastgmm.core.arrays import Array, diagonals
from fastgmm.core.parameters import Parameters
from fastgmm.core.sums import Sums
from fastgmm.core.terms import Terms
from fastgmm.kernels.recentring import moved
from fastgmm.kernels.rounding import grid_masses

_NAMES = ("free_counts", "pinned_means", "pinned_sums", "pinned_level_counts")


def _labelled_log_likelihood(parameters: Parameters, sums: Sums, terms: Terms) -> Array:
    """Of rows and their labels, up to a constant. The sums are about these parameters' means."""
    cholesky = parameters.each_cholesky()
    log_heights = parameters.log_weights + np.log(diagonals(cholesky)).sum(axis=(2, 3))
    squares = ((cholesky @ sums.second) * cholesky).sum(axis=(2, 3, 4))
    by_component = np.where(sums.counts > 0, sums.counts * log_heights, 0) - squares / 2
    if len(terms.steps):
        log_masses, _ = grid_masses(parameters.precision_cholesky, terms.steps)
        by_component -= (sums.observed * log_masses).sum(axis=2)
    if parameters.tilts is not None:
        by_component += (sums.level_counts * parameters.tilts).sum(axis=2)
    return by_component.sum(axis=1)


@dataclass(frozen=True)
class Pinned:
    free_counts: Array  # For each row of the table, how many of its copies are not pinned.
    means: Array  # (1, K, D)
    sums: Sums  # About those. Their log likelihood is the constant that `_labelled_log_likelihood` lacks.

    @classmethod
    def at(cls, centre: Parameters, sums: Sums, terms: Terms, free_counts: Array) -> "Pinned":
        """From the rows' sums in an expect pass. At the centre, they keep the log likelihood of that."""
        sums = sums[[0]]
        sums.set_totals(sums.log_likelihood - _labelled_log_likelihood(centre, sums, terms), sums.outliers)
        return cls(free_counts.astype(np.min_scalar_type(int(free_counts.max()))), centre.means.copy(), sums)

    def sums_under(self, parameters: Parameters, terms: Terms) -> Sums:
        """As a pass over the rows would return them."""
        sums = moved(self.sums, parameters.means - self.means)
        sums.set_totals(
            sums.log_likelihood + _labelled_log_likelihood(parameters, sums, terms), sums.outliers
        )
        return sums

    def arrays(self) -> dict[str, Array]:
        """As a checkpoint keeps them."""
        return dict(zip(_NAMES, (self.free_counts, self.means, *self.sums.state), strict=False))

    @classmethod
    def of_arrays(cls, arrays: dict[str, Array]) -> "Pinned | None":
        if _NAMES[0] not in arrays:
            return None
        free_counts, means, packed, *level_counts = (arrays[name] for name in _NAMES if name in arrays)
        return cls(free_counts, means, Sums(packed, means.shape[2], *level_counts))
