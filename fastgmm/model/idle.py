"""Columns that are constant, or that earlier ones determine. They are left out of a fit and put back after.

In the fit, each component would pay for the direction in which the rows do not vary, and real clusters
would merge to save that cost.
"""

import dataclasses
import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.core.sums import Sums
from fastgmm.data.encoding import Encoding
from fastgmm.data.observations import Observations
from fastgmm.data.relations import Relation, recover
from fastgmm.data.survey import Survey
from fastgmm.data.units import Units
from fastgmm.model.family import Family
from fastgmm.model.prediction import FittedParameters
from fastgmm.model.prior import DEPENDENT_FLOOR

_ROWS_TO_REGRESS = 4096


class Idle(NamedTuple):
    """In `units`, an idle column is `slopes` times the active ones, plus standard normal noise."""

    family: Family
    active: Array
    idle: Array
    units: Units  # Of all columns.
    slopes: Array

    def in_units(self, fitted: Units) -> "Idle":
        """The same relation, with the active columns in these units."""
        centre, scale = (part.copy() for part in self.units)
        centre[self.idle] += scale[self.idle] * (
            self.slopes @ ((fitted.centre - centre[self.active]) / scale[self.active])
        )
        slopes = self.slopes * fitted.scale / scale[self.active]
        centre[self.active], scale[self.active] = fitted
        return self._replace(units=Units(centre, scale), slopes=slopes)

    def no_finer_than(self, least_variance: Any) -> "Idle":
        """The same relations, with at least this much noise in each idle column."""
        scale = self.units.scale.copy()
        scale[self.idle] = np.maximum(scale, np.sqrt(least_variance))[self.idle]
        shrinking = (self.units.scale / scale)[self.idle, None]
        return self._replace(units=Units(self.units.centre, scale), slopes=self.slopes * shrinking)

    def reduce(self, mixture: FittedParameters) -> FittedParameters:
        """A mixture over all columns, as one over the active ones."""
        active = self.active
        blocks = (
            mixture.blocks[..., active[:, None], active]
            if self.family.correlated
            else mixture.blocks[:, active]
        )
        return FittedParameters(mixture.weights, mixture.means[:, active], blocks)

    @property
    def relations(self) -> tuple[Relation, ...]:
        """Those of the idle columns that are not constant."""
        centre, scale = self.units
        relations = []
        for column, standard_slopes in zip(self.idle.tolist(), self.slopes, strict=True):
            slopes = np.zeros(len(scale))
            slopes[self.active] = standard_slopes * scale[column] / scale[self.active]
            intercept = float(centre[column] - slopes @ centre)
            parts = tuple(self.active[np.abs(standard_slopes) > 1].tolist())
            if parts:
                relations.append(
                    Relation(column, intercept, tuple(slopes.tolist()), float(scale[column]), parts)
                )
        return tuple(relations)

    def active_values(self, anchors: list[Array], values: Array) -> Array:
        """The active columns of feature-major values, with what the idle ones say of their gaps."""
        recover(self.relations, anchors, values)
        return values[self.active]

    def complete(self, values: Array) -> Array:
        """Standardised rows or means, with the idle columns put back."""
        whole = np.empty((*values.shape[:-1], len(self.units.scale)))
        whole[..., self.active] = values
        whole[..., self.idle] = np.einsum("...a,ia->...i", values, self.slopes)
        return whole

    def widen(self, encoding: Encoding, has_tails: bool) -> Encoding:
        """An encoding of the active columns, as one of all."""
        features = len(self.units.scale)
        # The background matches the peak of an idle column's noise, so that the column favours neither.
        log_widths = np.log(self.units.scale * math.sqrt(2 * math.pi))
        return Encoding(
            ties=encoding.ties and encoding.ties.among(self.active, features),
            background=encoding.background and encoding.background.among(self.active, log_widths),
            relations=self.relations,
            unscored=tuple(self.idle.tolist()) if has_tails else (),
        )

    def expand(self, parameters: Parameters, sums: Sums) -> tuple[Parameters, Sums]:
        """A state over all columns, and sums with its counts and its log likelihood."""
        means = self.complete(parameters.means)
        cholesky = np.zeros((parameters.batch, *self.family.block_shape(*means.shape[1:])))
        if self.family.correlated:
            cholesky[..., self.active[:, None], self.active] = parameters.precision_cholesky
            cholesky[..., self.idle[:, None], self.active] = -self.slopes
            cholesky[..., self.idle, self.idle] = 1
        else:
            cholesky[:, :, self.active] = parameters.precision_cholesky
            cholesky[:, :, self.idle] = 1
        # Each idle cell sits at the peak of its standard normal noise.
        rows = sums.counts.sum(axis=1) + sums.outliers
        totals = Sums(sums.packed.copy(), sums.n_features)
        totals.set_totals(
            sums.log_likelihood - rows * len(self.idle) * math.log(2 * math.pi) / 2, sums.outliers
        )
        return Parameters(parameters.log_weights, means, cholesky, parameters.tied), totals


