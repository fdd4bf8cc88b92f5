"""The way from the user's cells to the rows that kernels see, and back.

1. Columns are matched by name, and the `Transform` is applied (`io.in_memory`).
2. Wide rows that `cluster` reduced become their scores (`projection`). That gives fitted units.
3. Idle columns give back the cells that they determine (`relations`).
4. Piled cells move to the centres of what they stand for (`ties`).
5. Values are standardised (`units`).
"""

import dataclasses
import functools
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.core.terms import PLAIN_TERMS, Radial, Terms
from fastgmm.data.background import Background
from fastgmm.data.measurement import entries
from fastgmm.data.projection import Projection
from fastgmm.data.reading import Extraction
from fastgmm.data.relations import Relation, recover
from fastgmm.data.rows import NO_DETAILS, Details, Rows
from fastgmm.data.ties import Ties
from fastgmm.data.transform import NO_TRANSFORM, Transform, apply_transform, of_column, untransformed
from fastgmm.data.units import Units

# A fit that does not record how it took numbers from files took an FCS file's as they were.
_UNCOMPENSATED = Extraction(spillover=False)


@dataclass(frozen=True)
class Encoding:
    """What a fit did to its rows, and so must do to every later one. It is saved with the fit."""

    columns: tuple[str, ...] | None = None
    transform: Transform = NO_TRANSFORM
    ties: Ties | None = None
    background: Background | None = None
    relations: tuple[Relation, ...] = ()  # Of the columns that were left out of the fit.
    projection: Projection | None = None  # With one, all but the transform is of its scores.
    # Idle columns that are scored as missing. Under heavy tails, a seen cell adds a degree of freedom.
    unscored: tuple[int, ...] = ()
    extraction: Extraction = _UNCOMPENSATED

    def given_columns(self, n_fitted: int) -> tuple[tuple[str, ...] | None, int]:
        """The names and the number of the columns that X must have."""
        if self.projection is None:
            return self.columns, n_fitted
        return self.projection.columns, len(self.projection.centre)

    @property
    def piled(self) -> Array:
        """The columns that have piles."""
        return PLAIN_TERMS.piled if self.ties is None else self.ties.piled

    def to_fields(self) -> dict[str, Any]:
        """As JSON can hold it."""
        return json.loads(json.dumps(dataclasses.asdict(self)))

    @classmethod
    def of_fields(cls, fields: dict[str, Any]) -> "Encoding":
        """The inverse of `to_fields`. A field that is absent has its default."""
        relations = (
            Relation(column, intercept, tuple(slopes), noise, tuple(parts))
            for column, intercept, slopes, noise, parts in fields.get("relations", ())
        )
        return cls(
            columns=tuple(fields["columns"]) if fields.get("columns") else None,
            transform=Transform(**fields.get("transform", {})),
            ties=Ties.of_fields(fields["ties"]) if fields.get("ties") else None,
            background=Background.of_fields(fields["background"]) if fields.get("background") else None,
            relations=tuple(relations),
            projection=Projection.of_fields(fields["projection"]) if fields.get("projection") else None,
            unscored=tuple(fields.get("unscored", ())),
            extraction=Extraction.of_fields(fields["extraction"])
            if "extraction" in fields
            else _UNCOMPENSATED,
        )

    @property
    def _left_out(self) -> list[int]:
        """The columns that `spread` blanks. A total would not match parts moved to their piles' centres."""
        totals = [relation.column for relation in self.relations] if len(self.piled) else []
        return list(self.unscored) or totals

    @property
    def _applies_relations(self) -> bool:
        """Gaussians with no ties and no learnt background hold the relations in their own covariances."""
        is_learnt = self.background is not None and self.background.is_learnt
        return self.ties is not None or bool(self.unscored) or is_learnt

    def spread(self, values: Array, details: Details = NO_DETAILS) -> Rows:
        """Rows in fitted units, from transformed feature-major values, which are overwritten."""
        if self._left_out:
            self._recover(values)
            values[self._left_out] = np.nan
        rows = self.ties.spread(values) if self.ties is not None and len(self.piled) else Rows.exact(values)
        return dataclasses.replace(rows, details=details)

    def scored_blocks(self, blocks: Array) -> Array:
        """Covariances in which the columns that `spread` leaves out have no say in the others' precision."""
        if not self._left_out or blocks.shape[-1] == 1:
            return blocks
        width = blocks.shape[-1]
        kept = ~np.isin(range(width), self._left_out)
        return np.where(np.outer(kept, kept) | np.eye(width, dtype=bool), blocks, 0)

    def _anchors(self, n_features: int) -> list[Array]:
        if self.ties is None:
            return [np.empty(0)] * n_features
        return [np.array([pile.value for pile in column.piles]) for column in self.ties.columns]

    def _recover(self, values: Array) -> None:
        if self.relations and self._applies_relations:
            recover(self.relations, self._anchors(len(values)), values)

    def determined(self, values: Array, column: int) -> tuple[Array, float]:
        """What the relations make of a blank column, NaN where they do not fix it, and the sd of that."""
        known = values.copy()
        recover(self.relations, self._anchors(len(values)), known)
        for relation in self.relations:
            if column == relation.column:
                has_parts = ~np.isnan(known[list(relation.parts)]).any(axis=0)
                return np.where(has_parts, relation.value(known), np.nan), relation.noise
        noises = [each.noise / abs(each.slopes[column]) for each in self.relations if column in each.parts]
        return known[column], max(noises, default=0.0)

    def _in_users_units(self, values: Array) -> Array:
        """Feature-major values whose ties are in place, with totals that match and without the transform."""
        if self.projection is not None:
            return untransformed(self.projection.restore(values.T).T, self.transform)
        for relation in self.relations if self._applies_relations else ():
            values[relation.column] = relation.value(values)
        if self.ties is None:
            return untransformed(values, self.transform)
        cells = untransformed(values.copy(), self.transform)
        for feature in self.piled if self.transform.function else ():
            for pile in self.ties.columns[feature].piles:
                # There and back again, 1023 becomes 1022.9999999999997.
                value = untransformed(np.array(pile.value), of_column(self.transform, feature))
                cells[feature, values[feature] == pile.value] = float(f"{value:.14g}")
        return cells

    def as_recorded(
        self, rows: Array, density: Callable[[int, Array], Array], rng: np.random.Generator
    ) -> Array:
        """Simulated rows, as the user's file would hold them. `density(feature, values)` is a column's."""
        for feature, column in enumerate(self.ties.columns if self.ties else ()):
            column.gather(rows[:, feature], functools.partial(density, feature), rng)
        return np.ascontiguousarray(self._in_users_units(rows.T).T)

    def standardised(self, rows: Rows, units: Units) -> Rows:
        """Convert rows in place, but for their errors, which the table keeps."""
        units.standardise(rows.values)
        rows.spreads[:] /= units.scale[self.piled, None] ** 2
        errors = rows.details.errors
        if errors is None:
            return rows
        down, across = entries(len(units.scale), len(errors))
        errors = errors / (units.scale[down] * units.scale[across])[:, None]
        return dataclasses.replace(rows, details=rows.details._replace(errors=errors))

    def rows(self, values: Array, units: Units, details: Details = NO_DETAILS) -> Rows:
        """Standardised rows, from transformed feature-major values, which are overwritten."""
        return self.standardised(self.spread(values, details), units)

    def terms(self, units: Units, radial: Radial | None = None) -> Terms:
        """What kernels that work in these units need to know of it."""
        terms = Terms(self.piled, radial=radial)
        if self.ties is not None and self.ties.steps.any():
            terms = terms._replace(steps=self.ties.steps / units.scale)
        if self.background is not None:
            log_densities = np.log(units.scale) - self.background.log_widths
            terms = terms._replace(background=np.r_[self.background.log_weight, log_densities])
        return terms

    def complete(self, impute: Callable[[Array], Array], cells: Array) -> Array:
        """The user's feature-major cells, with gaps filled by what `impute` makes of the fitted values."""
        values = apply_transform(self.transform, cells.copy())
        gaps = np.isnan(values)
        self._recover(values)
        unknown = np.isnan(values)
        filled = impute(values.copy())
        for feature, column in enumerate(self.ties.columns if self.ties else ()):
            column.clip(filled[feature])
        return np.where(gaps, self._in_users_units(np.where(unknown, filled, values)), cells)


PLAIN = Encoding()
