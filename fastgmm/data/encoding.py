"""How the user's rows meet a fitted model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgmm.data.background import Background
from fastgmm.data.inputs import as_table
from fastgmm.data.rows import Rows
from fastgmm.data.table import Table
from fastgmm.data.ties import Ties
from fastgmm.data.transform import NO_TRANSFORM, Transform, apply_transform, transformed, untransformed
from fastgmm.data.units import Units
from fastgmm.kernels.layout import PLAIN_TERMS, Array, Terms


@dataclass(frozen=True)
class Encoding:
    """What a fit did to its rows, and so must do to every later one."""

    columns: tuple[str, ...] | None = None
    transform: Transform = NO_TRANSFORM
    ties: Ties | None = None
    background: Background | None = None
    # Columns that were left out of the fit because the others determine them.
    dependent: tuple[int, ...] = ()

    @property
    def piled(self) -> Array:
        """The columns that have piles."""
        return PLAIN_TERMS.piled if self.ties is None else self.ties.piled

    def table(self, X: Any, n_features: int) -> Table:
        """X, checked, matched to the columns of the fit and transformed."""
        return transformed(as_table(X, self.columns, n_features), self.transform)

    def spread(self, values: Array) -> Rows:
        """Rows in fitted units, from the feature-major values of `table`, which are overwritten."""
        if self.ties is None or not len(self.piled):
            return Rows.exact(values)
        rows = self.ties.spread(values)
        if self.dependent:
            # A total no longer matches parts that have moved to the centres of their piles.
            values[np.ix_(np.array(self.dependent), rows.spreads.any(axis=0))] = np.nan
        return rows

    def standardised(self, rows: Rows, units: Units) -> Rows:
        """Convert rows in place."""
        units.standardise(rows.values)
        rows.spreads[:] /= units.scale[self.piled, None] ** 2
        return rows

    def rows(self, values: Array, units: Units) -> Rows:
        """Standardised rows, from the feature-major values of `table`, which are overwritten."""
        return self.standardised(self.spread(values), units)

    def terms(self, units: Units) -> Terms:
        terms = Terms(self.piled)
        if self.ties is not None and any(self.ties.steps):
            terms = terms._replace(steps=self.ties.steps / units.scale)
        if self.background is not None:
            log_densities = np.log(units.scale) - self.background.log_widths
            terms = terms._replace(background=np.r_[self.background.log_weight, log_densities])
        return terms

    def complete(self, impute: Callable[[Array], Array], cells: Array) -> Array:
        """The user's feature-major cells, with gaps filled by what `impute` makes of the fitted values."""
        values = apply_transform(self.transform, cells.copy())
        gaps = np.isnan(values)
        filled = impute(values)
        if self.ties is not None:
            self.ties.clip(filled)
        return np.where(gaps, untransformed(filled, self.transform).T, cells)


PLAIN = Encoding()
