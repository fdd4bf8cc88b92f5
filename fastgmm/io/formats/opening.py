"""Opens a file of any format."""

import contextlib
import functools
import io
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fastgmm.data.reading import Extraction, Reading
from fastgmm.errors import import_extra
from fastgmm.io.formats import annotated, arrays, parquet, text, workbook
from fastgmm.io.formats.buffers import held
from fastgmm.io.formats.kinds import SIGNATURE_BYTES, Format, format_of, format_of_bytes, is_one_table
from fastgmm.io.source import Source

STANDARD_INPUT = Path("-")


def piped_bytes(path: Path) -> Any:
    """All that a pipe holds, as an Arrow buffer; or None if the path is no pipe."""
    if path != STANDARD_INPUT and not path.is_fifo():
        return None
    with contextlib.nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else path.open("rb") as pipe:
        if pipe.isatty():
            raise ValueError("it is a terminal; pipe the rows in")
        return held(iter(functools.partial(pipe.read, 1 << 20), b""))


def _open(path: Path, piped: Any, reading: Reading, extraction: Extraction) -> Source:
    if piped is not None:
        content = piped
        kind = format_of_bytes(piped[:SIGNATURE_BYTES].to_pybytes())
    elif path.is_file():
        content = path
        kind = format_of(path)
    elif path.is_dir() and is_one_table(path):
        return parquet.open_parquet_folder(path)
    elif path.is_dir():
        raise ValueError("it is a folder of samples; name one of its files")
    else:
        raise ValueError("not a regular file" if path.exists() else "no such file")

    match kind:
        case Format.PARQUET:
            return parquet.open_parquet(content)
        case Format.NPY:
            array = np.lib.format.open_memmap(path, "r") if piped is None else np.load(io.BytesIO(piped))
            return arrays.open_array(array, None)
        case Format.FCS:
            import_extra("flowio", "cli")
            from fastgmm.io.formats.fcs import open_fcs

            return open_fcs(content, extraction)
        case Format.WORKBOOK:
            return workbook.open_workbook(path, reading)
        case Format.H5AD:
            return annotated.open_anndata(import_extra("anndata", "anndata").read_h5ad(path, "r"), extraction)
    return text.open_text(content, reading)


def open_path(path: Path, piped: Any, reading: Reading, extraction: Extraction) -> Source:
    """`piped` is what `piped_bytes` gave for the path."""
    source = replace(_open(path, piped, reading, extraction), extraction=extraction)
    return source.without_rows(reading.drop_rows) if reading.drop_rows else source
