"""Finds the rows whose most probable component, over many draws, is plain from one mixture.

That mixture is the centre of an `Envelope`. Let a row have the masses m under it. Let no draw change the
score of component k by more than u[k], and let the variance of that change be at most v[k] u[k] ** 2. By
Jensen's inequality and Bennett's, the draws' mean probabilities then put A above B if

    m[A] - m[B] > the sum over k of m[k] v[k] (exp(u[k]) - 1 - u[k]).

The same holds where A and B are groups of components, whose masses add.
"""

from fastgmm.core.arrays import UNCLEAR, Array
from fastgmm.kernels.elementary import LN2, exp2
from fastgmm.kernels.jit import helper, kernel
from fastgmm.kernels.scratch import zeros
from fastgmm.kernels.tiles import PITCH, TILE
from fastgmm.kernels.vector import fill, fma, item, lanes, load, maximum, minimum, store, where_less
from fastgmm.passes.cpu.kernels.nearby.centre import Centre, most_change, score_at_centre
from fastgmm.passes.cpu.kernels.tiled.assignment import CUTOFF
from fastgmm.passes.cpu.kernels.tiled.scoring import LABEL, LINES, TOP

# A lead must also exceed this share of the greatest mass, and the top score this, which covers all rounding.
_LEAST_LEAD = 0.01
_LOWEST_TOP = -500.0
_HIGHEST_BOUND = 20.0  # In bits above the top. One mass so high leaves a row unclear.


@helper
def _copy_lines(source: Array, first_row: int, live: int, target: Array) -> None:
    for i in range(len(source)):
        line = target[i]
        for row in range(live):
            line[row] = item(source, (i, first_row + row))


@helper
def _label_clear_rows(
    centre: Centre, reach: Array, variance_shares: Array, members: Array, scores: Array, lines: Array
) -> None:
    floor = fill(scores, CUTOFF)
    for vector in range(TILE // lanes(scores)):
        row = vector * lanes(scores)
        top = load(lines, (TOP, row))
        label = first = second = excess = together = fill(scores, 0.0)
        for place in range(len(members)):
            group, k = members[place, 0], members[place, 1]
            score = load(scores, (k, row))
            change = most_change(centre, reach, k, score)
            mass = exp2(score - top, floor)
            most = exp2(minimum(score + change - top - _HIGHEST_BOUND, 0.0), floor) * 2**_HIGHEST_BOUND
            excess += (most - mass * fma(minimum(change, _HIGHEST_BOUND), LN2, 1.0)) * item(
                variance_shares, k
            )
            together += mass
            if place + 1 == len(members) or members[place + 1, 0] != group:
                label = where_less(first, together, group, label)
                second = maximum(minimum(together, first), second)
                first = maximum(together, first)
                together = fill(scores, 0.0)
        label = where_less(second + excess + _LEAST_LEAD, first, label, UNCLEAR)
        store(lines, (LABEL, row), where_less(_LOWEST_TOP, top, label, UNCLEAR))


@kernel
def screen_rows(
    values: Array,
    spreads: Array,
    centre: Centre,
    reach: Array,
    variance_shares: Array,
    members: Array,
    out: Array,
    start: int,
    stop: int,
) -> None:
    """Write the group, or UNCLEAR, of the feature-major rows in the tiles from `start` to `stop`.

    Each line of `members` holds a group and one of its components, in order of group.
    A row with a gap has no score, and so is unclear.
    """
    features = len(values)
    tile = zeros((features + len(spreads), TILE), centre.coefficients)
    scores = zeros((len(reach), PITCH), tile)
    lines = zeros((LINES + features, PITCH), tile)
    for t in range(start, stop):
        live = min(TILE, len(out) - t * TILE)
        _copy_lines(values, t * TILE, live, tile)
        _copy_lines(spreads, t * TILE, live, tile[features:])
        score_at_centre(tile, centre, scores, lines)
        _label_clear_rows(centre, reach, variance_shares, members, scores, lines)
        labels = out[t * TILE :]
        for row in range(live):
            labels[row] = int(lines[LABEL, row])
