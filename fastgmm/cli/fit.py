"""`fastgmm fit`."""

import argparse
import contextlib
import json
import sys
from dataclasses import replace
from typing import Any

import fastgmm
from fastgmm.api.posterior import Posterior, as_clustering
from fastgmm.cli.findings import Findings
from fastgmm.cli.outputs import Outputs, Page, unused_path
from fastgmm.cli.reading import (
    Dataset,
    OpenFile,
    describe_input,
    file_at,
    places_named,
    read_dataset,
    title_of,
    with_batches,
    with_coded_columns,
)
from fastgmm.cli.result import as_json, merged_as_asked
from fastgmm.cli.rows import Labeller
from fastgmm.cli.scheduler import connect, on_cluster
from fastgmm.cli.sheet import Sheet, check_sheet_options, sample_files
from fastgmm.clustering import tables as cluster_tables
from fastgmm.clustering.clustering import Clustering
from fastgmm.clustering.differences import Design
from fastgmm.clustering.labelled_rows import RowsByCluster
from fastgmm.data.table import JoinedTable
from fastgmm.data.transform import Transform, as_transform
from fastgmm.inference.progress import Progress
from fastgmm.io.columns import split_names
from fastgmm.io.folders import holds_levels
from fastgmm.posterior import summary

_NEED_OUT = ("format", "show", "probabilities")


def _check_options(options: argparse.Namespace) -> None:
    check_sheet_options(options)
    for name in _NEED_OUT:
        if getattr(options, name) and not options.out:
            raise ValueError(f"--{name} needs --out")
    if options.clusters and options.merge is not None:
        raise ValueError("--clusters and --merge both give the number of clusters; pass one")
    if options.labels and options.merge is not None:
        raise ValueError("--labels and --merge both group the components; pass one")


def _transform(options: argparse.Namespace, first: OpenFile, dataset: Dataset) -> Transform:
    """The one that was named, or else the one that suits the format, as the other options change it."""
    usual = as_transform(False if options.transform == "none" else options.transform, dataset.table)
    if options.cofactor and usual.function != "arcsinh":
        raise ValueError("--cofactor needs --transform arcsinh")
    if options.linear and usual.function is None:
        raise ValueError("--linear needs --transform")
    # A channel answers to its own name as well as to its stain's.
    aliases = {alias: first.source.labels[place] for alias, place in first.source.aliases.items()}
    names = dataset.choice.names
    wanted = [
        name if name in names else aliases.get(name, name) for name in split_names(options.linear, names)
    ]
    linear = [*usual.linear, *places_named("--linear", wanted, names)]
    return Transform(usual.function, options.cofactor or usual.cofactor, options.missing, linear)


def _with_sheet(
    dataset: Dataset, files: list[OpenFile], options: argparse.Namespace
) -> tuple[Dataset, Design | None]:
    """With any batches; and the groups to compare, which are checked before any work is done."""
    table = dataset.table
    sheet = design = None
    if options.samples:
        if table.levels is None:
            raise ValueError("--samples needs a study: several files, a folder, or --by")
        sheet = Sheet.read(options, table.levels.values, may_add=False)
        design = sheet.design(options, table.levels.values)
    if options.batch:
        table = with_batches(table, files, options.batch, sheet)
    return replace(dataset, table=table), design


def _fit(
    options: argparse.Namespace, first: OpenFile, dataset: Dataset, progress: Progress
) -> Clustering | Posterior:
    table = dataset.table
    with connect(options.scheduler) if options.scheduler else contextlib.nullcontext():
        if options.scheduler:
            is_whole_file = first.path.is_file() and not (
                options.drop_rows or isinstance(table, JoinedTable) or first.source.extraction.codings
            )
            table = on_cluster(table, first.path if is_whole_file else None, dataset.readers[0])
            table = table.with_levels(dataset.table.levels).with_errors(dataset.table.errors)
            table = table.with_batches(dataset.table.batches)
            table.provenance = dataset.table.provenance
        table.preparation = {
            "places": dataset.choice.places,
            "width": len(first.source.names),
            "merge": options.merge,
            "by": options.by,
            "batch": options.batch,
            "errors": split_names(options.errors, first.source.by_name) if options.errors else None,
        }
        same = ("method", "draws", "chains", "threads", "checkpoint", "ties", "outliers", "tails", "timeout")
        shared: dict[str, Any] = {name: getattr(options, name) for name in same} | {
            "counts": dataset.counts,
            "transform": _transform(options, first, dataset),
            "rng": options.seed,
            "progress": None if sys.stderr.isatty() else progress,
        }
        if options.covariance:
            shared["covariance"] = options.covariance
        try:
            if options.k is not None and options.clusters is None:
                return fastgmm.sample(table, options.k, **shared)
            return fastgmm.cluster(
                table, options.clusters or options.merge or None, n_components=options.k, **shared
            )
        except fastgmm.Interrupted as stop:
            if options.checkpoint:
                raise KeyboardInterrupt(f"the same command resumes from {options.checkpoint}") from None
            if not options.out:
                raise KeyboardInterrupt from None
            path = unused_path(options.out / "incomplete.npz")
            stop.posterior.save(path)
            raise KeyboardInterrupt(f"the draws so far are in {path}") from None


