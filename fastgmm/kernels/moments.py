"""Adds a tile's rows to the sufficient statistics of their components."""

from fastgmm.kernels.jit import helper
from fastgmm.kernels.layout import COUNT, FIRST, TILE, Array
from fastgmm.kernels.scoring import LABEL, LIVE, MASS
from fastgmm.kernels.vector import (
    NARROW,
    divide,
    fill,
    fma,
    item,
    lanes,
    load,
    load_narrow,
    store,
    total,
    transpose_square,
    where_less,
)

PENDING = 16  # Rows that a component gathers before its scatter matrix is touched.


@helper
def responsibilities(masses: Array, lines: Array) -> None:
    for vector in range(TILE // lanes(masses)):
        row = vector * lanes(masses)
        share = divide(load(lines, (LIVE, row)), load(lines, (MASS, row)))
        for k in range(masses.shape[0]):
            store(masses, (k, row), load(masses, (k, row)) * share)


@helper
def indicators(shares: Array, lines: Array) -> None:
    """Turn labels into shares of 0 and 1."""
    for vector in range(TILE // lanes(shares)):
        row = vector * lanes(shares)
        label, live = load(lines, (LABEL, row)), load(lines, (LIVE, row))
        for k in range(shares.shape[0]):
            store(shares, (k, row), where_less(label * label, 0.5, live, 0.0))
            label -= 1.0


@helper
def add_shared(tile: Array, shares: Array, centres: Array, width: int, work: Array, sums: Array) -> None:
    """Add every row to every component, by its share. Lanes are rows."""
    features, step = tile.shape[0], lanes(tile)
    zero = fill(tile, 0.0)
    for k in range(shares.shape[0]):
        count = zero
        for vector in range(TILE // step):
            count += load(shares, (k, vector * step))
        rows = total(count)
        if rows < 1e-18:
            continue
        sums[k, COUNT] += rows
        for i in range(features):
            first = second = zero
            centre = fill(tile, item(centres, (k, i)))
            for vector in range(TILE // step):
                offset = load(tile, (i, vector * step)) - centre
                weighted = offset * load(shares, (k, vector * step))
                first += weighted
                second = fma(weighted, offset, second)
                if width > 1:
                    store(work, (i, vector * step), offset)
                    store(work, (features, vector * step), weighted)
            line = FIRST + features + i * width
            sums[k, FIRST + i] += total(first)
            sums[k, line + i % width] += total(second)
            for j in range(i % width):
                second = zero
                for vector in range(TILE // step):
                    second = fma(
                        load(work, (features, vector * step)), load(work, (j, vector * step)), second
                    )
                sums[k, line + j] += total(second)


@helper
def _flush(pending: Array, k: int, features: int, padded: Array) -> None:
    for group in range(PENDING // 4):
        slot = 4 * group
        for part in range(pending.shape[2] // NARROW):
            j = part * NARROW
            a, b = load_narrow(pending, (k, slot, j)), load_narrow(pending, (k, slot + 1, j))
            c, d = load_narrow(pending, (k, slot + 2, j)), load_narrow(pending, (k, slot + 3, j))
            store(padded, (k, 0, j), load_narrow(padded, (k, 0, j)) + ((a + b) + (c + d)))
            for i in range(j, features):
                second = fma(a, item(pending, (k, slot, i)), load_narrow(padded, (k, 1 + i, j)))
                second = fma(b, item(pending, (k, slot + 1, i)), second)
                second = fma(c, item(pending, (k, slot + 2, i)), second)
                store(padded, (k, 1 + i, j), fma(d, item(pending, (k, slot + 3, i)), second))


@helper
def add_labelled(
    tile: Array,
    n_rows: int,
    lines: Array,
    centres: Array,
    width: int,
    square: Array,
    counts: Array,
    pending: Array,
    padded: Array,
) -> None:
    """Add each row to its own component, in float64. Lanes are features.

    `padded[k]` holds the first moments, then the lines of the second, each padded to whole vectors.
    """
    parts = square.shape[1] // NARROW
    for group in range((n_rows + NARROW - 1) // NARROW):
        start = group * NARROW
        for part in range(parts):
            transpose_square(tile, (part * NARROW, start), square, 0)
        for row in range(NARROW if start + NARROW <= n_rows else n_rows - start):
            k = int(item(lines, (LABEL, start + row)))
            count = item(counts, k)
            counts[k] = count + 1
            slot = count & (PENDING - 1)
            for part in range(parts):
                j = part * NARROW
                offset = load_narrow(square, (row, j)) - load_narrow(centres, (k, j))
                if width == 1:
                    store(padded, (k, 0, j), load_narrow(padded, (k, 0, j)) + offset)
                    store(padded, (k, 1, j), fma(offset, offset, load_narrow(padded, (k, 1, j))))
                else:
                    store(pending, (k, slot, j), offset)
            if width > 1 and slot == PENDING - 1:
                _flush(pending, k, tile.shape[0], padded)


@helper
def drain_labelled(
    features: int, width: int, counts: Array, pending: Array, padded: Array, sums: Array
) -> None:
    """Move what `add_labelled` gathered into `sums`, and clear it for the next block."""
    for k in range(len(counts)):
        if counts[k] == 0:
            continue
        if width > 1:
            for slot in range(counts[k] & (PENDING - 1), PENDING):
                for j in range(pending.shape[2]):
                    pending[k, slot, j] = 0.0
            _flush(pending, k, features, padded)
        sums[k, COUNT] = counts[k]
        counts[k] = 0
        for i in range(features):
            sums[k, FIRST + i] = padded[k, 0, i]
            for j in range(i % width + 1):
                second = padded[k, 1, i] if width == 1 else padded[k, 1 + i, j]
                sums[k, FIRST + features + i * width + j] = second
        for line in range(padded.shape[1]):
            for j in range(padded.shape[2]):
                padded[k, line, j] = 0.0


@helper
def recentre(line: Array, shift: Array, width: int) -> None:
    """Restate one component's moments about a centre moved by `shift`."""
    features = len(shift)
    for i in range(features):
        for column in range(i % width + 1):
            j = i - i % width + column
            moved = shift[i] * (line[COUNT] * shift[j] - line[FIRST + j]) - shift[j] * line[FIRST + i]
            line[FIRST + features + i * width + column] += moved
    for i in range(features):
        line[FIRST + i] -= line[COUNT] * shift[i]
