"""The first lines of a text file: which are comments, which is the header, and what to say of the rest."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from fastgmm.advice import Advice, Message, several
from fastgmm.data.reading import Reading
from fastgmm.io.formats.text_dialect import detect_layout
from fastgmm.io.formats.text_lines import rough_width, split_comments, width_of_rows_ending_in_numbers
from fastgmm.io.source import Layout

_LINES = 500  # Not counting comments.
_NUMBER_AS_CELL = re.compile(r"[,;|\t] *[-+]?[\d.]+ *([,;|\t]|$)|^#?[-+.\deE\s]+$")


@dataclass(frozen=True)
class Head:
    lines: list[str]  # Blank where there was a comment.
    comments: dict[int, str]  # Those that fill a line, by its number from 1.
    has_comments: bool  # Whether the file may have any.
    numeric_width: int | None  # Of the rows, if a comment may follow one.

    @classmethod
    def of(cls, text: Iterable[str], has_comments: bool) -> "Head":
        if not has_comments:
            return cls(list(itertools.islice(text, _LINES)), {}, False, None)
        lines = []
        comments = {}
        for line, comment in split_comments(text):
            lines.append(line or "\n")
            if comment:
                comments[len(lines)] = comment
            if len(lines) - len(comments) == _LINES:
                break
        width = width_of_rows_ending_in_numbers(lines)
        return cls([line for line, _ in split_comments(lines, width)], comments, True, width)

    @property
    def _filled(self) -> list[int]:
        return [number for number, line in enumerate(self.lines, 1) if line.strip()]

    @property
    def has_no_rows(self) -> bool:
        return len(self._filled) < 2

    def _layout_under_comment(self, number: int, reading: Reading) -> Layout | None:
        """If the comment on this line can be the header."""
        comment = self.comments[number]
        bare = comment.lstrip("# \t")
        header = comment if bare.startswith(tuple(",;|")) else bare  # The mark may be a column's whole name.
        with contextlib.suppress(ValueError):
            layout = _detect([*self.lines[: number - 1], header, *self.lines[number:]], reading)
            return layout if layout.names and layout.skip == number else None
        return None

    def _has_plain_header(self, reading: Reading) -> bool:
        with contextlib.suppress(ValueError):
            return _detect(self.lines, reading).names is not None
        return False

    def layout(self, reading: Reading) -> tuple[Layout, dict[str, int]]:
        """A file with no other header may have it in a comment, as NumPy writes.

        Its first column then has an alias, which is its cell with the mark.
        """
        number = min(self._filled, default=0) - 1 if reading.header is None else reading.header
        may_be_header = number in self.comments and not self._has_plain_header(reading)
        if may_be_header and (layout := self._layout_under_comment(number, reading)):
            return layout, {self.comments[number].split(layout.delimiter)[0].strip(): 0}
        return _detect(self.lines, reading), {}

    def remarks(self, layout: Layout, has_commented_header: bool) -> tuple[list[str], dict[str, Message]]:
        """The notes and the cautions on what lies above the rows."""
        notes = []
        cautions = {}
        above = [line.strip() for line in self.lines[: layout.skip] if line.strip()]
        above = [line for line in above if not line.startswith("sep=")]
        if layout.names is None and above:
            cause = f"left out {several(len(above), 'line')} above the first row, from {above[0]!r:.40}"
            cautions["title"] = Message(cause, Advice.CHECK_LAYOUT)
        elif len(above) > 1:
            notes.append(f"skipped {several(len(above) - 1, 'line')} above the header")
        if has_commented_header:
            notes.append(f"took the names of the columns from the comment on line {layout.skip}")
        if leading := sum(number <= layout.skip for number in self.comments) - has_commented_header:
            notes.append(f"skipped {several(leading, 'line')} of comments at the top")
        return notes, cautions

    def uncommented(
        self, lines: Iterable[str], layout: Layout, cautions: dict[str, Message], may_doubt: bool
    ) -> Iterator[str]:
        """The rows among the lines below the header. At their end it adds a caution on the others."""
        width = rough_width(self.lines[self._filled[-1] - 1])

        def is_like_a_row(comment: str) -> bool:
            return (
                rough_width(comment.strip()) == width and _NUMBER_AS_CELL.search(comment.strip()) is not None
            )

        at_top = (comment for number, comment in self.comments.items() if number <= layout.skip)
        left_out = like_rows = sum(map(is_like_a_row, at_top)) if layout.names is None else 0
        kept = cut = 0
        for line, comment in split_comments(lines, self.numeric_width):
            if line:
                kept += 1
                cut += bool(comment)
                yield line
            else:
                left_out += 1
                like_rows += is_like_a_row(comment)
        if may_doubt and like_rows > kept:
            cause = f"{like_rows:,} lines that begin with # look like rows, and only {kept:,} others remain"
            raise ValueError(Message(cause, Advice.NO_COMMENTS, Advice.COMMENTS))
        if left_out:
            cause = f"left out {several(left_out, 'line')} among the rows, as comments that begin with #"
            cautions["comments"] = Message(cause, Advice.NO_COMMENTS)
        if cut:
            cautions["ends"] = Message(f"left out the comments that end {several(cut, 'row')}")


def _detect(lines: list[str], reading: Reading) -> Layout:
    return detect_layout(lines, reading.delimiter, reading.decimal, reading.header)