def _summary(fit: Clustering | Posterior, counts: RowsByCluster) -> str:
    """With the numbers of the rows as they were labelled."""
    if isinstance(fit, Clustering):
        return cluster_tables.summarise(fit, counts)
    return summary.summarise(fit.aligned, fit.whole, counts.noted_in(fit.run), fit.verdict, fit.covariance)


def _merge_lines(fit: Clustering | Posterior, merged: Clustering | Posterior) -> list[str]:
    """What --merge made of a plain mixture."""
    if isinstance(fit, Clustering) or not isinstance(merged, Clustering):
        return []
    return [""] + [
        f"Cluster {cluster} (weight {weight:.4g}): components {', '.join(map(str, group))}"
        for cluster, (group, weight) in enumerate(zip(merged.groups, merged.weights, strict=True))
    ]


def run(options: argparse.Namespace, progress: Progress) -> None:
    _check_options(options)
    given = [file_at(path, options) for path in options.files]
    files = {name: OpenFile.open(file) for name, file in sample_files(given, options.samples).items()}
    files = with_coded_columns(files, options.columns)
    first, *_ = files.values()
    are_levels = len(options.files) > 1 or holds_levels(options.files[0])
    outputs = Outputs.prepared(options, files, are_levels) if options.out else None
    dataset, design = _with_sheet(read_dataset(files, options, are_levels), list(files.values()), options)
    if options.labels and not any(options.labels in file.source.by_name for file in files.values()):
        first.source.find(options.labels)  # It raises the error that lists the columns.
    if dataset.labels is not None and all(label is None for label in dataset.labels):
        raise ValueError(f"column {options.labels!r} labels no row")
    shown = options.show and places_named("--show", options.show, dataset.choice.names)
    about = describe_input(list(files.values()), dataset.readers)
    aside = sys.stderr if options.json else sys.stdout
    print(*about, sep="\n", file=aside, flush=True)

    fit = _fit(options, first, dataset, progress)
    progress.stage("writing")
    if dataset.labels is not None:
        fit = as_clustering(fit).annotate(dataset.table, dataset.labels)
    merged = merged_as_asked(fit, options.merge)
    findings = design and Findings.of(as_clustering(merged), design)

    def make_labeller() -> Labeller:
        return Labeller.for_table(
            merged, dataset.table, options.merge is not None, options.probabilities, dataset.counts
        )

    def make_page(labeller: Labeller) -> Page:
        from fastgmm.cli.page import Subject, report_page  # Matplotlib is slow to import.

        sources = [file.source for file in files.values()]
        roles = [options.by, options.counts, *split_names(options.errors or [], first.source.by_name)]
        title = title_of(options.files, len(files))
        subject = Subject(
            title, about, merged.predictor.cells(dataset.table), dataset.counts, sources, roles, shown
        )
        return report_page(merged, subject, labeller, findings)

    # Files come first, so that a reader who stops reading cannot cost the result.
    labeller = outputs and outputs.write(merged, list(files.values()), dataset, make_labeller, make_page)
    if options.json:
        print(json.dumps(as_json(fit, merged, dataset.choice, findings)))
    else:
        text = _summary(fit, labeller.counts) if labeller else fit.summary()
        print(*["", findings] * bool(findings), "", text, *_merge_lines(fit, merged), sep="\n")
    if outputs and labeller:
        print("", *labeller.notes(), f"Wrote {outputs.describe()}", sep="\n", file=aside)
