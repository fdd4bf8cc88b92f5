"""From the command line's options to an open file, and to outputs that are free."""

import argparse
import itertools
import os
from collections.abc import Iterable
from pathlib import Path

from fastgmm.io.columns import Choice
from fastgmm.io.formats import open_source
from fastgmm.io.source import Source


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


def unused_path(path: Path) -> Path:
    """The path itself if it is free, or else the first that is free with -2, -3 and so on after its stem."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(option for option in itertools.chain([path], numbered) if not os.path.lexists(option))
