"""The stage that turns a squared distance into a log density, for components that are not Gaussian.

Such a component is a Gaussian whose precision each row multiplies by a hidden scale of its own, as a
Student-t is. Given the scales, it has a Gaussian's sums, with each row weighted by its scale.

Kernels take a `Radial`, or None for a Gaussian. Numba compiles them anew for each class, and leaves this
stage out where it gets None.
"""

from typing import Any

from numba.extending import overload

from fastgmm.core.arrays import Array
from fastgmm.core.sums import COUNT
from fastgmm.core.terms import Pool
from fastgmm.kernels.elementary import LN2, LOG2E
from fastgmm.kernels.jit import helper
from fastgmm.kernels.tiles import TILE
from fastgmm.kernels.vector import fill, fma, item, lanes, load, maximum, store, total, where_less
from fastgmm.passes.cpu.kernels.tiled.scoring import LABEL, ROW_SCALE, TOP, lowest_score


def _compiled_method(name: str) -> Any:
    """Numba cannot call a NamedTuple's own methods, so each gets a function that stands for it."""

    def stand_in(*arguments: Any) -> Any:
        raise NotImplementedError("only kernels call this")

    overload(stand_in, strict=False)(lambda radial, *_: getattr(radial.instance_class, name))
    return stand_in


log_normaliser = _compiled_method("log_normaliser")
log_profile = _compiled_method("log_profile")
mean_scale = _compiled_method("mean_scale")
draw_scale = _compiled_method("draw_scale")
draw_tile_scales = _compiled_method("draw_tile_scales")


@helper
def reshape_scores(
    radial: Any, features: int, coefficients: Array, scores: Array, distances: Array, lines: Array
) -> None:
    """Turn a tile's Gaussian scores into this radial function's, and keep the squared distances."""
    normaliser = log_normaliser(radial, features) * LOG2E
    lowest = lowest_score(scores)
    for vector in range(TILE // lanes(scores)):
        row = vector * lanes(scores)
        top = lowest
        for k in range(len(coefficients)):
            constant = item(coefficients, (k, 0))
            distance = maximum((constant - load(scores, (k, row))) * (2 * LN2), 0.0)
            score = maximum(
                fma(log_profile(radial, distance, features), LOG2E, constant + normaliser), lowest
            )
            top = maximum(score, top)
            store(distances, (k, row), distance)
            store(scores, (k, row), score)
        store(lines, (TOP, row), top)


@helper
def count_shares(shares: Array, sums: Array) -> None:
    """Add to each component's count, which the moments will no longer give once shares are scaled."""
    for k in range(len(sums)):
        count = fill(shares, 0.0)
        for vector in range(TILE // lanes(shares)):
            count += load(shares, (k, vector * lanes(shares)))
        sums[k, COUNT] += total(count)


@helper
def scale_by_means(radial: Any, features: int, distances: Array, shares: Array) -> None:
    for k in range(len(shares)):
        for vector in range(TILE // lanes(shares)):
            row = vector * lanes(shares)
            scale = mean_scale(radial, load(distances, (k, row)), features)
            store(shares, (k, row), load(shares, (k, row)) * scale)


@helper
def draw_scales(radial: Any, features: int, distances: Array, lines: Array, pool: Pool) -> None:
    """Fill the line of each row's scale in the component that it was drawn to."""
    for vector in range(TILE // lanes(lines)):
        row = vector * lanes(lines)
        label = load(lines, (LABEL, row))
        distance = load(distances, (0, row))
        for k in range(1, len(distances)):
            distance = where_less(label, k - 0.5, distance, load(distances, (k, row)))
        store(lines, (ROW_SCALE, row), distance)
    draw_tile_scales(radial, lines[ROW_SCALE], features, pool)


@helper
def scale_by_draws(lines: Array, shares: Array) -> None:
    for k in range(len(shares)):
        for vector in range(TILE // lanes(shares)):
            row = vector * lanes(shares)
            store(shares, (k, row), load(shares, (k, row)) * load(lines, (ROW_SCALE, row)))
