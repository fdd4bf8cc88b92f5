"""Writes a file's rows again, with each one's cluster and its probability."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from fastgmm.cli.text_output import write_text
from fastgmm.cli.typed_output import as_type, column_types
from fastgmm.data.table import Table
from fastgmm.engines.scorer import Scorer
from fastgmm.io.features import FileTable, Reader
from fastgmm.io.source import Source, unused_name
from fastgmm.kernels.layout import Array
from fastgmm.posterior.cluster_tables import cluster_keys, detailed_columns, has_nothing_observed
from fastgmm.posterior.clustering import Clustering
from fastgmm.posterior.posterior import Posterior
from fastgmm.posterior.predictor import memberships_of


@dataclass(frozen=True)
class Labeller:
    """Makes the columns that are added to the user's."""

    fit: Clustering | Posterior
    table: Table  # Of all the files, in fitted units, with any levels.
    memberships: Scorer
    densities: Scorer | None  # If the log density and every cluster's probability are wanted.
    with_components: bool
    marks_unobserved: bool
    extras: dict[str, Array] = field(default_factory=dict)  # Further columns, for all the table's rows.

    @classmethod
    def for_table(
        cls, fit: Clustering | Posterior, cells: Table, with_components: bool, with_details: bool
    ) -> "Labeller":
        """Rows get a column to mark those with nothing observed only if there are some."""
        predictor = fit.predictor
        table = predictor.table(cells)
        return cls(
            fit=fit,
            table=table,
            memberships=predictor.membership_scorer(table=table),
            densities=predictor.density_scorer(table=table) if with_details else None,
            with_components=with_components,
            marks_unobserved=any(has_nothing_observed(values).any() for _, values in table.chunks()),
        )

    def columns(self, values: Array, start: int) -> dict[str, Array]:
        """From the feature-major values of the table's rows from `start` on."""
        details = self.table.details_of(slice(start, start + values.shape[1]))
        if isinstance(self.fit, Clustering):
            probabilities = self.fit.grouping.probabilities(self.memberships, values.copy(), details)
            keys = cluster_keys(self.fit)
        else:
            probabilities = memberships_of(self.memberships, values.copy(), details)
            keys = np.arange(probabilities.shape[1], dtype=np.int32)
        rounded = probabilities.round(6)
        columns = {"cluster": keys[probabilities.argmax(axis=1)], "probability": rounded.max(axis=1)}
        if self.with_components:
            columns["component"] = self.memberships.labels(values.copy(), details).astype(np.int32)
        if self.densities is not None:
            scores = self.densities.score(values.copy(), details, memberships=False)
            columns |= detailed_columns(keys, rounded, scores.log_density.round(6))
        if self.fit.predictor.run.learns_background:
            columns["outlier_probability"] = self.memberships.far_proba(values.copy(), details).round(6)
        columns |= {name: column[start : start + values.shape[1]] for name, column in self.extras.items()}
        if self.marks_unobserved:
            columns["nothing_observed"] = has_nothing_observed(values)
        return columns


def _copied(source: Source) -> list[int]:
    return [place for place in range(len(source.names)) if place not in source.not_copied]


def _labelled(
    source: Source, reader: Reader, labeller: Labeller, first: int, types: list[Any] | None
) -> Iterator[Any]:
    """`types` are those that a text file's columns are to take, if any."""
    predictor = labeller.fit.predictor
    copied = _copied(source)
    for start, batch, part in FileTable(source, reader).batches():
        chunks = predictor.table(part).chunks(predictor.aligned.weights.shape[2])
        pieces = [labeller.columns(values, first + start + rows.start) for rows, values in chunks]
        names = [source.names[place] for place in copied]
        for name in pieces[0]:
            names.append(unused_name(name, source.labels + names))
        added = [np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]]
        own = batch.columns
        if types is not None:
            own = [as_type(column, kind, source.decimal) for column, kind in zip(own, types, strict=True)]
        yield pa.record_batch(
            [*(own[place] for place in copied), *added], names, metadata=batch.schema.metadata
        )


def write_rows(
    source: Source, reader: Reader, labeller: Labeller, suffix: str, file: BinaryIO, first_row: int = 0
) -> None:
    """`first_row` is where the file's rows begin in the labeller's table."""
    needs_types = suffix == ".parquet" and source.layout is not None
    types = column_types(source, set(reader.choice.places)) if needs_types else None
    batches = _labelled(source, reader, labeller, first_row, types)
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
