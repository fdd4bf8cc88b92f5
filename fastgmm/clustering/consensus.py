"""One labelling from many: k-means on the rows' labels, in which rows are near if they often share one."""

import numpy as np
from scipy import sparse

from fastgmm.clustering.labels import indicators, n_groups
from fastgmm.core.arrays import Array

_STARTS = 3  # The labellings that fit the others best.
_MOST_STEPS = 10


def _affinities(votes: sparse.csr_array, labels: Array) -> Array:
    """Of each row to each group: less half its squared distance from the centre, up to a constant."""
    centres = (votes.T @ indicators(labels)).toarray() / np.bincount(labels)
    return votes @ centres - np.square(centres).sum(axis=0) / 2


def _fit(votes: sparse.csr_array, labels: Array) -> float:
    shared = (votes.T @ indicators(labels)).toarray()
    return float((np.square(shared) / np.bincount(labels)).sum())


def _settled(votes: sparse.csr_array, labels: Array) -> Array:
    """Lloyd's steps, which stop before any group empties."""
    for _ in range(_MOST_STEPS):
        moved = _affinities(votes, labels).argmax(axis=1)
        if np.array_equal(moved, labels) or len(np.unique(moved)) < n_groups(labels):
            break
        labels = moved
    return labels


def consensus(labellings: list[Array]) -> Array:
    """It has as many groups as the one that has most."""
    votes = sparse.hstack([indicators(labels) for labels in labellings], format="csr")
    most = max(map(n_groups, labellings))
    starts = [labels for labels in labellings if n_groups(labels) == most]
    starts.sort(key=lambda labels: -_fit(votes, labels))
    return max((_settled(votes, labels) for labels in starts[:_STARTS]), key=lambda each: _fit(votes, each))
