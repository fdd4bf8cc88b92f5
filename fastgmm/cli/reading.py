"""From the command line's options to open files, and to the table that they make."""

import argparse
import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fastgmm.advice import Advice, Message, listed
from fastgmm.cli.sheet import Sheet
from fastgmm.cli.wording import SHELL_WORDS
from fastgmm.core.arrays import Array
from fastgmm.data.batches import batches_of_samples
from fastgmm.data.codings import coded_names
from fastgmm.data.levels import Levels, joined_labels
from fastgmm.data.measurement import pack_errors, settle_errors
from fastgmm.data.reading import NO_CHOICES, Extraction, Reading
from fastgmm.data.table import JoinedTable, Table
from fastgmm.data.transform import Transform, apply_transform, transformed
from fastgmm.errors import blaming
from fastgmm.io.coded import learn_file_codings, with_codings
from fastgmm.io.columns import CODABLE, Choice, choose_columns, split_names
from fastgmm.io.features import (
    Reader,
    cautions,
    read_counts,
    read_features,
    read_labels,
    read_numbers,
)
from fastgmm.io.file import File
from fastgmm.io.input import differences_in_columns
from fastgmm.io.parts import FilePart
from fastgmm.io.source import Source
from fastgmm.io.words import MISSING_WORDS

_MOST_NAMES = 60  # Enough for a mass cytometer's panel.


def file_at(path: Path, options: argparse.Namespace) -> File:
    """With the options for reading it."""
    fields = dataclasses.fields(Reading) + dataclasses.fields(Extraction)
    return File(path, **{each.name: getattr(options, each.name) for each in fields if each.name in options})


@dataclass(frozen=True)
class OpenFile:
    path: Path
    source: Source

    @classmethod
    def open(cls, file: File, fitted: Extraction = NO_CHOICES) -> "OpenFile":
        return cls(file.path, FilePart(file, fitted).source)

    @property
    def size(self) -> int:
        """In bytes, as a guess at that of the labelled rows."""
        return self.path.stat().st_size if self.path.is_file() and not self.source.not_copied else 0

    def errors(self, names: list[str], n_features: int) -> Array:
        """The standard errors in these columns, shaped (rows, features)."""
        errors = read_numbers(self.source, names)
        if errors.shape[1] != n_features:
            raise ValueError(f"--errors names {errors.shape[1]} columns, but there are {n_features} features")
        return errors

    def labels(self, column: str, n_rows: int) -> Array:
        """Each row's name. All are None if the file lacks the column."""
        if column not in self.source.by_name:
            return np.full(n_rows, None)
        return read_labels(self.source, column, MISSING_WORDS)

    def levels(self, column: str, noun: str = "sample") -> Array:
        """Each row's sample, or its batch."""
        with blaming(self.path):
            labels = read_labels(self.source, column)
            Levels.of(labels, len(labels), f"column {column!r}", 1, noun)  # Names any row that has none.
        return labels


@dataclass(frozen=True)
class Dataset:
    """The rows of all the files of a fit, in order."""

    readers: list[Reader]  # One for each file.
    table: Table
    counts: Array | None
    labels: Array | None  # From --labels.

    @property
    def choice(self) -> Choice:
        """The first file's columns, and all files' rows."""
        return replace(self.readers[0].choice, rows=self.table.n_rows)


def places_named(option: str, wanted: list[str], names: list[str]) -> list[int]:
    """Of the features that the uses of an option name."""
    named = split_names(wanted, names)
    for name in named:
        if name not in names:
            raise ValueError(f"{option} names {name!r}, which is not among the features")
    return list(map(names.index, named))


def title_of(given: Sequence[Path], n_files: int) -> str:
    """For a report on the files at these paths."""
    return f"{n_files:,} files" if len(given) > 1 else given[0].absolute().name


def with_coded_columns(files: dict[str, OpenFile], wanted: Sequence[str] | None) -> dict[str, OpenFile]:
    """With numbers for the wanted columns that hold categories or dates, as the first file shows them."""
    first, *_ = files.values()
    with blaming(first.path):
        codings = learn_file_codings(first.source, wanted)
    coded = {}
    for name, file in files.items():
        with blaming(file.path):
            coded[name] = replace(file, source=with_codings(file.source, codings))
    return coded


