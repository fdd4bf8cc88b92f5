"""Writes a file's rows again, with each one's cluster and its probability."""

import itertools
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from fastgmm.data.table import Table
from fastgmm.io.features import FileTable, Reader
from fastgmm.io.source import Source, unused_name
from fastgmm.kernels.layout import Array
from fastgmm.posterior.cluster_tables import detailed_columns, has_nothing_observed
from fastgmm.posterior.clustering import Clustering, combine
from fastgmm.posterior.posterior import Posterior, posterior_behind

# What a spreadsheet would run, or work out. Signed numbers, and labels such as "-ve", are left alone.
_FORMULA = r"^\s*(=|[-+@].*([(|!=&*^]|[^eE][-+]\d))"


@dataclass(frozen=True)
class Labeller:
    """Makes the columns that are added to the user's."""

    fit: Clustering | Posterior
    with_components: bool
    with_details: bool  # Every cluster's probability, and the log density.
    marks_unobserved: bool

    @classmethod
    def for_table(
        cls, fit: Clustering | Posterior, table: Table, with_components: bool, with_details: bool
    ) -> "Labeller":
        """Only a file that has a row with nothing observed gets a column to mark it."""
        chunks = posterior_behind(fit).predictor.table(table).chunks()
        has_unobserved = any(has_nothing_observed(values).any() for _, values in chunks)
        return cls(fit, with_components, with_details, has_unobserved)

    def columns(self, values: Array) -> dict[str, Array]:
        """From feature-major values in fitted units."""
        predictor = posterior_behind(self.fit).predictor
        shares = predictor.membership_scorer().score(values.copy(), memberships=True).memberships
        probabilities = (combine(self.fit.groups, shares) if isinstance(self.fit, Clustering) else shares).T
        rounded = probabilities.round(6)
        columns = {
            "cluster": probabilities.argmax(axis=1).astype(np.int32),
            "probability": rounded.max(axis=1),
        }
        if self.with_components:
            columns["component"] = shares.argmax(axis=0).astype(np.int32)
        if self.with_details:
            scores = predictor.density_scorer().score(values.copy(), memberships=False)
            columns |= detailed_columns(rounded, scores.log_density.round(6))
        if self.marks_unobserved:
            columns["nothing_observed"] = has_nothing_observed(values)
        return columns


def _labelled(source: Source, reader: Reader, labeller: Labeller) -> Iterator[Any]:
    posterior = posterior_behind(labeller.fit)
    for _, batch, part in FileTable(source, reader).batches():
        chunks = posterior.predictor.table(part).chunks(posterior.aligned.weights.shape[2])
        pieces = [labeller.columns(values) for _, values in chunks]
        names = list(source.names)
        for name in pieces[0]:
            names.append(unused_name(name, source.labels + names))
        added = [np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]]
        yield pa.record_batch([*batch.columns, *added], names, metadata=batch.schema.metadata)


def _write_lines(columns: list[Any], names: list[str], dialect: tuple[str, str], file: BinaryIO) -> int:
    """Write cells with this delimiter and decimal mark. Returns how many had to be marked as text."""
    delimiter, decimal = dialect
    cells = []
    marked = 0
    for column, name in zip(columns, names, strict=True):
        try:
            text = column.cast(pa.string()).fill_null("")
        except pa.ArrowException:
            raise ValueError(
                f"column {name!r} ({column.type}) cannot be written as CSV; use Parquet"
            ) from None
        if pa.types.is_floating(column.type):
            text = pc.replace_substring(text, ".", decimal)
        elif found := pc.sum(formulas := pc.match_substring_regex(text, _FORMULA)).as_py():
            text = pc.if_else(formulas, pc.binary_join_element_wise("'", text, ""), text)
            marked += found
        # A spreadsheet may split on either separator, whichever this file uses.
        special = rf'["\r\n\t;\x{{{ord(delimiter):x}}}]|,\s*[-+=@]'
        if pc.any(needs_quotes := pc.match_substring_regex(text, special)).as_py():
            quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
            text = pc.if_else(needs_quotes, quoted, text)
        cells.append(text)
    lines = pc.binary_join_element_wise(*cells, delimiter)
    file.write(pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer())
    file.write(b"\n")
    return marked


def write_rows(source: Source, reader: Reader, labeller: Labeller, suffix: str, file: BinaryIO) -> None:
    batches = _labelled(source, reader, labeller)
    first = next(batches)
    names = first.schema.names
    if suffix == ".parquet":
        names = source.labels + names[len(source.labels) :]
        schema = first.rename_columns(names).schema.with_metadata(first.schema.metadata or {})
        words = [field.name for field in schema if not pa.types.is_floating(field.type)]
        with pyarrow.parquet.ParquetWriter(file, schema, use_dictionary=words) as writer:
            for batch in itertools.chain([first], batches):
                writer.write_batch(pa.record_batch(batch.columns, schema=schema))
        return
    own = source.layout.delimiter if source.layout and source.layout.delimiter != "\t" else ","
    dialect = "\t" if suffix == ".tsv" else own, source.decimal
    marked = _write_lines([pa.array([name]) for name in names], names, dialect, file)
    marked += sum(
        _write_lines(batch.columns, names, dialect, file) for batch in itertools.chain([first], batches)
    )
    if marked:
        print(
            f"fastgmm: note: {marked:,} cells that a spreadsheet would run as formulas now begin with an "
            "apostrophe; Parquet output keeps them as they are",
            file=sys.stderr,
        )
