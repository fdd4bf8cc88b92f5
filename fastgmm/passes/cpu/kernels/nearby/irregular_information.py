"""The information pass over irregular rows: what is lost by knowing neither their labels nor true values.

Given a component, a row's whitened true value is Gaussian, with a mean m and a covariance C. The covariance
of its statistics then has two parts. That *between* components is of their expected statistics. That *within*
each follows by Isserlis's theorem from the sum of C's entries times those of m m' + C / 2.
"""

from typing import NamedTuple

from numpy import int64

from fastgmm.core.arrays import Array
from fastgmm.kernels import linalg
from fastgmm.kernels.jit import helper, keep_loops_rolled, kernel
from fastgmm.kernels.scratch import zeros
from fastgmm.kernels.vector import item
from fastgmm.passes.cpu.kernels.nearby.irregular_rows import IrregularRows, error_at, list_observed


class Components(NamedTuple):
    means: Array  # (K, D)
    roots: Array  # (K, blocks, width, width): the inverses of W.
    covariances: Array  # The same shape.


class Work(NamedTuple):
    observed: Array  # The features of one block that the row has.
    factor: Array  # L, of their covariance plus their errors.
    gains: Array  # L's inverse, times their lines of the root and then their offsets. One is a line here.
    halved: Array  # One block's statistics, with half of C.
    statistics: Array  # (K, statistic): the row's, as expected under each component.
    sharers: Array  # The components that have a share in the row.


@helper
def _solve(rows: IrregularRows, row: int, k: int, block: int, components: Components, work: Work) -> int:
    """Fill `gains`, and return the length of their lines."""
    keep_loops_rolled()
    width = len(work.factor)
    first = block * width
    seen = list_observed(rows, row, first, first + width, work.observed)
    for a in range(seen):
        i = item(work.observed, a)
        for b in range(a + 1):
            j = item(work.observed, b)
            covariance = item(components.covariances, (k, block, i - first, j - first))
            work.factor[a, b] = covariance + error_at(rows, row, i, j)
        for j in range(width):
            work.gains[j, a] = item(components.roots, (k, block, i - first, j))
        work.gains[width, a] = item(rows.lines, (row, i)) - item(components.means, (k, i))
    linalg.cholesky(work.factor[:seen])
    for a in range(seen):
        inverse = 1 / work.factor[a, a]
        for j in range(width + 1):
            work.gains[j, a] = (work.gains[j, a] - linalg.dot(work.factor[a], work.gains[j], a)) * inverse
    return seen


@helper
def _expect(
    rows: IrregularRows, row: int, k: int, weight: float, components: Components, work: Work, within: Array
) -> None:
    """Fill component k's `statistics`, and add to what is `within` it."""
    keep_loops_rolled()
    blocks, width = components.roots.shape[1:3]
    statistics = work.statistics[k]
    halved = work.halved
    statistics[0] = halved[0] = 1.0
    place = 1 + rows.features
    for block in range(blocks):
        seen = _solve(rows, row, k, block, components, work)
        first = place
        for i in range(width):
            mean = linalg.dot(work.gains[i], work.gains[width], seen)
            statistics[1 + block * width + i] = halved[1 + i] = mean
            for j in range(i + 1):
                spread = (i == j) - linalg.dot(work.gains[i], work.gains[j], seen)
                statistics[place] = mean * halved[1 + j] + spread
                halved[1 + width + place - first] = mean * halved[1 + j] + spread / 2
                place += 1
        for n in range(place - first if seen < width or rows.error_lines else 0):
            spread = 2 * (statistics[first + n] - halved[1 + width + n])
            linalg.add_multiple(within[k, block, n], weight * spread, halved, 0, len(halved))
    for p in range(len(statistics) - place):
        statistics[place + p] = item(rows.lines, (row, rows.features + p))


@helper
def _add_pair(k: int, other: int, level: int, weight: float, work: Work, between: Array) -> None:
    keep_loops_rolled()
    components, size = work.statistics.shape
    levels = len(between) // components - size
    theirs = work.statistics[other]
    for i in range(size):
        line = between[k * size + i, other * size :]
        linalg.add_multiple(line, weight * work.statistics[k, i], theirs, 0, size)
    if levels:
        tilt = between[components * size + k * levels + level]
        linalg.add_multiple(tilt[other * size :], weight, theirs, 0, size)
        tilt[components * size + other * levels + level] += weight


@kernel
def inform_rows(
    rows: IrregularRows, shares: Array, components: Components, size: int, between: Array, within: Array
) -> None:
    """Add to the two parts, for components of so many statistics. `shares` are shaped (row, K + 1).

    `between` is as the missing information, but in a study it lacks the mirror image of the tilts' lines.
    `within` is shaped (K, block, entry of C's lower triangle, statistic of the block).
    """
    background, _, width, _ = components.roots.shape
    work = Work(
        observed=zeros((width,), int64(0)),
        factor=zeros((width, width), shares),
        gains=zeros((width + 1, width), shares),
        halved=zeros((within.shape[3],), shares),
        statistics=zeros((background, size), shares),
        sharers=zeros((background,), int64(0)),
    )
    for row in range(len(shares)):
        count = rows.lines[row, -1]
        whole = shares[row, background]
        n_sharers = 0
        for k in range(background):
            if shares[row, k] > 0:
                _expect(rows, row, k, count * shares[row, k], components, work, within)
                whole += shares[row, k]
                work.sharers[n_sharers] = k
                n_sharers += 1
        for a in range(n_sharers):
            for b in range(n_sharers):
                k = work.sharers[a]
                other = work.sharers[b]
                weight = count * shares[row, k] * (whole * (k == other) - shares[row, other])
                if weight != 0:
                    _add_pair(k, other, rows.levels[row], weight, work, between)
