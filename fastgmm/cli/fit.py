"""`fastgmm fit`."""

import argparse
import contextlib
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

import fastgmm
from fastgmm.cli.cluster import connect, on_cluster
from fastgmm.cli.reading import describe_input, open_input, refuse_to_overwrite, unused_path
from fastgmm.cli.rows import write_rows
from fastgmm.data.table import Table
from fastgmm.data.transform import Transform
from fastgmm.errors import import_extra
from fastgmm.inference.progress import Progress
from fastgmm.io.columns import Choice, choose_columns
from fastgmm.io.features import Reader, read_counts, read_features
from fastgmm.io.formats import blaming
from fastgmm.io.source import Source
from fastgmm.io.writing import check_writable, replacing
from fastgmm.kernels.layout import Array
from fastgmm.posterior.merging import Merged
from fastgmm.posterior.notes import chains_crossed


def merged_as_asked(posterior: fastgmm.Posterior, merge: int | None) -> Merged | None:
    """0 leaves the number of clusters open."""
    return None if merge is None else posterior.merge(min(merge, posterior.aligned.weights.shape[2]) or None)


def _as_json(posterior: fastgmm.Posterior, choice: Choice, merged: Merged | None) -> dict[str, Any]:
    sizes, draws = np.unique(posterior.n_clusters.draws, return_counts=True)
    return {
        "rows": choice.rows,
        "columns": choice.names,
        "left_out": choice.left_out,
        "missing": posterior.run.missing,
        "covariance": posterior.covariance,
        "n_clusters": dict(zip(sizes.tolist(), (draws / draws.sum()).tolist(), strict=True)),
        "n_clusters_are_probabilities": not posterior.run.fixed_k and chains_crossed(posterior.whole),
        "weights": posterior.weights.mean().tolist(),
        "means": posterior.means.mean().tolist(),
        "covariances": posterior.covariances.mean().tolist(),
        "merged": merged and merged.groups,
        "converged": posterior.converged,
    }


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


def _sample(
    options: argparse.Namespace,
    table: Table,
    reader: Reader,
    counts: Array | None,
    width: int,
    progress: Progress,
) -> fastgmm.Posterior:
    with connect(options.scheduler) if options.scheduler else contextlib.nullcontext():
        if options.scheduler:
            table = on_cluster(table, None if options.drop_rows else options.file, reader)
        table.preparation = {
            "places": reader.choice.places,
            "width": width,
            "merge": options.merge,
        }
        same = (
            "covariance",
            "method",
            "draws",
            "chains",
            "threads",
            "checkpoint",
            "ties",
            "outliers",
            "timeout",
        )
        try:
            return fastgmm.sample(
                table,
                options.k,
                counts=counts,
                transform=Transform(
                    options.transform, options.cofactor or Transform.cofactor, options.missing
                ),
                rng=options.seed,
                progress=None if sys.stderr.isatty() else progress,  # type: ignore[arg-type]
                **{name: getattr(options, name) for name in same},
            )
        except fastgmm.Interrupted as stop:
            if options.checkpoint:
                raise KeyboardInterrupt(f"the same command resumes from {options.checkpoint}") from None
            if not options.out:
                raise KeyboardInterrupt from None
            path = unused_path(options.out / "incomplete.npz")
            stop.posterior.save(path)
            raise KeyboardInterrupt(f"the draws so far are in {path}") from None


def run(options: argparse.Namespace, progress: Progress) -> None:
    if options.cofactor and options.transform != "arcsinh":
        raise ValueError("--cofactor needs --transform arcsinh")
    if options.format and not options.out:
        raise ValueError("--format needs --out")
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
    about = describe_input(source, choice)
    aside = sys.stderr if options.json else sys.stdout
    print(*about, sep="\n", file=aside, flush=True)

    posterior = _sample(options, table, reader, counts, len(source.names), progress)
    progress.stage("writing")
    merged = merged_as_asked(posterior, options.merge)
    merges = []
    if merged:
        merges = [
            f"Cluster {cluster} (weight {weight:.4g}): components {', '.join(map(str, group))}"
            for cluster, (group, weight) in enumerate(zip(merged.groups, merged.weights, strict=True))
        ]
    # Files come first, so that a reader who stops reading cannot cost the result.
    if paths:
        from fastgmm.cli.report import report  # Matplotlib is slow to import.

        # The three replace earlier files together. With none to match, the posterior need not wait.
        with contextlib.ExitStack() as files:
            posterior.save(files.enter_context(replacing(paths[0])) if paths[0].exists() else paths[0])
            write_rows(
                source, reader, posterior, merged, paths[1].suffix, files.enter_context(replacing(paths[1]))
            )
            page = report(options.file.name, about + merges, posterior, table, counts)
            files.enter_context(replacing(paths[2])).write(page.encode(errors="replace"))
    if options.json:
        print(json.dumps(_as_json(posterior, choice, merged)))
    else:
        print("", posterior.summary(), *([""] if merges else []), *merges, sep="\n")
    if paths:
        print(f"\nWrote {', '.join(map(str, paths))}", file=aside)
