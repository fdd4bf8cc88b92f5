"""Reads the small tables that people type by hand: names for clusters, and sheets of samples."""

import re
from pathlib import Path

from fastgmm.advice import Advice, Message
from fastgmm.errors import blaming
from fastgmm.io.features import read_labels
from fastgmm.io.file import File
from fastgmm.io.parts import FilePart

_DELIMITERS = "\t;,|"


def _text(cell: object) -> str:
    """Any run of spaces is one plain space, and a workbook's 3.0 is 3."""
    return "" if cell is None else re.sub(r"^(\d+)\.0$", r"\1", " ".join(str(cell).split()))


def _read_columns(file: File, with_names: bool) -> list[list[str]]:
    source = FilePart(file).source
    with blaming(file.path):
        return [
            [label] * with_names + list(map(_text, read_labels(source, label))) for label in source.labels
        ]


def _read_text_columns(path: Path, encoding: str | None) -> list[list[str]]:
    """By the delimiter that gives most columns, as the usual detection needs numbers."""
    readings = []
    failures = []
    for delimiter in _DELIMITERS:
        file = File(path, delimiter=delimiter, decimal=".", header=0, encoding=encoding)
        try:
            readings.append(_read_columns(file, with_names=False))
        except ValueError as error:
            failures.append(error)
    widest = max(readings, key=len, default=[])
    if failures and len(widest) < 2:
        raise failures[0]
    return widest


def read_rows(path: Path, encoding: str | None, option: str, with_header: bool) -> list[tuple[str, ...]]:
    """As text, without empty rows and columns. `option` is that which gave the path.

    Parquet's names come first only `with_header`. In other formats a header is a row like any other.
    """
    try:
        if path.suffix.lower() == ".parquet":
            columns = _read_columns(File(path), with_header)
        else:
            columns = _read_text_columns(path, encoding)
    except ValueError as error:
        if Advice.NAME_ENCODING not in (message := Message.of(error)).advice:
            raise
        raise ValueError(f"{message.cause}; name its encoding, as in {option}-encoding cp1252") from None
    return [row for row in zip(*filter(any, columns), strict=True) if any(row)]
