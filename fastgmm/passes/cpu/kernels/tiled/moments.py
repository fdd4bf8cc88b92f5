"""The stage that sums: adds a tile's rows to the sufficient statistics of their components."""

import math
from typing import Any

from numpy import int32, uint64

from fastgmm.core.arrays import Array
from fastgmm.core.sums import COUNT, FIRST, SCALE
from fastgmm.kernels.jit import helper, inlined, keep_loops_rolled
from fastgmm.kernels.squares import (
    SIDE,
    add_outer_products,
    fold_square,
    fold_triangle,
    totals,
    transpose_tile,
)
from fastgmm.kernels.tiles import TILE
from fastgmm.kernels.vector import (
    NARROW,
    any_less,
    fill,
    fma,
    fold,
    item,
    lanes,
    load,
    load_line,
    load_narrow,
    store,
    widen,
)
from fastgmm.passes.cpu.kernels.tiled.scoring import LABEL, ROW_SCALE

# Where, in a component's members, `add_labelled` leaves how many rows the tile gave it.
LATEST_COUNT = TILE + 1


@helper
def add_shared(tile: Array, shares: Array, centres: Array, width: int, folded: Array, compact: Array) -> None:
    """Add every row to every component, by its share. Lanes are rows.

    `compact[k]` holds the sum of the shares, then each feature's first moment and its line of the second.
    """
    keep_loops_rolled()
    features = tile.shape[0]
    for k in range(shares.shape[0]):
        count = fold(load_line(shares, (k, 0)))
        if not any_less(0.0 - count, 0.0):  # No row has a share in it.
            continue
        store(folded, (0, 0), count)
        if width == 1:
            for i in range(features):
                first = second = fill(tile, 0.0)
                for vector in range(TILE // lanes(tile)):
                    row = vector * lanes(tile)
                    offset = load(tile, (i, row)) - item(centres, (k, i))
                    weighted = offset * load(shares, (k, row))
                    first += weighted
                    second = fma(weighted, offset, second)
                store(folded, (2 * i + 1, 0), fold(first))
                store(folded, (2 * i + 2, 0), fold(second))
        else:
            for down in range((features + SIDE - 1) // SIDE):
                for across in range(down):
                    fold_square(tile, shares, centres, folded, (k, down * SIDE, across * SIDE))
                fold_triangle(tile, shares, centres, folded, (k, down * SIDE, down * SIDE))
        for part in range(compact.shape[1] // NARROW):
            j = part * NARROW
            store(compact, (k, j), load_narrow(compact, (k, j)) + totals(folded, j))


@helper
def drain_shared(features: int, width: int, compact: Array, sums: Array) -> None:
    """Move what `add_shared` gathered into `sums`, and clear it for the next stripe."""
    for k in range(len(compact)):
        sums[k, SCALE] = compact[k, 0]
        place = 1
        for i in range(features):
            sums[k, FIRST + i] = compact[k, place]
            for j in range(i + 1 if width > 1 else 1):
                place += 1
                sums[k, FIRST + features + i * width + j] = compact[k, place]
            place += 1
        for place in range(compact.shape[1]):
            compact[k, place] = 0.0


@inlined
def _row_scale(radial: Any, lines: Array, row: int) -> float:
    """A Gaussian's rows each have a scale of 1."""
    if radial is None:
        return 1.0
    return float(item(lines, (ROW_SCALE, row)))


@helper
def add_labelled(
    tile: Array,
    n_rows: int,
    lines: Array,
    radial: Any,
    centres: Array,
    members: Array,
    rows: Array,
    offsets: Array,
    padded: Array,
    sums: Array,
) -> None:
    """Add each row to its own component, in float64. Lanes are features.

    `padded[k]` holds the lines of the second moment and then the first, in whole vectors. Rows
    are grouped first, so that a component's sums stay in registers; `members[k, TILE]` counts them.
    Under a `radial` function, each row counts by its scale.
    """
    keep_loops_rolled()
    parts = rows.shape[1] // NARROW
    last = padded.shape[1] - 1  # The line of the first moment.
    diagonal = last == 1  # The second moment then takes one line.
    transpose_tile(tile, rows)
    for row in range(n_rows):
        label = uint64(int32(lines[LABEL, row]))
        count = members[label, TILE]
        members[label, TILE] = count + 1
        members[label, uint64(count)] = row
    members[len(sums), TILE] = 0  # The background's rows add to no sums.
    for k in range(len(sums)):
        count = members[k, TILE]
        members[k, LATEST_COUNT] = count
        if count == 0:
            continue
        members[k, TILE] = 0
        for part in range(parts):
            j = part * NARROW
            centre = load_narrow(centres, (k, j))
            first = load_narrow(padded, (k, last, j))
            # A loop for each case, since a test inside one would cost a tenth of it.
            if diagonal:
                second = load_narrow(padded, (k, 0, j))
                for place in range(count):
                    row = item(members, (k, place))
                    offset = widen(load_narrow(rows, (row, j))) - centre
                    scaled = offset * _row_scale(radial, lines, row)
                    first += scaled
                    second = fma(scaled, offset, second)
                store(padded, (k, 0, j), second)
            else:
                for place in range(count):
                    row = item(members, (k, place))
                    offset = widen(load_narrow(rows, (row, j))) - centre
                    scale = _row_scale(radial, lines, row)
                    first += offset * scale
                    store(offsets, (place, j), offset * math.sqrt(scale))
            store(padded, (k, last, j), first)
        sums[k, COUNT] += count
        if radial is None:
            sums[k, SCALE] += count
        else:
            for place in range(count):
                sums[k, SCALE] += _row_scale(radial, lines, item(members, (k, place)))
        for part in range(0 if diagonal else parts):
            for earlier in range(part + 1):
                add_outer_products(offsets, offsets, count, padded, (k, part * NARROW, earlier * NARROW))


@helper
def drain_labelled(features: int, width: int, padded: Array, sums: Array) -> None:
    """Move what `add_labelled` gathered into `sums`, and clear it for the next stripe."""
    for k in range(len(padded)):
        for i in range(features):
            sums[k, FIRST + i] = padded[k, -1, i]
            if width == 1:
                sums[k, FIRST + features + i] = padded[k, 0, i]
            for j in range(i + 1 if width > 1 else 0):
                sums[k, uint64(FIRST + features + i * width + j)] = padded[k, i, j]
        for line in range(padded.shape[1]):
            for j in range(padded.shape[2]):
                padded[k, line, j] = 0.0
