"""The way in: from any X, with its `by`, `batch` and `errors`, to a table whose rows know each of those."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastgmm.advice import listed
from fastgmm.core.arrays import Array
from fastgmm.data.batches import UNNAMED, batches_of_samples
from fastgmm.data.codings import Coding, coded_names
from fastgmm.data.columnar import to_numpy
from fastgmm.data.levels import Level, Levels, as_level, joined_labels, of_each_level
from fastgmm.data.measurement import pack_errors
from fastgmm.data.reading import NO_CHOICES, Extraction
from fastgmm.data.table import JoinedTable, Table
from fastgmm.data.transform import Transform, apply_transform
from fastgmm.errors import DataWarning, blaming
from fastgmm.io.blocks import place_of_feature
from fastgmm.io.file import File, as_file
from fastgmm.io.folders import holds_levels, name_files
from fastgmm.io.in_memory import column_names
from fastgmm.io.parts import FilePart, MemoryPart, Part, open_part
from fastgmm.io.source import Source


def differences_in_columns(ours: Sequence[str], theirs: Sequence[str], first: object) -> str:
    """As the cause of an error, or empty. `theirs` are those of the `first` sample."""
    lacking = [name for name in theirs if name not in ours]
    extra = [name for name in ours if name not in theirs]
    differences = [
        f"{verb} {listed(map(repr, names))}" for verb, names in (("lacks", lacking), ("adds", extra)) if names
    ]
    if not differences:
        return ""
    return f"its columns of numbers are not those of {first}: it {' and '.join(differences)}"


def error_names(errors: Any) -> list[str]:
    """The columns that the option names; none if it holds the errors themselves."""
    names = [errors] if isinstance(errors, str) else errors
    is_names = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return list(names) if is_names else []


def own_order(X: Any, table: Table) -> Array:
    """The places of a table's features, in the order that X has them."""
    if table.columns and not isinstance(X, File) and (names := column_names(X)):
        return np.argsort([place_of_feature(name, names) for name in table.columns], kind="stable")
    return np.arange(table.n_features)


def _error_labels(errors: Any) -> list[str]:
    """A frame's columns, or a Series' index."""
    is_series = getattr(errors, "ndim", None) == 1 and hasattr(errors, "keys")
    return list(map(str, errors.keys() if is_series else column_names(errors)))


def _levels_in(X: Any) -> Mapping[Any, Any] | None:
    """If X is several tables or files, each under its sample's name."""
    if isinstance(X, Mapping):
        return X
    if isinstance(X, str | os.PathLike):
        return name_files([as_file(X)]) if holds_levels(Path(X)) else None
    if isinstance(X, list | tuple) and X and all(isinstance(each, str | os.PathLike) for each in X):
        return name_files(list(map(as_file, X))) if any(map(os.path.exists, X)) else None
    return None


def _parts_by_level(levels: Mapping[Any, Any], fitted: Extraction) -> dict[Level, Part]:
    if not levels:
        raise ValueError("X has no samples")
    parts: dict[Level, Part] = {}
    for key, X in levels.items():
        level = as_level(key)
        if level is None or level in parts:
            raise ValueError(f"a sample of X has the name {key!r}, which is missing or repeated")
        parts[level] = open_part(X, fitted)
    return parts


def _check_is_no_column(part: Part) -> None:
    """A mapping of columns would otherwise pass for a study of one feature."""
    if (
        isinstance(part, MemoryPart)
        and not (isinstance(part.X, Table) or part.names)
        and np.ndim(part.X) == 1
    ):
        raise ValueError("it has one dimension; give it the shape (n, 1), or pass a frame if it is a column")


