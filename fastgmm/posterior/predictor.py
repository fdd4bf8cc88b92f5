"""Scores and simulates rows under a posterior's draws. `Posterior`, criticism and plots all rest on it."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastgmm.advice import Advice
from fastgmm.core.arrays import Array
from fastgmm.data.batches import corrected, with_offsets_back
from fastgmm.data.encoding import Encoding
from fastgmm.data.fitted import as_fitted_table
from fastgmm.data.levels import Levels
from fastgmm.data.rows import Details, Rows
from fastgmm.data.table import ArrayTable, Table
from fastgmm.errors import check_count, check_fits_in_memory
from fastgmm.io.input import Input
from fastgmm.likelihood.scorer import Scorer
from fastgmm.model.components.base import ComponentType, check_takes_errors
from fastgmm.model.prediction import FittedParameters, as_recorded, draw_labels, make_scorer, simulate
from fastgmm.model.prior import CONCENTRATION
from fastgmm.passes.backend import Backend
from fastgmm.posterior import misfit
from fastgmm.posterior.draws import Draws
from fastgmm.posterior.empirical import Empirical
from fastgmm.posterior.new_levels import NewLevels
from fastgmm.posterior.outliers import OutlierThreshold
from fastgmm.posterior.run import Run
from fastgmm.posterior.template import shift_for

PREDICTION_DRAWS = 48
_LEAST_POOLED_WEIGHT = 1e-12


def weighed(encoding: Encoding, draws: Draws) -> Encoding:
    """With a learnt background's weight at its mean over these draws."""
    if encoding.background is None or not encoding.background.is_learnt:
        return encoding
    background = replace(encoding.background, log_weight=math.log(draws.outlier_weights.mean()))
    return replace(encoding, background=background)


