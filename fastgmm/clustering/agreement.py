"""The clusters that agree best with many labellings, by the adjusted Rand index (Fritsch and Ickstadt 2009).

A cloud that the labellings each divide somewhere else stays whole. A division that they share stands.
"""

import numpy as np

from fastgmm.clustering.consensus import consensus
from fastgmm.clustering.labels import crossed, group_of_each, n_groups, renumbered
from fastgmm.core.arrays import Array

_MOST_ROUNDS = 10


def _gains(cells: Array, labellings: list[Array], start: Array) -> Array:
    """What the index gains, to first order about `start`, if two cells of rows share a cluster."""
    shares = np.bincount(cells) / len(cells)
    pairs = np.outer(shares, shares)
    votes = np.hstack([crossed(cells, labels) for labels in labellings]) / len(cells)
    together = np.einsum("ik,jk->ij", votes, votes) / len(labellings)
    is_shared = start[:, None] == start
    ours, theirs = pairs[is_shared].sum(), together.sum()
    index = (together[is_shared].sum() - ours * theirs) / max((ours + theirs) / 2 - ours * theirs, 1e-12)
    gains = together - (theirs + index * (0.5 - theirs)) * pairs
    np.fill_diagonal(gains, 0)
    return gains


def _joined(gains: Array, n_clusters: int | None) -> Array:
    """The pair that gains most joins, until so many are left; or else until none would gain."""
    gains = gains.copy()
    np.fill_diagonal(gains, -np.inf)
    groups = np.arange(len(gains))
    for _ in range(len(gains) - (n_clusters or 1)):
        first, second = np.unravel_index(gains.argmax(), gains.shape)
        if n_clusters is None and gains[first, second] < 0:
            break
        groups[groups == second] = first
        gains[first] = gains[:, first] = gains[first] + gains[second]
        gains[second] = gains[:, second] = -np.inf
    return renumbered(groups)


def _settled(gains: Array, groups: Array, is_core: Array, keeps_number: bool) -> Array:
    """Each cell moves to the group that suits it best. If `keeps_number`, a group's last core stays."""
    groups = groups.copy()
    for _ in range(_MOST_ROUNDS):
        before = groups.copy()
        for cell in range(len(groups)):
            cores = np.bincount(groups[is_core], minlength=n_groups(groups))
            if not (keeps_number and is_core[cell] and cores[groups[cell]] == 1):
                groups[cell] = np.where(cores > 0, np.bincount(groups, gains[cell]), -np.inf).argmax()
        if np.array_equal(groups, before):
            break
    return renumbered(groups)


def best_agreeing(labellings: list[Array], pieces: Array, n_clusters: int | None = None) -> Array:
    """Each row's cluster. `pieces` are finer groups of the rows, of which each cluster gets one or more.

    The labellings' consensus places the borders: it cuts each piece into a core and some slivers.
    """
    typical = consensus(labellings)
    cells = renumbered(typical * n_groups(pieces) + pieces)
    start = group_of_each(cells, typical)
    sizes = crossed(pieces, cells)
    is_core = np.isin(range(len(start)), [*sizes.argmax(axis=1), *crossed(typical, cells).argmax(axis=1)])

    gains = _gains(cells, labellings, start)
    cores = _joined(gains[is_core][:, is_core], n_clusters)
    joined = (gains[:, is_core] @ np.eye(n_groups(cores))[cores]).argmax(axis=1)
    joined[is_core] = cores
    starts = [joined, start] if n_clusters in (None, n_groups(start)) else [joined]
    found = [_settled(gains, groups, is_core, n_clusters is not None) for groups in starts]
    return max(found, key=lambda groups: gains[groups[:, None] == groups].sum())[cells]
