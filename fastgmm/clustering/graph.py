"""The graph that links each row to its nearest neighbours, and its communities."""

from typing import TypeAlias

import numpy as np
from scipy import sparse

from fastgmm.clustering.kernels.graph import find_nearest, move_nodes
from fastgmm.clustering.labels import indicators, renumbered
from fastgmm.core.arrays import Array
from fastgmm.kernels.tiles import CACHE_LINE, TILE, aligned_zeros, tile_count

# Fewer would leave one cloud in pieces, and more would bridge small clusters.
_NEIGHBOURS = 10
_ROWS_PER_NEIGHBOUR = 8  # On few rows there are fewer, but no fewer than two.
# Modularity's own resolution is 1. Communities must be finer than clusters, since they are only ever joined.
_RESOLUTION = 1.5

Graph: TypeAlias = sparse.csr_array


def nearest_rows(values: Array, count: int) -> Array:
    """The places of each row's nearest others, nearest first. The values are feature-major."""
    features, rows = values.shape
    # One more line of cache keeps the features in different cache sets.
    padded = aligned_zeros((features, tile_count(rows) * TILE + CACHE_LINE // 4), np.float32)
    padded[:, :rows] = values - np.median(values, axis=1, keepdims=True)
    nearest = np.zeros((rows, count), np.int64)
    find_nearest(padded, np.zeros(TILE, np.float32), nearest, np.full((rows, count), np.inf, np.float32))
    return nearest


def neighbour_graph(values: Array) -> Graph:
    """It is symmetric: two rows have a link for each that counts the other among its nearest."""
    rows = values.shape[1]
    count = min(int(np.clip(rows // _ROWS_PER_NEIGHBOUR, 2, _NEIGHBOURS)), rows - 1)
    if not count:
        return Graph((rows, rows))
    starts = count * np.arange(rows + 1)
    outward = Graph((np.ones(rows * count), nearest_rows(values, count).ravel(), starts), (rows, rows))
    return outward + outward.T


def links_between(graph: Graph, labels: Array) -> Graph:
    """The graph whose nodes are the groups that `labels` give."""
    members = indicators(labels)
    return Graph(members.T @ (graph @ members))


def share_cut(graph: Graph, labels: Array) -> float:
    """The share of the links that join rows with different labels."""
    links = links_between(graph, labels)
    return 1 - links.trace() / max(links.sum(), 1)


def _louvain(graph: Graph, resolution: float, rng: np.random.Generator) -> Array:
    """Move nodes, merge each community into one node, and repeat (Blondel et al. 2008)."""
    labels = np.arange(graph.shape[0])
    while graph.nnz:
        nodes = graph.shape[0]
        moved = np.arange(nodes)
        edges = (graph.indptr.astype(np.int64), graph.indices.astype(np.int64), graph.data)
        move_nodes(*edges, graph.sum(axis=1), resolution, rng.permutation(nodes), moved)
        moved = renumbered(moved)
        if moved.max() + 1 == nodes:
            break
        labels = moved[labels]
        graph = links_between(graph, moved)
    return labels


def communities(graph: Graph, fewest: int, rng: np.random.Generator) -> Array:
    """Each row's community. There are `fewest` or more, unless there are fewer rows."""
    resolution = _RESOLUTION
    while True:
        labels = _louvain(graph, resolution, rng)
        if labels.max() + 1 >= min(fewest, len(labels)):
            return labels
        resolution *= _RESOLUTION
