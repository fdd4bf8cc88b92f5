"""What is to be fitted: which columns, in which units, under which prior."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgmm.data.observations import Observations, check_counts
from fastgmm.data.survey import Survey, survey
from fastgmm.data.table import Table
from fastgmm.data.transform import Transform, as_transform, transformed
from fastgmm.data.units import Units
from fastgmm.errors import DataWarning
from fastgmm.model.family import Family
from fastgmm.model.idle import Idle, find_idle
from fastgmm.model.model import Model
from fastgmm.model.prior import RANGE_FLOOR, Prior


@dataclass(frozen=True)
class Statement:
    given: Observations
    prior: Prior
    transform: Transform
    idle: Idle | None
    notes: list[str]
    # These have only the columns that are fitted.
    observations: Observations
    survey: Survey
    units: Units
    model: Model

    def warn(self) -> None:
        if self.notes:
            warnings.warn(". ".join(self.notes) + ".", DataWarning, stacklevel=3)


def _refuse_sentinels(table: Table, found: Survey) -> None:
    """One wild value would lift the floor above the spread of all the others."""
    for feature, (column, low, high) in enumerate(zip(found.sample, found.low, found.high, strict=True)):
        inner = column[(low < column) & (column < high)]
        if len(inner) > 10 and 0 < np.ptp(inner) < 100 * RANGE_FLOOR * (high - low):
            wild = low if inner[0] - low > high - inner[0] else high
            raise ValueError(
                f"{table.column_label(feature)} holds {wild:g}, over {0.01 / RANGE_FLOOR:g} times "
                "the spread of its other values away from them; if it stands for a missing cell, mark it so"
            )


def _notes(given: Observations, found: Survey, idle: Idle | None) -> list[str]:
    table = given.table
    left_out, notes = np.isin(range(table.n_features), () if idle is None else idle.idle), []
    harm = "this model fits such a column all the same, which distorts the others, so drop it"
    holds_gaps = ", unless it says something of missing cells" if given.n_incomplete else ""
    for flags, problem, remedy in (
        (found.constant & left_out, "constant", "it is left out of the fit"),
        (found.constant & ~left_out, "constant", harm),
        (found.dependent & left_out, "a linear function of earlier columns", "it is left out of the fit"),
        (found.dependent & ~left_out, "a linear function of earlier columns", harm + holds_gaps),
    ):
        if flags.any():
            notes.append(f"{', '.join(map(table.column_label, np.flatnonzero(flags)))}: {problem}; {remedy}")
    return notes


def state(table: Table, counts: Any, family: Family, prior: Prior | None, transform: Any) -> Statement:
    if prior is not None and not isinstance(prior, Prior):
        raise TypeError(f"prior must be a Prior, not {type(prior).__name__}")
    transform = as_transform(transform)
    table = transformed(table, transform)
    given, prior = Observations(table, check_counts(counts, table.n_rows)), prior or Prior()
    found = survey(given)
    units = found.units(family.tied_across_features)
    model, idle = prior.model(family, units, found), None
    if prior.follows_data:
        _refuse_sentinels(table, found)
        idle = find_idle(given, found, family)
    notes = _notes(given, found, idle)
    if idle is None:
        return Statement(given, prior, transform, None, notes, given, found, units, model)
    observations = Observations(table.then(idle.active_values, idle.active), given.counts)
    found = survey(observations)
    units = found.units(one_scale=False)
    model = prior.select(idle.active).model(family, units, found)
    return Statement(given, prior, transform, idle.in_units(units), notes, observations, found, units, model)
