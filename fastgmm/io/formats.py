"""Tells a file's format, and opens it."""

import contextlib
import enum
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from fastgmm.advice import Message
from fastgmm.data.reading import NO_CHOICES, Extraction, Reading
from fastgmm.errors import import_extra
from fastgmm.io.file import File
from fastgmm.io.source import Source
from fastgmm.kernels.layout import Array


class Format(enum.Enum):
    NPY = enum.auto()
    PARQUET = enum.auto()
    FCS = enum.auto()
    TEXT = enum.auto()


BY_SUFFIX = {".npy": Format.NPY, ".parquet": Format.PARQUET, ".pq": Format.PARQUET, ".fcs": Format.FCS}
_SIGNATURES = {Format.NPY: rb"\x93NUMPY", Format.PARQUET: rb"PAR1\x15", Format.FCS: rb"FCS\d\.\d {4}"}
_SIGNATURE_BYTES = 10
# What Spark, Dask, Arrow and DuckDB call the parts of one table, or the folders of its partitions.
_PART = re.compile(r"(part[-.]\d+.*|data_\d+|[0-9a-f]{32}-\d+)\.parquet")
_PARTITION = re.compile(r"[^=]+=.*")


def _format_of_bytes(first: bytes) -> Format:
    return next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, first)), Format.TEXT)


def format_of(path: Path) -> Format:
    """By its suffix or else, as cytometers use many suffixes, by its first bytes."""
    if kind := BY_SUFFIX.get(path.suffix.lower()):
        return kind
    with path.open("rb") as file:
        return _format_of_bytes(file.read(_SIGNATURE_BYTES))


def is_one_table(folder: Path) -> bool:
    """Whether a folder holds the parts of a Parquet table, and not the samples of a study."""
    entries = [entry for entry in folder.iterdir() if not entry.name.startswith((".", "_"))]
    are_parts = all((_PARTITION if entry.is_dir() else _PART).fullmatch(entry.name) for entry in entries)
    return BY_SUFFIX.get(folder.suffix.lower()) is Format.PARQUET or (bool(entries) and are_parts)


def map_npy(path: Path) -> Array:
    return np.lib.format.open_memmap(path, "r")


def _open_path(path: Path, reading: Reading, extraction: Extraction) -> Source:
    from fastgmm.io import arrays, parquet, text  # They need Arrow, which is optional.

    if path.is_dir() and is_one_table(path):
        return parquet.open_parquet_folder(path)
    if path.is_dir():
        raise ValueError("it is a folder of samples; name one of its files")
    if not path.is_file():
        raise ValueError("not a regular file" if path.exists() else "no such file")
    match format_of(path):
        case Format.PARQUET:
            return parquet.open_parquet(path)
        case Format.NPY:
            return arrays.open_array(map_npy(path), None)
        case Format.FCS:
            import_extra("flowio", "cli")
            from fastgmm.io.fcs import open_fcs

            return open_fcs(path, extraction)
    return text.open_text(path, reading)


def open_source(file: File, fitted: Extraction = NO_CHOICES) -> Source:
    """`fitted` has the choices of an earlier fit, which hold where the file has none of its own."""
    import_extra("pyarrow", "cli")
    extraction = file.extraction.after(fitted)
    source = replace(_open_path(file.path, file.reading, extraction), extraction=extraction)
    return source.without_rows(file.reading.drop_rows) if file.reading.drop_rows else source


@contextlib.contextmanager
def blaming(path: object) -> Iterator[None]:
    """Name the file in any error; each format's library has its own kinds."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        raise ValueError(Message.of(error).about(path)) from error
