"""A checked job: the likelihood of the rows, and a model in the same units."""

import dataclasses
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastgmm.advice import Advice
from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.data.batches import Correction
from fastgmm.data.encoding import Encoding
from fastgmm.data.projection import Projection
from fastgmm.data.rows import Rows
from fastgmm.data.table import Table
from fastgmm.errors import check_choice, check_fits_in_memory
from fastgmm.inference.progress import Progress
from fastgmm.inference.work import Meter
from fastgmm.likelihood.likelihood import PRECISIONS, Likelihood
from fastgmm.model.components.base import ComponentType
from fastgmm.model.family import Family
from fastgmm.model.k_prior import KPrior
from fastgmm.model.mixture import Mixture, values_of
from fastgmm.model.model import Model
from fastgmm.model.prediction import FittedParameters
from fastgmm.model.preparation import Prepared, prepare
from fastgmm.model.prior import Prior, fields_given, with_broad_variances
from fastgmm.model.weights.background import WeightsWithBackground
from fastgmm.model.weights.by_level import LevelWeights
from fastgmm.passes.devices import backend_named
from fastgmm.posterior.run import Choices, Run, StartReport
from fastgmm.posterior.trace import Trace, draw_bytes

# Stands for a weight of 0, since a log weight of minus infinity marks padding.
EMPTY_LOG_WEIGHT = -1e3
_COPIES_OF_LEVELS = 4


class Target(NamedTuple):
    """A posterior to climb, and the meter that says when to stop."""

    likelihood: Likelihood
    model: Model
    meter: Meter

    def over(self, rows: Rows, precision: str = "auto") -> "Target":
        """That of a sample of standardised rows."""
        return self._replace(likelihood=self.likelihood.over(rows, precision))


@dataclass(frozen=True)
class Problem:
    data: Prepared
    likelihood: Likelihood
    meter: Meter
    k_prior: KPrior
    init: Parameters | None  # The user's start, standardised.
    given_init: Mixture | None
    choices: Choices | None = None  # Those that `cluster` made in posing it.
    correction: Correction | None = None  # That which its rows have had.

    @property
    def model(self) -> Model:
        return self.data.model

    @property
    def target(self) -> Target:
        return Target(self.likelihood, self.model, self.meter)

    @property
    def encoding(self) -> Encoding:
        """Over all the user's columns. The likelihood's has only those that are fitted."""
        idle = self.data.idle
        has_tails = self.data.model.component_type.tails is not None
        fitted = self.likelihood.encoding if idle is None else idle.widen(self.likelihood.encoding, has_tails)
        return dataclasses.replace(
            fitted,
            columns=self.data.given.table.columns,
            transform=self.data.transform,
            projection=self.data.projection,
            extraction=self.data.given.table.provenance.extraction,
        )

    @property
    def reads(self) -> int:
        """How many times all rows have been read, to prepare them or for a pass."""
        return self.likelihood.reads + sum(each.reads for each in {self.data.given, self.data.observations})

    @property
    def level_rows(self) -> Array:
        """Of each level. It is empty unless this is a study."""
        return self.likelihood.observations.level_rows

    @property
    def search_is_simpler(self) -> bool:
        """Whether the search's model is not the whole: it pools a study, or fixes the background's weight."""
        return len(self.level_rows) > 0 or self.likelihood.learns_background

    def in_full(self, n_components: int) -> "Problem":
        """With the whole model of the weights. If that is more than the search's, K is the search's too."""
        if not self.search_is_simpler:
            return self
        weights = self.model.weights
        if len(self.level_rows):
            weights = LevelWeights(weights.concentration, self.level_rows)
        if self.likelihood.learns_background:
            weights = WeightsWithBackground(
                weights.concentration, weights, self.likelihood.terms.background[0]
            )
        model = replace(self.model, weights=weights)
        choices = (
            self.choices if self.k_prior.fixed else replace(self.choices or Choices(), n_components=True)
        )
        return replace(
            self, data=replace(self.data, model=model), k_prior=KPrior.of(n_components), choices=choices
        )

    def sample_rows(self) -> Rows:
        """The survey's sample, standardised."""
        return self.likelihood.rows_at(self.data.survey.sample.copy(), self.data.survey.places)

    def new_trace(self, chains: int, components: int, room: int) -> Trace:
        levels = len(self.level_rows)
        reference = self.likelihood.terms.background[0] if self.likelihood.learns_background else None
        return Trace(
            self.model.family,
            self.likelihood.units,
            chains,
            components,
            levels,
            room,
            self.data.idle,
            reference,
        )

    def describe(self, method: str, warmup: int, start: StartReport) -> Run:
        """The record that the posterior will keep."""
        given = self.data.given
        init = None if self.given_init is None else values_of(self.given_init)
        shortfall = [self.data.shortfall.cause] if self.data.shortfall else []
        return Run(
            n_rows=given.table.n_rows,
            n_observations=self.likelihood.n_rows,
            n_incomplete=given.n_incomplete,
            missing=given.missing.tolist(),
            n_components=self.k_prior.name,
            limit=None if self.k_prior.fixed else self.k_prior.most,
            prior=fields_given(self.data.prior),
            method=method,
            precision=self.likelihood.dtype,
            warmup=warmup,
            passes=self.likelihood.passes,
            reads=self.reads,
            floor=self._floor().tolist(),
            encoding=self.encoding,
            start=start,
            init=None
            if init is None
            else {"means": init.means.tolist(), "variances": init.variances.tolist()},
            notes=[*given.table.provenance.notes, *self.data.notes, *shortfall],
            preparation=given.table.preparation,
            choices=self.choices,
            correction=self.correction,
            merges_by_rows=True,
            pinned_rows=self.likelihood.n_rows - self.likelihood.n_free,
            tails=self.model.component_type.tails,
            flags_outliers=self.data.encoding.background is not None,
            has_errors=given.table.errors is not None,
            levels=list(given.table.levels.values) if given.table.levels else [],
            level_rows=self.level_rows.astype(int).tolist(),
        )

    def _floor(self) -> Array:
        """In fitted units, for all the user's columns."""
        found = self.data.survey
        fitted = self.model.prior.floor.ravel() * self.likelihood.units.scale**2
        floor = np.zeros(self.data.given.table.n_features)
        columns = slice(None) if self.data.idle is None else self.data.idle.active
        floor[columns] = np.where(found.constant | found.dependent, 0, fitted)
        return floor


