"""`fastgmm predict`."""

import argparse
import contextlib
import sys

import fastgmm
from fastgmm.cli.reading import describe_input, open_input, refuse_to_overwrite
from fastgmm.cli.result import merged_as_asked
from fastgmm.cli.rows import Labeller, write_rows
from fastgmm.inference.progress import Progress
from fastgmm.io.columns import Choice, choose_columns
from fastgmm.io.features import FileTable, Reader
from fastgmm.io.formats import blaming
from fastgmm.io.source import Source
from fastgmm.io.writing import check_writable, replacing
from fastgmm.posterior.notes import preparation_notes
from fastgmm.posterior.posterior import posterior_behind


def _choose(options: argparse.Namespace, source: Source, posterior: fastgmm.Posterior) -> Choice:
    """By name if both files have names, else by the places that the fit used, else all that hold numbers."""
    remembered = posterior.run.preparation
    columns, n_features = posterior.run.encoding.given_columns(posterior.n_features)
    wanted = options.columns
    if not wanted and columns and source.named:
        wanted = list(columns)
    elif not wanted and remembered.get("width") == len(source.names):
        wanted = [source.labels[place] for place in remembered["places"]]
    choice = choose_columns(source, wanted, [], not options.keep_last_row)
    if len(choice.names) != n_features:
        raise ValueError(
            f"found {len(choice.names)} columns ({', '.join(choice.names):.200}), but the model has "
            f"{n_features}; name them with --columns, in the order of the fit"
        )
    return choice


def run(options: argparse.Namespace, progress: Progress) -> None:
    path = options.posterior
    out = options.out
    fit = fastgmm.load(path, threads=options.threads)
    posterior = posterior_behind(fit)
    if not posterior.run.complete:
        print(f"fastgmm: warning: {path} is of a run that was cut short", file=sys.stderr)
    remembered = posterior.run.preparation
    with blaming(options.file):
        source = open_input(options)
    suffix = (
        out.suffix.lower() if out else ".tsv" if source.layout and source.layout.delimiter == "\t" else ".csv"
    )
    if suffix not in (".csv", ".tsv", ".parquet"):
        raise ValueError(f"--out {out} must end in .csv, .tsv or .parquet")
    if out:
        refuse_to_overwrite([out], options.overwrite)
        check_writable(out, options.file.stat().st_size)
    with blaming(options.file):
        reader = Reader(_choose(options, source, posterior), source.decimal)
    print(
        *describe_input(source, reader.choice), *preparation_notes(posterior.run), sep="\n", file=sys.stderr
    )
    merge = remembered.get("merge") if options.merge is None else options.merge
    merged = merged_as_asked(fit, options.clusters or merge)
    table = FileTable(source, reader)
    with blaming(options.file):
        posterior.predictor.check_fit(posterior.predictor.table(table))
        labeller = Labeller.for_table(merged, table, merge is not None, options.probabilities)
    progress.stage("labelling")
    with replacing(out) if out else contextlib.nullcontext(sys.stdout.buffer) as file:
        write_rows(source, reader, labeller, suffix, file)
