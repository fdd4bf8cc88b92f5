"""Writes tables as delimited text, in the input's own dialect, so that text stays text in a spreadsheet."""

import itertools
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from fastgmm.io.cells import is_list
from fastgmm.io.source import Source

# What a spreadsheet would run, or work out.
_FORMULA = r"^\s*[-+=@]"
# Signed numbers, and the signs with which a stain is scored, as in "++" and "-ve", refer to no cell.
_HARMLESS = r"^\s*[-+]([\d.,' \x{a0}]+([eE][-+]?\d+)?%?|(?i:inf|infinity|nan|ve)|[-+/]*)\s*$"


def _as_text(column: Any, name: str) -> Any:
    try:
        if is_list(column.type):
            items = column.cast(pa.list_(pa.string()))
            filled = pa.ListArray.from_arrays(items.offsets, items.values.fill_null("nan"))
            lists = pc.binary_join_element_wise("[", pc.binary_join(filled, ", "), "]", "")
            return pc.if_else(column.is_valid(), lists, "")
        return column.cast(pa.string()).fill_null("")
    except pa.ArrowException:
        raise ValueError(f"column {name!r} ({column.type}) cannot be written as CSV; use Parquet") from None


def _are_formulas(text: Any) -> Any:
    begins_as_one = pc.match_substring_regex(text, _FORMULA)
    if not pc.any(begins_as_one).as_py():
        return begins_as_one
    return pc.and_not(begins_as_one, pc.match_substring_regex(text, _HARMLESS))


def _write_lines(columns: list[Any], names: list[str], dialect: tuple[str, str], file: BinaryIO) -> int:
    """Write cells with this delimiter and decimal mark. Returns how many had to be marked as text."""
    delimiter, decimal = dialect
    cells = []
    marked = 0
    for column, name in zip(columns, names, strict=True):
        text = _as_text(column, name)
        if pa.types.is_floating(column.type):
            text = pc.replace_substring(text, ".", decimal)
        elif found := pc.sum(formulas := _are_formulas(text)).as_py():
            text = pc.if_else(formulas, pc.binary_join_element_wise("'", text, ""), text)
            marked += found
        # A spreadsheet may split on either separator, whichever this file uses.
        special = rf'["\r\n\t;\x{{{ord(delimiter):x}}}]|,\s*[-+=@]'
        if pc.any(needs_quotes := pc.match_substring_regex(text, special)).as_py():
            quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
            text = pc.if_else(needs_quotes, quoted, text)
        cells.append(text)
    lines = pc.binary_join_element_wise(*cells, delimiter)
    file.write(pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer())
    file.write(b"\n")
    return marked


def write_text(batches: Iterator[Any], source: Source, suffix: str, file: BinaryIO) -> None:
    """Write record batches under a header. `source` gives the dialect."""
    first = next(batches)
    names = first.schema.names
    own = source.layout.delimiter if source.layout and source.layout.delimiter != "\t" else ","
    dialect = "\t" if suffix == ".tsv" else own, source.decimal
    marked = _write_lines([pa.array([name]) for name in names], names, dialect, file)
    marked += sum(
        _write_lines(batch.columns, names, dialect, file) for batch in itertools.chain([first], batches)
    )
    if marked:
        print(
            f"fastgmm: note: {marked:,} cells that a spreadsheet would run as formulas now begin with an "
            "apostrophe; Parquet output keeps them as they are",
            file=sys.stderr,
        )
