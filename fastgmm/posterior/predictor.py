"""Scores and simulates rows under a posterior's draws. `Posterior`, criticism and plots all rest on it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgmm.advice import Advice
from fastgmm.backends.base import Backend, Scores
from fastgmm.data.encoding import Encoding
from fastgmm.data.table import ArrayTable, Table
from fastgmm.engines.scorer import Scorer
from fastgmm.errors import check_count, check_fits_in_memory
from fastgmm.io.inputs import as_fitted_table
from fastgmm.kernels.layout import Array
from fastgmm.model.components.base import ComponentType
from fastgmm.model.prediction import Values, as_recorded, draw_labels, make_scorer, simulate
from fastgmm.posterior import misfit
from fastgmm.posterior.draws import Draws
from fastgmm.posterior.empirical import Empirical
from fastgmm.posterior.overlap import Density
from fastgmm.posterior.run import Run

PREDICTION_DRAWS = 48


@dataclass(frozen=True)
class Predictor:
    """Whatever names a component uses the `aligned` draws, and the rest uses the `whole` run."""

    aligned: Draws
    whole: Draws
    component_type: ComponentType
    run: Run
    backend: Backend

    @property
    def encoding(self) -> Encoding:
        return self.run.encoding

    @functools.cached_property
    def typical(self) -> Values:
        """The posterior mean of every parameter."""
        return Values(*(Empirical(array).mean() for array in self.aligned.values))

    def typical_density(self) -> Density:
        return Density(self.typical, self.component_type, self.backend)

    def table(self, X: Any) -> Table:
        """X, checked, matched to the columns of the fit and transformed."""
        return as_fitted_table(X, self.encoding, self.aligned.means.shape[3])

    def scorer(self, draws: Values, weights: Array | None = None) -> Scorer:
        """One that averages over a batch. `weights` are the memberships of a row with nothing observed."""
        weights = draws.weights.mean(axis=0) if weights is None else weights
        return make_scorer(
            self.component_type, self.encoding, draws, self.run.precision, self.backend, weights
        )

    def density_scorer(self, draws: int = PREDICTION_DRAWS) -> Scorer:
        return self.scorer(self.whole.spread_evenly(check_count("draws", draws)).values)

    def membership_scorer(self, draws: int = PREDICTION_DRAWS) -> Scorer:
        if check_count("draws", draws) == PREDICTION_DRAWS:
            return self._usual_membership_scorer
        return self.scorer(self.aligned.spread_evenly(draws).values, self.typical.weights)

    @functools.cached_property
    def _usual_membership_scorer(self) -> Scorer:
        return self.scorer(self.aligned.spread_evenly(PREDICTION_DRAWS).values, self.typical.weights)

    def from_memberships(self, X: Any, pick: Callable[[Array], Array], draws: int = PREDICTION_DRAWS) -> Any:
        """Join what `pick` makes of each chunk's memberships, which are shaped (K, rows)."""
        table = self.table(X)
        self.check_fit(table)
        return self.membership_scorer(draws).collect(
            table, functools.partial(_of_memberships, pick), memberships=True
        )

    def labels(self, X: Any, draws: int = PREDICTION_DRAWS) -> Any:
        table = self.table(X)
        self.check_fit(table)
        # Memberships are found for the rows in doubt, which are seldom a quarter of them.
        return table.per_row(self.membership_scorer(draws).labels, self.aligned.weights.shape[2] // 4)

    @functools.cached_property
    def _misfit_check(self) -> misfit.MisfitCheck:
        point = Values(*(array[None] for array in self.typical))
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
        if table.n_rows >= misfit.FEWEST_ROWS:
            self._misfit_check.warn(table)

    def shuffled_draws(self, count: int, rng: np.random.Generator) -> list[tuple[int, int]]:
        """The chain and place of `count` draws of the whole run. None repeats until all have been used."""
        chains, length = self.whole.sizes.shape
        return [divmod(place, length) for place in np.resize(rng.permutation(chains * length), count)]

    def imputed_copies(self, table: Table, n_samples: int, rng: np.random.Generator, order: Array) -> Array:
        """Copies of the user's cells, each completed under its own draw, with columns in this `order`."""
        shape = (n_samples, table.n_rows, table.n_features)
        check_fits_in_memory(
            8 * int(np.prod(shape, dtype=float)), f"an array of shape {shape}", Advice.FEWER_SAMPLES
        )
        copies = np.empty(shape)
        for copy, (chain, draw) in zip(copies, self.shuffled_draws(n_samples, rng), strict=True):
            scorer = self.scorer(self.whole.at(chain, slice(draw, draw + 1)).values)
            draw_gaps = functools.partial(_draw_gaps, scorer, rng)
            for rows, values in table.then(functools.partial(self.encoding.complete, draw_gaps)).chunks():
                copy[rows] = values[order].T
        return copies

    def assignments(self, table: Table, rng: np.random.Generator) -> Array:
        chains, length, components = self.aligned.weights.shape
        dtype = np.min_scalar_type(-components)
        what = f"an array of {chains} x {length:,} x {table.n_rows:,} assignments"
        check_fits_in_memory(
            chains * length * table.n_rows * dtype.itemsize, what, Advice.FEWER_ROWS, Advice.PROBABILITIES
        )
        labels = np.empty((chains, length, table.n_rows), dtype)
        for rows, values in table.chunks(components):
            for chain, draw in np.ndindex(chains, length):
                scorer = self.scorer(self.aligned.at(chain, slice(draw, draw + 1)).values)
                labels[chain, draw, rows] = draw_labels(
                    scorer.score(values.copy(), memberships=True).memberships, rng
                )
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
                self.component_type, self.encoding, mixture, len(members), rng
            )
        if n_rows and not self.run.fixed_k:
            # The labels of the whole run are not aligned, so draw ones that are.
            scorer = self.membership_scorer()
            labels = scorer.collect(
                ArrayTable(rows), lambda scores: draw_labels(scores.memberships, rng), memberships=True
            )
        return self.as_recorded(rows, rng), labels


def _of_memberships(pick: Callable[[Array], Array], scores: Scores) -> Array:
    return pick(scores.memberships)


def _draw_gaps(scorer: Scorer, rng: np.random.Generator, values: Array) -> Array:
    return scorer.impute(values, int(rng.integers(2**64, dtype=np.uint64)))
