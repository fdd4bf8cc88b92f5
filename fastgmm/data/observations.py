"""A table with its counts, less the rows that say nothing.

A row with nothing observed, or with a count of 0, is dropped before any row gets its index. So it
cannot change a draw.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastgmm.data.table import ArrayTable, Result, Table, filled
from fastgmm.kernels.layout import Array

# Sums of counts stay exact in float64.
MOST_OBSERVATIONS = 10**15


def check_counts(counts: Any, n_rows: int, name: str = "counts") -> Array | None:
    if counts is None:
        return None
    values = filled(counts) if isinstance(counts, np.ndarray) else np.asarray(counts)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold whole numbers, not {values.dtype}")
    if values.shape != (n_rows,):
        raise ValueError(
            f"{name} must have one number for each of the {n_rows} rows, not shape {values.shape}"
        )
    values = values.astype(np.float64)
    for row in np.flatnonzero(~np.isfinite(values) | (values < 0) | (values != np.rint(values)))[:1]:
        problem = "negative" if values[row] < 0 else "not a whole number"
        raise ValueError(f"{name}[{row}] is {values[row]:g}, which is {problem}; it counts repeats of a row")
    if not values.any():
        raise ValueError(f"{name} is zero for every row")
    if values.sum() > MOST_OBSERVATIONS:
        raise ValueError(f"{name} adds up to {values.sum():g}, beyond the limit of {MOST_OBSERVATIONS:g}")
    return values


def sample_rows(n_rows: int, size: int, rng: np.random.Generator) -> Array:
    """One row from each of `size` equal stretches, in order, so that sorted files are no trap."""
    if size >= n_rows:
        return np.arange(n_rows)
    edges = np.linspace(0, n_rows, size + 1).astype(np.int64)
    return rng.integers(edges[:-1], edges[1:])


class Ends(NamedTuple):
    """Each column's least and greatest values, and how many cells hold them, with repeats."""

    low: Array
    high: Array
    at_low: Array
    at_high: Array

    @classmethod
    def of(cls, values: Array, repeats: Array | None = None) -> "Ends":
        low = np.fmin.reduce(values, axis=1)
        high = np.fmax.reduce(values, axis=1)
        matches = (values == end[:, None] for end in (low, high))
        if repeats is None:
            return cls(
                low, high, *(np.array([np.count_nonzero(line) for line in match]) for match in matches)
            )
        return cls(low, high, *((match * repeats).sum(axis=1) for match in matches))

    @classmethod
    def joined(cls, parts: "tuple[Ends, ...]") -> "Ends":
        lows, highs, at_lows, at_highs = np.swapaxes(parts, 0, 1)
        low = np.fmin.reduce(lows)
        high = np.fmax.reduce(highs)
        return cls(
            low, high, at_lows.sum(axis=0, where=lows == low), at_highs.sum(axis=0, where=highs == high)
        )


class _Tally(NamedTuple):
    ends: Ends
    missing: Array
    incomplete: int
    irregular: int
    dropped: Array


def _total(tallies: list[_Tally]) -> _Tally:
    ends, missing, incomplete, irregular, dropped = zip(*tallies, strict=True)
    return _Tally(
        Ends.joined(ends), np.sum(missing, axis=0), sum(incomplete), sum(irregular), np.concatenate(dropped)
    )


def _tally(counts: Array | None, first: int, part: ArrayTable) -> _Tally:
    tallies = []
    for rows, values in part.chunks():
        if counts is None and not np.isnan(values.min()):
            tallies.append(_Tally(Ends.of(values), np.zeros(len(values), int), 0, 0, np.empty(0, int)))
            continue
        repeats = np.ones(values.shape[1]) if counts is None else counts[rows]
        gaps = np.isnan(values) & (repeats > 0)
        incomplete = gaps.any(axis=0)
        dropped = gaps.all(axis=0) | (repeats == 0)
        values[:, dropped] = np.nan
        irregular = int(((incomplete | (repeats > 1)) & ~dropped).sum())
        places = first + rows.start + np.flatnonzero(dropped)
        tallies.append(
            _Tally(Ends.of(values, repeats), gaps.sum(axis=1), int(incomplete.sum()), irregular, places)
        )
    return _total(tallies)


def _fold(measure: Any, join: Any, counts: Array | None, _: int, part: ArrayTable) -> Any:
    chunks = (
        values if counts is None else np.where(counts[rows] > 0, values, np.nan)
        for rows, values in part.chunks()
    )
    return functools.reduce(join, map(measure, chunks))


class Observations:
    """Irregular rows are those that are incomplete or repeated."""

    def __init__(self, table: Table, counts: Array | None = None) -> None:
        self.table = table
        self.counts = counts
        found = _total(self.map_parts(_tally))
        self.ends, self.missing, self.n_incomplete, self.n_irregular, self._dropped = found
        self.n_kept = table.n_rows - len(self._dropped)
        self.total = self.n_kept  # With repeats.
        if counts is not None:
            self._ends = np.delete(counts, self._dropped).cumsum()
            self.total = int(self._ends[-1]) if self.n_kept else 0

    def map_parts(self, function: Callable[[Array | None, int, ArrayTable], Result]) -> list[Result]:
        """Call a function with each part's counts, the place of its first row, and the part."""
        counts = self.counts
        return self.table.map_parts(
            lambda start, stop: functools.partial(
                function, None if counts is None else counts[start:stop], start
            )
        )

    def fold(self, measure: Callable[[Array], Result], join: Callable[[Result, Result], Result]) -> Result:
        """Join a measure of every chunk, in which rows with a count of 0 are NaN."""
        return functools.reduce(join, self.map_parts(functools.partial(_fold, measure, join)))

    def places(self, kept: Array) -> Array:
        """Where in the table these kept rows are."""
        return kept + (self._dropped - np.arange(len(self._dropped))).searchsorted(kept, side="right")

    def sample(self, size: int, rng: np.random.Generator) -> Array:
        """The rows that a table with its repeats written out would give, in random order."""
        picks = sample_rows(self.total, size, rng)
        picks = picks if self.counts is None else self._ends.searchsorted(picks, side="right")
        return np.ascontiguousarray(self.table.read(self.places(picks))[:, rng.permutation(len(picks))])

    def chunks(self) -> Iterator[tuple[Array, Array | None]]:
        """The values and counts of the kept rows."""
        for rows, values in self.table.chunks():
            counts = None if self.counts is None else self.counts[rows]
            dropped = self._dropped[slice(*self._dropped.searchsorted([rows.start, rows.stop]))] - rows.start
            if len(dropped):
                values = np.delete(values, dropped, axis=1)
                counts = None if counts is None else np.delete(counts, dropped)
            yield values, counts
