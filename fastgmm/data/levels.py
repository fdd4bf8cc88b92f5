"""Which sample of a study each row comes from. The code calls a sample a level."""

import datetime
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastgmm.advice import listed
from fastgmm.core.arrays import Array
from fastgmm.data.columnar import to_numpy

Level = str | int | float | bool


class Levels(NamedTuple):
    values: tuple[Level, ...]  # Distinct and sorted.
    codes: Array  # Each row's place among them.

    @classmethod
    def of(cls, by: Any, n_rows: int, name: str = "by", first_row: int = 0, noun: str = "sample") -> "Levels":
        """From one value for each row. `name` and `first_row` are what errors call them and the first."""
        values, codes = factorise(by, n_rows, name)
        if (codes < 0).any():
            row = first_row + int(codes.argmin())
            raise ValueError(f"{name} is missing in row {row}; every row must belong to a {noun}")
        return cls(values, codes)

    @classmethod
    def of_stretches(cls, values: Sequence[Level], lengths: Sequence[int]) -> "Levels":
        """For consecutive stretches of rows."""
        stretches = cls.of(list(values), len(values), "the samples' names")
        return cls(stretches.values, stretches.codes.repeat(lengths))

    def places_among(self, known: Sequence[Level]) -> Array:
        """The place of each of `values` among those of a fit; -1 if it is new."""
        # A file may give as the number 7 what the fit had as the text "7".
        places: dict[Level, int] = {str(level): place for place, level in enumerate(known)}
        places |= {level: place for place, level in enumerate(known)}
        return np.array([places.get(value, places.get(str(value), -1)) for value in self.values])


def as_level(value: Any) -> Level | None:
    """As JSON can hold it, so that a date becomes text. None if it is missing."""
    pandas = sys.modules.get("pandas")
    if value is None or (pandas and value is pandas.NA) or value != value:
        return None
    if isinstance(value, np.generic) and not isinstance(value, np.datetime64):
        value = value.item()
    if isinstance(value, bytes):
        value = value.decode()
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, "auto"))
    if isinstance(value, datetime.date):
        return as_level(np.datetime64(value)) if getattr(value, "tzinfo", None) is None else value.isoformat()
    if isinstance(value, int | float):
        return value
    return str(value) or None


def of_each_level(
    mapping: Any, levels: Sequence[Level], name: str, may_add: bool = False
) -> list[Level | None]:
    """What the option so named maps each sample to. Unless it `may_add` others, it must have just these."""
    if not hasattr(mapping, "items"):
        raise TypeError(f"{name} must map each sample to a value, as a dict does; it is {mapping!r:.40}")
    pairs = [(as_level(sample), as_level(value)) for sample, value in mapping.items()]
    samples = tuple("" if sample is None else sample for sample, _ in pairs)
    found: dict[int, Level | None] = {}
    places = Levels(samples, np.empty(0)).places_among(levels).tolist()
    for place, (sample, value) in zip(places, pairs, strict=True):
        if place >= 0 and found.setdefault(place, value) != value:
            raise ValueError(f"{name} gives the sample {sample!r} both {found[place]!r} and {value!r}")
    unknown = [repr(sample) for sample, place in zip(samples, places, strict=True) if place < 0]
    if unknown and not may_add:
        raise ValueError(f"{name} names {listed(unknown)}, but the samples are {listed(map(repr, levels))}")
    if lacking := [repr(level) for place, level in enumerate(levels) if place not in found]:
        raise ValueError(f"{name} lacks the sample{'s' * (len(lacking) > 1)} {listed(lacking)}")
    return [found[place] for place in range(len(levels))]


def distinct_labels(cells: Array) -> tuple[list[Any], Array]:
    if cells.dtype.kind in "biufM":
        distinct, codes = np.unique(cells, return_inverse=True)
        return list(distinct), codes
    # Sorting a million texts takes several times as long as hashing them.
    places: dict[Any, int] = {}
    codes = np.fromiter((places.setdefault(cell, len(places)) for cell in cells.tolist()), np.int32)
    return list(places), codes


def factorise(labels: Any, n_rows: int, name: str) -> tuple[tuple[Level, ...], Array]:
    """The distinct labels, sorted, and each row's place among them; -1 where its label is missing."""
    # NumPy would turn the numbers of a mixed list into text, and a NaN into "nan".
    cells = np.array(labels, object) if isinstance(labels, list | tuple) else to_numpy(labels)
    if cells.shape != (n_rows,):
        raise ValueError(f"{name} must have one value for each of the {n_rows} rows, not shape {cells.shape}")
    if np.ma.isMaskedArray(labels):
        cells = np.where(np.ma.getmaskarray(labels), None, cells)  # type: ignore[call-overload]
    distinct, codes = distinct_labels(cells)
    found = list(map(as_level, distinct))
    try:
        values = sorted({value for value in found if value is not None})
    except TypeError:
        raise TypeError(f"{name} holds both text and numbers; make it one or the other") from None
    places: dict[Level | None, int] = {value: place for place, value in enumerate(values)}
    return tuple(values), np.array([places.get(value, -1) for value in found], np.int32)[codes]


def joined_labels(parts: list[Array]) -> Array:
    """One file's labels may all look like numbers, where another's are text."""
    kinds = {isinstance(label, str) for part in parts for label in set(part) if as_level(label) is not None}
    labels = np.concatenate(parts)
    if len(kinds) < 2:
        return labels
    return np.array([None if as_level(label) is None else str(label) for label in labels], object)
