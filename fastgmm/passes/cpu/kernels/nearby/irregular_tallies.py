"""The tally pass over irregular rows: each row's exact density under hundreds of mixtures, in float64.

Lanes are mixtures. A row is scored only under the components that may matter to it. Each of those has the
covariance of the row's observed cells, plus their errors, factored as L D L'. Rows that miss the same cells
and have no errors share those factors.
"""

import math
from typing import Any, NamedTuple

from numpy import int64

from fastgmm.core.arrays import Array
from fastgmm.kernels.elementary import LN2, LOG2E, exp2, log2
from fastgmm.kernels.jit import helper, inlined, keep_loops_rolled, kernel
from fastgmm.kernels.scratch import zeros
from fastgmm.kernels.vector import add_into, divide, fill, fma, fnma, item, load, maximum, store
from fastgmm.passes.cpu.kernels.nearby.irregular_rows import IrregularRows, error_at, list_observed
from fastgmm.passes.cpu.kernels.tiled.assignment import CUTOFF

_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
_FACTORS_PER_LOG = 4  # A product of more could overflow.
_LEAST_PIVOT = 1e-60


class Mixtures(NamedTuple):
    """One vector of them, which is the last axis. The first is the component."""

    log_weights: Array  # (K, level, mixture). Outside a study there is one level.
    means: Array  # (K, D, mixture)
    covariances: Array  # (K, D, width, mixture)
    log_grid_masses: Array  # (K, D or 0, mixture)
    charges: Array  # (K, piled columns, mixture)


class Work(NamedTuple):
    observed: Array  # The features that the row has.
    patterns: Array  # That for which each component was last factored.
    factors: Array  # (K, D, width, mixture): L below the diagonal, and the inverse of D on it.
    normalisers: Array  # (K, mixture)
    solved: Array  # (D, mixture): one line, solved against L.
    masses: Array  # (entry, mixture): first scores.


@helper
def _factor(rows: IrregularRows, row: int, seen: int, k: int, mixtures: Mixtures, work: Work) -> None:
    keep_loops_rolled()
    factors = work.factors
    is_diagonal = factors.shape[2] == 1
    normaliser = fill(factors, -_HALF_LOG_2PI * seen)
    product = fill(factors, 1.0)
    for a in range(seen):
        i = item(work.observed, a)
        pivot = load(mixtures.covariances, (k, i, 0 if is_diagonal else i, 0)) + error_at(rows, row, i, i)
        for b in range(0 if is_diagonal else a):
            j = item(work.observed, b)
            entry = load(mixtures.covariances, (k, i, j, 0)) + error_at(rows, row, i, j)
            for c in range(b):
                entry = fnma(load(work.solved, (c, 0)), load(factors, (k, b, c, 0)), entry)
            store(work.solved, (b, 0), entry)
            below = entry * load(factors, (k, b, b, 0))
            store(factors, (k, a, b, 0), below)
            pivot = fnma(entry, below, pivot)
        pivot = maximum(pivot, _LEAST_PIVOT)
        store(factors, (k, a, 0 if is_diagonal else a, 0), divide(1.0, pivot))
        product *= pivot
        if a % _FACTORS_PER_LOG == _FACTORS_PER_LOG - 1 or a == seen - 1:
            normaliser = fnma(log2(product), LN2 / 2, normaliser)
            product = fill(factors, 1.0)
        if mixtures.log_grid_masses.shape[1]:
            normaliser -= load(mixtures.log_grid_masses, (k, i, 0))
    store(work.normalisers, (k, 0), normaliser)


@inlined
def _score(rows: IrregularRows, row: int, seen: int, k: int, mixtures: Mixtures, work: Work) -> Any:
    factors = work.factors
    is_diagonal = factors.shape[2] == 1
    distance = fill(factors, 0.0)
    for a in range(seen):
        i = item(work.observed, a)
        offset = item(rows.lines, (row, i)) - load(mixtures.means, (k, i, 0))
        for b in range(0 if is_diagonal else a):
            offset = fnma(load(factors, (k, a, b, 0)), load(work.solved, (b, 0)), offset)
        store(work.solved, (a, 0), offset)
        distance = fma(offset * load(factors, (k, a, 0 if is_diagonal else a, 0)), offset, distance)
    score = load(mixtures.log_weights, (k, item(rows.levels, row), 0)) + load(work.normalisers, (k, 0))
    for p in range(mixtures.charges.shape[1]):
        score = fnma(load(mixtures.charges, (k, p, 0)), item(rows.lines, (row, rows.features + p)), score)
    return fnma(distance, 0.5, score)


@inlined
def _add_row(
    components: Array, start: int, stop: int, count: float, top: Any, work: Work, out: Array
) -> None:
    """From the scores of its entries, and the greatest of them."""
    whole = fill(out, 0.0)
    for entry in range(stop - start):
        mass = exp2((load(work.masses, (entry, 0)) - top) * LOG2E, fill(out, CUTOFF))
        store(work.masses, (entry, 0), mass)
        whole += mass
    per_mass = divide(count, whole)
    for entry in range(stop - start):
        add_into(out, (item(components, start + entry), 0), load(work.masses, (entry, 0)) * per_mass)
    add_into(out, (len(out) - 1, 0), fma(log2(whole), LN2, top) * count)


@helper
def _add_rows(
    rows: IrregularRows, ends: Array, components: Array, mixtures: Mixtures, work: Work, out: Array
) -> None:
    keep_loops_rolled()
    background = len(mixtures.means)
    seen = stop = 0
    for row in range(len(ends)):
        start = stop
        stop = item(ends, row)
        pattern = item(rows.patterns, row)
        if row == 0 or pattern != item(rows.patterns, row - 1):
            seen = list_observed(rows, row, 0, rows.features, work.observed)

        top = fill(out, -math.inf)
        for entry in range(start, stop):
            k = item(components, entry)
            if k == background:
                score = fill(out, item(rows.background_scores, row))
            else:
                if item(work.patterns, k) != pattern:
                    work.patterns[k] = pattern
                    _factor(rows, row, seen, k, mixtures, work)
                score = _score(rows, row, seen, k, mixtures, work)
            store(work.masses, (entry - start, 0), score)
            top = maximum(score, top)

        count = item(rows.lines, (row, rows.lines.shape[1] - 1))
        if stop - start > 1:
            _add_row(components, start, stop, count, top, work, out)
        else:
            add_into(out, (item(components, start), 0), fill(out, count))
            add_into(out, (background + 1, 0), top * count)


@kernel
def tally_rows(rows: IrregularRows, ends: Array, components: Array, mixtures: Mixtures, out: Array) -> None:
    """Add to `out`: a line for each component's count, one for the background's, and the log likelihood.

    `components` lists those that matter to each row in turn, and `ends` says where each row's list ends. The
    background is component K.
    """
    size, features, width, lanes = mixtures.covariances.shape
    work = Work(
        observed=zeros((features,), int64(0)),
        patterns=zeros((size,), int64(0)),
        factors=zeros((size, features, width, lanes), out),
        normalisers=zeros((size, lanes), out),
        solved=zeros((features, lanes), out),
        masses=zeros((size + 1, lanes), out),
    )
    _add_rows(rows, ends, components, mixtures, work, out)
