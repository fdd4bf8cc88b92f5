"""Puts a file's features on a Dask cluster."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet

from fastgmm.core.arrays import Array
from fastgmm.data.dask_table import DaskTable
from fastgmm.data.table import ArrayTable, Table
from fastgmm.errors import import_extra
from fastgmm.io.features import Reader
from fastgmm.io.formats.arrays import open_array
from fastgmm.io.formats.kinds import Format, format_of
from fastgmm.io.formats.parquet import parquet_batches
from fastgmm.passes.backend import SHARD_ROWS

_BATCH_ROWS = 1 << 15


def connect(address: str) -> Any:
    try:
        return import_extra("distributed", "dask").Client(address, timeout=10)
    except OSError as error:
        raise ValueError(f"no Dask scheduler answers at {address}: {error}") from None


def _read_part(path: Path, reader: Reader, start: int, stop: int, group: int | None) -> Array:
    if group is None:
        batches = open_array(np.lib.format.open_memmap(path, "r")[start:stop], None).batches()
    else:
        batches = parquet_batches(path, _BATCH_ROWS, groups=[group])
    parts = []
    for batch in filter(len, batches):
        parts.append(reader.values(batch.columns, start))
        start += len(batch)
    return np.concatenate(parts)


def on_cluster(table: Table, path: Path | None, reader: Reader) -> DaskTable:
    """Workers read .npy and Parquet files themselves. Other rows are sent to them."""
    dask = import_extra("dask", "dask")
    arrays = import_extra("dask.array", "dask")
    kind = format_of(path) if path else None
    if path is None or kind not in (Format.NPY, Format.PARQUET):
        held = table.source if isinstance(table, ArrayTable) else None
        values = held if isinstance(held, np.ndarray) else table.per_row(np.transpose)
        return DaskTable(arrays.from_array(values, (SHARD_ROWS, -1), name=False), table.columns, 1)
    if kind is Format.NPY:
        sizes = np.diff([*range(0, table.n_rows, SHARD_ROWS), table.n_rows]).tolist()
    else:
        metadata = pyarrow.parquet.read_metadata(path)
        sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    blocks = []
    start = 0
    for group, size in enumerate(sizes):
        read = functools.partial(
            _read_part, path.resolve(), reader, start, start + size, None if kind is Format.NPY else group
        )
        if size:
            blocks.append(arrays.from_delayed(dask.delayed(read)(), (size, table.n_features), np.float64))
        start += size
    return DaskTable(arrays.concatenate(blocks), table.columns, 1)
