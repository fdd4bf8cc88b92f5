"""Notices, before any work is done, that the rows cannot fix the model's covariances."""

import numpy as np

from fastgmm.advice import Advice, Message
from fastgmm.core.arrays import Array
from fastgmm.data.observations import Observations
from fastgmm.data.survey import Survey
from fastgmm.model.family import Family

# With fewer features, a run on so few rows is quick, and its intervals speak for themselves.
_MANY_FEATURES = 32


def _seen_together(values: Array) -> Array:
    """Whether any of these feature-major rows has both of each pair of features."""
    seen = (~np.isnan(values)).astype(np.float32)
    return np.asarray(seen @ seen.T > 0)


def _never_together(observations: Observations, found: Survey) -> Array:
    """The pairs of features that no row has both of. All rows are read only if the sample has such a pair."""
    together = _seen_together(found.sample)
    if not together.all():
        together = observations.fold(_seen_together, np.logical_or)
    return np.argwhere(np.triu(~together))


def find_shortfall(observations: Observations, found: Survey, family: Family) -> Message | None:
    table = observations.table
    if not family.correlated:
        return None
    if table.n_features >= max(observations.total, _MANY_FEATURES):
        cause = (
            f"{observations.total:,} rows cannot fix a covariance matrix of {table.n_features:,} features, "
            "so the clusters would rest on the prior"
        )
        return Message(cause, Advice.DIAGONAL, Advice.FEWER_FEATURES)
    if observations.n_incomplete and len(pairs := _never_together(observations, found)):
        first, second = map(table.column_label, pairs[0])
        others = f", nor are {len(pairs) - 1:,} other pairs" if len(pairs) > 1 else ""
        cause = (
            f"{first} and {second} are never observed together{others}, so the rows cannot fix their "
            "covariance, and the verdict on convergence does not cover it"
        )
        return Message(cause, Advice.DIAGONAL, Advice.DROP_ONE_COLUMN)
    return None
