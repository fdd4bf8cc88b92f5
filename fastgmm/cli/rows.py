"""Writes a file's rows again, with each one's cluster and its probability."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet

from fastgmm.advice import several
from fastgmm.api.posterior import Posterior
from fastgmm.cli.text_output import write_text
from fastgmm.cli.typed_output import as_type, column_types
from fastgmm.clustering.clustering import Clustering
from fastgmm.clustering.grouping import Grouping
from fastgmm.clustering.labelled_rows import LabelledRows, RowsByCluster
from fastgmm.core.arrays import Array
from fastgmm.data.table import Table
from fastgmm.io.features import Reader
from fastgmm.io.source import Source, unused_name
from fastgmm.posterior.summary import format_percent


@dataclass(frozen=True)
class Labeller:
    """Chooses the columns that are added to the user's."""

    rows: LabelledRows  # Of all the files.
    counts: RowsByCluster
    unwanted: frozenset[str]
    extras: dict[str, Array] = field(default_factory=dict)  # Further columns, for all the rows.

    @classmethod
    def for_table(
        cls,
        fit: Clustering | Posterior,
        cells: Table,
        with_components: bool,
        with_details: bool,
        row_counts: Array | None = None,
    ) -> "Labeller":
        """Outliers, and rows with nothing observed, get a column to mark them only if there are some."""
        predictor = fit.predictor
        components = predictor.aligned.weights.shape[2]
        grouping = fit.grouping if isinstance(fit, Clustering) else Grouping.each_alone(components)
        rows = LabelledRows.of(predictor, grouping, predictor.table(cells), with_details)
        counts = rows.counts(row_counts)
        is_wanted = {
            "component": with_components,
            "outlier_probability": predictor.run.learns_background or rows.has_outliers,
            "nothing_observed": rows.has_blank_rows,
        }
        return cls(rows, counts, frozenset(name for name, wanted in is_wanted.items() if not wanted))

    def columns(self, rows: slice) -> dict[str, Array]:
        known = self.rows.columns(rows)
        last = {"nothing_observed": known.pop("nothing_observed")}
        known = {name: each.round(6) if each.dtype.kind == "f" else each for name, each in known.items()}
        columns = known | {name: column[rows] for name, column in self.extras.items()} | last
        return {name: column for name, column in columns.items() if name not in self.unwanted}

    def notes(self) -> list[str]:
        outliers = round(self.counts.outliers.sum())
        if not outliers:
            return []
        share = outliers / (outliers + self.counts.clusters.sum())
        return [
            f"Outliers: {several(outliers, 'row')} ({format_percent(share)}%) fit no cluster. Each has the "
            "nearest as its cluster, and an outlier_probability above 0.5."
        ]


def _copied(source: Source) -> list[int]:
    return [place for place in range(len(source.names)) if place not in source.not_copied]


def _labelled(source: Source, labeller: Labeller, start: int, types: list[Any] | None) -> Iterator[Any]:
    """`types` are those that a text file's columns are to take, if any."""
    copied = _copied(source)
    for batch in filter(len, source.batches()):
        added = labeller.columns(slice(start, start + len(batch)))
        start += len(batch)
        names = [source.names[place] for place in copied]
        for name in added:
            names.append(unused_name(name, source.labels + names))
        own = batch.columns
        if types is not None:
            own = [as_type(column, kind, source.decimal) for column, kind in zip(own, types, strict=True)]
        yield pa.record_batch(
            [*(own[place] for place in copied), *added.values()], names, metadata=batch.schema.metadata
        )


def write_rows(
    source: Source, reader: Reader, labeller: Labeller, suffix: str, file: BinaryIO, first_row: int = 0
) -> None:
    """`first_row` is where the file's rows begin in the labeller's table."""
    needs_types = suffix == ".parquet" and source.layout is not None
    types = column_types(source, set(reader.choice.places)) if needs_types else None
    batches = _labelled(source, labeller, first_row, types)
    if suffix != ".parquet":
        write_text(batches, source, suffix, file)
        return
    first = next(batches)
    own = [source.labels[place] for place in _copied(source)]
    names = own + first.schema.names[len(own) :]
    schema = first.rename_columns(names).schema.with_metadata(first.schema.metadata or {})
    words = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with pyarrow.parquet.ParquetWriter(file, schema, use_dictionary=words) as writer:
        for batch in itertools.chain([first], batches):
            writer.write_batch(pa.record_batch(batch.columns, schema=schema))
