"""A Parquet file, or a folder of them as Spark and Dask write, as a source."""

import re
import urllib.parse
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet

from fastgmm.advice import listed, several
from fastgmm.errors import blaming
from fastgmm.io.cells import WHOLE, is_list, is_number, list_lengths
from fastgmm.io.source import Block, Source, batch_rows

_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
_LISTS_LOOKED_AT = 1024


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
            lengths = _lengths_of_first_lists(_batches(parts, schema, _LISTS_LOOKED_AT, [place]))
            # Whole numbers in lists of several lengths are tags or tokens.
            if len(lengths) == 1 or (lengths and not pa.types.is_integer(kind.value_type)):
                blocks[place] = Block(width=lengths.most_common(1)[0][0])
    rows = batch_rows(len(schema) + sum(block.width for block in blocks.values()))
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


def _in_natural_order(path: Path) -> list[Any]:
    """So that part.10 follows part.9."""
    return [int(piece) if place % 2 else piece for place, piece in enumerate(re.split(r"(\d+)", str(path)))]


def _keys_in_path(path: Path) -> dict[str, str | None]:
    pairs = (map(urllib.parse.unquote, folder.split("=", 1)) for folder in path.parent.parts if "=" in folder)
    return {name: None if value == _NULL_KEY else value for name, value in pairs}


def _as_column(keys: list[str | None]) -> Any:
    """Arrow's own guess at a type would make one key of 01 and 001."""
    column = pa.array(keys, pa.string())
    return column.cast(pa.int64()) if all(key is None or WHOLE.fullmatch(key) for key in keys) else column


def open_parquet_folder(folder: Path) -> Source:
    """Files and folders whose names begin with a dot or an underscore are not parts."""
    names = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    names = [name for name in names if not any(part.startswith((".", "_")) for part in name.parts)]
    if not names:
        raise ValueError("the folder holds no Parquet file")
    names.sort(key=_in_natural_order)
    schemas = []
    n_rows = 0
    for name in names:
        with blaming(name), pyarrow.parquet.ParquetFile(folder / name) as file:
            schemas.append(file.schema_arrow)
            n_rows += file.metadata.num_rows
        if unshared := set(schemas[-1].names) ^ set(schemas[0].names):
            raise ValueError(f"only one of {names[0]} and {name} has {listed(sorted(unshared))}")
    schema = pa.unify_schemas(schemas, promote_options="permissive")

    keys = list(map(_keys_in_path, names))
    key_names = dict.fromkeys(name for own in keys for name in own)
    # Polars keeps such columns in the files as well.
    added = {
        name: _as_column([own.get(name) for own in keys]) for name in key_names if name not in schema.names
    }
    for key, column in added.items():
        schema = schema.append(pa.field(key, column.type))
    parts = [
        _Part(folder / name, {key: added[key][part] for key in added}) for part, name in enumerate(names)
    ]
    source = _source(parts, schema, n_rows)
    partitions = dict.fromkeys(map(schema.names.index, key_names), "names the folders")
    note = f"read {several(len(parts), 'file')} as the parts of one table"
    return replace(source, not_features={**source.not_features, **partitions}, notes=(note,))
