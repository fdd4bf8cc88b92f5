"""From the command line's options to an open file, and to outputs that are free."""

import argparse
import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from fastgmm.cli.columns import Choice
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


def describe_input(source: Source, choice: Choice) -> list[str]:
    lines = [f"Read {choice.rows:,} rows. Using: {', '.join(choice.names)}"]
    if source.layout and not source.named:
        lines.append("No header was found, so the first line is a row; see --header.")
    for reason in dict.fromkeys(choice.left_out.values()):
        names = [name for name, own in choice.left_out.items() if own == reason]
        lines.append(f"Left out ({reason}): {', '.join(names)}")
    return lines


def refuse_to_overwrite(paths: Iterable[Path], overwrite: bool) -> None:
    for path in paths:
        if os.path.lexists(path) and not overwrite:
            raise FileExistsError(f"{path} exists; pass --overwrite to replace it")
