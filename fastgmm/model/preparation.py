"""Looks over the rows to settle what is to be fitted: which columns, in which units, under which model."""

import functools
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgmm.advice import Advice, Message, listed
from fastgmm.core.arrays import Array
from fastgmm.data.background import LEAST_REACH, Background
from fastgmm.data.encoding import Encoding
from fastgmm.data.measurement import settle_errors
from fastgmm.data.observations import Observations, check_row_counts
from fastgmm.data.piles import find_ties
from fastgmm.data.projection import Projection, projected
from fastgmm.data.rows import Rows
from fastgmm.data.survey import Survey, survey
from fastgmm.data.table import Table
from fastgmm.data.ties import Ties
from fastgmm.data.transform import Transform, as_transform, transformed
from fastgmm.data.units import Units
from fastgmm.errors import DataWarning, check_switch
from fastgmm.model.components.base import ComponentType, check_takes_errors
from fastgmm.model.idle import Idle, find_idle
from fastgmm.model.model import Model
from fastgmm.model.prior import RANGE_FLOOR, Prior, build_model, follows_data, for_features
from fastgmm.model.shortfall import find_shortfall

# The values between a column's two ends must span 100 times the floor, if there are enough of them to tell.
_LEAST_INNER_SHARE = 100 * RANGE_FLOOR
_FEWEST_INNER = 10


@dataclass(frozen=True)
class Prepared:
    given: Observations  # In fitted units, with all the columns.
    prior: Prior
    transform: Transform
    projection: Projection | None
    idle: Idle | None
    notes: list[str]
    shortfall: Message | None  # Why the rows cannot fix the covariances, if they cannot.
    # These have only the columns that are fitted.
    observations: Observations
    survey: Survey
    units: Units
    encoding: Encoding
    model: Model

    def warn(self, stacklevel: int) -> None:
        """Of idle columns and of a shortfall. `stacklevel` is as the caller would give it to `warnings`."""
        if self.notes:
            warnings.warn(". ".join(self.notes) + ".", DataWarning, stacklevel=stacklevel + 1)
        if self.shortfall:
            warnings.warn(DataWarning(self.shortfall), stacklevel=stacklevel + 1)


def _refuse_sentinels(table: Table, found: Survey) -> None:
    """One wild value would lift the floor above the spread of all the others."""
    for feature, (column, low, high) in enumerate(zip(found.sample, found.low, found.high, strict=True)):
        inner = column[(low < column) & (column < high)]
        if len(inner) > _FEWEST_INNER and 0 < np.ptp(inner) < _LEAST_INNER_SHARE * (high - low):
            wild = low if inner[0] - low > high - inner[0] else high
            cause = (
                f"{table.column_label(feature)} holds {wild:g}, over {1 / _LEAST_INNER_SHARE:g} times "
                "the spread of its other values away from them"
            )
            raise ValueError(Message(cause, Advice.MARK_AS_MISSING))


def _notes(given: Observations, found: Survey, idle: Idle | None) -> list[str]:
    table = given.table
    left_out = np.isin(range(table.n_features), () if idle is None else idle.idle)
    notes = []
    harm = "this model fits such a column all the same, which distorts the others, so drop it"
    holds_gaps = ", unless it says something of missing cells" if given.n_incomplete else ""
    for flags, problem, remedy in (
        (found.constant & left_out, "constant", "it is left out of the fit"),
        (found.constant & ~left_out, "constant", harm),
        (found.dependent & left_out, "a linear function of earlier columns", "it is left out of the fit"),
        (found.dependent & ~left_out, "a linear function of earlier columns", harm + holds_gaps),
    ):
        if flags.any():
            notes.append(f"{listed(map(table.column_label, np.flatnonzero(flags)))}: {problem}; {remedy}")
    return notes


def _box(low: Array, high: Array, ties: Ties | None, has_cells: bool) -> tuple[Array, Array]:
    """These ranges, widened to the centres of their piles, and with `has_cells` by half a rounding step."""
    half_steps = ties.steps / 2 if ties and has_cells else 0
    wider_low = low - half_steps
    wider_high = high + half_steps
    for feature, column in enumerate(ties.columns if ties else ()):
        centres = [pile.centre for pile in column.piles if low[feature] <= pile.value <= high[feature]]
        wider_low[feature] = min([wider_low[feature], *centres])
        wider_high[feature] = max([wider_high[feature], *centres])
    return wider_low, wider_high


