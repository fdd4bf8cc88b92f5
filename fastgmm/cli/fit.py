"""`fastgmm fit`."""

import argparse
import contextlib
import json
import sys
from pathlib import Path
from typing import Any

import fastgmm
from fastgmm.cli.cluster import connect, on_cluster
from fastgmm.cli.reading import describe_input, open_input, refuse_to_overwrite, unused_path
from fastgmm.cli.result import as_json, merged_as_asked
from fastgmm.cli.rows import Labeller, write_rows
from fastgmm.data.table import Table
from fastgmm.data.transform import Transform
from fastgmm.errors import import_extra
from fastgmm.inference.progress import Progress
from fastgmm.io.columns import choose_columns
from fastgmm.io.features import Reader, read_counts, read_features
from fastgmm.io.formats import blaming
from fastgmm.io.source import Source
from fastgmm.io.writing import check_writable, replacing
from fastgmm.kernels.layout import Array
from fastgmm.posterior.clustering import Clustering
from fastgmm.posterior.posterior import Posterior


def _prepare_outputs(options: argparse.Namespace, source: Source) -> list[Path]:
    """The paths of the posterior, the rows and the report, once it is known that they can be written."""
    import_extra("matplotlib", "cli")
    suffix = options.format or ("parquet" if source.layout is None else "csv")
    suffix = "tsv" if suffix == "csv" and source.layout and source.layout.delimiter == "\t" else suffix
    paths = [options.out / name for name in ("posterior.npz", f"rows.{suffix}", "report.html")]
    refuse_to_overwrite(paths, options.overwrite)
    for name in {"rows.csv", "rows.tsv", "rows.parquet"} - {paths[1].name}:
        if (options.out / name).exists() and paths[0].exists():
            raise FileExistsError(
                f"{options.out / name} would not match the new posterior; move it, or change --format"
            )
    if options.checkpoint and options.checkpoint.resolve() in map(Path.resolve, paths):
        raise ValueError(f"--checkpoint {options.checkpoint} is one of the outputs; choose another path")
    try:
        options.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OSError(f"cannot make the folder {options.out}: {error.strerror}") from None
    for path, size in zip(paths, (0, options.file.stat().st_size, 0), strict=True):
        check_writable(path, size)
    return paths


def _fit(
    options: argparse.Namespace,
    table: Table,
    reader: Reader,
    counts: Array | None,
    width: int,
    progress: Progress,
) -> Clustering | Posterior:
    with connect(options.scheduler) if options.scheduler else contextlib.nullcontext():
        if options.scheduler:
            table = on_cluster(table, None if options.drop_rows else options.file, reader)
        table.preparation = {
            "places": reader.choice.places,
            "width": width,
            "merge": options.merge,
        }
        same = ("method", "draws", "chains", "threads", "checkpoint", "ties", "outliers", "timeout")
        shared: dict[str, Any] = {name: getattr(options, name) for name in same} | {
            "counts": counts,
            "transform": Transform(
                options.transform, options.cofactor or Transform.cofactor, options.missing
            ),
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


def _shown_columns(wanted: list[str], names: list[str]) -> list[int]:
    """Their places, from each use of --show: a name, or several with commas between."""
    shown = [name for text in wanted for name in ([text] if text in names else text.split(","))]
    for name in shown:
        if name not in names:
            raise ValueError(f"--show names {name!r}, which is not among the features")
    return list(map(names.index, shown))


def run(options: argparse.Namespace, progress: Progress) -> None:
    if options.cofactor and options.transform != "arcsinh":
        raise ValueError("--cofactor needs --transform arcsinh")
    if options.format and not options.out:
        raise ValueError("--format needs --out")
    if options.show and not options.out:
        raise ValueError("--show needs --out")
    if options.probabilities and not options.out:
        raise ValueError("--probabilities needs --out")
    if options.clusters and options.merge is not None:
        raise ValueError("--clusters and --merge both give the number of clusters; pass one")
    with blaming(options.file):
        source = open_input(options)
    paths = _prepare_outputs(options, source) if options.out else []
    with blaming(options.file):
        excluded = options.exclude + ([options.counts] if options.counts else [])
        choice = choose_columns(source, options.columns, excluded, not options.keep_last_row)
        if options.counts:
            choice.left_out[options.counts] = "counts"
        reader = Reader(choice, source.decimal)
        table = read_features(source, reader)
        counts = read_counts(source, options.counts) if options.counts else None
        shown = options.show and _shown_columns(options.show, choice.names)
    about = describe_input(source, choice)
    aside = sys.stderr if options.json else sys.stdout
    print(*about, sep="\n", file=aside, flush=True)

    fit = _fit(options, table, reader, counts, len(source.names), progress)
    progress.stage("writing")
    merged = merged_as_asked(fit, options.merge)
    merges = []
    if isinstance(merged, Clustering) and not isinstance(fit, Clustering):
        merges = [
            f"Cluster {cluster} (weight {weight:.4g}): components {', '.join(map(str, group))}"
            for cluster, (group, weight) in enumerate(zip(merged.groups, merged.weights, strict=True))
        ]
    # Files come first, so that a reader who stops reading cannot cost the result.
    if paths:
        from fastgmm.cli.report import report  # Matplotlib is slow to import.

        # The three replace earlier files together. With none to match, the posterior need not wait.
        with contextlib.ExitStack() as files:
            fit.save(files.enter_context(replacing(paths[0])) if paths[0].exists() else paths[0])
            labeller = Labeller.for_table(merged, table, options.merge is not None, options.probabilities)
            write_rows(source, reader, labeller, paths[1].suffix, files.enter_context(replacing(paths[1])))
            page = report(options.file.name, about, merged, table, counts, shown)
            files.enter_context(replacing(paths[2])).write(page.encode(errors="replace"))
    if options.json:
        print(json.dumps(as_json(fit, merged, choice)))
    else:
        print("", fit.summary(), *([""] if merges else []), *merges, sep="\n")
    if paths:
        print(f"\nWrote {', '.join(map(str, paths))}", file=aside)
