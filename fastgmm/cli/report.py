"""`fastgmm report`."""

import argparse
import sys

import numpy as np

import fastgmm
from fastgmm.api.posterior import as_clustering, posterior_behind
from fastgmm.cli.findings import Findings
from fastgmm.cli.fitted_files import corrected_as_fitted, read_as_fitted
from fastgmm.cli.names import read_names, with_names
from fastgmm.cli.outputs import refuse_to_overwrite
from fastgmm.cli.page import Subject, report_page
from fastgmm.cli.reading import OpenFile, describe_input, file_at, places_named, title_of
from fastgmm.cli.rows import Labeller
from fastgmm.cli.sheet import Sheet, check_sheet_options, sample_files
from fastgmm.clustering.clustering import Clustering
from fastgmm.clustering.grouping import Grouping
from fastgmm.data.levels import Levels, joined_labels
from fastgmm.data.table import JoinedTable, Table
from fastgmm.errors import blaming
from fastgmm.inference.progress import Progress
from fastgmm.io.columns import split_names
from fastgmm.io.features import read_counts
from fastgmm.io.writing import check_writable, remove_partials, replacing


def _as_named(options: argparse.Namespace) -> Clustering | fastgmm.Posterior:
    fit = fastgmm.load(options.posterior, threads=options.threads)
    if options.clusters:
        fit = fit.cut(options.clusters) if isinstance(fit, Clustering) else fit.merge(options.clusters)
    if not options.names:
        return fit
    if not isinstance(fit, Clustering):
        fit = Clustering(fit, fit.hierarchy, Grouping.each_alone(fit.hierarchy.n_components))
    return with_names(fit, read_names(options.names, fit.names, options.names_encoding))


def _joined(tables: dict[str, Table]) -> Table:
    """Each row keeps the sample and the errors that it has."""
    first, *others = tables.values()
    if not others:
        return first
    table: Table = JoinedTable(tables)
    if first.errors is not None:
        table = table.with_errors(
            np.hstack([each.errors for each in tables.values() if each.errors is not None])
        )
    if first.levels is None:
        return table.with_levels(None)
    labels = [
        np.array(each.levels.values, object)[each.levels.codes] for each in tables.values() if each.levels
    ]
    return table.with_levels(Levels.of(joined_labels(labels), table.n_rows))


def _subject(options: argparse.Namespace, posterior: fastgmm.Posterior) -> Subject:
    given = sample_files([file_at(path, options) for path in options.files], options.samples)
    files = {name: OpenFile.open(file, posterior.run.encoding.extraction) for name, file in given.items()}
    read = {name: read_as_fitted(file, options, posterior, name) for name, file in files.items()}
    first, *_ = read.values()
    counts = []
    for file in files.values() if options.counts else ():
        with blaming(file.path):
            counts.append(read_counts(file.source, options.counts))
    sources = [file.source for file in files.values()]
    return Subject(
        title=title_of(options.files, len(files)),
        about=describe_input(list(files.values()), [each.reader for each in read.values()]),
        cells=corrected_as_fitted(
            _joined({name: each.table for name, each in read.items()}), files, options, posterior
        ),
        counts=np.concatenate(counts) if counts else None,
        sources=sources,
        roles=[*split_names(first.roles, sources[0].by_name), options.counts],
        shown=options.show and places_named("--show", options.show, first.reader.choice.names),
    )


def _findings(options: argparse.Namespace, clustering: Clustering) -> Findings | None:
    """Among the samples of the fit."""
    if not options.group:
        return None
    if clustering.levels is None:
        raise ValueError("--group needs the fit of a study")
    design = Sheet.read(options, clustering.levels, may_add=False).design(options, clustering.levels)
    return design and Findings.of(clustering, design)


def run(options: argparse.Namespace, progress: Progress) -> None:
    check_sheet_options(options)
    if options.clusters and options.names:
        raise ValueError(
            "--names could mean the clusters before --clusters or after; cut and --save first, then name"
        )
    out = options.out / "report.html" if options.out.is_dir() else options.out
    paths = [out, *filter(None, [options.save])]
    inputs = {path.resolve() for path in [*options.files, *filter(None, [options.names, options.samples])]}
    if out.resolve() in {*inputs, options.posterior.resolve()} or (
        options.save and options.save.resolve() in {*inputs, out.resolve()}
    ):
        raise ValueError("--out and --save each need a path of their own, which is not an input")
    refuse_to_overwrite(paths, options.overwrite)
    remove_partials(*paths)
    for path in paths:
        check_writable(path, 0)

    fit = _as_named(options)
    findings = _findings(options, as_clustering(fit))
    subject = _subject(options, posterior_behind(fit))
    print(*subject.about, sep="\n", file=sys.stderr)
    progress.stage("writing")
    page = report_page(
        fit, subject, Labeller.for_table(fit, subject.cells, False, False, subject.counts), findings
    )
    if options.save:
        fit.save(options.save)
    with replacing(out) as file:
        page.write(file)
    print(f"Wrote {', '.join(map(str, paths))}")
