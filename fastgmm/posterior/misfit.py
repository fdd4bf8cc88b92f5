"""Notices rows that, as a whole, are unlike those of the fit, as rows in other units are."""

import warnings
from dataclasses import dataclass

import numpy as np

from fastgmm.data.table import Table
from fastgmm.engines.scorer import Scorer
from fastgmm.errors import DataWarning
from fastgmm.kernels.prediction import LOG_DENSITY
from fastgmm.model.mixture import draw_rows
from fastgmm.posterior.trace import Draws

DRAWS = 8
FEWEST_ROWS = 10
_ROWS_CHECKED = 1000
_SIMULATED_ROWS = 2000
_SIMULATED_FOR_EACH = 100  # Component, at the least.
# A row is poorly explained if its density is a tenth of that below which 1% of the model's own rows lie.
_TAIL = 0.01
_MARGIN = np.log(10)
# Real rows have heavier tails than the model's, so it takes this share of poor rows to raise a warning.
_ALARMING_SHARE = 1 / 3


@dataclass(frozen=True)
class MisfitCheck:
    scorer: Scorer
    poor: float  # The log density below which a complete row is poorly explained.
    poor_for_any: float  # The same, by the standard of the thinnest component.
    n_fitted: int

    @classmethod
    def of(cls, scorer: Scorer, draws: Draws, n_fitted: int) -> "MisfitCheck":
        """Learn the levels from rows that `draws` simulate, as many for each component."""
        rng = np.random.default_rng(0)
        filled = np.flatnonzero((draws.counts >= 0.5).all(axis=0) | (np.arange(draws.counts.shape[1]) == 0))
        each = max(_SIMULATED_FOR_EACH, _SIMULATED_ROWS // len(filled)) // len(draws.means)
        labels = filled.repeat(each)
        rows = [draw_rows(*draw, labels, rng) for draw in zip(draws.means, draws.blocks, strict=True)]
        densities = scorer.score(np.concatenate(rows).T.copy(), False)[LOG_DENSITY]
        weights = draws.weights[:, labels].ravel()
        overall = np.quantile(densities, _TAIL, weights=weights, method="inverted_cdf")
        by_component = np.quantile(densities.reshape(len(rows), len(filled), each), _TAIL, axis=(0, 2))
        return cls(scorer, overall - _MARGIN, min(overall, by_component.min()) - _MARGIN, n_fitted)

    def warn(self, table: Table) -> None:
        """Judge some rows from across the table's first part, which is all of an array."""
        _, part = next(table.parts())
        values = part.read(np.unique(np.linspace(0, part.n_rows - 1, _ROWS_CHECKED).astype(int)))
        complete = values[:, ~np.isnan(values).any(axis=0)]
        if complete.shape[1] < FEWEST_ROWS:
            return
        # So few rows may be one rare cluster of the fit's own.
        level = self.poor_for_any if part.n_rows <= _TAIL * self.n_fitted else self.poor
        poor = self.scorer.score(complete, False)[LOG_DENSITY] < level
        if poor.sum() >= FEWEST_ROWS and poor.mean() >= _ALARMING_SHARE:
            warnings.warn(
                f"These rows fit far worse than the fit's own: {poor.mean():.0%} of them lie where the model "
                "expects almost none, so their labels may mean little. Check their units and the order of "
                "their columns, and that they have not been transformed already.",
                DataWarning,
                stacklevel=5,
            )
