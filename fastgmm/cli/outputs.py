"""The files that the commands write, and the checks that they can be, made before any work is done."""

import argparse
import contextlib
import itertools
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from fastgmm.api.posterior import Posterior, as_clustering
from fastgmm.cli import copies
from fastgmm.cli.reading import Dataset, OpenFile
from fastgmm.cli.rows import Labeller, write_rows
from fastgmm.cli.text_output import write_text
from fastgmm.clustering.clustering import Clustering
from fastgmm.clustering.differences import Columns
from fastgmm.clustering.tables import level_columns
from fastgmm.errors import import_extra
from fastgmm.io.source import Source
from fastgmm.io.writing import check_writable, close_on_disk, remove_partials, replacing

_SUFFIXES = ("csv", "tsv", "parquet", *copies.FORMATS)
_COMPARISONS = ("differences.csv", "column_differences.csv")


class Page(NamedTuple):
    """A report."""

    text: str
    comparisons: list[Columns]  # Those that it shows in part: of proportions, and then of columns.

    def write(self, file: BinaryIO) -> None:
        file.write(self.text.encode(errors="replace"))


def refuse_to_overwrite(paths: Iterable[Path], overwrite: bool) -> None:
    for path in paths:
        if os.path.lexists(path) and not overwrite:
            raise FileExistsError(f"{path} exists; pass --overwrite to replace it")


def unused_path(path: Path) -> Path:
    """The path itself if it is free, or else the first that is free with -2, -3 and so on after its stem."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(option for option in itertools.chain([path], numbered) if not os.path.lexists(option))


def _suffix(source: Source, wanted: str | None) -> str:
    suffix = wanted or ("parquet" if source.layout is None else "csv")
    return "tsv" if suffix == "csv" and source.layout and source.layout.delimiter == "\t" else suffix


@dataclass(frozen=True)
class Outputs:
    """Those of `fit`."""

    posterior: Path
    rows: list[Path]  # For each input.
    proportions: Path | None  # Of a study.
    comparisons: list[Path]  # Of two groups.
    report: Path

    @classmethod
    def prepared(cls, options: argparse.Namespace, files: dict[str, OpenFile], are_levels: bool) -> "Outputs":
        """Once it is known that they can be written."""
        import_extra("matplotlib", "cli")
        out = options.out
        stems = [f"rows/{name}" for name in files] if are_levels else ["rows"]
        suffixes = [_suffix(file.source, options.format) for file in files.values()]
        outputs = cls(
            posterior=out / "posterior.npz",
            rows=[out / f"{stem}.{suffix}" for stem, suffix in zip(stems, suffixes, strict=True)],
            proportions=out / "proportions.csv" if are_levels or options.by else None,
            comparisons=[out / name for name in _COMPARISONS if options.group],
            report=out / "report.html",
        )
        for file in files.values() if options.format in copies.FORMATS else ():
            copies.check_can_copy(file, options.format, bool(options.drop_rows))
        inputs = {
            path.resolve()
            for path in filter(None, [options.samples, *(file.path for file in files.values())])
        }
        for path in outputs.paths if options.format in copies.FORMATS or options.samples else ():
            if path.resolve() in inputs:
                raise ValueError(f"{path} is an input, and would be replaced; choose another --out")
        refuse_to_overwrite(outputs.paths, options.overwrite)
        outputs._refuse_leftovers()
        resolved = set(map(Path.resolve, outputs.paths))
        if options.checkpoint and options.checkpoint.resolve() in resolved:
            raise ValueError(f"--checkpoint {options.checkpoint} is one of the outputs; choose another path")
        try:
            outputs.rows[0].parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OSError(f"cannot make the folder {outputs.rows[0].parent}: {error.strerror}") from None
        remove_partials(*outputs.paths)
        size = sum(
            file.path.stat().st_size if options.format in copies.FORMATS else file.size
            for file in files.values()
        )
        for path in outputs.paths:
            check_writable(path, size if path == outputs.rows[0] else 0)
        return outputs

    @property
    def paths(self) -> list[Path]:
        return [self.posterior, *self.rows, *filter(None, [self.proportions]), *self.comparisons, self.report]

    def _refuse_leftovers(self) -> None:
        """Those of an earlier fit, which this one would not replace."""
        if not self.posterior.exists():
            return
        folder = self.posterior.parent
        patterns = [
            "proportions.csv",
            *_COMPARISONS,
            *(f"{stem}.{suffix}" for stem in ("rows", "rows/*") for suffix in _SUFFIXES),
        ]
        for path in sorted({path for pattern in patterns for path in folder.glob(pattern)} - set(self.paths)):
            advice = ", or change --format" if path.with_suffix("") == self.rows[0].with_suffix("") else ""
            raise FileExistsError(f"{path} would not match the new posterior; move it{advice}")

    def write(
        self,
        fit: Clustering | Posterior,
        files: list[OpenFile],
        dataset: Dataset,
        make_labeller: Callable[[], Labeller],
        make_page: Callable[[Labeller], Page],
    ) -> Labeller:
        """They replace earlier files together. With none to match, the posterior need not wait."""
        with contextlib.ExitStack() as pending:
            fit.save(
                pending.enter_context(replacing(self.posterior))
                if self.posterior.exists()
                else self.posterior
            )
            labeller = make_labeller()
            first_row = 0
            for file, reader, path in zip(files, dataset.readers, self.rows, strict=True):
                rows = pending.enter_context(replacing(path))
                if (kind := path.suffix[1:]) in copies.FORMATS:
                    copies.write_copy(
                        file, kind, labeller, slice(first_row, first_row + reader.choice.rows), rows
                    )
                else:
                    write_rows(file.source, reader, labeller, path.suffix, rows, first_row)
                close_on_disk(rows)  # A study may have more files than a process can hold open.
                first_row += reader.choice.rows
            page = make_page(labeller)
            tables = dict(zip(self.comparisons, page.comparisons, strict=True))
            if self.proportions is not None:
                tables[self.proportions] = level_columns(as_clustering(fit), 0.9, labeller.counts)
            for path, columns in tables.items():
                batch = pa.record_batch(
                    {name: pa.array(each, from_pandas=True) for name, each in columns.items()}
                )
                write_text(iter([batch]), files[0].source, ".csv", pending.enter_context(replacing(path)))
            page.write(pending.enter_context(replacing(self.report)))
        return labeller

    def describe(self) -> str:
        rows = self.rows if len(self.rows) == 1 else [f"{len(self.rows):,} files in {self.rows[0].parent}"]
        return ", ".join(
            map(
                str,
                [self.posterior, *rows, *filter(None, [self.proportions]), *self.comparisons, self.report],
            )
        )
