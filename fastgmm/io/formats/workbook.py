"""A sheet of a workbook as a source. It becomes text, so that titles and headers are found as in a CSV."""

import csv
import io
from dataclasses import replace
from pathlib import Path
from typing import Any

from fastgmm.advice import Advice, Message, listed, several
from fastgmm.data.reading import Reading
from fastgmm.errors import import_extra
from fastgmm.io.formats.buffers import held
from fastgmm.io.formats.text import open_text
from fastgmm.io.source import Source

_LARGEST_WHOLE = 2**53
Range = tuple[tuple[int, int], tuple[int, int]]  # The row and column of its first cell, and of its last.


def _as_written(cell: Any, decimal: str) -> Any:
    """A workbook holds every number as a float."""
    if not isinstance(cell, float):
        return cell
    return int(cell) if cell.is_integer() and abs(cell) < _LARGEST_WHOLE else repr(cell).replace(".", decimal)


def _unmerge(rows: list[list[Any]], merged: list[Range]) -> None:
    """Only the first of merged cells holds their value. Give it to each row that they span, in place."""
    for (top, left), (bottom, _) in merged:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]


def _caution_on_merges(merged: list[Range], first_row: int) -> Message | None:
    """Those in a title or a header are no surprise."""
    among_rows = sorted((start, end) for start, end in merged if end[0] >= first_row)
    if not among_rows:
        return None
    cause = (
        f"it has {several(len(among_rows), 'range')} of merged cells, from row {among_rows[0][0][0] + 1} of "
        "the sheet on; each row that one spans got its value"
    )
    if any(start[1] < end[1] for start, end in among_rows):
        cause += " in the first column, and the other columns that it spans are missing"
    return Message(cause)


def open_workbook(path: Path, reading: Reading) -> Source:
    calamine = import_extra("python_calamine", "cli")
    knows_merges = path.suffix.lower() != ".ods"  # Calamine does not read that format's.
    with calamine.CalamineWorkbook.from_path(path) as book:
        if reading.sheet is not None and reading.sheet not in book.sheet_names:
            raise ValueError(f"no sheet named {reading.sheet!r}; the sheets are {listed(book.sheet_names)}")
        shown = [
            each.name for each in book.sheets_metadata if each.visible == calamine.SheetVisibleEnum.Visible
        ]
        for sheet in [reading.sheet] if reading.sheet else shown:
            cells = book.get_sheet_by_name(sheet, load_merged_cells=knows_merges)
            rows = cells.to_python(skip_empty_area=False)
            if any(type(cell) in (int, float) for row in rows for cell in row):
                break
    merged = cells.merged_cell_ranges if knows_merges else []
    _unmerge(rows, merged)
    decimal = reading.decimal or "."  # Of numbers that were typed as text.
    text = io.StringIO()
    csv.writer(text).writerows([_as_written(cell, decimal) for cell in row] for row in rows)
    as_csv = replace(reading, delimiter=",", decimal=decimal, encoding=None, comments=bool(reading.comments))
    try:
        source = open_text(held([text.getvalue().encode()]), as_csv)
    except ValueError as error:
        raise ValueError(Message.of(error).about(f"sheet {sheet!r}")) from None
    assert source.layout is not None
    if caution := _caution_on_merges(merged, source.layout.skip):
        source.cautions["merged"] = caution
    if reading.sheet is None and len(shown) > 1:
        source.cautions["sheets"] = Message(
            f"read only {sheet!r} of the sheets {listed(shown)}", Advice.SHEET
        )
    return source