def _choose(file: OpenFile, options: argparse.Namespace, first: tuple[Path, Choice] | None) -> Choice:
    """A file's features, in the order of the `first` file's."""
    roles = {options.counts: "counts", options.by: "samples", options.labels: "labels"}
    roles.pop(None, None)
    if options.batch in file.source.by_name:
        roles.setdefault(options.batch, "batches")
    if options.labels not in file.source.by_name:  # Often only some samples are gated.
        roles.pop(options.labels, None)
    roles |= dict.fromkeys(split_names(options.errors or [], file.source.by_name), "errors")
    excluded = [*options.exclude, *file.source.among_features(roles)]
    wanted = coded_names(
        split_names(options.columns or [], file.source.by_name), file.source.extraction.codings
    )
    choice = choose_columns(file.source, wanted, excluded, not options.keep_last_row)
    choice.left_out.update(roles)
    for coded in file.source.extraction.codings:
        del choice.left_out[coded]
    if first is None:
        return choice
    path, names = first[0], first[1].names
    if cause := differences_in_columns(choice.names, names, path):
        raise ValueError(Message(cause, Advice.CHOOSE_COLUMNS))
    by_name = dict(zip(choice.names, choice.features, strict=True))
    return replace(choice, features=[by_name[name] for name in names])


def with_errors(table: Table, file: OpenFile, names: list[str], missing: Sequence[float]) -> Table:
    """A file's features, with their errors checked while its name and its rows' numbers are at hand."""
    codes = Transform(missing=missing)
    sds = apply_transform(codes, file.errors(names, table.n_features))
    packed = pack_errors(sds, table, np.arange(table.n_features))
    return table.with_errors(settle_errors(transformed(table, codes).with_errors(packed), None).errors)


def read_dataset(files: dict[str, OpenFile], options: argparse.Namespace, are_levels: bool) -> Dataset:
    """`files` go by their names as samples, which they are if `are_levels` and no column says otherwise."""
    readers: list[Reader] = []
    tables = {}
    counts = []
    labels = []
    first = None
    for name, file in files.items():
        with blaming(file.path):
            choice = _choose(file, options, first)
            first = first or (file.path, choice)
            readers.append(Reader.of(file.source, choice))
            tables[name] = read_features(file.source, readers[-1])
            if options.errors:
                tables[name] = with_errors(tables[name], file, options.errors, options.missing)
            counts += [read_counts(file.source, options.counts)] if options.counts else []
            labels += [file.labels(options.labels, choice.rows)] if options.labels else []
    table = JoinedTable(tables) if are_levels else tables[name]
    if options.errors and are_levels:
        table = table.with_errors(
            np.hstack([each.errors for each in tables.values() if each.errors is not None])
        )
    if options.by:
        levels = joined_labels([file.levels(options.by) for file in files.values()])
        table = table.with_levels(Levels.of(levels, table.n_rows, f"column {options.by!r}"))
    return Dataset(
        readers, table, np.concatenate(counts) if counts else None, joined_labels(labels) if labels else None
    )


def with_batches(table: Table, files: Sequence[OpenFile], column: str, sheet: Sheet | None) -> Table:
    """From the sheet's column of this name, or else from that of the files."""
    if sheet is not None and (column in sheet.header or column not in files[0].source.by_name):
        assert table.levels is not None
        batches = sheet.column("--batch", column)
        with blaming(sheet.path):
            return table.with_batches(
                batches_of_samples(table.levels, [batches[sample] for sample in table.levels.values])
            )
    labels = joined_labels([file.levels(column, "batch") for file in files])
    return table.with_batches(Levels.of(labels, table.n_rows, f"column {column!r}"))


def _notes(files: Sequence[OpenFile], choices: Sequence[Choice]) -> list[str]:
    """Each is given once, with the files that it holds for, unless that is all of them."""
    files_of_note = defaultdict(list)
    for file, choice in zip(files, choices, strict=True):
        worded = (caution.worded(SHELL_WORDS) for caution in cautions(file.source, choice))
        for note in (*file.source.notes, *worded):
            files_of_note[note].append(str(file.path))
    return [
        f"Note: {note}." if len(paths) == len(files) else f"Note on {listed(paths, 3)}: {note}."
        for note, paths in files_of_note.items()
    ]


def describe_input(files: Sequence[OpenFile], readers: Sequence[Reader]) -> list[str]:
    choices = [reader.choice for reader in readers]
    rows = sum(choice.rows for choice in choices)
    whence = f" from {len(files):,} files" if len(files) > 1 else ""
    lines = [f"Read {rows:,} rows{whence}. Using: {listed(choices[0].names, _MOST_NAMES)}"]
    if files[0].source.layout and not files[0].source.named:
        lines.append("No header was found, so the first line is a row; see --header.")
    left_out = choices[0].left_out
    for reason in dict.fromkeys(left_out.values()):
        names = [name for name, own in left_out.items() if own == reason]
        lines.append(f"Left out ({reason}): {listed(names, _MOST_NAMES)}")
    if any(reason in CODABLE for reason in left_out.values()):
        lines.append("Columns of categories and dates can be features too, if --columns names them.")
    return lines + _notes(files, choices)
