"""A file of any format, as batches of Arrow rows."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastgmm.io.dialect import Layout
from fastgmm.kernels.layout import Array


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

    def with_column(self, name: str) -> "Source":
        """With an empty column of this name at its end, if it has a header and none so named."""
        if name in self.labels or not self.named:
            return self
        import pyarrow as pa  # It is optional, but a source has it.

        def batches() -> Iterator[Any]:
            for batch in self.batches():
                yield batch.append_column(name, pa.nulls(len(batch), pa.float64()))

        return replace(self, names=[*self.names, name], batches=batches, array=None)

    def without_rows(self, rows: list[int]) -> "Source":
        """Leave out rows, counted from 1 at the top or from -1 at the bottom."""
        total = sum(len(batch) for batch in self.batches())
        for row in rows:
            if not 0 < abs(row) <= total:
                raise ValueError(f"cannot drop row {row}, which is not among the file's {total} rows")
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


def numbered_names(width: int) -> list[str]:
    return [f"x{place}" for place in range(width)]
