"""Turns the chosen columns of a file into the table that is clustered."""

import functools
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastgmm.advice import Message, listed
from fastgmm.core.arrays import Array
from fastgmm.data.reading import Provenance
from fastgmm.data.scratch import spool
from fastgmm.data.table import ArrayTable, Table
from fastgmm.errors import DataWarning
from fastgmm.io.cells import WHOLE, parse, parse_lists
from fastgmm.io.columns import CODABLE, Choice, choose_columns
from fastgmm.io.source import Source


@dataclass(frozen=True)
class Reader:
    """Makes features of a batch of a file's rows. It travels to Dask workers."""

    choice: Choice
    decimal: str
    blocks: dict[int, tuple[int, str]]  # The width and the name of each column of lists, by its place.

    @classmethod
    def of(cls, source: Source, choice: Choice) -> "Reader":
        blocks = {place: (block.width, source.labels[place]) for place, block in source.blocks.items()}
        return cls(choice, source.decimal, blocks)

    @functools.cached_property
    def _members(self) -> dict[int, dict[int, int]]:
        """For each column, the features that it gives, and their places in its lists."""
        members: dict[int, dict[int, int]] = defaultdict(dict)
        for feature, (_, place, member) in enumerate(self.choice.features):
            members[place][feature] = member or 0
        return members

    def values(self, columns: Any, start: int) -> Array:
        """Shaped (rows, features), from Arrow columns by their places. They begin at row `start`."""
        values = np.empty((len(self.choice.features), len(columns[self.choice.features[0].place])))
        for place, members in self._members.items():
            if place in self.blocks:
                lists = parse_lists(columns[place], *self.blocks[place], first_row=start + 1)
                values[list(members)] = lists.T[list(members.values())]
            else:
                values[list(members)] = parse(columns[place], self.decimal)[0]
        return values.T


class FileTable(Table):
    """Reads its file afresh for each pass."""

    first_row = 1

    def __init__(self, source: Source, reader: Reader) -> None:
        choice = reader.choice
        has_names = source.named or choice.places != list(range(len(choice.places)))
        super().__init__(choice.rows, len(choice.features), choice.names if has_names else None)
        self._source = source
        self._reader = reader

    def _part(self, columns: Any, start: int) -> ArrayTable:
        return self.part_maker(start)(self._reader.values(columns, start))

    def parts(self) -> Iterator[tuple[int, ArrayTable]]:
        start = 0
        for columns in self._source.columns(self._reader.choice.places):
            part = self._part(columns, start)
            yield start, part
            start += part.n_rows


def _quickest_table(source: Source, reader: Reader) -> Table:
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


def _provenance(source: Source, choice: Choice) -> Provenance:
    places = choice.places
    blocks = {place: source.blocks[place] for place in source.blocks.keys() & places}
    widths = {source.labels[place]: block.width for place, block in blocks.items() if block.names is None}
    linear = [feature for feature, place in enumerate(places) if place in source.linear]
    transform = {}
    if source.cofactor is not None and len(linear) < len(places):
        is_by_column = isinstance(source.cofactor, tuple)
        cofactor = np.take(source.cofactor, places).tolist() if is_by_column else source.cofactor
        transform = {"function": "arcsinh", "cofactor": cofactor, "linear": linear}
    extraction = replace(source.extraction, widths=widths)
    return Provenance(extraction, transform, is_compensated=source.is_compensated)


def read_features(source: Source, reader: Reader) -> Table:
    table = _quickest_table(source, reader)
    table.provenance = _provenance(source, reader.choice)
    return table


def cautions(source: Source, choice: Choice) -> list[Message]:
    """What a user should check in the reading of a file."""
    times = Counter(source.names)
    shared = {source.names[place] for place in choice.places if times[source.names[place]] > 1} - {""}
    labels = [label for name, label in zip(source.names, source.labels, strict=True) if name in shared]
    numbered = [Message(f"columns that share a name go, in order, as {listed(labels)}")] if shared else []
    return [*source.cautions.values(), *numbered]


def read_and_tell(source: Source, choice: Choice, name: object) -> Table:
    """As `read_features`, with notes for the summary. It warns of what was guessed in the file so named."""
    table = read_features(source, Reader.of(source, choice))
    # Columns that the format itself sets aside are no surprise, so only the summary tells of them.
    declared = {source.labels[place] for place in source.not_features}
    unasked = {name: f"{name!r} ({why})" for name, why in choice.left_out.items() if why != "not chosen"}
    notes = list(source.notes)
    if source.layout and not source.named:
        notes.append("found no header, so the first line is a row")
    warned = cautions(source, choice)
    if expected := [words for name, words in unasked.items() if name in declared]:
        notes.append(f"left out the columns {listed(expected)}")
    if guessed := [words for name, words in unasked.items() if name not in declared]:
        could_serve = any(why in CODABLE for name, why in choice.left_out.items() if name not in declared)
        hint = "; `cluster` can use categories and dates that are named in `columns`" if could_serve else ""
        warned.append(Message(f"left out the columns {listed(guessed)}{hint}"))
    for caution in warned:
        warnings.warn(DataWarning(caution.about(name)), stacklevel=5)
    table.provenance = replace(table.provenance, notes=tuple(notes))
    return table


def read_numbers(source: Source, names: Sequence[str]) -> Array:
    """These columns, shaped (rows, columns)."""
    choice = choose_columns(source, names, [], check_totals=False)
    return FileTable(source, Reader.of(source, choice)).per_row(np.transpose)


def read_counts(source: Source, name: str) -> Array:
    counts = np.ascontiguousarray(read_numbers(source, [name])[:, 0])
    for row in np.flatnonzero(~(counts >= 0) | (counts != np.rint(counts)))[:1]:
        raise ValueError(
            f"row {row + 1}, column {name!r} is {counts[row]:g}, but a count is a whole number from 0 up"
        )
    return counts


def read_labels(source: Source, name: str, missing: Sequence[str] = ("",)) -> Array:
    """A column that names each row's sample or cluster, as objects. Its `missing` words are None."""
    place = source.labels.index(name) if name in source.labels else source.find(name)[0].place
    if place in source.blocks:
        raise ValueError(f"{name!r} is part of a column of lists, which cannot name rows")
    column = pa.chunked_array([columns[place] for columns in source.columns([place])])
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
    if source.layout is not None and all(label is None or WHOLE.fullmatch(label) for label in distinct):
        distinct = [label and int(label) for label in distinct]
    return np.array(distinct, object)[np.asarray(encoded.indices)]
