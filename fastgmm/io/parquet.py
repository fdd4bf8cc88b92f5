"""A Parquet file, or a folder of them as Spark and Dask write, as a source."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet

from fastgmm.advice import listed
from fastgmm.io.cells import is_list, is_number, list_lengths
from fastgmm.io.source import BATCH_CELLS, Block, Source

_LEAST_BATCH_ROWS = 1024


class _Part(NamedTuple):
    content: Any  # A path or a buffer.
    constants: dict[str, Any]  # The columns that its folders' names give, as in year=2020.


def parquet_batches(
    content: Any, size: int, columns: Sequence[str] | None = None, groups: Any = None
) -> Iterator[Any]:
    """Record batches, in memory that does not grow with the file or with its row groups."""
    with pyarrow.parquet.ParquetFile(content, pre_buffer=False, buffer_size=1 << 20) as file:
        yield from file.iter_batches(size, groups, columns)


def _batches(parts: list[_Part], schema: Any, rows: int, places: list[int] | None = None) -> Iterator[Any]:
    wanted = schema if places is None else pa.schema(map(schema.field, places))
    if len(set(schema.names)) < len(schema):  # Only places tell such columns apart.
        for batch in parquet_batches(parts[0].content, rows):
            yield batch if places is None else batch.select(places)
        return
    for content, constants in parts:
        for batch in parquet_batches(content, rows, [name for name in wanted.names if name not in constants]):
            columns = [
                pa.repeat(constants[name], len(batch)) if name in constants else batch[name]
                for name in wanted.names
            ]
            yield pa.record_batch(list(map(pa.Array.cast, columns, wanted.types)), schema=wanted)


def _lengths_of_first_lists(batches: Iterator[Any]) -> Counter[int]:
    for batch in batches:
        lengths = list_lengths(batch.column(0))
        if lengths.any():
            return Counter(lengths[lengths > 0].tolist())
    return Counter()


def _source(parts: list[_Part], schema: Any, n_rows: int) -> Source:
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    not_features = {place: "row index" for place, name in enumerate(schema.names) if name in index}
    blocks = {}
    for place, kind in enumerate(schema.types):
        if is_list(kind) and is_number(kind.value_type):
            lengths = _lengths_of_first_lists(_batches(parts, schema, _LEAST_BATCH_ROWS, [place]))
            # Whole numbers in lists of several lengths are tags or tokens.
            if len(lengths) == 1 or (lengths and not pa.types.is_integer(kind.value_type)):
                blocks[place] = Block(width=lengths.most_common(1)[0][0])
    width = len(schema) + sum(block.width for block in blocks.values())
    rows = max(_LEAST_BATCH_ROWS, BATCH_CELLS // max(width, 1))
    return Source(
        names=schema.names,
        named=True,
        batches=lambda: _batches(parts, schema, rows),
        n_rows=n_rows,
        narrowed=lambda places: _batches(parts, schema, rows, places),
        numeric=frozenset(place for place, kind in enumerate(schema.types) if is_number(kind)),
        blocks=blocks,
        not_features=not_features,
    )


def open_parquet(content: Any) -> Source:
    """From a path or a buffer."""
    with pyarrow.parquet.ParquetFile(content) as file:
        return _source([_Part(content, {})], file.schema_arrow, file.metadata.num_rows)


def _in_natural_order(fragment: Any) -> list[Any]:
    """So that part.10 follows part.9."""
    return [
        int(piece) if place % 2 else piece for place, piece in enumerate(re.split(r"(\d+)", fragment.path))
    ]


def open_parquet_folder(folder: Path) -> Source:
    """Files whose names begin with a dot or an underscore are not parts."""
    dataset = pyarrow.dataset.dataset(folder, format="parquet", partitioning="hive")
    fragments = sorted(dataset.get_fragments(), key=_in_natural_order)
    if not fragments:
        raise ValueError("the folder holds no Parquet file")
    first = fragments[0]
    for fragment in fragments:
        if unshared := set(fragment.physical_schema.names) ^ set(first.physical_schema.names):
            raise ValueError(f"only one of {first.path} and {fragment.path} has {listed(sorted(unshared))}")
    own = pa.unify_schemas([each.physical_schema for each in fragments], promote_options="permissive")
    from_folders = [field for field in dataset.schema if field.name not in own.names]
    parts = []
    for fragment in fragments:
        keys = pyarrow.dataset.get_partition_keys(fragment.partition_expression)
        parts.append(_Part(fragment.path, {field.name: keys.get(field.name) for field in from_folders}))
    n_rows = sum(fragment.metadata.num_rows for fragment in fragments)
    return _source(parts, pa.schema([*own, *from_folders], own.metadata), n_rows)
