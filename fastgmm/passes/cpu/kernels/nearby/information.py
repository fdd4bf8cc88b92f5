"""The information pass over complete rows: what is lost by not knowing their labels (Louis 1982).

It is the covariance of each row's statistics (see `passes.neighbourhood`) under its shares, summed over
rows. For a row with shares r, each pair of components adds r[k] r[l] times the outer product of the
difference between their statistics. Few pairs matter to any one row, so rows are gathered by pair.
"""

from typing import NamedTuple

from numpy import int32

from fastgmm.core.arrays import Array
from fastgmm.kernels.elementary import LOG2E
from fastgmm.kernels.jit import helper, kernel
from fastgmm.kernels.scratch import zeros
from fastgmm.kernels.squares import add_outer_products, transpose_tile
from fastgmm.kernels.tiles import PITCH, TILE
from fastgmm.kernels.vector import NARROW, item, load_narrow, store, whole_vectors
from fastgmm.passes.cpu.kernels.nearby.centre import Centre, score_at_centre, write_statistics
from fastgmm.passes.cpu.kernels.tiled import assignment
from fastgmm.passes.cpu.kernels.tiled.assignment import CUTOFF
from fastgmm.passes.cpu.kernels.tiled.background import admit_background
from fastgmm.passes.cpu.kernels.tiled.scoring import BACKGROUND_MASS, LINES, LIVE, MASS

_GATHERED_TILES = 16  # Enough for most pairs to have many rows, and few enough to stay in cache.
_GATHERED_ROWS = 32  # Of one pair, before their products are taken.
# Lighter terms are many, and matter only together. Each time that their weights add up to this, the row at
# hand stands for them all.
LEAST_WEIGHT = 2e-3
_LEAST_SHARE = 1e-7  # A smaller one adds nothing that matters.


class Scratch(NamedTuple):
    scores: Array
    lines: Array  # See `scoring`.
    rows: Array  # The gathered tiles, in row-major order.
    shares: Array  # (K, rows)
    own_weights: Array  # (K, rows): of each component's statistics with themselves.
    members: Array  # The rows that have a share in one component.
    white: Array
    statistics: Array  # (row, statistic): about one component, weighted, and then about another.
    carried: Array  # (K, K): the weight that no row stands for yet.


@helper
def _gather_tile(
    tile: Array, live: int, centre: Centre, background_score: float, first: int, scratch: Scratch
) -> None:
    """Put a tile's rows and shares in the scratch, from row `first` on."""
    scores = scratch.scores
    lines = scratch.lines
    for row in range(TILE):
        lines[LIVE, row] = 1.0 if row < live else 0.0
    score_at_centre(tile, centre, scores, lines)
    admit_background(background_score * LOG2E, CUTOFF, lines)
    assignment.exponentiate(scores, lines, CUTOFF, False)
    assignment.responsibilities(scores, lines)
    transpose_tile(tile, scratch.rows[first:])
    for k in range(len(scores)):
        shares = scratch.shares[k, first:]
        own_weights = scratch.own_weights[k, first:]
        for row in range(TILE):
            shares[row] = scores[k, row]
            # The background is a partner with no statistics.
            own_weights[row] = scores[k, row] * lines[BACKGROUND_MASS, row] / lines[MASS, row]


@helper
def _add_products(statistics: Array, count: int, symmetric: bool, out: Array, block: int) -> None:
    parts = out.shape[1] // NARROW
    for down in range(parts):
        for across in range(down + 1 if symmetric else parts):
            add_outer_products(
                statistics[0], statistics[1], count, out, (block, down * NARROW, across * NARROW)
            )


@helper
def _add_pair(centre: Centre, k: int, other: int, n_members: int, scratch: Scratch, out: Array) -> None:
    """Add to the block of two components. For k with itself, call it after all of k's other pairs."""
    features = len(scratch.lines) - LINES
    left = scratch.statistics[0]
    right = scratch.statistics[1]
    block = other * (other + 1) // 2 + k
    carried = scratch.carried[k, other]
    count = 0
    for n in range(n_members):
        row = item(scratch.members, n)
        if other == k:
            weight = float(item(scratch.own_weights, (k, row)))
        else:
            weight = float(item(scratch.shares, (k, row))) * item(scratch.shares, (other, row))
        if weight < LEAST_WEIGHT:
            carried += weight
            if carried < LEAST_WEIGHT:
                continue
            carried -= LEAST_WEIGHT
            weight = LEAST_WEIGHT
        if other != k:
            scratch.own_weights[k, row] += weight
            scratch.own_weights[other, row] += weight
        write_statistics(centre, other, scratch.rows, row, features, scratch.white, left, count)
        write_statistics(centre, k, scratch.rows, row, features, scratch.white, right, count)
        for part in range(out.shape[1] // NARROW):
            at = (count, part * NARROW)
            store(left, at, load_narrow(left, at) * weight)
        count += 1
        if count == _GATHERED_ROWS:
            _add_products(scratch.statistics, count, other == k, out, block)
            count = 0
    if count:
        _add_products(scratch.statistics, count, other == k, out, block)
    scratch.carried[k, other] = carried


@kernel
def inform_stripes(
    tiles: Array,
    n_rows: int,
    stripe_tiles: int,
    centre: Centre,
    background_score: float,
    out: Array,
    start: int,
    stop: int,
) -> None:
    """Fill the zeroed `out[stripe]`, for the stripes from `start` to `stop`.

    It has a square block for each pair of components, in the order of a lower triangle. A block is the
    weighted sum of one's statistics times the other's. Of a component with itself, only its lower triangle
    is.
    """
    components = len(centre.constants)
    features = tiles.shape[1] - centre.charges.shape[1]
    room = min(len(tiles), _GATHERED_TILES) * TILE
    scratch = Scratch(
        scores=zeros((components, PITCH), tiles),
        lines=zeros((LINES + features, PITCH), tiles),
        rows=zeros((room, whole_vectors(tiles.shape[1])), out),
        shares=zeros((components, room + NARROW), tiles),
        own_weights=zeros((components, room + NARROW), out),
        members=zeros((room + 1,), int32(0)),
        white=zeros((whole_vectors(features),), out),
        statistics=zeros((2, _GATHERED_ROWS, out.shape[2] + NARROW), out),
        carried=zeros((components, components), out),
    )
    for stripe in range(start, stop):
        for k in range(components):
            for other in range(components):
                scratch.carried[k, other] = LEAST_WEIGHT / 2
        end = min(len(tiles), (stripe + 1) * stripe_tiles)
        for first in range(stripe * stripe_tiles, end, _GATHERED_TILES):
            gathered = min(_GATHERED_TILES, end - first)
            for n in range(gathered):
                live = n_rows - (first + n) * TILE
                _gather_tile(tiles[first + n], live, centre, background_score, n * TILE, scratch)
            for k in range(components):
                n_members = 0
                for row in range(gathered * TILE):
                    scratch.members[n_members] = row
                    n_members += 1 if item(scratch.shares, (k, row)) > _LEAST_SHARE else 0
                for other in range(components - 1, k - 1, -1):
                    _add_pair(centre, k, other, n_members, scratch, out[stripe])
