"""Reads a file as a saved fit read its own."""

import argparse
import sys
from typing import Any, NamedTuple

import numpy as np

import fastgmm
from fastgmm.advice import listed
from fastgmm.cli.reading import OpenFile, with_batches, with_errors
from fastgmm.cli.sheet import Sheet
from fastgmm.data.levels import Levels
from fastgmm.data.table import JoinedTable, Table
from fastgmm.errors import blaming
from fastgmm.io.columns import Choice, choose_columns
from fastgmm.io.features import Reader, read_features
from fastgmm.io.source import Source
from fastgmm.posterior.run import Run


class AsFitted(NamedTuple):
    reader: Reader
    table: Table
    roles: list[str]  # The columns of errors and of samples.


def _choose(
    options: argparse.Namespace, source: Source, posterior: fastgmm.Posterior, excluded: list[str]
) -> Choice:
    """By name if both files have names, else by the places that the fit used, else all that hold numbers."""
    remembered = posterior.run.preparation
    columns, n_features = posterior.run.encoding.given_columns(posterior.n_features)
    wanted = options.columns
    if not wanted and columns and source.named:
        wanted = list(columns)
    elif not wanted and remembered.get("width") == len(source.names):
        wanted = [source.labels[place] for place in remembered["places"]]
    choice = choose_columns(source, wanted, source.among_features(excluded), not options.keep_last_row)
    if len(choice.names) != n_features:
        raise ValueError(
            f"found {len(choice.names)} columns ({listed(choice.names)}), but the model has "
            f"{n_features}; name them with --columns, in the order of the fit"
        )
    return choice


def _levels(file: OpenFile, name: str, by: str | None, n_rows: int, run: Run) -> Levels | None:
    """After a study, a file with no column of samples is one sample."""
    if by is not None:
        return Levels.of(file.levels(by), n_rows, f"column {by!r}")
    if not run.levels:
        return None
    # Another folder may hold another sample under the same name.
    is_known = (name, n_rows) in zip(run.levels, run.level_rows, strict=True)
    whose = f"those fitted for the sample {name!r}" if is_known else "drawn for these rows, as a new sample"
    print(f"The weights are {whose}.", file=sys.stderr)
    return Levels((name if is_known else f"{file.path.absolute()} (new)",), np.zeros(n_rows, np.int32))


def corrected_as_fitted(
    table: Table, files: dict[str, OpenFile], options: argparse.Namespace, posterior: fastgmm.Posterior
) -> Table:
    """The rows of these files, less any batches' offsets. It warns if they are unlike the fit's."""
    correction = posterior.run.correction
    column: Any = options.batch or posterior.run.preparation.get("batch")
    opened = list(files.values())
    if correction is None and options.batch:
        raise ValueError("--batch was given, but the fit had no batches")
    if correction is not None and column and options.samples:
        # A file that the fit does not know goes by another name among the table's levels.
        is_by_file = not (options.by or posterior.run.preparation.get("by"))
        samples = Levels.of_stretches(list(files), _sizes(table)) if is_by_file else table.levels
        assert samples is not None
        sheet = Sheet.read(options, samples.values, may_add=True)
        table = with_batches(table.with_levels(samples), opened, column, sheet).with_levels(table.levels)
    elif correction is not None and (options.batch or column in opened[0].source.labels):
        table = with_batches(table, opened, column, None)
    elif correction is not None and not (table.levels and correction.of_samples):
        table = table.with_batches(Levels.of_stretches([f"{name} (new)" for name in files], _sizes(table)))
    cells = posterior.predictor.cells(table)
    if correction is not None:
        batches = correction.batches_of(cells)
        new = [
            repr(each)
            for each, place in zip(batches.values, batches.places_among(correction.batches), strict=True)
            if place < 0
        ]
        if new:
            print(f"Offsets were found from these rows for the new batch {listed(new)}.", file=sys.stderr)
    posterior.predictor.check_fit(posterior.predictor.table(cells))
    return cells


def _sizes(table: Table) -> list[int]:
    """Of its files."""
    return table.lengths if isinstance(table, JoinedTable) else [table.n_rows]


def error_columns(options: argparse.Namespace, run: Run) -> list[str]:
    return list(options.errors or run.preparation.get("errors") or [])


def read_as_fitted(
    file: OpenFile, options: argparse.Namespace, posterior: fastgmm.Posterior, name: str
) -> AsFitted:
    """`name` is the file's as a sample."""
    run = posterior.run
    source = file.source
    fitted_by = run.preparation.get("by")
    by = options.by or (fitted_by if fitted_by in source.labels else None)
    errors = error_columns(options, run)
    batch = options.batch or run.preparation.get("batch")
    roles = [*errors, *filter(None, [by]), *([batch] if batch in source.labels else [])]
    with blaming(file.path):
        reader = Reader.of(source, _choose(options, source, posterior, roles))
    table = read_features(source, reader)
    table = table.with_levels(_levels(file, name, by, table.n_rows, run))
    with blaming(file.path):
        table.provenance.extraction.check_widths(run.encoding.extraction)
        if errors:
            table = with_errors(table, file, errors, posterior.transform.missing)
    return AsFitted(reader, table, roles)
