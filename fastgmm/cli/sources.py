"""Opens a file of any supported format as batches of rows."""

import functools
import io
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from fastgmm.cli.layout import Layout, detect_layout
from fastgmm.data.parquet import parquet_batches
from fastgmm.errors import import_extra
from fastgmm.kernels.layout import Array

_HEAD_LINES = 500
_BATCH_CELLS = 1 << 20


@dataclass(frozen=True)
class Source:
    names: list[str]  # As in the file; they may be empty or repeat.
    named: bool
    batches: Callable[[], Iterator[Any]]  # Each call starts again from the first row.
    layout: Layout | None = None  # Of a text file, whose cells all stay text.
    array: Array | None = None  # The rows themselves, where they are an array already.

    @property
    def decimal(self) -> str:
        return self.layout.decimal if self.layout else "."

    @property
    def labels(self) -> list[str]:
        """A distinct name for each column."""
        labels: list[str] = []
        for place, name in enumerate(self.names):
            labels.append(unused_name(name or f"column{place + 1}", labels))
        return labels

    def without_rows(self, rows: list[int]) -> "Source":
        """Leave out rows, counted from 1 at the top or from -1 at the bottom."""
        total = sum(len(batch) for batch in self.batches())
        for row in rows:
            if not 0 < abs(row) <= total:
                raise ValueError(f"--drop-rows {row} is not among the file's {total} rows")
        dropped = [row - 1 if row > 0 else total + row for row in rows]

        def batches() -> Iterator[Any]:
            start = 0
            for batch in self.batches():
                yield batch.filter(~np.isin(np.arange(start, start + len(batch)), dropped))
                start += len(batch)

        return replace(self, batches=batches, array=None)


def unused_name(name: str, taken: list[str]) -> str:
    options = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    return next(option for option in options if option not in taken)


def _numbered(width: int) -> list[str]:
    return [f"x{place}" for place in range(width)]


@functools.cache
def _parse_options(delimiter: str) -> Any:
    """Kept for good: if one of Arrow's threads drops the handler while Python exits, the process aborts."""
    return pyarrow.csv.ParseOptions(
        delimiter=delimiter,
        newlines_in_values=True,
        invalid_row_handler=lambda row: "error" if row.text.strip(f' \t"{delimiter}') else "skip",
    )


def _refuse_swallowed_rows(column: Any, layout: Layout) -> None:
    """Two stray quotes, such as ditto marks, make one cell of all the rows between them."""
    if b"\n" not in (column.buffers()[2] or pa.py_buffer(b"")).to_pybytes():
        return
    mark = rf"\x{{{ord(layout.delimiter):x}}}"
    breaks, marks = (np.asarray(pc.count_substring(column, text)) for text in ("\n", layout.delimiter))
    numbers = np.asarray(pc.match_substring_regex(column, rf"(\n|{mark}) *[-+]?[\d.,]*\d *({mark}|\r?\n)"))
    for place in np.flatnonzero((breaks > 0) & (marks == breaks * (layout.width - 1)) & numbers)[:1]:
        raise ValueError(
            f"a stray quotation mark takes in whole rows: {column[place].as_py()!r:.60}; remove it"
        )


def _open_text(path: Path, delimiter: str | None, decimal: str | None, header: int | None) -> Source:
    with io.TextIOWrapper(pa.input_stream(path), encoding="utf-8-sig", newline="") as text:
        layout = detect_layout(list(itertools.islice(text, _HEAD_LINES)), delimiter, decimal, header)
    keys = _numbered(layout.width)

    def batches() -> Iterator[Any]:
        try:
            for batch in pyarrow.csv.open_csv(
                path,
                pyarrow.csv.ReadOptions(
                    column_names=keys, skip_rows=layout.skip, use_threads=False, block_size=1 << 23
                ),
                _parse_options(layout.delimiter),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
            ):
                # A lone cell that is quoted and empty is how pandas writes a missing one.
                filled = np.array(pc.equal(batch.column(0), "")) & (layout.width == 1)
                for column in batch.columns:
                    _refuse_swallowed_rows(column, layout)
                    if not filled.all():
                        filled |= np.asarray(pc.not_equal(pc.utf8_trim_whitespace(column), ""))
                yield batch if filled.all() else batch.filter(filled)
        except pa.ArrowInvalid as error:
            if ragged := re.search(r"columns, got (\d+): (.*)", str(error)):
                raise ValueError(
                    f"the line {ragged[2]!r:.60} has {ragged[1]} cells, "
                    f"but the others have {layout.width}; mend or remove it, or check --delimiter"
                ) from None
            raise ValueError("the file has no rows" if "Empty CSV" in str(error) else str(error)) from None

    return Source(layout.names or keys, layout.names is not None, batches, layout)


def _open_parquet(path: Path) -> Source:
    return Source(pyarrow.parquet.read_schema(path).names, True, lambda: parquet_batches(path))


def open_array(array: Array, names: list[str] | None) -> Source:
    if array.ndim not in (1, 2) or array.dtype.kind not in "biuf":
        raise ValueError(
            f"the array must hold rows of real numbers, not shape {array.shape} of {array.dtype}"
        )
    array = array[:, None] if array.ndim == 1 else array
    keys = _numbered(array.shape[1])
    step = max(1024, _BATCH_CELLS // max(1, array.shape[1]))

    def batches() -> Iterator[Any]:
        for start in range(0, len(array), step):
            columns = np.array(array[start : start + step].T, array.dtype.newbyteorder("="), order="C")
            yield pa.record_batch(list(columns), keys)

    return Source(names or keys, names is not None, batches, array=array)


def _open_fcs(path: Path) -> Source:
    flow = import_extra("flowio", "cli").FlowData(str(path))
    # A channel's stain, where it has one, is the name that people know.
    names = [
        stain.strip() or channel for channel, stain in zip(flow.pnn_labels, flow.pns_labels, strict=True)
    ]
    return open_array(flow.as_array(), names)


def open_source(
    path: Path, delimiter: str | None = None, decimal: str | None = None, header: int | None = None
) -> Source:
    if not path.is_file():
        raise ValueError("no such file" if not path.exists() else "not a regular file")
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        return _open_parquet(path)
    if suffix == ".npy":
        return open_array(np.lib.format.open_memmap(path, "r"), None)
    if suffix == ".fcs":
        return _open_fcs(path)
    try:
        return _open_text(path, delimiter, decimal, header)
    except UnicodeDecodeError:
        raise ValueError("not UTF-8 text, Parquet, .npy or FCS; save it as CSV UTF-8") from None
