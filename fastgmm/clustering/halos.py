"""Gives heavy tails a component of their own, so that they are not taken for outliers."""

import numpy as np

from fastgmm.inference.problem import Problem
from fastgmm.inference.search.births import worst_rows
from fastgmm.inference.search.em import Mode, run_em

_FEWEST_OUTLIERS = 2  # That lie nearest to one component.
# A halo begins as a copy of that component, so many times as wide and with this share of its weight.
_WIDENING = 2.5
_SHARE = 0.05
_STEPS = 2
_FEWEST_ROWS = 20  # With fewer, it would come and go.


def with_halos(problem: Problem, mode: Mode) -> Mode:
    """With a halo about each component beyond which rows fall to the background, if that pays."""
    likelihood = problem.likelihood
    if mode.outliers < _FEWEST_OUTLIERS or problem.model.family.tied or likelihood.learns_background:
        return mode
    outliers = worst_rows(likelihood, mode)[: round(mode.outliers)]
    nearest = likelihood.scorer(mode.parameters).score(outliers, memberships=True).memberships.argmax(axis=0)
    hosts = np.flatnonzero(np.bincount(nearest) >= _FEWEST_OUTLIERS)
    while len(hosts):
        halos = mode.parameters.select(hosts)
        halos.log_weights[:] += np.log(_SHARE)
        halos.precision_cholesky[:] /= _WIDENING
        trial = run_em(problem.target, mode.parameters.join(halos), _STEPS)
        is_filled = trial.counts[mode.size :] >= _FEWEST_ROWS
        if is_filled.all():
            return trial if trial.evidence > mode.evidence and trial.outliers < mode.outliers else mode
        hosts = hosts[is_filled]
    return mode
