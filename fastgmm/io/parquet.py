"""A Parquet file as a table that is read a batch at a time."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastgmm.data.table import ArrayTable, Table, choose_named
from fastgmm.errors import import_extra

_BATCH_CELLS = 1 << 20


def parquet_batches(path: Path, columns: Sequence[str] | None = None, groups: Any = None) -> Iterator[Any]:
    """Record batches, in memory that does not grow with the file or with its row groups."""
    parquet = import_extra("pyarrow.parquet", "cli")
    with parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
        size = max(1024, _BATCH_CELLS // len(columns or file.schema_arrow))
        yield from file.iter_batches(size, groups, columns and list(columns))


class ParquetTable(Table):
    """Some columns of a Parquet file, to pass as X. It is read a batch at a time, so it may exceed memory.

    Parameters
    ----------
    path : path
    columns : sequence of str, optional
        By default, all but an index that pandas saved.

    Examples
    --------
    >>> import pathlib, tempfile, fastgmm, pandas
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "rows.parquet")
    ...     pandas.DataFrame({"name": ["a", "b"], "size": [1.5, 2.5]}).to_parquet(path)
    ...     fastgmm.ParquetTable(path, ["size"]).n_rows
    2
    """

    def __init__(self, path: str | os.PathLike[str], columns: Sequence[str] | None = None) -> None:
        self.path = Path(path)
        kinds = import_extra("pyarrow.types", "cli")
        try:
            with import_extra("pyarrow.parquet", "cli").ParquetFile(path) as file:
                schema = file.schema_arrow
                n_rows = file.metadata.num_rows
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        columns = columns or [name for name in schema.names if name not in index]
        tests = kinds.is_integer, kinds.is_floating, kinds.is_decimal, kinds.is_boolean, kinds.is_null
        for field in map(schema.field, choose_named(schema.names, columns)):
            if not any(test(field.type) for test in tests):
                raise TypeError(
                    f"column {field.name!r} has type {field.type}; choose the columns of numbers with "
                    "fastgmm.ParquetTable(path, columns)"
                )
        super().__init__(n_rows, len(columns), columns)
        self._names = list(columns)

    def parts(self) -> Iterator[tuple[int, ArrayTable]]:
        start = 0
        for batch in filter(len, parquet_batches(self.path, self._names)):
            values = [np.asarray(batch[name].cast("float64", safe=False)) for name in self._names]
            yield start, self.part_maker(start)(values)
            start += len(batch)
