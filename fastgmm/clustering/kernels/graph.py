"""The two loops that a graph of neighbours needs: finding them, and moving rows between communities."""

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.kernels.jit import helper, keep_loops_rolled, kernel
from fastgmm.kernels.vector import any_less, fill, fma, item, lanes, load, store

_MOST_ROUNDS = 20
_SETTLED_SHARE = 0.002  # Of the nodes. Once no more move in a round, merging communities gains more.


@helper
def _insert(place: int, square: float, places: Array, squares: Array) -> None:
    """Into a list that is in order of distance. Its last entry drops out."""
    slot = len(places) - 1
    while slot > 0 and squares[slot - 1] > square:
        squares[slot] = squares[slot - 1]
        places[slot] = places[slot - 1]
        slot -= 1
    squares[slot] = square
    places[slot] = place


@kernel
def find_nearest(values: Array, spare: Array, nearest: Array, squares: Array) -> None:
    """Fill `nearest[row]` with the other rows that are nearest, and `squares[row]` with their distances.

    `values` are feature-major, and padded to whole vectors. `squares` begin infinite. `spare` holds a vector.
    """
    keep_loops_rolled()
    rows, count = nearest.shape
    for row in range(rows):
        for block in range((rows + lanes(values) - 1) // lanes(values)):
            start = block * lanes(values)
            total = fill(values, 0.0)
            for feature in range(len(values)):
                gap = load(values, (feature, start)) - item(values, (feature, row))
                total = fma(gap, gap, total)
            if not any_less(total, item(squares, (row, count - 1))):
                continue
            store(spare, 0, total)
            for lane in range(min(lanes(values), rows - start)):
                if spare[lane] < squares[row, count - 1] and start + lane != row:
                    _insert(start + lane, spare[lane], nearest[row], squares[row])


@kernel
def move_nodes(
    starts: Array, others: Array, links: Array, degrees: Array, resolution: float, order: Array, labels: Array
) -> None:
    """Move each node, in this order, to the neighbouring community where it adds most modularity.

    The graph is in compressed rows. Each node begins in the community of its own number.
    """
    totals = degrees.copy()  # Of each community's degrees.
    price = resolution / degrees.sum()
    links_to = np.zeros(len(labels))  # From one node to each community.
    for _ in range(_MOST_ROUNDS):
        moved = 0
        for node in order:
            for edge in range(starts[node], starts[node + 1]):
                if others[edge] != node:
                    links_to[labels[others[edge]]] += links[edge]
            own = labels[node]
            totals[own] -= degrees[node]
            best_gain = links_to[own] - price * degrees[node] * totals[own]
            best = own
            for edge in range(starts[node], starts[node + 1]):
                label = labels[others[edge]]
                gain = links_to[label] - price * degrees[node] * totals[label]
                if links_to[label] > 0 and gain > best_gain:
                    best_gain = gain
                    best = label
                links_to[label] = 0
            labels[node] = best
            totals[best] += degrees[node]
            moved += best != own
        if moved <= _SETTLED_SHARE * len(labels):
            break
