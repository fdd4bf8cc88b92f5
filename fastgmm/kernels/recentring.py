"""Restates sums about other means, without the rows."""

from fastgmm.core.arrays import Array
from fastgmm.core.sums import FIRST, SCALE, Sums
from fastgmm.kernels.jit import helper, kernel


@helper
def recentre(sums: Array, shift: Array, width: int) -> None:
    """Restate one component's moments about a centre moved by `shift`."""
    features = len(shift)
    for i in range(features):
        for column in range(i % width + 1):
            j = i - i % width + column
            moved = shift[i] * (sums[SCALE] * shift[j] - sums[FIRST + j]) - shift[j] * sums[FIRST + i]
            sums[FIRST + features + i * width + column] += moved
    for i in range(features):
        sums[FIRST + i] -= sums[SCALE] * shift[i]


@kernel
def recentre_all(sums: Array, shifts: Array, width: int) -> None:
    """`recentre` every component of a batch."""
    for n in range(len(sums)):
        for k in range(sums.shape[1]):
            recentre(sums[n, k], shifts[n, k], width)


def moved(sums: Sums, shifts: Array) -> Sums:
    """One mixture's sums, restated about its means plus each of `shifts`, shaped (batch, K, D)."""
    copies = sums[[0] * len(shifts)]
    recentre_all(copies.packed, shifts, sums.lower_second.shape[-1])
    return copies
