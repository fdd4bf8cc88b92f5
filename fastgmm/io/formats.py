"""Tells a file's format from its name, and opens it."""

import contextlib
import enum
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fastgmm.advice import Message
from fastgmm.errors import import_extra
from fastgmm.io.parquet import parquet_batches
from fastgmm.io.source import Source
from fastgmm.kernels.layout import Array


class Format(enum.Enum):
    NPY = enum.auto()
    PARQUET = enum.auto()
    FCS = enum.auto()
    TEXT = enum.auto()


_BY_SUFFIX = {".npy": Format.NPY, ".parquet": Format.PARQUET, ".pq": Format.PARQUET, ".fcs": Format.FCS}


def format_of(path: Path) -> Format:
    return _BY_SUFFIX.get(path.suffix.lower(), Format.TEXT)


def map_npy(path: Path) -> Array:
    return np.lib.format.open_memmap(path, "r")


def open_source(
    path: Path, delimiter: str | None = None, decimal: str | None = None, header: int | None = None
) -> Source:
    """The options are for text, and each is worked out if left out."""
    if not path.is_file():
        raise ValueError("not a regular file" if path.exists() else "no such file")
    parquet = import_extra("pyarrow.parquet", "cli")
    from fastgmm.io import arrays, text  # They need Arrow, which is optional.

    match format_of(path):
        case Format.PARQUET:
            return Source(parquet.read_schema(path).names, True, lambda: parquet_batches(path))
        case Format.NPY:
            return arrays.open_array(map_npy(path), None)
        case Format.FCS:
            return arrays.open_fcs(path)
    try:
        return text.open_text(path, delimiter, decimal, header)
    except UnicodeDecodeError:
        raise ValueError("not UTF-8 text, Parquet, .npy or FCS; save it as CSV UTF-8") from None


@contextlib.contextmanager
def blaming(path: Path | str) -> Iterator[None]:
    """Name the file in any error; each format's library has its own kinds."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        raise ValueError(Message.of(error).about(path)) from error
