"""Tells a file's format, and opens it."""

import contextlib
import enum
import functools
import io
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fastgmm.advice import Message
from fastgmm.core.arrays import Array
from fastgmm.data.reading import NO_CHOICES, Extraction
from fastgmm.errors import import_extra
from fastgmm.io.file import File, as_file
from fastgmm.io.source import Source

STANDARD_INPUT = Path("-")


class Format(enum.Enum):
    NPY = enum.auto()
    PARQUET = enum.auto()
    FCS = enum.auto()
    WORKBOOK = enum.auto()
    H5AD = enum.auto()
    TEXT = enum.auto()


BY_SUFFIX = {".npy": Format.NPY, ".parquet": Format.PARQUET, ".pq": Format.PARQUET, ".fcs": Format.FCS}
BY_SUFFIX |= {".h5ad": Format.H5AD} | dict.fromkeys(
    [".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], Format.WORKBOOK
)
_SIGNATURES = {Format.NPY: rb"\x93NUMPY", Format.PARQUET: rb"PAR1\x15", Format.FCS: rb"FCS\d\.\d {4}"}
_SIGNATURE_BYTES = 10
# What Spark, Dask, Arrow and DuckDB call the parts of one table, or the folders of its partitions.
_PART = re.compile(r"(part[-.]\d+.*|data_\d+|[0-9a-f]{32}-\d+)\.parquet")
_PARTITION = re.compile(r"[^=]+=.*")
# Where each kind keeps its log, and what reads it.
_LOGGED_TABLES = {
    "a Delta Lake": ("_delta_log", "deltalake.DeltaTable(path).to_pyarrow_table()"),
    "a Hudi": (".hoodie", "Spark or the hudi package"),
    "an Iceberg": ("metadata/*.metadata.json", "PyIceberg"),
}


def _format_of_bytes(first: bytes) -> Format:
    return next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, first)), Format.TEXT)


def format_of(path: Path) -> Format:
    """By its suffix or else, as cytometers use many suffixes, by its first bytes."""
    if kind := BY_SUFFIX.get(path.suffix.lower()):
        return kind
    with path.open("rb") as file:
        return _format_of_bytes(file.read(_SIGNATURE_BYTES))


def _refuse_logged_table(folder: Path) -> None:
    """Such a table keeps the files of its deleted rows, and only its log tells which they are."""
    root = folder.resolve()
    while _PARTITION.fullmatch(root.name):
        root = root.parent
    roots = [root, root.parent] if root.name == "data" else [root]  # Iceberg's files lie beside its log.
    for kind, (log, reader) in _LOGGED_TABLES.items():
        if any(any(each.glob(log)) for each in roots):
            raise ValueError(
                f"{folder} holds {kind} table, whose files still hold the rows that were deleted or "
                f"replaced. Read it with {reader}, and pass that, or save it as one Parquet file"
            )


def is_one_table(folder: Path) -> bool:
    """Whether a folder holds the parts of a Parquet table, and not the samples of a study."""
    _refuse_logged_table(folder)
    entries = [entry for entry in folder.iterdir() if not entry.name.startswith((".", "_"))]
    are_parts = all((_PARTITION if entry.is_dir() else _PART).fullmatch(entry.name) for entry in entries)
    return BY_SUFFIX.get(folder.suffix.lower()) is Format.PARQUET or (
        are_parts and any(folder.rglob("*.parquet"))
    )


def map_npy(path: Path) -> Array:
    return np.lib.format.open_memmap(path, "r")


def _piped(path: Path) -> Any:
    from fastgmm.io.buffers import held

    with contextlib.nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else path.open("rb") as pipe:
        if pipe.isatty():
            raise ValueError("it is a terminal; pipe the rows in")
        return held(iter(functools.partial(pipe.read, 1 << 20), b""))


def _open_file(file: File, extraction: Extraction) -> Source:
    from fastgmm.io import annotated, arrays, parquet, text, workbook  # They need Arrow, which is optional.

    path, reading = file.path, file.reading
    if path == STANDARD_INPUT or path.is_fifo():
        content = file.piped = _piped(path) if file.piped is None else file.piped
        kind = _format_of_bytes(content[:_SIGNATURE_BYTES].to_pybytes())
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
            return arrays.open_array(map_npy(path) if content is path else np.load(io.BytesIO(content)), None)
        case Format.FCS:
            import_extra("flowio", "cli")
            from fastgmm.io.fcs import open_fcs

            return open_fcs(content, extraction)
        case Format.WORKBOOK:
            return workbook.open_workbook(path, reading)
        case Format.H5AD:
            return annotated.open_anndata(import_extra("anndata", "anndata").read_h5ad(path, "r"), extraction)
    return text.open_text(content, reading)


def is_anndata(X: Any) -> bool:
    return isinstance(X, getattr(sys.modules.get("anndata"), "AnnData", ()))


def open_source(X: Any, fitted: Extraction = NO_CHOICES) -> Source:
    """Of a path, a `File` or AnnData. The choices of an earlier fit hold where X has none of its own."""
    import_extra("pyarrow", "cli")
    if is_anndata(X):
        from fastgmm.io.annotated import open_anndata

        return open_anndata(X, fitted)
    file = as_file(X)
    extraction = file.extraction.after(fitted)
    source = replace(_open_file(file, extraction), extraction=extraction)
    return source.without_rows(file.reading.drop_rows) if file.reading.drop_rows else source


def options_of(X: Any) -> File:
    """AnnData has the default options, under a name for errors to use."""
    return File("AnnData") if is_anndata(X) else as_file(X)


@contextlib.contextmanager
def blaming(path: object) -> Iterator[None]:
    """Name the file in any error; each format's library has its own kinds."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        raise ValueError(Message.of(error).about(path)) from error
