"""Checked access to the user's rows, a chunk at a time, without copying the whole."""

import copy
import functools
import mmap
import operator
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.data.levels import Levels
from fastgmm.data.reading import Provenance
from fastgmm.data.rows import Details
from fastgmm.data.scratch import spool
from fastgmm.kernels.tiles import TILE

# Past this, squares overflow float64.
LARGEST_VALUE = 1e120
_CHUNK_CELLS = 1 << 18
Result = TypeVar("Result")
# Changes feature-major values as they are read. It travels to Dask workers, so it must pickle.
Step = Callable[[Array], Array]
WithDetails = Callable[[Array, Details], Array]


class CellError(ValueError):
    """A cell of a chunk cannot be used. The table that was being read names its row and column."""

    def __init__(self, feature: int, place: int, problem: str) -> None:
        super().__init__(problem)
        self.feature = feature
        self.place = place


class RowStep(ABC):
    """A step that must know which rows it is given."""

    @abstractmethod
    def between(self, start: int, stop: int | None) -> "RowStep":
        """The same for a part of its table."""

    @abstractmethod
    def apply(self, values: Array, rows: slice | Array) -> Array:
        """As a `Step`."""


class Table:
    """Rows by features. Values come as new float64 arrays shaped (features, rows), NaN where missing."""

    in_memory = False
    first_row = 0  # What messages call the first row.
    steps: tuple[Step | RowStep, ...] = ()
    levels: Levels | None = None  # Only in a study.
    batches: Levels | None = None  # Each row's, where offsets are to be taken out.
    is_corrected = False  # Whether they are out, or are to be left in.
    errors: Array | None = None  # Of measurement, as `data.measurement` packs them.
    provenance = Provenance()

    def __init__(self, n_rows: int, n_features: int, columns: Sequence[str] | None) -> None:
        if n_features == 0:
            raise ValueError("X has no columns")
        if n_rows == 0:
            raise ValueError("X has no rows")
        self.n_rows = n_rows
        self.n_features = n_features
        self.columns = None if columns is None else tuple(columns)
        self.cell_columns = self.columns  # Those that the first step sees, by which a bad cell is named.
        self.preparation: dict[str, Any] = {}  # How the command line made these values.

    def parts(self) -> Iterator[tuple[int, "ArrayTable"]]:
        """Consecutive stretches of rows, and where each starts."""
        raise NotImplementedError

    def then(self, step: Step | RowStep, kept: Array | None = None) -> Self:
        """This table with one more step on reading. `kept` lists the columns that it returns, if not all."""
        table = copy.copy(self)
        table.steps = (*self.steps, step)
        if kept is not None:
            table.n_features = len(kept)
            table.columns = self.columns and tuple(self.columns[feature] for feature in kept)
        return table

    @property
    def n_levels(self) -> int:
        return 0 if self.levels is None else len(self.levels.values)

    def with_levels(self, levels: Levels | None) -> Self:
        table = copy.copy(self)
        table.levels = levels
        return table

    def with_batches(self, batches: Levels | None) -> Self:
        table = copy.copy(self)
        table.batches = batches
        return table

    def with_errors(self, errors: Array | None) -> Self:
        table = copy.copy(self)
        table.errors = errors
        return table

    def details_of(self, rows: slice | Array) -> Details:
        return Details(None if self.levels is None else self.levels.codes, self.errors).at(rows)

    def detailer(self, rows: slice | Array) -> Callable[["ArrayTable"], "ArrayTable"]:
        """Gives a table of just these rows their levels and errors. It travels to Dask workers."""
        codes, errors = self.details_of(rows)
        levels = None if self.levels is None or codes is None else Levels(self.levels.values, codes)
        return functools.partial(_detailed, levels, errors)

    def remade(self, step: Step, columns: tuple[str, ...]) -> Self:
        """This table with one more step on reading, which returns these new columns."""
        table = self.then(step)
        table.n_features = len(columns)
        table.columns = columns
        return table

    def part_maker(self, start: int, stop: int | None = None) -> Callable[[Any], "ArrayTable"]:
        """Makes the part of this table that begins at row `start`, from the array or columns behind it.

        One that travels to a Dask worker needs its `stop`, so that it carries nothing of later rows.
        """
        steps = tuple(step.between(start, stop) if isinstance(step, RowStep) else step for step in self.steps)
        return functools.partial(_part, self.cell_columns, self.n_features, steps, self.first_row + start)

    def column_label(self, feature: Any) -> str:
        return column_label(self.columns, feature)

    def map_parts(self, job_for: Callable[[int, int], Callable[["ArrayTable"], Result]]) -> list[Result]:
        """Run `job_for(start, stop)` on each of `parts`, wherever it is."""
        return [job_for(start, start + part.n_rows)(part) for start, part in self.parts()]

    def read(self, rows: Array) -> Array:
        """The rows with these indices, which are in order."""

        def job_for(start: int, stop: int) -> Callable[[ArrayTable], Array]:
            return operator.methodcaller("read", rows[slice(*rows.searchsorted([start, stop]))] - start)

        return np.concatenate(self.map_parts(job_for), axis=1)

    def chunks(self, cells_per_row: int = 0) -> Iterator[tuple[slice, Array]]:
        """All rows, few enough at a time that `cells_per_row` results for each stay small."""
        step = max(4, _CHUNK_CELLS // max(self.n_features, cells_per_row) // TILE) * TILE
        for first, part in self.parts():
            for start in range(0, part.n_rows, step):
                stop = min(start + step, part.n_rows)
                yield slice(first + start, first + stop), part.read(slice(start, stop))

    def per_row(self, function: Callable[[Array], Array], cells_per_row: int = 0) -> Any:
        """Join, along the first axis, what a function makes of each chunk."""
        return self.per_row_with_details(functools.partial(_ignoring_details, function), cells_per_row)

    def per_row_with_details(self, function: WithDetails, cells_per_row: int = 0) -> Any:
        """The same, for a function that also takes the chunk's `details_of`."""
        out = np.empty(0)
        for rows, values in self.chunks(cells_per_row):
            results = function(values, self.details_of(rows))
            if rows.start == 0:
                out = (np.empty if self.in_memory else spool)(
                    (self.n_rows, *results.shape[1:]), results.dtype
                )
            out[rows] = results
        return out


class ArrayTable(Table):
    """Held as one 2-D array or as a list of 1-D columns, in memory or mapped from a file."""

    origin = ""  # What messages put before a row's number, where there are several tables.

    def __init__(
        self, source: Array | list[Array], columns: Sequence[str] | None = None, first_row: int = 0
    ) -> None:
        if isinstance(source, list):
            super().__init__(len(source[0]) if source else 0, len(source), columns)
        else:
            super().__init__(len(source), source.shape[1], columns)
        self.source = source
        self.first_row = first_row
        self.in_memory = not _is_mapped(source[0] if isinstance(source, list) else source)

    def parts(self) -> Iterator[tuple[int, "ArrayTable"]]:
        yield 0, self

    def read(self, rows: slice | Array) -> Array:
        if isinstance(self.source, list):
            values = np.array([filled(column[rows]) for column in self.source], np.float64)
        else:
            values = np.array(filled(self.source[rows]).T, np.float64, order="C")
        try:
            for step in self.steps:
                values = step.apply(values, rows) if isinstance(step, RowStep) else step(values)
            check_magnitudes(values)
        except CellError as error:
            places = range(self.n_rows)[rows] if isinstance(rows, slice) else rows
            row = self.first_row + places[error.place]
            column = column_label(self.cell_columns, error.feature)
            raise ValueError(f"{self.origin}row {row}, {column} is {error}") from None
        return values


class JoinedTable(Table):
    """The samples of a study, one after another. They have the same columns, and no steps of their own."""

    def __init__(self, tables: Mapping[Any, Table]) -> None:
        first, *_ = tables.values()
        lengths = [table.n_rows for table in tables.values()]
        super().__init__(sum(lengths), first.n_features, first.columns)
        self._tables = tables
        self.lengths = lengths
        self.in_memory = all(table.in_memory for table in tables.values())
        self.provenance = Provenance.joined({name: table.provenance for name, table in tables.items()})
        self.levels = Levels.of_stretches(list(tables), lengths)

    def parts(self) -> Iterator[tuple[int, ArrayTable]]:
        before = 0
        for level, table in self._tables.items():
            for start, own in table.parts():
                part = self.part_maker(before + start)(own.source)
                part.origin = f"sample {level!r}, "
                part.first_row = own.first_row
                yield before + start, part
            before += table.n_rows


def _detailed(levels: Levels | None, errors: Array | None, part: ArrayTable) -> ArrayTable:
    return part.with_levels(levels).with_errors(errors)


def _ignoring_details(function: Callable[[Array], Array], values: Array, _: Details) -> Array:
    return function(values)


def _part(
    columns: tuple[str, ...] | None,
    n_features: int,
    steps: tuple[Step | RowStep, ...],
    first_row: int,
    source: Any,
) -> ArrayTable:
    part = ArrayTable(source, columns, first_row)
    part.n_features = n_features
    part.steps = steps
    return part


def check_magnitudes(values: Array) -> None:
    if not values.size or -LARGEST_VALUE <= values.min() <= values.max() <= LARGEST_VALUE:
        return
    beyond = np.abs(values) > LARGEST_VALUE
    if beyond.any():
        place, feature = np.argwhere(beyond.T)[0]
        value = values[feature, place]
        problem = "infinite" if np.isinf(value) else f"{value:g}, beyond the limit of {LARGEST_VALUE:g}"
        raise CellError(feature, place, problem)


def column_label(columns: Sequence[str] | None, feature: Any) -> str:
    return f"column {feature}" if columns is None else f"column {columns[feature]!r}"


def choose_named(names: list[str], wanted: Sequence[str] | None) -> list[int]:
    """Where each wanted column is; all are wanted by default."""
    times = Counter(names)
    for name in wanted or names:
        if times[name] != 1:
            raise ValueError(f"X has {'more than one' if times[name] else 'no'} column named {name!r}")
    places = {name: place for place, name in enumerate(names)}
    return [places[name] for name in wanted or names]


def is_numbered(frame: Any, wanted: Sequence[str] | None) -> bool:
    """Whether a frame's columns go by place. pandas numbers those of a frame that was given no names."""
    labels = list(frame.columns)
    return labels == list(range(len(labels))) and not (wanted and set(wanted) <= set(map(str, labels)))


def frame_columns(frame: Any, wanted: Sequence[str] | None) -> tuple[list[Any], list[str] | None]:
    """The labels of a frame's chosen columns, and their names, if they have any."""
    labels = list(frame.columns)
    if is_numbered(frame, wanted):
        return labels, None
    labels = [labels[place] for place in choose_named(list(map(str, labels)), wanted)]
    return labels, list(map(str, labels))


def filled(values: Array) -> Array:
    """Masked cells become NaN."""
    return np.ma.filled(values.astype(np.float64), np.nan) if np.ma.isMaskedArray(values) else values


def _is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)
