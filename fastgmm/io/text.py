"""A delimited text file as a source."""

import codecs
import contextlib
import functools
import io
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fastgmm.advice import Advice, Message, several
from fastgmm.data.reading import Reading
from fastgmm.io.buffers import held
from fastgmm.io.dialect import Layout, detect_layout
from fastgmm.io.lines import are_aligned, split_comments, squeezed
from fastgmm.io.source import Source, numbered_names

_HEAD_LINES = 500
_BLOCK_BYTES = 1 << 23


@functools.cache
def _parse_options(delimiter: str, is_one_column: bool) -> Any:
    """Kept for good: if one of Arrow's threads drops the handler while Python exits, the process aborts."""
    return pyarrow.csv.ParseOptions(
        delimiter=delimiter,
        newlines_in_values=True,
        ignore_empty_lines=not is_one_column,
        invalid_row_handler=lambda row: "error" if row.text.strip(f' \t"{delimiter}') else "skip",
    )


def _refuse_swallowed_rows(column: Any, layout: Layout) -> None:
    """Two stray quotes, such as ditto marks, make one cell of all the rows between them."""
    if b"\n" not in (column.buffers()[2] or pa.py_buffer(b"")).to_pybytes():
        return
    mark = rf"\x{{{ord(layout.delimiter):x}}}"
    breaks = np.asarray(pc.count_substring(column, "\n"))
    marks = np.asarray(pc.count_substring(column, layout.delimiter))
    numbers = np.asarray(pc.match_substring_regex(column, rf"(\n|{mark}) *[-+]?[\d.,]*\d *({mark}|\r?\n)"))
    for place in np.flatnonzero((breaks > 0) & (marks == breaks * (layout.width - 1)) & numbers)[:1]:
        raise ValueError(
            f"a stray quotation mark takes in whole rows: {column[place].as_py()!r:.60}; remove it"
        )


@contextlib.contextmanager
def _decoded(content: Any, encoding: str | None) -> Iterator[io.TextIOWrapper]:
    try:
        # "utf-8-sig" is UTF-8 that drops a byte-order mark.
        codec = "utf-8-sig" if codecs.lookup(encoding or "utf-8").name == "utf-8" else encoding
        with io.TextIOWrapper(pa.input_stream(content), encoding=codec, newline="") as text:
            yield text
    except UnicodeError:
        cause = f"it is neither {encoding or 'UTF-8'} text nor a file of a known format"
        raise ValueError(Message(cause, Advice.NAME_ENCODING)) from None


class _Head(NamedTuple):
    lines: list[str]  # Blank where there was a comment.
    comments: dict[int, str]  # Those that fill a line, by its number.


def _head(text: io.TextIOWrapper, has_comments: bool) -> _Head:
    head = _Head([], {})
    for line, comment in split_comments(text) if has_comments else zip(text, itertools.repeat("")):
        head.lines.append(line or "\n")
        if not line:
            head.comments[len(head.lines)] = comment
        if len(head.lines) - len(head.comments) == _HEAD_LINES:
            break
    return head


def _layout(head: _Head, reading: Reading) -> tuple[Layout, dict[str, int]]:
    """A file with no other header may have it in a comment, as NumPy writes. Its first cell is an alias."""
    detect = functools.partial(
        detect_layout, delimiter=reading.delimiter, decimal=reading.decimal, header=reading.header
    )
    above_rows = next((place for place, line in enumerate(head.lines) if line.strip()), 0)
    line = above_rows if reading.header is None else reading.header
    if line not in head.comments:
        return detect(head.lines), {}
    with contextlib.suppress(ValueError):
        if (plain := detect(head.lines)).names:
            return plain, {}
    restored = [*head.lines[: line - 1], head.comments[line].lstrip("# \t"), *head.lines[line:]]
    with contextlib.suppress(ValueError):
        if (layout := detect(restored)).names and layout.skip == line:
            return layout, {head.comments[line].split(layout.delimiter)[0].strip(): 0}
    return detect(head.lines), {}