class Input:
    """X, as one part or as a part for each sample. `fitted` holds the choices of an earlier fit."""

    def __init__(self, X: Any, fitted: Extraction = NO_CHOICES) -> None:
        self._X = X
        levels = _levels_in(X)
        self._by_level = {} if levels is None else _parts_by_level(levels, fitted)
        self._parts = list(self._by_level.values()) or [open_part(X, fitted)]

    @property
    def has_names(self) -> bool:
        """Whether its columns may be picked by name."""
        first = self._parts[0]
        return bool(self._by_level) or not isinstance(first, MemoryPart) or bool(first.names)

    @property
    def has_levels(self) -> bool:
        """Whether it is several tables or files."""
        return bool(self._by_level)

    @property
    def named_parts(self) -> list[MemoryPart | Source]:
        """Each part, as something whose columns can be listed."""
        return [
            part.source if isinstance(part, FilePart) and part.names else MemoryPart(part.X)
            for part in self._parts
        ]

    def as_in_fit(self, given: Any, fitted_names: Any) -> Any:
        """A prediction's `by` or `errors`. By default it names the fit's columns, if X has them."""
        if given is False:
            return None
        if given is not None or not fitted_names:
            return given
        has_them = all(name in part.names for part in self._parts for name in error_names(fitted_names))
        return fitted_names if has_them else None

    def table(
        self,
        by: Any = None,
        errors: Any = None,
        columns: Sequence[str] | None = None,
        n_features: int | None = None,
        missing: Sequence[float] = (),
        batch: Any = None,
    ) -> Table:
        """Its features, checked, with the levels that `by` gives, or that it has by being several parts.

        Columns that have names are picked by those in `columns`, and others by position. `missing` are the
        numbers that stand for a missing cell in columns of errors.
        """
        if self._by_level and by is not None and not isinstance(by, str):
            raise ValueError("each table or file of X is a sample already, so leave out by, or name a column")
        of_errors = error_names(errors)
        of_levels = [by] if isinstance(by, str) else []
        of_batches = [batch] if isinstance(batch, str) else []
        for part in self._parts:
            part.check_has(of_batches, "batch")
            part.check_has(of_errors, "errors")
            part.check_has(of_levels, "by")

        table = self._features(
            columns, n_features, list(dict.fromkeys([*of_errors, *of_levels, *of_batches]))
        )
        if by is not None:
            table = table.with_levels(self._levels(by, table, "by", "sample"))
        if batch is not None and batch is not False:
            table = table.with_batches(self._batches(batch, table))
        if of_levels or of_errors:
            table.preparation = {"by": by if of_levels else None, "errors": of_errors or None}
        if of_batches or (of_levels and batch is True):
            table.preparation = table.preparation | {"batch": batch if of_batches else by}
        return table if errors is None else table.with_errors(self._packed_errors(errors, table, missing))

    def coded_table(self, by: Any, errors: Any, missing: Sequence[float], batch: Any = None) -> Table:
        """As `table`, where categories and dates are features too. Their codings are the first part's."""
        roles = [*error_names(errors), *(name for name in (by, batch) if isinstance(name, str))]
        first = self._parts[0]
        found = first.learn_codings(roles)
        if not found:
            return self.table(by, errors, missing=missing, batch=batch)
        codings = {name: coding for name, coding in found.items() if isinstance(coding, Coding)}
        left_out = {name: why for name, why in found.items() if isinstance(why, str)}
        columns = None
        if left_out:
            kept = [name for name in first.own_order() if name not in left_out and name not in roles]
            words = listed(f"{name!r} ({why})" for name, why in left_out.items())
            if not (columns := coded_names(kept, codings)):
                raise ValueError(f"no column of X can be a feature: {words}")
            warnings.warn(DataWarning(f"left out the columns {words}"), stacklevel=4)
        return Input(self._X, Extraction(codings=codings)).table(
            by, errors, columns, missing=missing, batch=batch
        )

    def _features(
        self, columns: Sequence[str] | None, n_features: int | None, excluded: Sequence[str]
    ) -> Table:
        if not self._by_level:
            return self._parts[0].features(columns, n_features, excluded)
        tables: dict[Level, Table] = {}
        for level, part in self._by_level.items():
            with blaming(f"sample {level!r}"):
                _check_is_no_column(part)
                table = part.features(columns, n_features, excluded)
                first_level, first = next(iter(tables.items()), (level, table))
                if table.columns and first.columns:
                    whose = f"sample {first_level!r}"
                    if cause := differences_in_columns(table.columns, first.columns, whose):
                        raise ValueError(cause)
                if table.columns != first.columns or table.n_features != first.n_features:
                    table = part.features(first.columns, first.n_features)
            tables[level] = table
        return JoinedTable(tables)

    def _levels(self, given: Any, table: Table, option: str, noun: str) -> Levels:
        """From a value for each row, or the name of their column."""
        if not isinstance(given, str):
            return Levels.of(given, table.n_rows, option, noun=noun)
        labels = [part.labels(given, option) for part in self._parts]
        name = f"column {given!r}"
        if self._by_level:
            return Levels.of(joined_labels(list(map(to_numpy, labels))), table.n_rows, name, noun=noun)
        return Levels.of(labels[0], table.n_rows, name, table.first_row, noun)

    def _batches(self, batch: Any, table: Table) -> Levels:
        if batch is True:
            return table.levels or Levels((UNNAMED,), np.zeros(table.n_rows, np.int32))
        # A Series that is not as long as the rows goes by its index, as a column of a sheet does.
        is_by_sample = table.levels is not None and hasattr(batch, "items") and len(batch) != table.n_rows
        if not (is_by_sample or isinstance(batch, Mapping)):
            return self._levels(batch, table, "batch", "batch")
        if table.levels is None:
            raise ValueError("batch maps samples to batches, but X has no samples; give by too")
        return batches_of_samples(
            table.levels, of_each_level(batch, table.levels.values, "batch", may_add=True)
        )

    def _packed_errors(self, errors: Any, table: Table, missing: Sequence[float]) -> Array:
        order = np.arange(table.n_features)
        if names := error_names(errors):
            if len(names) != table.n_features:
                raise ValueError(
                    f"errors names {len(names)} columns, but there are {table.n_features} features"
                )
            errors = np.concatenate([part.numbers(names) for part in self._parts])
            errors = apply_transform(Transform(missing=missing), errors)
        elif table.columns and not np.isscalar(errors):
            own = _error_labels(errors)
            if sorted(own) != sorted(table.columns):
                own = self._own_order(table.columns)
            order = np.array([own.index(name) for name in table.columns])
        return pack_errors(errors, table, order)

    def _own_order(self, columns: Sequence[str]) -> list[str]:
        """The features in the order that X has them, which need not be that of the fit."""
        orders = set()
        for part in self._parts:
            own = list(part.own_order())
            orders.add(tuple(sorted(columns, key=own.index) if set(columns) <= set(own) else columns))
        if len(orders) > 1:
            raise ValueError(
                "the samples order their columns differently, so give errors as names or as a frame"
            )
        return list(orders.pop())