def check_is_mixture(init: Any) -> None:
    if not isinstance(init, Mixture):
        raise TypeError(f"init must be a Mixture, not {type(init).__name__}")


def _check_init(init: Any, table: Table, component_type: ComponentType, k_prior: KPrior) -> None:
    check_is_mixture(init)
    same_kind = init.covariance == component_type.name and init.n_features == table.n_features
    if not same_kind or init.n_components not in k_prior.values:
        raise ValueError(
            f"init must have {k_prior.name} {component_type.name} components in {table.n_features} features; "
            f"it is {init}"
        )
    theirs = init.encoding.columns or ()
    ours = table.columns or ()
    if theirs != ours and set(theirs) == set(ours):
        raise ValueError(f"init has the columns {list(theirs)}; put those of X in that order")


def _standardised_init(init: Mixture, data: Prepared) -> Parameters:
    values = values_of(init) if data.idle is None else data.idle.reduce(values_of(init))
    batch = FittedParameters(*(array[None] for array in values))
    parameters = data.model.family.standardised(*batch, data.units)
    return parameters.with_log_weights(np.maximum(parameters.log_weights, EMPTY_LOG_WEIGHT))


def set_up(
    table: Table,
    k_prior: KPrior,
    component_type: ComponentType,
    *,
    prior: Prior | None = None,
    init: Mixture | None = None,
    counts: Any = None,
    transform: Any = None,
    ties: Any = "auto",
    outliers: Any = "auto",
    threads: int | None = None,
    device: str = "cpu",
    precision: str = "auto",
    projection: Projection | None = None,
    plain_ranges: bool = False,
    progress: Progress | None = None,
) -> Problem:
    """The keywords, but for the last three, are the options of `sample`, not yet checked."""
    check_choice("precision", precision, PRECISIONS)
    backend = backend_named(device, threads)
    if init is not None:
        _check_init(init, table, component_type, k_prior)
    if k_prior.name == "auto" and not plain_ranges:
        prior = with_broad_variances(prior)
    data = prepare(table, counts, component_type, prior, transform, ties, outliers, projection, plain_ranges)
    data = replace(data, model=replace(data.model, threads=backend.threads))
    meter = Meter(progress)
    terms = data.encoding.terms(data.units, component_type.radial)
    likelihood = Likelihood(data.observations, data.units, precision, backend, data.encoding, terms, meter)
    start = None
    if init is not None:
        start = _standardised_init(init, data)
        likelihood.ensure_precision(start.coarseness().max())
    return Problem(data, likelihood, meter, k_prior, start, init)


def chain_keys(rng: np.random.Generator, chains: int) -> Array:
    return rng.integers(2**64, size=chains, dtype=np.uint64)


def working_bytes(family: Family, components: int, features: int, levels: int) -> int:
    """For each draw that is kept. Judging and summarising a study makes copies of its samples' weights."""
    return draw_bytes(family, components, features, _COPIES_OF_LEVELS * levels)


def check_trace_fits(
    family: Family, components: int, features: int, levels: int, chains: int, draws: int
) -> None:
    what = f"a trace of {chains} x {draws:,} draws"
    advice = [Advice.FEWER_DRAWS, Advice.FEWER_CHAINS, Advice.FEWER_COMPONENTS]
    if levels * components * 8 > draw_bytes(family, components, features, 0):
        what = f"a study of {levels:,} samples, with {chains} x {draws:,} draws of each one's proportions,"
        advice.insert(0, Advice.FEWER_LEVELS)
    elif family.correlated:
        advice.append(Advice.DIAGONAL)
    check_fits_in_memory(chains * draws * working_bytes(family, components, features, levels), what, *advice)