def _sds(found: Survey, ties: Ties | None) -> Array:
    """Of each column, as one component would have them."""
    rows = Rows.exact(found.sample) if ties is None else ties.spread(found.sample.copy())
    variances = np.ma.masked_invalid(rows.values).var(axis=1).filled(0)
    if ties is not None:
        variances[ties.piled] += rows.spreads.mean(axis=1)
    return np.sqrt(np.maximum(variances, found.step**2 / (2 * np.pi)))


def _background(
    found: Survey, ties: Ties | None, n_rows: int, is_learnt: bool, plain_ranges: bool
) -> Background:
    low, high = _box(found.low, found.high, ties, has_cells=is_learnt and not plain_ranges)
    if is_learnt:
        columns = zip(found.stretches, found.sample, found.step, strict=True)
        tame = [stretches.without_wild(cells[~np.isnan(cells)], step) for stretches, cells, step in columns]
        tame_low, tame_high = np.transpose(tame)
        return Background.over(low, high, n_rows).as_learnt(
            *_box(tame_low, tame_high, ties, not plain_ranges)
        )
    margin = 0 if plain_ranges else np.maximum(LEAST_REACH * _sds(found, ties) - (high - low) / 2, 0)
    return Background.over(low - margin, high + margin, n_rows)


def prepare(
    table: Table,
    counts: Any,
    component_type: ComponentType,
    prior: Prior | None,
    transform: Any = None,
    ties: Any = "auto",
    outliers: Any = "auto",
    projection: Projection | None = None,
    plain_ranges: bool = False,
) -> Prepared:
    """Check the options that define the model, and look over the rows to complete it.

    With `plain_ranges`, the prior and the background span each column's range and no more, voids included.
    Checkpoints of format version 2 need that.
    """
    if prior is not None and not isinstance(prior, Prior):
        raise TypeError(f"prior must be a Prior, not {type(prior).__name__}")
    prior = prior or Prior()
    family = component_type.family
    has_errors = table.errors is not None
    if has_errors:
        check_takes_errors(component_type, counts)
    with_ties = (
        check_switch("ties", ties) and not has_errors
    )  # Errors already say what each value stands for.
    with_background = check_switch("outliers", outliers, may_insist=True)
    transform = as_transform(transform, table)
    table = settle_errors(projected(transformed(table, transform), projection), transform.function)

    given = Observations(table, check_row_counts(counts, table.n_rows))
    found = survey(given, plain_ranges)
    build_model(
        prior, component_type, Units.plain(table.n_features), found
    )  # Checks the sizes of the prior's fields.
    idle = None
    if follows_data(prior):
        _refuse_sentinels(table, found)
        idle = None if has_errors else find_idle(given, found, family)
    notes = _notes(given, found, idle)

    observations = given
    fitted_prior = prior
    if idle is not None:
        active_values = functools.partial(idle.active_values, found.repeated_values())
        observations = Observations(table.then(active_values, idle.active), given.row_counts)
        found = survey(observations, plain_ranges)
        fitted_prior = for_features(prior, idle.active)
    units = found.units(family.one_variance)
    if idle is not None:
        idle = idle.in_units(units).no_finer_than(0 if prior.variance_floor is None else prior.variance_floor)
    found_ties = find_ties(observations, found) if with_ties else None
    # With no more rows than columns, piles cost a matrix so much that the background would take every row.
    has_piles = found_ties is not None and len(found_ties.piled) > 0
    can_tell_outliers = not (has_piles and family.correlated and observations.total <= len(units.scale))
    background = None
    if with_background and (can_tell_outliers or outliers is True or plain_ranges):
        background = _background(found, found_ties, observations.total, outliers is True, plain_ranges)
    return Prepared(
        given=given,
        prior=prior,
        transform=transform,
        projection=projection,
        idle=idle,
        notes=notes,
        shortfall=find_shortfall(observations, found, family),
        observations=observations,
        survey=found,
        units=units,
        encoding=Encoding(ties=found_ties, background=background),
        model=build_model(fitted_prior, component_type, units, found, found_ties),
    )
