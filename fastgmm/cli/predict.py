"""`fastgmm predict`."""

import argparse
import contextlib
import sys

import fastgmm
from fastgmm.api.posterior import check_not_reduced, posterior_behind
from fastgmm.cli.fitted_files import corrected_as_fitted, error_columns, read_as_fitted
from fastgmm.cli.outputs import refuse_to_overwrite
from fastgmm.cli.reading import OpenFile, describe_input, file_at
from fastgmm.cli.result import merged_as_asked
from fastgmm.cli.rows import Labeller, write_rows
from fastgmm.core.arrays import Array
from fastgmm.data.table import Table
from fastgmm.errors import blaming
from fastgmm.inference.progress import Progress
from fastgmm.io.blank_column import place_of
from fastgmm.io.columns import split_names
from fastgmm.io.file import File
from fastgmm.io.folders import name_files
from fastgmm.io.writing import check_writable, remove_partials, replacing
from fastgmm.posterior.notes import preparation_notes


def _conditional_columns(posterior: fastgmm.Posterior, table: Table, name: str) -> dict[str, Array]:
    conditional = posterior.conditional(table, name)
    low, high = conditional.quantile([0.05, 0.95])
    return {f"{name}_mean": conditional.mean(), f"{name}_low": low, f"{name}_high": high}


def run(options: argparse.Namespace, progress: Progress) -> None:
    path = options.posterior
    out = options.out
    fit = fastgmm.load(path, threads=options.threads)
    posterior = posterior_behind(fit)
    if not posterior.run.complete:
        print(f"fastgmm: warning: {path} is of a run that was cut short", file=sys.stderr)
    remembered = posterior.run.preparation
    file = OpenFile.open(file_at(options.file, options), posterior.run.encoding.extraction)
    errors = error_columns(options, posterior.run)
    if options.conditional:
        check_not_reduced(posterior, "--conditional")
        place = place_of(options.conditional, posterior.columns, posterior.n_features)
        for name in [options.conditional, *split_names(errors, file.source.by_name)[place : place + 1]]:
            file = OpenFile(file.path, file.source.with_column(name))
    source = file.source
    suffix = (
        out.suffix.lower() if out else ".tsv" if source.layout and source.layout.delimiter == "\t" else ".csv"
    )
    if suffix not in (".csv", ".tsv", ".parquet"):
        raise ValueError(f"--out {out} must end in .csv, .tsv or .parquet")
    if out:
        refuse_to_overwrite([out], options.overwrite)
        remove_partials(out)
        check_writable(out, file.size)
    (name,) = name_files([File(file.path)])
    reader, table, _ = read_as_fitted(file, options, posterior, name)
    print(*describe_input([file], [reader]), *preparation_notes(posterior.run), sep="\n", file=sys.stderr)
    merge = remembered.get("merge") if options.merge is None else options.merge
    merged = merged_as_asked(fit, options.clusters or merge)
    with blaming(options.file):
        table = corrected_as_fitted(table, {name: file}, options, posterior)
        progress.stage("labelling")
        labeller = Labeller.for_table(merged, table, merge is not None, options.probabilities)
    for note in labeller.notes():
        print(note, file=sys.stderr)
    if options.conditional:
        labeller.extras.update(_conditional_columns(posterior, table, options.conditional))
    with replacing(out) if out else contextlib.nullcontext(sys.stdout.buffer) as rows:
        write_rows(source, reader, labeller, suffix, rows)
