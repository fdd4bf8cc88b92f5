"""Names the rows that the background holds."""

import functools

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.data.rows import Details
from fastgmm.data.table import ArrayTable
from fastgmm.likelihood.likelihood import Likelihood
from fastgmm.likelihood.scorer import Scorer

_MOST_NAMED = 10


def _outliers_in(
    scorer: Scorer, errors: Array | None, row_counts: Array | None, first: int, part: ArrayTable
) -> tuple[int, list[int]]:
    total = 0
    named: list[int] = []
    for rows, values in part.chunks():
        details = Details(errors=errors).at(slice(first + rows.start, first + rows.stop))
        is_outlier = scorer.background_proba(values, details) > 0.5
        if row_counts is not None:
            is_outlier &= row_counts[rows] > 0
        places = part.first_row + rows.start + np.flatnonzero(is_outlier)
        total += len(places)
        if not part.origin:  # Where there are several tables, a number alone would name no row.
            named += places[: _MOST_NAMED - len(named)].tolist()
    return total, named


def outlier_rows(likelihood: Likelihood, mode: Parameters) -> tuple[int, tuple[int, ...]]:
    """How many rows are more likely in the background than not, and the numbers of the first few."""
    scorer = Scorer(
        likelihood.backend.scorer(mode, likelihood.terms, likelihood.dtype),
        likelihood.units,
        likelihood.encoding,
        np.exp(mode.log_weights[0]),
    )
    parts = likelihood.observations.map_parts(
        functools.partial(_outliers_in, scorer, likelihood.observations.table.errors)
    )
    named = [row for _, rows in parts for row in rows]
    return sum(total for total, _ in parts), tuple(named[:_MOST_NAMED])