def _tidy_rows(
    text: io.TextIOWrapper, skip: int, has_comments: bool, is_aligned: bool, cautions: dict[str, Message]
) -> Iterator[bytes]:
    """The rows alone, in UTF-8 and with one delimiter between cells."""
    lines = itertools.islice(text, skip, None)
    commented = 0
    for line, _ in split_comments(lines) if has_comments else zip(lines, itertools.repeat("")):
        commented += not line
        if line:
            yield (squeezed(line) if is_aligned else line).encode()
    if commented:
        cause = f"left out {several(commented, 'line')} among the rows, as comments that begin with #"
        cautions["comments"] = Message(cause, Advice.NO_COMMENTS)


def _are_filled(batch: Any, layout: Layout) -> Any:
    # A lone cell that is quoted and empty is how pandas writes a missing one. An empty line comes as null.
    filled = np.array(pc.equal(batch.column(0), "").fill_null(False)) & (layout.width == 1)
    for column in batch.columns:
        _refuse_swallowed_rows(column, layout)
        if not filled.all():
            filled |= np.asarray(pc.not_equal(pc.utf8_trim_whitespace(column), "").fill_null(False))
    return filled


def _batches(content: Any, skip: int, layout: Layout, cautions: dict[str, Message]) -> Iterator[Any]:
    keys = numbered_names(layout.width)
    reading = pyarrow.csv.ReadOptions(
        column_names=keys, skip_rows=skip, use_threads=False, block_size=_BLOCK_BYTES
    )
    converting = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(keys, pa.string()),
        null_values=[""],
        strings_can_be_null=layout.width == 1,
        quoted_strings_can_be_null=False,
    )
    parsing = _parse_options(layout.delimiter, layout.width == 1)
    empty = 0
    try:
        for batch in pyarrow.csv.open_csv(pa.input_stream(content), reading, parsing, converting):
            filled = _are_filled(batch, layout)
            empty += int((~filled).sum())
            yield batch if filled.all() else batch.filter(filled)
    except pa.ArrowInvalid as error:
        if ragged := re.search(r"columns, got (\d+): (.*)", str(error)):
            cause = f"the line {ragged[2]!r:.60} has {ragged[1]} cells, but the others have {layout.width}"
            raise ValueError(Message(cause, Advice.MEND_FILE, Advice.NAME_DELIMITER)) from None
        raise ValueError("the file has no rows" if "Empty CSV" in str(error) else str(error)) from None
    if empty:
        cautions["empty rows"] = Message(f"left out {several(empty, 'row')} whose cells are all empty")


def open_text(content: Any, reading: Reading) -> Source:
    """From a path or a buffer."""
    decoded = functools.partial(_decoded, content, reading.encoding)
    with decoded() as text:
        blocks = iter(functools.partial(text.read, _BLOCK_BYTES), "")
        has_comments = sum("#" in block for block in blocks) > 0 and reading.comments
    with decoded() as text:
        head = _head(text, has_comments)
    if has_comments and sum(bool(line.strip()) for line in head.lines) < 2:
        has_comments = False  # The mark begins every row, as it does in the codes of colours.
        with decoded() as text:
            head = _head(text, has_comments)
    layout, aliases = _layout(head, reading)

    cautions = {}
    above = [line for line in head.lines[: layout.skip] if line.strip() and not line.startswith("sep=")]
    if above and layout.names is None:
        cause = f"left out {several(len(above), 'line')} above the first row, from {above[0].strip()!r:.40}"
        cautions["title"] = Message(cause, Advice.CHECK_LAYOUT)
    notes = [f"skipped {several(len(above) - 1, 'line')} above the header"] * (
        len(above) > 1 and not cautions
    )
    if leading := sum(line <= layout.skip for line in head.comments) - len(aliases):
        notes.append(f"skipped {several(leading, 'line')} of comments at the top")

    skip = layout.skip
    is_aligned = layout.delimiter == " " and are_aligned(head.lines)
    if has_comments or is_aligned or reading.encoding:
        with decoded() as text:
            content = held(_tidy_rows(text, skip, has_comments, is_aligned, cautions))
        skip = 0
    return Source(
        names=layout.names or numbered_names(layout.width),
        named=layout.names is not None,
        batches=functools.partial(_batches, content, skip, layout, cautions),
        layout=layout,
        aliases=aliases,
        notes=tuple(notes),
        cautions=cautions,
    )
