"""A table with the counts of its rows, less the rows that say nothing.

A row with nothing observed, or with a count of 0, is dropped before any row gets its index. So it cannot
change a draw. The user's `counts` are `row_counts` here, since `Sums.counts` are those of components.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.data.columnar import to_numpy
from fastgmm.data.rows import NO_DETAILS, Details
from fastgmm.data.table import ArrayTable, Result, Table, filled

# Sums of counts stay exact in float64.
MOST_OBSERVATIONS = 10**15


def check_row_counts(counts: Any, n_rows: int, name: str = "counts") -> Array | None:
    """The user's `counts`, as float64."""
    if counts is None:
        return None
    row_counts = filled(counts) if isinstance(counts, np.ndarray) else to_numpy(counts)
    if row_counts.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold whole numbers, not {row_counts.dtype}")
    if row_counts.shape != (n_rows,):
        raise ValueError(
            f"{name} must have one number for each of the {n_rows} rows, not shape {row_counts.shape}"
        )
    row_counts = row_counts.astype(np.float64)
    bad = ~np.isfinite(row_counts) | (row_counts < 0) | (row_counts != np.rint(row_counts))
    if bad.any():
        row = bad.argmax()
        problem = "negative" if row_counts[row] < 0 else "not a whole number"
        raise ValueError(
            f"{name}[{row}] is {row_counts[row]:g}, which is {problem}; it counts repeats of a row"
        )
    if not row_counts.any():
        raise ValueError(f"{name} is zero for every row")
    if row_counts.sum() > MOST_OBSERVATIONS:
        raise ValueError(f"{name} adds up to {row_counts.sum():g}, beyond the limit of {MOST_OBSERVATIONS:g}")
    return row_counts


def sample_rows(n_rows: int, size: int, rng: np.random.Generator) -> Array:
    """One row from each of `size` equal stretches, in order, so that sorted files are no trap."""
    if size >= n_rows:
        return np.arange(n_rows)
    edges = np.linspace(0, n_rows, size + 1).astype(np.int64)
    return rng.integers(edges[:-1], edges[1:])


class Ends(NamedTuple):
    """Each column's least and greatest values, and how many cells hold them, with counts."""

    low: Array
    high: Array
    at_low: Array
    at_high: Array

    @classmethod
    def of(cls, values: Array, row_counts: Array | None = None) -> "Ends":
        def cells_at(end: Array) -> Array:
            matches = values == end[:, None]
            if row_counts is None:
                return np.array([np.count_nonzero(column) for column in matches])
            return np.where(matches, row_counts, 0).sum(axis=1)

        low = np.fmin.reduce(values, axis=1)
        high = np.fmax.reduce(values, axis=1)
        return cls(low, high, cells_at(low), cells_at(high))

    @classmethod
    def joined(cls, parts: Sequence["Ends"]) -> "Ends":
        lows, highs, at_lows, at_highs = np.swapaxes(parts, 0, 1)
        low = np.fmin.reduce(lows)
        high = np.fmax.reduce(highs)
        return cls(
            low, high, at_lows.sum(axis=0, where=lows == low), at_highs.sum(axis=0, where=highs == high)
        )


class _Tally(NamedTuple):
    ends: Ends
    missing: Array  # Cells, in each column.
    n_incomplete: int
    n_irregular: int
    dropped: Array  # Places in the table.

    @classmethod
    def joined(cls, parts: Sequence["_Tally"]) -> "_Tally":
        return cls(
            ends=Ends.joined([part.ends for part in parts]),
            missing=np.sum([part.missing for part in parts], axis=0),
            n_incomplete=sum(part.n_incomplete for part in parts),
            n_irregular=sum(part.n_irregular for part in parts),
            dropped=np.concatenate([part.dropped for part in parts]),
        )


def _tally_chunk(values: Array, row_counts: Array | None, first: int) -> _Tally:
    if row_counts is None and not np.isnan(values.min()):
        return _Tally(Ends.of(values), np.zeros(len(values), int), 0, 0, np.empty(0, int))
    row_counts = np.ones(values.shape[1]) if row_counts is None else row_counts
    gaps = np.isnan(values) & (row_counts > 0)
    incomplete = gaps.any(axis=0)
    dropped = gaps.all(axis=0) | (row_counts == 0)
    values[:, dropped] = np.nan
    return _Tally(
        ends=Ends.of(values, row_counts),
        missing=gaps.sum(axis=1),
        n_incomplete=int(incomplete.sum()),
        n_irregular=int(((incomplete | (row_counts > 1)) & ~dropped).sum()),
        dropped=first + np.flatnonzero(dropped),
    )


