"""Finds clusters that follow the samples: where some samples have one, the others have another in its place.

That is what a shift between batches does to one population. A population that some samples merely lack has no
such stand-in.
"""

import numpy as np

from fastgmm.core.arrays import Array

_SELDOM = 0.3  # Of `meetings`. Two samples whose shares are 9 to 1 and 1 to 9 give more.


def meetings(proportions: Array) -> Array:
    """How often each two clusters meet in a sample, over how often they would if either were spread evenly.

    The shares are shaped (cluster, sample).
    """
    relative = (proportions + 1e-300) / (proportions + 1e-300).mean(axis=1, keepdims=True)
    return np.asarray(relative @ relative.T / proportions.shape[1])


def stand_ins(proportions: Array) -> Array:
    """The heaviest cluster that stands in for each, or else itself."""
    weights = proportions.mean(axis=1)
    rivals = np.where(meetings(proportions) < _SELDOM, weights, 0)
    return np.where(rivals.any(axis=1), rivals.argmax(axis=1), np.arange(len(weights)))


def shares_of_own(proportions: Array) -> Array:
    """Of each cluster, in itself and its stand-in together: its Jaccard index, were they one population."""
    weights = proportions.mean(axis=1)
    others = stand_ins(proportions)
    return np.where(others == np.arange(len(others)), 1.0, weights / (weights + weights[others] + 1e-300))
