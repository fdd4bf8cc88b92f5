"""A file of any format, as batches of Arrow rows."""

import functools
import itertools
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from fastgmm.advice import Message, listed
from fastgmm.core.arrays import Array
from fastgmm.data.reading import NO_CHOICES, Extraction
from fastgmm.io.blocks import member_names

_BATCH_CELLS = 1 << 20
_LEAST_BATCH_ROWS = 1024


@dataclass(frozen=True)
class Layout:
    """That of a delimited text file."""

    delimiter: str
    decimal: str
    names: list[str] | None
    width: int
    skip: int  # Lines above the first row.


class Feature(NamedTuple):
    name: str
    place: int  # Of its column.
    member: int | None = None  # Its place in that column's lists, if it has them.


class Block(NamedTuple):
    """A column whose cells are lists of numbers."""

    width: int
    names: list[str] | None = None  # By default its members are numbered.


@dataclass(frozen=True)
class Source:
    names: list[str]  # As in the file; they may be empty or repeat.
    named: bool
    batches: Callable[[], Iterator[Any]]  # Each call starts again from the first row.
    layout: Layout | None = None  # Of a text file, whose cells all stay text.
    array: Array | None = None  # The rows themselves, where they are an array already.
    n_rows: int | None = None  # If it is known without a pass.
    # Batches of only the columns at some places, where that saves reading.
    narrowed: Callable[[list[int]], Iterator[Any]] | None = None
    extraction: Extraction = NO_CHOICES  # As it was asked for.

    # What the format says of columns, by their places.
    numeric: frozenset[int] = frozenset()  # Those that can hold nothing but numbers.
    blocks: Mapping[int, Block] = field(default_factory=dict)
    not_features: Mapping[int, str] = field(default_factory=dict)  # With the reason.
    not_copied: frozenset[int] = frozenset()  # To the labelled rows.
    aliases: Mapping[str, int] = field(default_factory=dict)
    cofactor: float | tuple[float, ...] | None = None  # Of the arcsinh that suits all, or each; if one does.
    linear: frozenset[int] = frozenset()  # Those that it leaves alone.
    is_compensated: bool | None = None  # Whether a spillover matrix was applied; None unless it is FCS.

    notes: tuple[str, ...] = ()  # On what was done as a matter of course.
    # On what was left unread, by kind. A pass over `batches` may add to them.
    cautions: dict[str, Message] = field(default_factory=dict)

    @property
    def decimal(self) -> str:
        return self.layout.decimal if self.layout else "."

    @functools.cached_property
    def labels(self) -> list[str]:
        """A distinct name for each column."""
        return distinct_names([name or f"column{place + 1}" for place, name in enumerate(self.names)])

    @functools.cached_property
    def features(self) -> list[list[Feature]]:
        """Those that each column would give."""
        taken = {label for place, label in enumerate(self.labels) if place not in self.not_features}
        features = [[Feature(label, place)] for place, label in enumerate(self.labels)]
        for place, block in self.blocks.items():
            names = distinct_names(block.names or member_names(self.labels[place], block.width), taken)
            features[place] = [Feature(name, place, member) for member, name in enumerate(names)]
        return features

    @functools.cached_property
    def by_name(self) -> dict[str, list[Feature]]:
        """What each name that a user may give stands for."""
        aliases = {alias: [Feature(alias, place)] for alias, place in self.aliases.items()}
        members = {member.name: [member] for place in self.blocks for member in self.features[place]}
        return aliases | dict(zip(self.labels, self.features, strict=True)) | members

    def find(self, name: str) -> list[Feature]:
        if name not in self.by_name:
            known = [feature.name for column in self.features for feature in column]
            raise ValueError(f"no column named {name!r}; the columns are {listed(known, 30)}")
        return self.by_name[name]

    def among_features(self, roles: Iterable[str]) -> list[str]:
        """Those of these columns that must be excluded to keep them from the features.

        One that the format sets aside need not be, and its name may be that of a feature too.
        """
        aside = {self.labels[place] for place in self.not_features}
        return [name for name in roles if name not in aside]

    def columns(self, places: Iterable[int]) -> Iterator[dict[int, Any]]:
        """Each batch's columns at these places."""
        wanted = sorted(set(places))
        batches = self.narrowed(wanted) if self.narrowed else (each.select(wanted) for each in self.batches())
        return (dict(zip(wanted, batch.columns, strict=True)) for batch in batches if len(batch))

    def with_column(self, name: str) -> "Source":
        """With an empty column of this name at its end, if it has a header and none so named."""
        if name in self.by_name or not self.named:
            return self
        import pyarrow as pa  # It is optional, but a source has it.

        def batches() -> Iterator[Any]:
            for batch in self.batches():
                yield batch.append_column(name, pa.nulls(len(batch), pa.float64()))

        not_copied = self.not_copied | {len(self.names)}
        names = [*self.names, name]
        return replace(self, names=names, batches=batches, array=None, narrowed=None, not_copied=not_copied)

    def without_rows(self, rows: Sequence[int]) -> "Source":
        """Leave out rows, counted from 1 at the top or from -1 at the bottom."""
        total = sum(len(batch) for batch in self.batches())
        for row in rows:
            if not 0 < abs(row) <= total:
                raise ValueError(f"cannot drop row {row}, which is not among the file's {total} rows")
        dropped = [row - 1 if row > 0 else total + row for row in rows]

        import pyarrow as pa  # It is optional, but a source has it.

        def batches() -> Iterator[Any]:
            start = 0
            for batch in self.batches():
                yield batch.filter(pa.array(~np.isin(np.arange(start, start + len(batch)), dropped)))
                start += len(batch)

        return replace(self, batches=batches, array=None, n_rows=None, narrowed=None)


def batch_rows(width: int) -> int:
    """How many rows of so many cells to read at a time."""
    return max(_LEAST_BATCH_ROWS, _BATCH_CELLS // max(width, 1))


def unused_name(name: str, taken: Container[str]) -> str:
    options = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    return next(option for option in options if option not in taken)


def distinct_names(names: list[str], taken: Iterable[str] = ()) -> list[str]:
    """A name that is taken, or came earlier, gets a number."""
    used = set(taken)
    distinct = []
    for name in names:
        distinct.append(unused_name(name, used))
        used.add(distinct[-1])
    return distinct


def numbered_names(width: int) -> list[str]:
    return [f"x{place}" for place in range(width)]
