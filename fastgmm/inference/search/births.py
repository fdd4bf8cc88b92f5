"""Looks among the worst-explained rows for a cluster that has no component."""

import dataclasses

import numpy as np

from fastgmm.data.rows import Rows
from fastgmm.inference.search.em import Mode, from_partition
from fastgmm.inference.search.repairs import Repair
from fastgmm.inference.search.seeding import k_means, sketch, standardise
from fastgmm.likelihood.likelihood import COARSEST, Likelihood
from fastgmm.model.model import Model

# The cluster's size is unknown, so the worst 16 rows are cut into 2 groups, the worst 64 into 1, and so on.
_TRIALS = ((16, 2), (64, 1), (64, 4), (256, 2), (256, 8), (1024, 8))


def worst_rows(likelihood: Likelihood, mode: Mode) -> Rows:
    """Those among which to look, worst first."""
    return likelihood.least_likely(mode.parameters, _TRIALS[-1][0])


def best_birth(likelihood: Likelihood, model: Model, mode: Mode, rng: np.random.Generator) -> Repair:
    """The new component that adds most to the log likelihood of the likelihood's rows."""
    return rank_births(likelihood, model, mode, worst_rows(likelihood, mode), rng)[0]


def rank_births(
    likelihood: Likelihood, model: Model, mode: Mode, rows: Rows, rng: np.random.Generator
) -> list[Repair]:
    """New components for groups of the `worst_rows`, the best first."""
    scorer = likelihood.scorer(mode.parameters)
    before = np.logaddexp(
        scorer.score(rows, memberships=False).log_density, likelihood.background_scores(rows)
    )
    values = sketch(rows, likelihood.terms, rng)
    births = []
    for count, groups in _TRIALS:
        labels = k_means(standardise(values[:, :count]), groups, rng)
        found = from_partition(model, values[:, :count], labels, labels.max() + 1)
        for k, size in enumerate(np.bincount(labels)):
            born = found.select([k])
            born.log_weights[:] = np.log(size / likelihood.n_rows)
            if model.family.tied:
                born = dataclasses.replace(born, precision_cholesky=mode.parameters.precision_cholesky)
            is_fine = born.coarseness().max() > COARSEST
            scorer_of_born = likelihood.scorer(born, "float64" if is_fine else None)
            added = scorer_of_born.score(rows, memberships=False).log_density
            # The other components give up the newcomer's weight, which costs 1 for each row that it takes.
            gain = np.logaddexp(0, added - before).sum() - size
            births.append(Repair(float(gain), (), born))
    return sorted(births, key=lambda birth: -birth.gain)
