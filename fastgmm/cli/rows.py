"""Writes a file's rows again, with each one's cluster and its probability."""

import itertools
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from fastgmm.io.features import FileTable, Reader
from fastgmm.io.source import Source, unused_name
from fastgmm.kernels.layout import Array
from fastgmm.posterior.merging import Merged, combine
from fastgmm.posterior.posterior import Posterior

# What a spreadsheet would run, or work out. Signed numbers, and labels such as "-ve", are left alone.
_FORMULA = r"^\s*(=|[-+@].*([(|!=&*^]|[^eE][-+]\d))"


def _labelled(source: Source, reader: Reader, posterior: Posterior, merged: Merged | None) -> Iterator[Any]:
    scorer = posterior.predictor.membership_scorer()
    components = posterior.aligned.weights.shape[2]
    added = ["cluster", "probability", *(["component"] if merged else [])]
    names = source.names + [unused_name(name, source.labels) for name in added]

    def label(values: Array) -> Array:
        shares = scorer.score(values, memberships=True).memberships
        clusters = combine(merged.groups, shares) if merged else shares
        columns = [
            clusters.argmax(axis=0),
            clusters.max(axis=0),
            *([shares.argmax(axis=0)] if merged else []),
        ]
        return np.column_stack(columns)

    for _, batch, part in FileTable(source, reader).batches():
        cluster, probability, *component = posterior.predictor.table(part).per_row(label, components).T
        columns = [cluster.astype(np.int32), probability.round(6), *(c.astype(np.int32) for c in component)]
        yield pa.record_batch([*batch.columns, *columns], names, metadata=batch.schema.metadata)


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


def write_rows(
    source: Source, reader: Reader, posterior: Posterior, merged: Merged | None, suffix: str, file: BinaryIO
) -> None:
    batches = _labelled(source, reader, posterior, merged)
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
