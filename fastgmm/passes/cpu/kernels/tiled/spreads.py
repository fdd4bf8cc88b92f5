"""The kernel stages for cells that stand for a spread of values, such as all those beyond a limit.

Such a cell is scored by its mean log density over the spread. That is the log density at the spread's
centre, less a charge: the spread's variance times half the component's precision in that feature. The
variance then adds to the second moment, so the model stays conjugate.
"""

from fastgmm.core.arrays import Array
from fastgmm.core.sums import FIRST, LOG_LIKELIHOOD
from fastgmm.kernels.elementary import LN2, LOG2E
from fastgmm.kernels.jit import helper
from fastgmm.kernels.linalg import cholesky_of
from fastgmm.kernels.tiles import TILE
from fastgmm.kernels.vector import fill, fma, fnma, item, lanes, load, maximum, store, total
from fastgmm.passes.cpu.kernels.tiled.scoring import TOP, lowest_score


@helper
def half_precision(precision_cholesky: Array, k: int, feature: int) -> float:
    """Half the diagonal entry of component k's precision matrix, in one mixture."""
    width = precision_cholesky.shape[3]
    cholesky = cholesky_of(precision_cholesky, k, feature // width)
    precision = 0.0
    for i in range(feature % width, width):
        precision += cholesky[i, feature % width] * cholesky[i, feature % width]
    return precision / 2


@helper
def pack_charges(precision_cholesky: Array, piled: Array, charges: Array) -> None:
    """Fill `charges[k, p]` with what a unit of spread in column `piled[p]` takes from a base-2 score."""
    for k in range(len(charges)):
        for p in range(len(piled)):
            charges[k, p] = half_precision(precision_cholesky, k, piled[p]) * LOG2E


@helper
def charge(spreads: Array, charges: Array, scores: Array, lines: Array) -> None:
    """Take the charges from a tile's scores, and find each row's top score again."""
    lowest = lowest_score(scores)
    for vector in range(TILE // lanes(scores)):
        row = vector * lanes(scores)
        top = lowest
        for k in range(len(charges)):
            score = load(scores, (k, row))
            for p in range(len(spreads)):
                score = fnma(load(spreads, (p, row)), item(charges, (k, p)), score)
            score = maximum(score, lowest)
            top = maximum(score, top)
            store(scores, (k, row), score)
        store(lines, (TOP, row), top)


@helper
def add_spreads(spreads: Array, shares: Array, totals: Array) -> None:
    """Add each row's spreads to `totals[k]`, by its share in component k."""
    for k in range(len(totals)):
        for p in range(len(spreads)):
            running = fill(shares, 0.0)
            for vector in range(TILE // lanes(shares)):
                row = vector * lanes(shares)
                running = fma(load(spreads, (p, row)), load(shares, (k, row)), running)
            totals[k, p] += total(running)


@helper
def square_place(features: int, width: int, feature: int) -> int:
    """Where, in a line of sums, a feature's own second moment is."""
    return FIRST + features + feature * width + feature % width


@helper
def drain_spreads(
    features: int, precision_cholesky: Array, piled: Array, charges: Array, totals: Array, sums: Array
) -> None:
    """Move what `add_spreads` gathered into `sums`, and clear it for the next block."""
    for k in range(len(totals)):
        for p in range(len(piled)):
            sums[k, square_place(features, precision_cholesky.shape[3], piled[p])] += totals[k, p]
            # A float32 charge is rounded, and every piled row has paid the same error.
            overcharge = charges[k, p] * LN2 - half_precision(precision_cholesky, k, piled[p])
            if totals[k, p] > 0:
                sums[k, LOG_LIKELIHOOD] += totals[k, p] * overcharge
            totals[k, p] = 0.0
