"""From the command line's options to an open file."""

import argparse
import contextlib
from collections.abc import Iterator
from pathlib import Path

from fastgmm.cli.sources import Source, open_source


@contextlib.contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Name the file in any error; each format's library has its own kinds."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        raise ValueError(f"{path}: {error}") from error


def open_input(options: argparse.Namespace) -> Source:
    source = open_source(options.file, options.delimiter, options.decimal, options.header)
    return source.without_rows(options.drop_rows) if options.drop_rows else source
