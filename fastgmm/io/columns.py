"""Decides which columns are features, and turns their cells into numbers."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastgmm.advice import Advice, Message
from fastgmm.io.dialect import MISSING_WORDS, PLAIN_NUMBER
from fastgmm.io.source import Source
from fastgmm.kernels.layout import Array

# Numbers dressed with thousands marks, a currency or a percent sign. They are refused, not dropped.
_DRESSED = r"^[-+\x{2212}($€£' ]*(\d{1,3}([., '\x{a0}\x{202f}]\d{3})+|\d+)([.,]\d+)?[-%)€\x{a0} ]*$"
_INDEX_NAME = re.compile(r"|unnamed: \d+|__index_level_\d+__|index|row\.?names", re.IGNORECASE)
_ID_NAME = re.compile(r"(?i:(.*[\W_])?id)|.*[a-z](Id|ID)")
_ADDED = re.compile(
    r"(,cluster(_\d+)?,probability(_\d+)?(,component(_\d+)?)?"
    r"((,probability_[^,]+)+,log_density(_\d+)?)?"
    r"(,outlier_probability(_\d+)?)?(,[^,]+_mean(_\d+)?,[^,]+_low(_\d+)?,[^,]+_high(_\d+)?)?"
    r"(,nothing_observed(_\d+)?)?)+$"
)
_TOTAL_TOLERANCE = 1e-4  # A total may have been rounded.
_TOTAL_WORD = re.compile(r"\s*(grand )?(totals?|sum|average|mean)\W*", re.IGNORECASE)


def _is_text(column: Any) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def parse(column: Any, decimal: str) -> tuple[Array, Array]:
    """A column's values, NaN where there is none, and which cells hold something else."""
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return np.asarray(column.cast(pa.float64(), safe=False)), np.zeros(len(column), bool)
    if not _is_text(column):
        return np.full(len(column), np.nan), np.asarray(column.is_valid())
    cells = pc.utf8_trim_whitespace(column).fill_null("")
    number = pc.match_substring_regex(cells, f"^{PLAIN_NUMBER.format(re.escape(decimal))}$")
    other = ~np.asarray(number)
    if other.any():
        other &= ~np.asarray(pc.is_in(pc.utf8_lower(cells), pa.array(MISSING_WORDS)))
        cells = pc.if_else(number, cells, None)
    if decimal != ".":
        cells = pc.replace_substring(cells, decimal, ".")
    return np.asarray(cells.cast(pa.float64())), other


@dataclass
class _Census:
    """What one pass learns of one column."""

    name: str
    rows: int = 0
    numbers: int = 0
    dressed: int = 0
    words: int = 0
    first_word: tuple[int, Any] | None = None
    whole: bool = True
    counts_up: bool = True
    padded: bool = False  # With leading zeros, as codes are.
    total: float = 0.0
    last: float = np.nan
    least: float = np.inf
    head: Array = field(default_factory=lambda: np.empty(0))

    def add(self, column: Any, decimal: str) -> None:
        values, other = parse(column, decimal)
        present = values[~np.isnan(values)]
        if other.any():
            place = int(other.argmax())
            self.first_word = self.first_word or (self.rows + place + 1, column[place].as_py())
            self.words += int(other.sum())
            if _is_text(column):
                self.dressed += pc.sum(pc.match_substring_regex(column.filter(other), _DRESSED)).as_py()
        self.whole = self.whole and bool((present == np.rint(present)).all())
        if self.whole:
            if _is_text(column) and not self.padded:
                self.padded = bool(pc.any(pc.match_substring_regex(column, r"^0\d{4,}$")).as_py())
            steps = np.diff(np.r_[self.last, present] if self.numbers else present)
            self.counts_up = self.counts_up and bool((steps == 1).all())
            self.least = min(self.least, np.abs(present).min(initial=np.inf))
            self.head = np.r_[self.head, present[: 10_000 - len(self.head)]]
        self.total += present.sum()
        self.last = present[-1] if len(present) else self.last
        self.rows += len(values)
        self.numbers += len(present)

    def reason_to_leave_out(self, first: bool) -> str | None:
        if self.numbers + self.words == 0:
            return "empty"
        if 2 * (self.numbers + self.dressed) < self.numbers + self.words:
            return "not numbers"
        if not self.whole or self.words:
            return None
        if _INDEX_NAME.fullmatch(self.name) or (first and self.counts_up and self.numbers > 9):
            return "row index"
        # Past 2 ** 53, distinct identifiers can round to one float.
        distinct = len(np.unique(self.head)) == len(self.head)
        if (
            _ID_NAME.fullmatch(self.name)
            or self.padded
            or self.least > 2**53
            or (distinct and self.least > 1e14)
        ):
            return "identifier"
        return None


