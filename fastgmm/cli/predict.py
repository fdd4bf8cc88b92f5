"""`fastgmm predict`."""

import argparse
import contextlib
import sys

import numpy as np

import fastgmm
from fastgmm.advice import listed
from fastgmm.api.posterior import check_not_reduced, posterior_behind
from fastgmm.cli.outputs import refuse_to_overwrite
from fastgmm.cli.reading import OpenFile, describe_input, file_at, with_errors
from fastgmm.cli.result import merged_as_asked
from fastgmm.cli.rows import Labeller, write_rows
from fastgmm.core.arrays import Array
from fastgmm.data.levels import Levels
from fastgmm.data.table import Table
from fastgmm.errors import blaming
from fastgmm.inference.progress import Progress
from fastgmm.io.blank_column import place_of
from fastgmm.io.columns import Choice, choose_columns, split_names
from fastgmm.io.features import Reader, read_features
from fastgmm.io.file import File
from fastgmm.io.folders import name_files
from fastgmm.io.source import Source
from fastgmm.io.writing import check_writable, remove_partials, replacing
from fastgmm.posterior.notes import preparation_notes
from fastgmm.posterior.run import Run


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


def _conditional_columns(posterior: fastgmm.Posterior, table: Table, name: str) -> dict[str, Array]:
    conditional = posterior.conditional(table, name)
    low, high = conditional.quantile([0.05, 0.95])
    return {f"{name}_mean": conditional.mean(), f"{name}_low": low, f"{name}_high": high}


def _levels(file: OpenFile, by: str | None, n_rows: int, run: Run) -> Levels | None:
    """After a study, a file with no column of samples is one sample."""
    if by is not None:
        return Levels.of(file.levels(by), n_rows, f"column {by!r}")
    if not run.levels:
        return None
    (name,) = name_files([File(file.path)])
    # Another folder may hold another sample under the same name.
    is_known = (name, n_rows) in zip(run.levels, run.level_rows, strict=True)
    whose = f"those fitted for the sample {name!r}" if is_known else "drawn for these rows, as a new sample"
    print(f"The weights are {whose}.", file=sys.stderr)
    return Levels((name if is_known else f"{file.path.absolute()} (new)",), np.zeros(n_rows, np.int32))


def run(options: argparse.Namespace, progress: Progress) -> None:
    path = options.posterior
    out = options.out
    fit = fastgmm.load(path, threads=options.threads)
    posterior = posterior_behind(fit)
    if not posterior.run.complete:
        print(f"fastgmm: warning: {path} is of a run that was cut short", file=sys.stderr)
    remembered = posterior.run.preparation
    file = OpenFile.open(file_at(options.file, options), posterior.run.encoding.extraction)
    errors = options.errors or remembered.get("errors") or []
    if options.conditional:
        check_not_reduced(posterior, "--conditional")
        place = place_of(options.conditional, posterior.columns, posterior.n_features)
        for name in [options.conditional, *split_names(errors, file.source.by_name)[place : place + 1]]:
            file = OpenFile(file.path, file.source.with_column(name))
    source = file.source
    by = options.by or (remembered.get("by") if remembered.get("by") in source.labels else None)
    suffix = (
        out.suffix.lower() if out else ".tsv" if source.layout and source.layout.delimiter == "\t" else ".csv"
    )
    if suffix not in (".csv", ".tsv", ".parquet"):
        raise ValueError(f"--out {out} must end in .csv, .tsv or .parquet")
    if out:
        refuse_to_overwrite([out], options.overwrite)
        remove_partials(out)
        check_writable(out, file.size)
    with blaming(options.file):
        reader = Reader.of(source, _choose(options, source, posterior, [*errors, *filter(None, [by])]))
    print(*describe_input([file], [reader]), *preparation_notes(posterior.run), sep="\n", file=sys.stderr)
    merge = remembered.get("merge") if options.merge is None else options.merge
    merged = merged_as_asked(fit, options.clusters or merge)
    table = read_features(source, reader)
    table = table.with_levels(_levels(file, by, table.n_rows, posterior.run))
    with blaming(options.file):
        table.provenance.extraction.check_widths(posterior.run.encoding.extraction)
        if errors:
            table = with_errors(table, file, errors, posterior.transform.missing)
        posterior.predictor.check_fit(posterior.predictor.table(table))
        progress.stage("labelling")
        labeller = Labeller.for_table(merged, table, merge is not None, options.probabilities)
    for note in labeller.notes():
        print(note, file=sys.stderr)
    if options.conditional:
        labeller.extras.update(_conditional_columns(posterior, table, options.conditional))
    with replacing(out) if out else contextlib.nullcontext(sys.stdout.buffer) as rows:
        write_rows(source, reader, labeller, suffix, rows)
