"""Notices rows that, as a whole, are unlike those of the fit, as rows in other units are."""

import warnings
from dataclasses import dataclass

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.data.table import Table
from fastgmm.errors import DataWarning
from fastgmm.likelihood.scorer import Scorer
from fastgmm.model.components.base import ComponentType
from fastgmm.model.prediction import FittedParameters
from fastgmm.posterior.draws import Draws
from fastgmm.posterior.run import Run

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
# Shrunken rows have a high density. They show as this share in one component, with under half its sds.
_IN_ONE_COMPONENT = 0.9
_SHRUNKEN = 0.5


@dataclass(frozen=True)
class MisfitCheck:
    scorer: Scorer
    poor: float  # The log density below which a complete row is poorly explained.
    poor_for_any: float  # The same, by the standard of the thinnest component.
    run: Run
    typical: FittedParameters  # The posterior mean.
    typical_scorer: Scorer

    @classmethod
    def of(
        cls,
        component_type: ComponentType,
        *,
        scorer: Scorer,
        draws: Draws,
        run: Run,
        typical: FittedParameters,
        typical_scorer: Scorer,
    ) -> "MisfitCheck":
        """Learn the levels from rows that `draws` simulate, as many for each component."""
        rng = np.random.default_rng(0)
        filled = np.flatnonzero(draws.occupied.all(axis=0) | (np.arange(draws.counts.shape[1]) == 0))
        each = max(_SIMULATED_FOR_EACH, _SIMULATED_ROWS // len(filled)) // len(draws.means)
        labels = filled.repeat(each)
        rows = [
            component_type.simulate(means, blocks, labels, rng)
            for means, blocks in zip(draws.means, draws.blocks, strict=True)
        ]
        densities = scorer.score(np.concatenate(rows).T.copy(), memberships=False).log_density
        weights = draws.weights[:, labels].ravel()
        overall = np.quantile(densities, _TAIL, weights=weights, method="inverted_cdf")
        by_component = np.quantile(densities.reshape(len(rows), len(filled), each), _TAIL, axis=(0, 2))
        return cls(
            scorer,
            overall - _MARGIN,
            min(overall, by_component.min()) - _MARGIN,
            run,
            typical,
            typical_scorer,
        )

    def warn(self, table: Table) -> None:
        """Judge some rows from across the table's first part, which is all of an array."""
        _, part = next(table.parts())
        values = part.read(np.unique(np.linspace(0, part.n_rows - 1, _ROWS_CHECKED).astype(int)))
        complete = values[:, ~np.isnan(values).any(axis=0)]
        if complete.shape[1] < FEWEST_ROWS:
            return
        if symptom := self._too_far(complete, part.n_rows) or self._too_close(complete):
            warnings.warn(
                f"These rows fit far worse than the fit's own: {symptom}, so their labels may mean little. "
                "Check their units and the order of their columns, and that they have not been transformed "
                "already.",
                DataWarning,
                stacklevel=5,
            )

    def _too_far(self, values: Array, n_rows: int) -> str | None:
        # So few rows may be one rare cluster of the fit's own.
        level = self.poor_for_any if n_rows <= _TAIL * self.run.n_observations else self.poor
        poor = self.scorer.score(values.copy(), memberships=False).log_density < level
        if poor.sum() < FEWEST_ROWS or poor.mean() < _ALARMING_SHARE:
            return None
        return f"{poor.mean():.0%} of them lie where the model expects almost none"

    def _too_close(self, values: Array) -> str | None:
        encoding = self.run.encoding
        sizes = np.bincount(
            self.typical_scorer.score(values.copy(), memberships=True).memberships.argmax(axis=0)
        )
        if sizes.max() < _IN_ONE_COMPONENT * sizes.sum():
            return None
        # A column that is constant here, or that the fit's floor holds up, says nothing of scale.
        own = self.typical.variances[sizes.argmax()]
        telling = np.ptp(values, axis=1) > 0
        if encoding.ties is not None:
            telling &= own > encoding.ties.steps**2 / 4
        rows = encoding.spread(values.copy())
        variances = rows.values.var(axis=1)
        variances[encoding.piled] += rows.spreads.mean(axis=1)
        ratios = np.sqrt(variances / own)[telling & ~np.isnan(variances)]
        # The log of an sd from n rows has a noise of 1 / sqrt(2 n).
        if not len(ratios) or np.median(ratios) > _SHRUNKEN * np.exp(-3 / np.sqrt(2 * len(rows))):
            return None
        return f"they crowd into component {sizes.argmax()}, with {np.median(ratios):.2g} of its spread"
