"""A delimited text file as a source."""

import functools
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fastgmm.advice import Advice, Message
from fastgmm.io.dialect import Layout, detect_layout
from fastgmm.io.source import Source, numbered_names

_HEAD_LINES = 500


@functools.cache
def _parse_options(delimiter: str) -> Any:
    """Kept for good: if one of Arrow's threads drops the handler while Python exits, the process aborts."""
    return pyarrow.csv.ParseOptions(
        delimiter=delimiter,
        newlines_in_values=True,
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


def open_text(path: Path, delimiter: str | None, decimal: str | None, header: int | None) -> Source:
    with io.TextIOWrapper(pa.input_stream(path), encoding="utf-8-sig", newline="") as text:
        layout = detect_layout(list(itertools.islice(text, _HEAD_LINES)), delimiter, decimal, header)
    keys = numbered_names(layout.width)

    def batches() -> Iterator[Any]:
        try:
            for batch in pyarrow.csv.open_csv(
                path,
                pyarrow.csv.ReadOptions(
                    column_names=keys, skip_rows=layout.skip, use_threads=False, block_size=1 << 23
                ),
                _parse_options(layout.delimiter),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
            ):
                # A lone cell that is quoted and empty is how pandas writes a missing one.
                filled = np.array(pc.equal(batch.column(0), "")) & (layout.width == 1)
                for column in batch.columns:
                    _refuse_swallowed_rows(column, layout)
                    if not filled.all():
                        filled |= np.asarray(pc.not_equal(pc.utf8_trim_whitespace(column), ""))
                yield batch if filled.all() else batch.filter(filled)
        except pa.ArrowInvalid as error:
            if ragged := re.search(r"columns, got (\d+): (.*)", str(error)):
                cause = (
                    f"the line {ragged[2]!r:.60} has {ragged[1]} cells, but the others have {layout.width}"
                )
                raise ValueError(Message(cause, Advice.MEND_FILE, Advice.NAME_DELIMITER)) from None
            raise ValueError("the file has no rows" if "Empty CSV" in str(error) else str(error)) from None

    return Source(layout.names or keys, layout.names is not None, batches, layout)