def _tally(row_counts: Array | None, first: int, part: ArrayTable) -> _Tally:
    tallies = [
        _tally_chunk(values, None if row_counts is None else row_counts[rows], first + rows.start)
        for rows, values in part.chunks()
    ]
    return _Tally.joined(tallies)


def _fold(measure: Any, join: Any, row_counts: Array | None, _: int, part: ArrayTable) -> Any:
    chunks = (
        values if row_counts is None else np.where(row_counts[rows] > 0, values, np.nan)
        for rows, values in part.chunks()
    )
    return functools.reduce(join, map(measure, chunks))


class Observations:
    """Making one reads the table once. Irregular rows are those that are incomplete, repeated or noisy."""

    def __init__(self, table: Table, row_counts: Array | None = None) -> None:
        self.table = table
        self.row_counts = row_counts
        self.reads = 0  # By `map_parts`.
        tally = _Tally.joined(self.map_parts(_tally))
        self.ends = tally.ends
        self.missing = tally.missing
        self.n_incomplete = tally.n_incomplete
        self.n_irregular = tally.n_irregular
        self._dropped = tally.dropped
        self.n_kept = table.n_rows - len(self._dropped)
        if table.errors is not None:
            self.n_irregular = self.n_kept
        self.total = self.n_kept  # With counts.
        if row_counts is not None:
            self._running_counts = np.delete(row_counts, self._dropped).cumsum()
            self.total = int(self._running_counts[-1]) if self.n_kept else 0

    @functools.cached_property
    def levels(self) -> Array | None:
        """In a study, the place of each kept row's level."""
        return None if self.table.levels is None else np.delete(self.table.levels.codes, self._dropped)

    @functools.cached_property
    def level_rows(self) -> Array:
        """How many kept rows each level has, with counts. It is empty unless this is a study."""
        if self.table.levels is None or self.levels is None:
            return np.empty(0)
        row_counts = None if self.row_counts is None else np.delete(self.row_counts, self._dropped)
        return np.bincount(self.levels, row_counts, len(self.table.levels.values)).astype(np.float64)

    def errors_of(self, start: int, stop: int) -> Details:
        """Those of the kept rows from `start` to `stop`, without their levels."""
        if self.table.errors is None:
            return NO_DETAILS
        return Details(errors=self.table.errors[:, self.places(np.arange(start, stop))])

    def row_counts_between(self, start: int, stop: int) -> Array | None:
        return None if self.row_counts is None else self.row_counts[start:stop]

    def map_parts(self, function: Callable[[Array | None, int, ArrayTable], Result]) -> list[Result]:
        """Call a function with each part's counts, the place of its first row, and the part."""
        self.reads += 1
        return self.table.map_parts(
            lambda start, stop: functools.partial(function, self.row_counts_between(start, stop), start)
        )

    def fold(self, measure: Callable[[Array], Result], join: Callable[[Result, Result], Result]) -> Result:
        """Join a measure of every chunk, in which rows with a count of 0 are NaN."""
        return functools.reduce(join, self.map_parts(functools.partial(_fold, measure, join)))

    def places(self, kept: Array) -> Array:
        """Where in the table these kept rows are."""
        kept_before_each_dropped = self._dropped - np.arange(len(self._dropped))
        return kept + kept_before_each_dropped.searchsorted(kept, side="right")

    def sample(self, size: int, rng: np.random.Generator) -> Array:
        """The feature-major rows that a table with its counts written out would give, in random order."""
        return self.sample_and_places(size, rng)[0]

    def sample_and_places(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """A `sample`, and where in the table its rows are."""
        picks = sample_rows(self.total, size, rng)
        if self.row_counts is not None:
            picks = self._running_counts.searchsorted(picks, side="right")
        places = self.places(picks)
        order = rng.permutation(len(picks))
        return np.ascontiguousarray(self.table.read(places)[:, order]), places[order]

    def chunks(self) -> Iterator[tuple[Array, Array]]:
        """The values and the counts of the kept rows."""
        for rows, values in self.table.chunks():
            row_counts = np.ones(values.shape[1]) if self.row_counts is None else self.row_counts[rows]
            first, last = self._dropped.searchsorted([rows.start, rows.stop])
            if first < last:
                dropped = self._dropped[first:last] - rows.start
                values = np.delete(values, dropped, axis=1)
                row_counts = np.delete(row_counts, dropped)
            yield values, row_counts
