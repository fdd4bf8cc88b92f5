"""Looks among the worst-explained rows of the whole data for a cluster that a sample missed."""

import numpy as np

from fastgmm.engines.engine import Engine
from fastgmm.inference.em import Fit, from_partition
from fastgmm.inference.repairs import Repair, plain_scorer
from fastgmm.inference.seeding import borrow_missing, k_means, standardise
from fastgmm.kernels.prediction import LOG_DENSITY
from fastgmm.model.model import Model

_WORST_ROWS = 1024


def best_birth(engine: Engine, model: Model, fit: Fit, rng: np.random.Generator) -> Repair:
    """The new component that adds most to the log likelihood of all rows."""
    rows, densities = engine.least_likely(fit.parameters, _WORST_ROWS)
    births, complete = [], borrow_missing(rows)
    for count, groups in ((16, 2), (64, 1), (64, 4), (256, 2), (256, 8), (_WORST_ROWS, 8)):
        labels = k_means(standardise(complete[:, :count]), groups, rng)
        found = from_partition(model, complete[:, :count], labels, labels.max() + 1)
        for k, size in enumerate(np.bincount(labels)):
            born = model.family.select(found, [k])
            born.log_weights[:] = np.log(size / engine.n_rows)
            if model.family.tied_across_components:
                born = born._replace(roots=fit.parameters.roots)
            density = plain_scorer(born, engine).score(rows.copy(), False)[LOG_DENSITY]
            # The other components give up the newcomer's weight, which costs 1 per row that it takes.
            births.append(Repair(float(np.logaddexp(0, density - densities).sum() - size), (), born))
    return max(births, key=lambda birth: birth.gain)
