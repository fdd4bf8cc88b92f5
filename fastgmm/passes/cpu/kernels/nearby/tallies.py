"""The tally pass over complete rows: the log likelihood and the counts of hundreds of nearby mixtures.

Lanes are mixtures. An *entry* is a row together with a component that may matter to it somewhere in the
neighbourhood. Only entries are scored. A row with just one is *settled*: the log likelihood of all such rows
is linear in the sum of their statistics, so they cost nothing for each mixture.
"""

from typing import NamedTuple

from numpy import float32, int32, uint64

from fastgmm.core.arrays import Array
from fastgmm.kernels.elementary import LN2, LOG2E, exp2, log2
from fastgmm.kernels.jit import helper, inlined, keep_loops_rolled, kernel
from fastgmm.kernels.scratch import zeros
from fastgmm.kernels.squares import transpose_tile
from fastgmm.kernels.tiles import PITCH, TILE
from fastgmm.kernels.vector import (
    NARROW,
    add_into,
    divide,
    fill,
    fma,
    item,
    lanes,
    load,
    load_narrow,
    maximum,
    minimum,
    store,
    whole_vectors,
    widen,
)
from fastgmm.passes.cpu.kernels.nearby.centre import Centre, bound_scores, score_at_centre, write_statistics
from fastgmm.passes.cpu.kernels.tiled.assignment import CUTOFF
from fastgmm.passes.cpu.kernels.tiled.background import admit_background
from fastgmm.passes.cpu.kernels.tiled.scoring import BACKGROUND_MASS, LINES, TOP

_BATCH_ROWS = 64  # Their entries' scores stay in cache from one stage to the next.
_ROWS_PER_LOGARITHM = 8  # Each mass is at most K + 1, so the product of so many cannot overflow.


class Entries(NamedTuple):
    """Those of one batch of rows, in order of row. The background is component K."""

    ends: Array  # Where each row's entries end.
    components: Array
    statistics: Array  # (entry, statistic)
    gaps: Array  # Each score at the centre, less its row's top, in bits.
    scores: Array  # (entry, mixture): first scores, then masses.
    members: Array  # (K + 1, place): each component's entries.
    sizes: Array  # How many each component has.


class Scratch(NamedTuple):
    bounds: Array  # (K, rows)
    lines: Array  # See `scoring`.
    rows: Array  # The tile in row-major order.
    white: Array
    lone: Array  # A settled row's statistics.
    budget: Array  # One number: how much more mass may be left out.
    candidates: Array  # One row's components.
    exact: Array  # Their scores, in float64.
    counts: Array  # (K + 1, mixture), over one batch.