def _worst_residuals(candidates: Idle, values: Array) -> Array:
    values = candidates.units.standardise(values)
    residuals = values[candidates.idle] - candidates.slopes @ np.nan_to_num(values[candidates.active])
    involved = np.abs(candidates.slopes) > 1e-3  # Smaller slopes are the regression's rounding.
    lacks_a_part = (involved[:, :, None] & np.isnan(values[candidates.active])).any(axis=1)
    residuals[lacks_a_part] = 0
    return np.fmax.reduce(np.abs(residuals), axis=1, initial=0)


def _greater(first: Array, second: Array) -> Array:
    return np.maximum(first, second)


def _count_untold(candidates: Idle, values: Array) -> int:
    return int(recover(candidates.relations, [np.empty(0)] * len(values), values).sum())


def _hides_too_much(observations: Observations, candidates: Idle) -> bool:
    """Whether leaving the idle columns out could bias the fit.

    A total beside two gaps is information that the fit would lose, and it may be why they are missing.
    Each such row can move a mean by about sd / N, which must stay within its posterior sd, sd / sqrt(N).
    """
    if not observations.n_incomplete:
        return False
    untold = observations.fold(functools.partial(_count_untold, candidates), operator.add)
    return untold > math.sqrt(observations.n_kept) / 2


def _fit_relations(found: Survey, family: Family, flags: Array) -> Idle:
    """Regress each flagged column on the active columns before it, in the survey's complete rows."""
    active = np.flatnonzero(~flags)
    idle = np.flatnonzero(flags)
    scale = np.where(flags, DEPENDENT_FLOOR, 1) * found.span
    scale[found.constant] = (2 * np.pi) ** -0.5  # So a constant has a density of 1 at its value.
    slopes = np.zeros((len(idle), len(active)))
    if found.constant[idle].all():
        return Idle(family, active, idle, Units(found.low.copy(), scale), slopes)
    complete = found.sample[:, ~np.isnan(found.sample).any(axis=0)][:, :_ROWS_TO_REGRESS]
    units = Units(np.where(found.constant, found.low, complete.mean(axis=1)), scale)
    rows = units.standardise(complete.copy())
    for own_slopes, column in zip(slopes, idle, strict=True):
        earlier = active[active < column]
        own_slopes[: len(earlier)] = np.linalg.lstsq(rows[earlier].T, rows[column])[0]
    return Idle(family, active, idle, units, slopes)


def find_idle(observations: Observations, found: Survey, family: Family) -> Idle | None:
    """None if no column can be left out. One variance for all columns leaves no place to put one back."""
    flags = found.constant | found.dependent if family.correlated else found.constant
    if family.one_variance or flags.all() or not flags.any():
        return None
    candidates = _fit_relations(found, family, flags)
    is_function = ~found.constant[candidates.idle]
    if not is_function.any():
        return candidates
    # The relations were found on a sample, and a rare row may break one.
    broken = observations.fold(functools.partial(_worst_residuals, candidates), _greater) > 1
    if not broken.any():
        if not _hides_too_much(observations, candidates):
            return candidates
        broken = is_function
    dependent = found.dependent.copy()
    dependent[candidates.idle[broken]] = False
    return find_idle(observations, dataclasses.replace(found, dependent=dependent), family)