@dataclass(frozen=True)
class Predictor:
    """Whatever names a component uses the `aligned` draws, and the rest uses the `whole` run."""

    aligned: Draws
    whole: Draws
    component_type: ComponentType
    run: Run
    backend: Backend

    @functools.cached_property
    def encoding(self) -> Encoding:
        return weighed(self.run.encoding, self.whole)

    @functools.cached_property
    def typical(self) -> FittedParameters:
        """The posterior mean of every parameter."""
        return FittedParameters(*(Empirical(array).mean() for array in self.aligned.values))

    @functools.cached_property
    def typical_level_weights(self) -> Array:
        """The posterior mean of a study's weights, shaped (K, level)."""
        return Empirical(self.aligned.level_weights).mean()

    @functools.cached_property
    def _outlier_threshold(self) -> Callable[[Rows], Array] | None:
        if not self.run.flags_outliers:
            return None
        return OutlierThreshold.of(self.component_type, self.typical, self.aligned, self.run).at

    @property
    def error_columns(self) -> list[str]:
        """The names of those that the fit's errors came from, if they came from columns."""
        names = self.run.preparation.get("errors") or []
        # In format version 2, the command line kept them as they were typed, with commas.
        are_split = len(names) == len(self.run.missing)
        return names if are_split else [name.strip() for typed in names for name in typed.split(",")]

    def table(self, X: Any, by: Any = None, errors: Any = None, batch: Any = None) -> Table:
        """X, checked, matched to the columns of the fit and prepared as they were."""
        return as_fitted_table(self.cells(X, by, errors, batch), self.encoding)

    def batch_option(self, given: Input, batch: Any) -> Any:
        """The user's, or by default the fit's column if X has it."""
        return given.as_in_fit(batch, self.run.preparation.get("batch"))

    def cells(self, X: Any, by: Any = None, errors: Any = None, batch: Any = None) -> Table:
        """X, checked, matched to the columns of the fit, and less any batches' offsets."""
        columns, n_features = self.encoding.given_columns(self.aligned.means.shape[3])
        given = X if isinstance(X, Input) else Input(X, self.encoding.extraction)
        by = given.as_in_fit(by, self.run.preparation.get("by"))
        errors = given.as_in_fit(errors, self.error_columns)
        missing = self.encoding.transform.missing
        cells = given.table(by, errors, columns, n_features, missing, self.batch_option(given, batch))
        if cells.errors is not None:
            check_takes_errors(self.component_type)
        correction = self.run.correction
        if correction is None and cells.batches is not None:
            raise ValueError(
                "batch was given, but the fit had no batches; leave it out, or fit again with it"
            )
        if correction is None or cells.is_corrected:
            return cells
        return corrected(
            cells, None if batch is False else shift_for(correction, cells, self.backend.threads)
        )

    def scorer(
        self, draws: FittedParameters, weights: Array | None = None, tilts: Array | None = None
    ) -> Scorer:
        """One that averages over a batch. `weights` are the memberships of a row with nothing observed."""
        weights = draws.weights.mean(axis=0) if weights is None else weights
        return make_scorer(
            self.component_type,
            self.encoding,
            draws,
            self.run.precision,
            self.backend,
            weights,
            tilts,
            self._outlier_threshold,
        )

    def new_levels(self, draws: FittedParameters, table: Table, row_counts: Array | None) -> NewLevels:
        return NewLevels.of(
            table,
            row_counts,
            draws,
            component_type=self.component_type,
            encoding=self.encoding,
            concentration=self.run.prior.get("concentration", CONCENTRATION),
            backend=self.backend,
        )

    def level_weights(self, some: Draws, table: Table) -> Array:
        """Of a table's levels under a batch, shaped (draw, K, level). New levels' come from their rows."""
        assert table.levels is not None
        places = table.levels.places_among(self.run.levels)
        is_new = places < 0
        weights = np.empty((*some.weights.shape, len(places)))
        weights[..., ~is_new] = some.level_weights[..., places[~is_new]]
        if is_new.any():
            values, codes = table.levels
            new = Levels(tuple(itertools.compress(values, is_new)), np.maximum(is_new.cumsum() - 1, 0)[codes])
            # With counts of 0, the other rows are left out. The seed is fixed, so that predictions repeat.
            row_counts = None if is_new.all() else is_new[codes].astype(np.float64)
            samples = self.new_levels(some.values, table.with_levels(new), row_counts)
            weights[..., is_new] = samples.draw(1, np.random.default_rng(0))[:, 0]
        return weights

    def _level_scorer(self, draws: FittedParameters, level_weights: Array) -> Scorer:
        # An empty component may have no pooled weight, and yet have some in a new level.
        pooled = np.maximum(draws.weights, _LEAST_POOLED_WEIGHT)
        tilts = np.log((level_weights + 1e-300) / pooled[..., None])
        return self.scorer(draws._replace(weights=pooled), tilts=tilts)

    def scorers_of_each(self, some: Draws, table: Table) -> Iterator[Scorer]:
        """One for each draw of a batch."""
        level_weights = None if table.levels is None else self.level_weights(some, table)
        for draw in range(len(some.weights)):
            own = slice(draw, draw + 1)
            values = some.at(own).values
            yield (
                self.scorer(values)
                if level_weights is None
                else self._level_scorer(values, level_weights[own])
            )

    def density_scorer(self, draws: int = PREDICTION_DRAWS, table: Table | None = None) -> Scorer:
        """If `table` has levels, it scores the rows of each with that level's own weights."""
        if table is not None and table.levels is not None:
            return self.membership_scorer(draws, table)
        return self.scorer(self.whole.spread_evenly(check_count("draws", draws)).values)

    def membership_scorer(self, draws: int = PREDICTION_DRAWS, table: Table | None = None) -> Scorer:
        """As `density_scorer`, with components that keep their labels."""
        if table is not None and table.levels is not None:
            some = self.aligned.spread_evenly(check_count("draws", draws))
            return self._level_scorer(some.values, self.level_weights(some, table))
        if check_count("draws", draws) == PREDICTION_DRAWS:
            return self._usual_membership_scorer
        return self.scorer(self.aligned.spread_evenly(draws).values, self.typical.weights)

    @functools.cached_property
    def _usual_membership_scorer(self) -> Scorer:
        return self.scorer(self.aligned.spread_evenly(PREDICTION_DRAWS).values, self.typical.weights)

    def per_row(
        self,
        X: Any,
        by: Any,
        errors: Any,
        batch: Any,
        function: Callable[[Scorer, Array, Details], Array],
        draws: int = PREDICTION_DRAWS,
    ) -> Any:
        """Join what a function makes of a scorer of memberships, each chunk of X, and its rows' levels."""
        table = self.table(X, by, errors, batch)
        self.check_fit(table)
        with_scorer = functools.partial(function, self.membership_scorer(draws, table))
        return table.per_row_with_details(with_scorer, self.aligned.weights.shape[2])

    def labels(self, X: Any, by: Any, errors: Any, batch: Any, draws: int = PREDICTION_DRAWS) -> Any:
        table = self.table(X, by, errors, batch)
        self.check_fit(table)
        # Memberships are found for the rows in doubt, which are seldom a quarter of them.
        return table.per_row_with_details(
            self.membership_scorer(draws, table).labels, self.aligned.weights.shape[2] // 4
        )

    @functools.cached_property
    def _misfit_check(self) -> misfit.MisfitCheck:
        point = FittedParameters(*(array[None] for array in self.typical))
        return misfit.MisfitCheck.of(
            self.component_type,
            scorer=self.density_scorer(misfit.DRAWS),
            # Other draws simulate the rows than score them, which allows for the posterior's own uncertainty.
            draws=self.aligned.spread_evenly(misfit.DRAWS - 1),
            run=self.run,
            typical=self.typical,
            typical_scorer=self.scorer(point),
        )

    def check_fit(self, table: Table) -> None:
        """Warn if the rows of `table`, as a whole, fit far worse than the model's own."""
        # A learnt background and errors put rows where the components alone would not.
        is_plain = not (self.run.learns_background or self.run.has_errors or table.errors is not None)
        if is_plain and table.n_rows >= misfit.FEWEST_ROWS:
            self._misfit_check.warn(table)

    def shuffled_draws(self, count: int, rng: np.random.Generator, table: Table) -> Draws:
        """So many draws for a table's rows, on one axis. None repeats until all have been used."""
        draws = self.whole if table.levels is None else self.aligned
        chains, length = draws.sizes.shape
        return draws.at(*np.divmod(np.resize(rng.permutation(chains * length), count), length))

    def imputed(self, cells: Table, draws: int, order: Array) -> Any:
        """The user's cells with posterior means in their gaps, and with columns in this `order`."""
        table = self.table(cells)
        scorer = self.density_scorer(draws, table)
        cells = cells.with_errors(table.errors)
        filled = cells.per_row_with_details(functools.partial(_completed, self.encoding, scorer, order, None))
        return with_offsets_back(filled, cells, order)

    def imputed_copies(self, table: Table, n_samples: int, rng: np.random.Generator, order: Array) -> Array:
        """Copies of the user's cells, each completed under its own draw, with columns in this `order`."""
        shape = (n_samples, table.n_rows, table.n_features)
        check_fits_in_memory(
            8 * int(np.prod(shape, dtype=float)), f"an array of shape {shape}", Advice.FEWER_SAMPLES
        )
        copies = np.empty(shape)
        fitted = self.table(table)
        scorers = self.scorers_of_each(self.shuffled_draws(n_samples, rng, table), fitted)
        for copy, scorer in zip(copies, scorers, strict=True):
            for rows, cells in table.chunks():
                key = int(rng.integers(2**64, dtype=np.uint64))
                copy[rows] = _completed(self.encoding, scorer, order, key, cells, fitted.details_of(rows))
            copy[:] = with_offsets_back(copy, table, order)
        return copies

    def assignments(self, table: Table, rng: np.random.Generator) -> Array:
        chains, length, components = self.aligned.weights.shape
        dtype = np.min_scalar_type(-components)
        what = f"an array of {chains} x {length:,} x {table.n_rows:,} assignments"
        check_fits_in_memory(
            chains * length * table.n_rows * dtype.itemsize, what, Advice.FEWER_ROWS, Advice.PROBABILITIES
        )
        labels = np.empty((chains, length, table.n_rows), dtype)
        for chain in range(chains):
            scorers = list(self.scorers_of_each(self.aligned.at(chain), table))
            for rows, values in table.chunks(components):
                for draw, scorer in enumerate(scorers):
                    scores = scorer.score(values.copy(), table.details_of(rows), memberships=True)
                    labels[chain, draw, rows] = draw_labels(scores.memberships, rng)
        return labels

    def as_recorded(self, rows: Array, rng: np.random.Generator) -> Array:
        """Simulated rows, as the user's file would hold them."""
        return as_recorded(self.component_type, self.encoding, self.typical, rows, rng)

    def simulate(self, n_rows: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Rows of the posterior predictive, each from a draw picked at random, and their components."""
        chains, length, _, features = self.whole.means.shape
        rows_of_draw = rng.multinomial(n_rows, np.full(chains * length, 1 / (chains * length)))
        rows = np.empty((n_rows, features))
        labels = np.empty(n_rows, np.int64)
        order = rng.permutation(n_rows)
        ends = rows_of_draw.cumsum()
        for place in np.flatnonzero(rows_of_draw):
            mixture = self.whole.at(*divmod(place, length)).values
            members = order[ends[place] - rows_of_draw[place] : ends[place]]
            rows[members], labels[members] = simulate(
                self.component_type,
                weighed(self.encoding, self.whole.at(*divmod(place, length))),
                mixture,
                len(members),
                rng,
            )
        if n_rows and not self.run.fixed_k:
            # The labels of the whole run are not aligned, so draw ones that are.
            scorer = self.membership_scorer()
            labels = scorer.collect(
                ArrayTable(rows), lambda scores: draw_labels(scores.memberships, rng), memberships=True
            )
        return self.as_recorded(rows, rng), labels


def memberships_of(scorer: Scorer, values: Array, details: Details) -> Array:
    """Shaped (rows, K)."""
    return scorer.score(values, details, memberships=True).memberships.T


def uncertainties_of(scorer: Scorer, values: Array, details: Details) -> Array:
    return 1 - memberships_of(scorer, values, details).max(axis=1)


def _completed(
    encoding: Encoding, scorer: Scorer, order: Array, key: int | None, cells: Array, details: Details
) -> Array:
    return encoding.complete(functools.partial(scorer.impute, details=details, key=key), cells)[order].T
