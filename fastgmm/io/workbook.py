"""A sheet of a workbook as a source. It becomes text, so that titles and headers are found as in a CSV."""

import csv
import io
from dataclasses import replace
from pathlib import Path
from typing import Any

from fastgmm.advice import Advice, Message, listed
from fastgmm.data.reading import Reading
from fastgmm.errors import import_extra
from fastgmm.io.buffers import held
from fastgmm.io.source import Source
from fastgmm.io.text import open_text

_LARGEST_WHOLE = 2**53


def _as_written(cell: Any, decimal: str) -> Any:
    """A workbook holds every number as a float."""
    if not isinstance(cell, float):
        return cell
    return int(cell) if cell.is_integer() and abs(cell) < _LARGEST_WHOLE else repr(cell).replace(".", decimal)


def open_workbook(path: Path, reading: Reading) -> Source:
    calamine = import_extra("python_calamine", "cli")
    with calamine.CalamineWorkbook.from_path(path) as book:
        if reading.sheet is not None and reading.sheet not in book.sheet_names:
            raise ValueError(f"no sheet named {reading.sheet!r}; the sheets are {listed(book.sheet_names)}")
        shown = [
            each.name for each in book.sheets_metadata if each.visible == calamine.SheetVisibleEnum.Visible
        ]
        for sheet in [reading.sheet] if reading.sheet else shown:
            rows = book.get_sheet_by_name(sheet, load_merged_cells=False).to_python(skip_empty_area=False)
            if any(type(cell) in (int, float) for row in rows for cell in row):
                break
    decimal = reading.decimal or "."  # Of numbers that were typed as text.
    text = io.StringIO()
    csv.writer(text).writerows([_as_written(cell, decimal) for cell in row] for row in rows)
    as_csv = replace(reading, delimiter=",", decimal=decimal, encoding=None, comments=bool(reading.comments))
    try:
        source = open_text(held([text.getvalue().encode()]), as_csv)
    except ValueError as error:
        raise ValueError(Message.of(error).about(f"sheet {sheet!r}")) from None
    if reading.sheet is None and len(shown) > 1:
        source.cautions["sheets"] = Message(
            f"read only {sheet!r} of the sheets {listed(shown)}", Advice.SHEET
        )
    return source
