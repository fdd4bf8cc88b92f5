"""A repair takes components out of a mixture and puts others in: a split, a merge or a birth.

EM then turns the repaired mixture into a trial mode.
"""

from typing import NamedTuple

from scipy.special import expit

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.data.rows import Rows
from fastgmm.likelihood.likelihood import Likelihood


class Repair(NamedTuple):
    gain: float  # Its estimate: in log evidence for a split, and in log likelihood for the others.
    removes: tuple[int, ...]
    adds: Parameters


def apply_repairs(parameters: Parameters, repairs: list[Repair]) -> Parameters:
    """New components come last, in the order of the repairs."""
    removed = {k for repair in repairs for k in repair.removes}
    kept = [k for k in range(parameters.n_components) if k not in removed]
    result = parameters.select(kept)
    for repair in repairs:
        result = result.join(repair.adds)
    return result.normalised()


def disjoint(repairs: list[Repair], count: int) -> list[Repair]:
    """The first `count` that share no component."""
    chosen: list[Repair] = []
    used: set[int] = set()
    for repair in repairs:
        if len(chosen) < count and used.isdisjoint(repair.removes):
            chosen.append(repair)
            used.update(repair.removes)
    return chosen


def shares_of(likelihood: Likelihood, parameters: Parameters, rows: Rows) -> Array:
    """Each row's share in each component, shaped (K, rows). What they leave of 1 is the background's."""
    scores = likelihood.scorer(parameters).score(rows, memberships=True)
    in_components = expit(scores.log_density - likelihood.background_scores(rows))
    return scores.memberships * in_components
