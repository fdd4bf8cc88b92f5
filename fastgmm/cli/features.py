"""Turns the chosen columns of a file into the table that is clustered."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgmm.cli.columns import Choice, choose_columns, parse
from fastgmm.cli.sources import Source
from fastgmm.data.scratch import spool
from fastgmm.data.table import ArrayTable, Table
from fastgmm.kernels.layout import Array


@dataclass(frozen=True)
class Preparation:
    """What is done to cells before clustering. It is saved with the posterior, and done again to predict."""

    transform: str | None = None
    cofactor: float = 5.0
    missing: Sequence[float] = ()  # Numbers that stand for a missing cell.

    def __str__(self) -> str:
        steps = [f"{number:g} read as missing" for number in self.missing]
        if self.transform is not None:
            steps.append("log1p(x)" if self.transform == "log1p" else f"arcsinh(x / {self.cofactor:g})")
        return ", then ".join(steps)

    def apply(self, values: Array, name: str, first_row: int) -> Array:
        for number in self.missing:
            with np.errstate(over="ignore"):  # A float32 column holds the number rounded.
                values = np.where((values == number) | (values == float(np.float32(number))), np.nan, values)
        if self.transform == "arcsinh":
            return np.arcsinh(values / self.cofactor)
        if self.transform == "log1p":
            for place in np.flatnonzero(values <= -1)[:1]:
                raise ValueError(
                    f"row {first_row + place}, column {name!r} is {values[place]:g}, which has no log1p; "
                    "try --transform arcsinh"
                )
            return np.log1p(values)
        return values


@dataclass(frozen=True)
class Reader:
    """Makes features of a batch of a file's rows."""

    choice: Choice
    decimal: str
    preparation: Preparation

    def values(self, batch: Any, start: int) -> Array:
        """Shaped (rows, features). `start` rows came before."""
        columns = [
            self.preparation.apply(parse(batch.column(place), self.decimal)[0], name, start + 1)
            for place, name in zip(self.choice.places, self.choice.names, strict=True)
        ]
        return np.array(columns).T


class FileTable(Table):
    """Reads its file afresh for each pass."""

    def __init__(self, source: Source, reader: Reader) -> None:
        choice = reader.choice
        super().__init__(
            choice.rows,
            len(choice.places),
            choice.names if source.named or choice.places != list(range(len(choice.places))) else None,
        )
        self._source, self._reader = source, reader

    def batches(self) -> Iterator[tuple[int, Any, ArrayTable]]:
        """Where each batch starts, its cells as they are in the file, and its features."""
        start = 0
        for batch in filter(len, self._source.batches()):
            yield start, batch, ArrayTable(self._reader.values(batch, start), self.columns, start + 1)
            start += len(batch)

    def parts(self) -> Iterator[tuple[int, ArrayTable]]:
        return ((start, part) for start, _, part in self.batches())


def read_features(source: Source, reader: Reader) -> Table:
    table, places = FileTable(source, reader), reader.choice.places
    if source.array is not None and not str(reader.preparation):
        whole = places == list(range(source.array.shape[1]))
        return ArrayTable(source.array if whole else [source.array[:, p] for p in places], table.columns, 1)
    if source.layout is None:
        return table
    # Text is slow to parse, so it is parsed once.
    values = spool((table.n_rows, table.n_features), np.float64)
    for start, part in table.parts():
        values[start : start + part.n_rows] = part.source
    return ArrayTable(values, table.columns, 1)


def read_counts(source: Source, name: str) -> Array:
    choice = choose_columns(source, [name], [], check_totals=False)
    counts = FileTable(source, Reader(choice, source.decimal, Preparation())).per_row(
        lambda values: values[0]
    )
    for row in np.flatnonzero(~(counts >= 0) | (counts != np.rint(counts)))[:1]:
        raise ValueError(
            f"row {row + 1}, column {name!r} is {counts[row]:g}, but a count is a whole number from 0 up"
        )
    return counts
