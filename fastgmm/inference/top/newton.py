"""Climbs to the top of a mode, and buys the exact curvature whenever that would save passes."""

import math

import numpy as np

from fastgmm.core.parameters import Parameters
from fastgmm.inference.problem import Target
from fastgmm.inference.top.curvature import dense_laplace, has_exact_curvature
from fastgmm.inference.top.optimise import MOST_PASSES, Origin, approach_top, find_map
from fastgmm.inference.work import Costs, curvature_work
from fastgmm.likelihood.likelihood import Likelihood
from fastgmm.passes.backend import Crowding

_USUAL_CROWDING = Crowding(contenders=0, entries=0, visited=0, pairs=1)
_GUIDING_ROWS = 1 << 18
_LEAST_SAVING = 8  # A sample guides the climb where there are so many times as many rows.


def _patience(likelihood: Likelihood, mode: Parameters) -> int:
    """The passes that cost as much as the exact curvature. A climb that takes more should buy it."""
    work = curvature_work(likelihood, mode, _USUAL_CROWDING)
    return min(MOST_PASSES, math.ceil(work / Costs.of(likelihood, mode).gradient))


def near_top(target: Target, origin: Origin, passes: int, rng: np.random.Generator) -> Origin:
    """Climb before the exact curvature is found, so that once is enough. `passes` is what that costs."""
    likelihood = target.likelihood
    coordinates = origin.coordinates
    is_like_a_sample = coordinates.mode.tilts is None and likelihood.pinned is None
    if is_like_a_sample and likelihood.observations.n_kept >= _LEAST_SAVING * _GUIDING_ROWS:
        # The coordinates are scaled by the rows, so a sample has about the same curvature in its own.
        sample = likelihood.over(
            likelihood.rows_at(*likelihood.observations.sample_and_places(_GUIDING_ROWS, rng))
        )
        own = Origin.at(
            sample, target.model, coordinates.mode, coordinates.counts * _GUIDING_ROWS / likelihood.n_free
        )
        if own.coordinates.size == coordinates.size and has_exact_curvature(sample, coordinates.mode):
            return approach_top(target, origin, dense_laplace(sample, own, rng), 2 * passes)[0]
    return approach_top(target, origin, None, passes // 2)[0]


def climb_to_top(target: Target, origin: Origin, rng: np.random.Generator) -> Origin:
    likelihood = target.likelihood
    mode = origin.coordinates.mode
    if not has_exact_curvature(likelihood, mode):
        return find_map(target, origin)
    passes = _patience(likelihood, mode)
    origin, is_unfinished = approach_top(target, origin, None, passes)
    for _ in range(MOST_PASSES // (2 * passes)):
        if not is_unfinished:
            break
        target.meter.add(curvature_work(likelihood, mode, _USUAL_CROWDING))
        origin, is_unfinished = approach_top(target, origin, dense_laplace(likelihood, origin, rng), passes)
    return origin