@dataclass(frozen=True)
class Choice:
    places: list[int]
    names: list[str]
    left_out: dict[str, str]  # Name and reason.
    rows: int


def _check_last_row(last: list[Any], chosen: list[_Census], rows: int) -> None:
    sums = [c.last != 0 and abs(c.total - 2 * c.last) <= _TOTAL_TOLERANCE * abs(c.last) for c in chosen]
    worded = any(isinstance(cell, str) and _TOTAL_WORD.fullmatch(cell) for cell in last)
    if rows > 4 and (worded or 2 * sum(sums) >= len(sums)):
        raise ValueError(
            Message(f"the last row ({rows}) looks like totals", Advice.DROP_LAST_ROW, Advice.KEEP_LAST_ROW)
        )


def split_names(lists: list[str], labels: list[str]) -> list[str]:
    """Split at commas, except in what is one column's whole name."""
    return [
        name for text in lists for name in ([text] if text in labels else map(str.strip, text.split(",")))
    ]


def choose_columns(
    source: Source, wanted: list[str] | None, excluded: list[str], check_totals: bool
) -> Choice:
    """The wanted columns, or else every column of numbers that is not an index or an identifier."""
    labels = source.labels
    decimal = source.decimal
    wanted = wanted and split_names(wanted, labels)
    excluded = split_names(excluded, labels)
    for name in (wanted or []) + excluded:
        if name not in labels:
            raise ValueError(f"no column named {name!r}; the columns are {', '.join(labels):.300}")
        if source.names.count(name) > 1 or (wanted or []).count(name) > 1:
            raise ValueError(f"the name {name!r} is given to more than one column")
    places = [labels.index(name) for name in wanted or labels if name not in excluded]
    census = {place: _Census(source.names[place]) for place in places}
    rows = 0
    last = []
    with np.errstate(invalid="ignore", over="ignore"):
        for batch in filter(len, source.batches()):
            for place, entry in census.items():
                entry.add(batch.column(place), decimal)
            rows += len(batch)
            last = [column[-1].as_py() for column in batch.columns if _is_text(column)]
    if rows == 0:
        raise ValueError("the file has no rows")

    reasons = {place: "not chosen" for place in range(len(labels)) if place not in census}
    for place, entry in census.items():
        if not wanted and (reason := entry.reason_to_leave_out(first=place == 0 and len(labels) > 1)):
            reasons[place] = reason
    if not wanted and (added := _ADDED.search("".join("," + label.replace(",", " ") for label in labels))):
        reasons |= dict.fromkeys(range(len(labels) - added[0].count(","), len(labels)), "from an earlier fit")
    places = [place for place in places if place not in reasons]
    if not places:
        raise ValueError(Message("no column holds numbers to cluster", Advice.CHECK_LAYOUT))
    if check_totals:
        _check_last_row(last, [census[place] for place in places], rows)
    strays = [(*first, place) for place in places if (first := census[place].first_word)]
    if strays:
        row, word, place = min(strays, key=lambda stray: stray[0])
        advice = [Advice.MEND_FILE, Advice.DROP_ROW, Advice.CHOOSE_COLUMNS]
        if row == 1:
            advice.insert(1, Advice.CHECK_LAYOUT)
        elif census[place].dressed:
            advice.insert(1, Advice.NAME_DECIMAL)
        cause = f"row {row}, column {labels[place]!r} holds {word!r:.40}, which is not a plain number"
        raise ValueError(Message(cause, *advice, row=row))
    left_out = {labels[place]: reasons[place] for place in sorted(reasons)}
    return Choice(places, [labels[place] for place in places], left_out, rows)