@helper
def _bound_masses(background_score: float, scratch: Scratch) -> None:
    """Turn the bounds on scores into the most that each mass can be, as a share of the row's greatest."""
    admit_background(background_score * LOG2E, CUTOFF, scratch.lines)
    floor = fill(scratch.bounds, CUTOFF)
    for vector in range(TILE // lanes(scratch.bounds)):
        row = vector * lanes(scratch.bounds)
        top = load(scratch.lines, (TOP, row))
        for k in range(len(scratch.bounds)):
            store(scratch.bounds, (k, row), exp2(minimum(load(scratch.bounds, (k, row)) - top, 0.0), floor))


@inlined
def _find_candidates(row: int, allowance: float, scratch: Scratch) -> tuple[int, bool]:
    """List the components that matter to a row. Returns how many do, and whether the background does.

    Leaving out a mass lowers the row's log density by less than that mass. Each row adds its `allowance` to
    a budget, from which those masses are paid, so the whole error stays below the sum of the allowances.
    """
    components = len(scratch.bounds)
    budget = scratch.budget[0] + allowance
    affordable = float32(budget / (components + 2))
    background_mass = item(scratch.lines, (BACKGROUND_MASS, row))
    background_matters = background_mass > affordable
    spent = 0.0 if background_matters else background_mass
    found = 0
    for k in range(components):
        mass = item(scratch.bounds, (k, row))
        matters = int(mass > affordable)
        scratch.candidates[uint64(found)] = k
        found += matters
        spent += mass * (1 - matters)  # A branch here would be mispredicted half of the time.
    scratch.candidates[found] = components
    scratch.budget[0] = budget - spent
    return found, background_matters


@helper
def _list_entries(
    centre: Centre,
    background_score: float,
    allowance: float,
    start: int,
    stop: int,
    scratch: Scratch,
    entries: Entries,
    settled: Array,
) -> tuple[int, float]:
    """Sort some rows into `entries` and `settled`. Returns how many have entries, and the sum of all tops."""
    components = len(scratch.bounds)
    features = len(scratch.lines) - LINES
    candidates = scratch.candidates
    for k in range(components + 1):
        entries.sizes[k] = 0
    n_listed = 0
    n_entries = 0
    tops = 0.0
    for row in range(start, stop):
        found, background_matters = _find_candidates(row, allowance, scratch)

        if found == 1 and not background_matters:
            k = candidates[0]
            tops += write_statistics(centre, k, scratch.rows, row, features, scratch.white, scratch.lone, 0)
            for part in range(settled.shape[1] // NARROW):
                at = (k, part * NARROW)
                store(settled, at, load_narrow(settled, at) + load_narrow(scratch.lone, (0, part * NARROW)))
            continue

        top = background_score
        scratch.exact[found] = background_score
        for n in range(found):
            scratch.exact[n] = write_statistics(
                centre,
                candidates[n],
                scratch.rows,
                row,
                features,
                scratch.white,
                entries.statistics,
                n_entries + n,
            )
            top = max(top, item(scratch.exact, n))
        for n in range(found + 1 if background_matters else found):
            k = item(candidates, n)
            entries.gaps[n_entries] = (item(scratch.exact, n) - top) * LOG2E
            entries.components[n_entries] = k
            entries.members[k, entries.sizes[k]] = n_entries
            entries.sizes[k] += 1
            n_entries += 1
        entries.ends[n_listed] = n_entries
        n_listed += 1
        tops += top

    # A component's odd entry is paired with a spare one, which no row reads.
    for k in range(components):
        entries.members[k, entries.sizes[k]] = n_entries
    return n_listed, tops


@helper
def _score_entries(changes: Array, entries: Entries) -> None:
    """Under one vector of mixtures, whose `changes` are shaped (K, statistic, mixture)."""
    keep_loops_rolled()
    components, size, _ = changes.shape
    statistics = entries.statistics
    for k in range(components):
        # Two entries share each load of a coefficient. Three would not fit in AVX2's registers.
        for pair in range((entries.sizes[k] + 1) // 2):
            a = item(entries.members, (k, 2 * pair))
            b = item(entries.members, (k, 2 * pair + 1))
            # The changes are small, so they keep more digits if the gap is added last.
            first = second = load(changes, (k, 0, 0))
            for s in range(1, size):
                coefficient = load(changes, (k, s, 0))
                first = fma(coefficient, item(statistics, (a, s)), first)
                second = fma(coefficient, item(statistics, (b, s)), second)
            store(entries.scores, (a, 0), first + item(entries.gaps, a))
            store(entries.scores, (b, 0), second + item(entries.gaps, b))
    for n in range(entries.sizes[components]):  # No mixture changes the background.
        entry = item(entries.members, (components, n))
        store(entries.scores, (entry, 0), fill(changes, item(entries.gaps, entry)))


@helper
def _add_rows(n_listed: int, entries: Entries, counts: Array, out: Array, first_mixture: int) -> None:
    """Add the rows' shares to the lines of `out` for each component, and their log densities to its last."""
    keep_loops_rolled()
    scores = entries.scores
    floor = fill(scores, CUTOFF)
    log_likelihood = widen(fill(scores, 0.0))
    start = 0
    for first_row in range(0, n_listed, _ROWS_PER_LOGARITHM):
        tops = fill(scores, 0.0)
        product = fill(scores, 1.0)
        for row in range(first_row, min(n_listed, first_row + _ROWS_PER_LOGARITHM)):
            stop = item(entries.ends, row)
            top = load(scores, (start, 0))
            for entry in range(start + 1, stop):
                top = maximum(load(scores, (entry, 0)), top)
            whole = fill(scores, 0.0)
            for entry in range(start, stop):
                mass = exp2(load(scores, (entry, 0)) - top, floor)
                store(scores, (entry, 0), mass)
                whole += mass
            tops += top
            product *= whole
            share = divide(1.0, whole)
            for entry in range(start, stop):
                at = (item(entries.components, entry), 0)
                store(counts, at, fma(load(scores, (entry, 0)), share, load(counts, at)))
            start = stop
        log_likelihood += widen(tops + log2(product))
    add_into(out, (len(counts), first_mixture), log_likelihood * LN2)
    for k in range(len(counts)):
        if entries.sizes[k]:
            add_into(out, (k, first_mixture), widen(load(counts, (k, 0))))
            store(counts, (k, 0), fill(counts, 0.0))


@kernel
def tally_stripes(
    tiles: Array,
    n_rows: int,
    stripe_tiles: int,
    centre: Centre,
    reach: Array,
    background_score: float,
    allowance: float,
    changes: Array,
    tops: Array,
    settled: Array,
    out: Array,
    start: int,
    stop: int,
) -> None:
    """Fill the zeroed results of the stripes from `start` to `stop`.

    `changes` are in bits, shaped (vector, K, statistic, mixture). `tops[stripe]` is the sum of the rows' top
    scores at the centre, and `settled[stripe, k]` that of the settled rows' statistics. Of the other rows,
    `out[stripe]` has a line for each component's count, one for the background's, and one for what their
    log likelihood has beyond their tops.
    """
    vectors, components, size, width = changes.shape
    features = tiles.shape[1] - centre.charges.shape[1]
    room = _BATCH_ROWS * (components + 1) + 1
    scratch = Scratch(
        bounds=zeros((components, PITCH), tiles),
        lines=zeros((LINES + features, PITCH), tiles),
        rows=zeros((TILE, whole_vectors(tiles.shape[1])), out),
        white=zeros((whole_vectors(features),), out),
        lone=zeros((1, whole_vectors(size) + NARROW), out),
        budget=zeros((1,), out),
        candidates=zeros((components + 1,), int32(0)),
        exact=zeros((components + 1,), out),
        counts=zeros((components + 1, width), tiles),
    )
    entries = Entries(
        ends=zeros((_BATCH_ROWS,), int32(0)),
        components=zeros((room,), int32(0)),
        statistics=zeros((room, size + NARROW), tiles),
        gaps=zeros((room,), tiles),
        scores=zeros((room, width), tiles),
        members=zeros((components + 1, _BATCH_ROWS + 1), int32(0)),
        sizes=zeros((components + 1,), int32(0)),
    )
    for stripe in range(start, stop):
        scratch.budget[0] = 0.0
        for t in range(stripe * stripe_tiles, min(len(tiles), (stripe + 1) * stripe_tiles)):
            score_at_centre(tiles[t], centre, scratch.bounds, scratch.lines)
            bound_scores(centre, reach, scratch.bounds, scratch.lines)
            _bound_masses(background_score, scratch)
            transpose_tile(tiles[t], scratch.rows)
            live = min(n_rows - t * TILE, TILE)
            for first in range(0, live, _BATCH_ROWS):
                last = min(first + _BATCH_ROWS, live)
                n_listed, own_tops = _list_entries(
                    centre, background_score, allowance, first, last, scratch, entries, settled[stripe]
                )
                tops[stripe] += own_tops
                for vector in range(vectors if n_listed else 0):
                    _score_entries(changes[vector], entries)
                    _add_rows(n_listed, entries, scratch.counts, out[stripe], vector * width)
