"""A delimited text file as a source."""

import codecs
import contextlib
import functools
import io
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fastgmm.advice import Advice, Message, several
from fastgmm.data.reading import Reading
from fastgmm.io.formats.buffers import held
from fastgmm.io.formats.text_head import Head
from fastgmm.io.formats.text_lines import MARK, unpadder
from fastgmm.io.source import Layout, Source, numbered_names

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
            yield batch if filled.all() else batch.filter(pa.array(filled))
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
        # This reads to the end, so bytes of another encoding are refused before any work.
        blocks = iter(functools.partial(text.read, _BLOCK_BYTES), "")
        has_marks = sum(MARK.search(block) is not None for block in blocks) > 0
    with decoded() as text:
        head = Head.of(text, has_comments=has_marks and reading.comments is not False)
    if head.has_comments and head.has_no_rows:  # The mark begins every row, as in the codes of colours.
        with decoded() as text:
            head = Head.of(text, has_comments=False)
    layout, aliases = head.layout(reading)
    notes, cautions = head.remarks(layout, has_commented_header=bool(aliases))

    skip = layout.skip
    unpadded = unpadder(head.lines) if layout.delimiter == " " else None
    if head.has_comments or unpadded or reading.encoding:
        with decoded() as text:
            rows: Iterator[str] = itertools.islice(text, skip, None)
            if head.has_comments:
                rows = head.uncommented(rows, layout, cautions, may_doubt=reading.comments is None)
            content = held(map(str.encode, map(unpadded, rows) if unpadded else rows))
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
