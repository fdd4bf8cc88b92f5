"""Turns the chosen columns of a file into the table that is clustered."""

import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastgmm.data.scratch import spool
from fastgmm.data.table import ArrayTable, Table
from fastgmm.errors import DataWarning
from fastgmm.io.columns import Choice, choose_columns, parse
from fastgmm.io.formats import blaming, open_source
from fastgmm.io.source import Source
from fastgmm.kernels.layout import Array

_WHOLE = re.compile(r"0|-?[1-9][0-9]*")


@dataclass(frozen=True)
class Reader:
    """Makes features of a batch of a file's rows."""

    choice: Choice
    decimal: str

    def values(self, batch: Any) -> Array:
        """Shaped (rows, features)."""
        return np.array([parse(batch.column(place), self.decimal)[0] for place in self.choice.places]).T


class FileTable(Table):
    """Reads its file afresh for each pass."""

    first_row = 1

    def __init__(self, source: Source, reader: Reader) -> None:
        choice = reader.choice
        super().__init__(
            choice.rows,
            len(choice.places),
            choice.names if source.named or choice.places != list(range(len(choice.places))) else None,
        )
        self._source = source
        self._reader = reader

    def batches(self) -> Iterator[tuple[int, Any, ArrayTable]]:
        """Where each batch starts, its cells as they are in the file, and its features."""
        start = 0
        for batch in filter(len, self._source.batches()):
            yield start, batch, self.part_maker(start)(self._reader.values(batch))
            start += len(batch)

    def parts(self) -> Iterator[tuple[int, ArrayTable]]:
        return ((start, part) for start, _, part in self.batches())


def read_features(source: Source, reader: Reader) -> Table:
    table = FileTable(source, reader)
    places = reader.choice.places
    if source.array is not None:
        whole = places == list(range(source.array.shape[1]))
        return ArrayTable(source.array if whole else [source.array[:, p] for p in places], table.columns, 1)
    if source.layout is None:
        return table
    # Text is slow to parse, so it is parsed once.
    values = spool((table.n_rows, table.n_features), np.float64)
    for start, part in table.parts():
        values[start : start + part.n_rows] = part.source
    return ArrayTable(values, table.columns, 1)


def read_file(path: Path, wanted: Sequence[str] | None, excluded: Sequence[str] = ()) -> Table:
    """The wanted columns, or else those that the command line would choose."""
    with blaming(path):
        source = open_source(path)
        names = list(wanted) if wanted and source.named else None
        choice = choose_columns(source, names, list(excluded), check_totals=True)
        table = read_features(source, Reader(choice, source.decimal))
    unasked = {name: reason for name, reason in choice.left_out.items() if name not in excluded}
    if names is None and unasked:
        left_out = ", ".join(f"{name!r} ({reason})" for name, reason in unasked.items())
        warnings.warn(f"{path}: left out the columns {left_out}", DataWarning, stacklevel=5)
    return table


def read_counts(source: Source, name: str) -> Array:
    choice = choose_columns(source, [name], [], check_totals=False)
    counts = FileTable(source, Reader(choice, source.decimal)).per_row(lambda values: values[0])
    for row in np.flatnonzero(~(counts >= 0) | (counts != np.rint(counts)))[:1]:
        raise ValueError(
            f"row {row + 1}, column {name!r} is {counts[row]:g}, but a count is a whole number from 0 up"
        )
    return counts


def read_labels(source: Source, name: str, missing: Sequence[str] = ("",)) -> Array:
    """A column that names each row's sample or cluster, as objects. Its `missing` words are None."""
    if name not in source.labels:
        raise ValueError(f"no column named {name!r}; the columns are {', '.join(source.labels):.300}")
    place = source.labels.index(name)
    column = pa.chunked_array([batch.column(place) for batch in source.batches()])
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if source.layout is not None:
        column = pc.utf8_trim_whitespace(column)
    encoded = column.combine_chunks().dictionary_encode(null_encoding="encode")
    distinct = [
        None if isinstance(label, str) and label.lower() in missing else label
        for label in encoded.dictionary.to_pylist()
    ]
    # In a text file, whole numbers are numbers, so that 2 sorts before 10. Codes such as 007 are text.
    if source.layout is not None and all(label is None or _WHOLE.fullmatch(label) for label in distinct):
        distinct = [label and int(label) for label in distinct]
    return np.array(distinct, object)[np.asarray(encoded.indices)]
