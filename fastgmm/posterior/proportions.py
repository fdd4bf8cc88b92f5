"""What a posterior and a clustering both say of proportions, in all rows or in each sample of a study."""

import functools
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.data.levels import Levels
from fastgmm.data.observations import check_row_counts
from fastgmm.errors import as_generator, check_count
from fastgmm.io.input import own_order
from fastgmm.model.components.base import check_takes_errors
from fastgmm.posterior.empirical import Empirical
from fastgmm.posterior.predictor import PREDICTION_DRAWS, Predictor

_NEW_LENGTH = 25  # Draws of a new sample's weights, for each draw of the components.


def _as_rows(order: Array, values: Array) -> Array:
    return values[order].T


class Proportions(ABC):
    """Below, K is the number of a posterior's components, or of a clustering's clusters."""

    predictor: Predictor

    @abstractmethod
    def _grouped(self, by_component: Array) -> Array:
        """From draws shaped (chain, draw, component, ...) to draws shaped (chain, draw, K, ...)."""

    @property
    def levels(self) -> list[Any] | None:
        """The samples of a study: the values of `by`, sorted. None if the fit was not a study."""
        return list(self.predictor.run.levels) or None

    @property
    def proportions(self) -> Empirical:
        """Draws of the shares of the rows: (chain, draw, K), or (chain, draw, level, K) in a study."""
        draws = self.predictor.aligned
        if not draws.n_levels:
            return Empirical(self._grouped(draws.weights))
        return Empirical(self._grouped(draws.level_weights).swapaxes(2, 3))

    def _of_level(self, level: Any) -> Array:
        if self.levels is None:
            raise ValueError("only a study has samples to compare; fit with by=")
        (place,) = Levels.of([level], 1, "the sample's name").places_among(self.levels)
        if place < 0:
            raise ValueError(f"there is no sample {level!r}; the samples are {self.levels!s:.200}")
        return self._grouped(self.predictor.aligned.level_weights[..., place])

    def difference(self, first: Any, second: Any) -> Empirical:
        """Draws of one sample's proportions less another's. It is no test between groups of patients.

        Parameters
        ----------
        first, second
            Two of `levels`.

        Returns
        -------
        Empirical
            Shaped (chain, draw, K).
        """
        return Empirical(self._of_level(first) - self._of_level(second))

    def ratio(self, first: Any, second: Any) -> Empirical:
        """Draws of one sample's proportions over another's. Its tails can be heavy, so quote its quantiles.

        Parameters
        ----------
        first, second
            Two of `levels`.

        Returns
        -------
        Empirical
            Shaped (chain, draw, K).
        """
        return Empirical(self._of_level(first) / np.maximum(self._of_level(second), 1e-300))

    def corrected(self, X: Any, *, by: Any = None, batch: Any = None) -> Array:
        """The rows with their batches' offsets taken out, as the fit sees them.

        Parameters
        ----------
        X : array-like, table or path, shape (n_rows, n_features)
            Rows in your own units, in any form that `fastgmm.sample` takes. Named columns are matched by
            name.
        by : array-like of shape (n_rows,) or str, optional
            Each row's sample, or its column, where the samples give the batches.
        batch : array-like of shape (n_rows,), str, mapping or bool, optional
            After a fit with batches: each row's, as in `fastgmm.sample`. By default it is the fit's column,
            or that of the row's sample. A new one is matched by its rows here. With False, rows are left as
            they are.

        Returns
        -------
        ndarray of shape (n_rows, n_features)
            The fit's columns, in the units of X and in its order.
        """
        if self.predictor.run.correction is None:
            raise ValueError("only a fit with batches can correct rows; fit with batch=")
        cells = self.predictor.cells(X, by, None, batch)
        return cells.per_row(functools.partial(_as_rows, own_order(X, cells)))

    def proportions_in(
        self,
        X: Any,
        rng: Any = None,
        *,
        by: Any = None,
        batch: Any = None,
        errors: Any = None,
        counts: Any = None,
        draws: int = PREDICTION_DRAWS,
    ) -> Empirical:
        """Draw the proportions in a sample that was not in the fit, with the components as they were fitted.

        Parameters
        ----------
        X : array-like, table or path, shape (n_rows, n_features)
            Rows in your own units, in any form that `fastgmm.sample` takes. Named columns are matched by
            name.
        rng : int, numpy.random.Generator or None, default None
            A seed makes the result repeatable.
        by : array-like of shape (n_rows,) or str, optional
            Each row's sample, or its column, if X holds several. All are taken as new.
        batch : array-like of shape (n_rows,), str, mapping or bool, optional
            After a fit with batches: each row's, as in `fastgmm.sample`. By default it is the fit's column,
            or that of the row's sample. A new one is matched by its rows here. With False, rows are left as
            they are.
        errors : array-like or list of str, optional
            The rows' measurement errors, as in `fastgmm.sample`. By default they are the fit's columns, if X
            has them. If not, or with False, the rows are taken as exact.
        counts : array-like of shape (n_rows,), optional
            How often each row occurs.
        draws : int, default 48
            How many evenly spaced draws of the components to use. Each is one chain of the result.

        Returns
        -------
        Empirical
            Shaped (chain, draw, K); for several samples, (chain, draw, level, K), in their sorted order.
        """
        table = self.predictor.table(X, False if by is None else by, errors, batch)
        if table.errors is not None:
            check_takes_errors(self.predictor.component_type, counts)
        self.predictor.check_fit(table)
        components = self.predictor.aligned.spread_evenly(check_count("draws", draws)).values
        levels = table.levels or Levels((0,), np.zeros(table.n_rows, np.int32))
        samples = self.predictor.new_levels(
            components, table.with_levels(levels), check_row_counts(counts, table.n_rows)
        )
        drawn = self._grouped(samples.draw(_NEW_LENGTH, as_generator(rng))).swapaxes(2, 3)
        return Empirical(drawn if table.levels else drawn[:, :, 0])
