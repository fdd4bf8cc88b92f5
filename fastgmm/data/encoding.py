"""How the user's rows meet a fitted model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgmm.data.inputs import as_table
from fastgmm.data.table import Table
from fastgmm.data.transform import NO_TRANSFORM, Transform, apply_transform, transformed, untransformed
from fastgmm.kernels.layout import Array


@dataclass(frozen=True)
class Encoding:
    """What a fit did to its rows, and so must do to every later one."""

    columns: tuple[str, ...] | None = None
    transform: Transform = NO_TRANSFORM

    def table(self, X: Any, n_features: int) -> Table:
        """X, checked, matched to the columns of the fit and transformed."""
        return transformed(as_table(X, self.columns, n_features), self.transform)

    def as_recorded(self, rows: Array) -> Array:
        """Rows that the components drew, shaped (rows, features), as the user's file would hold them."""
        return untransformed(rows, self.transform)

    def complete(self, impute: Callable[[Array], Array], cells: Array) -> Array:
        """The user's feature-major cells, with gaps filled by what `impute` makes of the fitted values."""
        values = apply_transform(self.transform, cells.copy())
        gaps = np.isnan(values)
        return np.where(gaps, self.as_recorded(impute(values)).T, cells)


PLAIN = Encoding()
