"""A Dask array or frame as a table whose rows stay where they are."""

import functools
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.data.table import ArrayTable, Result, Table, WithDetails, frame_columns
from fastgmm.errors import import_extra


def _frame_values(frame: Any) -> Array:
    return frame.to_numpy(np.float64, na_value=np.nan)


def _frame_as_array(frame: Any, wanted: Sequence[str] | None) -> tuple[Any, list[str] | None]:
    labels, names = frame_columns(frame, wanted)
    for label in labels:
        if frame.dtypes[label].kind not in "biuf":
            raise TypeError(
                f"column {label!r} has type {frame.dtypes[label]}; only real numbers can be clustered"
            )
    # Dask's optimiser joins the partitions of a file when few columns are read, and predictions must have the
    # frame's own. Simplifying alone still leaves the other columns unread.
    dask = import_extra("dask", "dask")
    arrays = import_extra("dask.array", "dask")
    blocks = [
        arrays.from_delayed(dask.delayed(_frame_values)(partition), (np.nan, len(labels)), np.float64)
        for partition in frame[labels].simplify().to_delayed(optimize_graph=False)
    ]
    return arrays.concatenate(blocks), names


def _on_block(job: Any, make_part: Callable[[Array], ArrayTable], block: Array) -> Any:
    return job(make_part(block))


def _per_row(
    function: WithDetails, cells_per_row: int, detail: Callable[[ArrayTable], ArrayTable], part: ArrayTable
) -> Any:
    return detail(part).per_row_with_details(function, cells_per_row)


class DaskTable(Table):
    def __init__(self, array: Any, columns: Sequence[str] | None = None, first_row: int = 0) -> None:
        super().__init__(len(array), array.shape[1], columns)
        self.array = array
        self.first_row = first_row
        ends = np.cumsum(array.chunks[0]).tolist()
        blocks = zip(array.to_delayed().ravel(), array.chunks[0], ends, strict=True)
        self._blocks = [(end - size, end, block) for block, size, end in blocks if size]

    @classmethod
    def of(cls, X: Any, wanted: Sequence[str] | None) -> "DaskTable":
        names = None
        if hasattr(X, "to_frame"):  # A Series, which has `columns` too.
            X, _ = _frame_as_array(X.to_frame(), None)
        elif hasattr(X, "columns"):
            X, names = _frame_as_array(X, wanted)
        if X.ndim not in (1, 2) or X.dtype.kind not in "biuf":
            raise TypeError(f"X must be rows by features of real numbers, not shape {X.shape} of {X.dtype}")
        if np.isnan(X.shape).any():
            X = X.copy().compute_chunk_sizes()
        return cls((X[:, None] if X.ndim == 1 else X).rechunk({1: -1}), names)

    def _task(self, job: Callable[[ArrayTable], Any], start: int, stop: int, block: Any) -> Any:
        call = functools.partial(_on_block, job, self.part_maker(start, stop))
        return import_extra("dask", "dask").delayed(call, name=f"fastgmm-{uuid.uuid4().hex}")(block)

    def parts(self) -> Iterator[tuple[int, ArrayTable]]:
        for start, _, block in self._blocks:
            yield start, self.part_maker(start)(block.compute())

    def map_parts(self, job_for: Callable[[int, int], Callable[[ArrayTable], Result]]) -> list[Result]:
        tasks = [self._task(job_for(start, end), start, end, block) for start, end, block in self._blocks]
        return list(import_extra("dask", "dask").compute(*tasks))

    def per_row_with_details(self, function: WithDetails, cells_per_row: int = 0) -> Any:
        """A lazy Dask array, with the partitions of the input."""
        arrays = import_extra("dask.array", "dask")
        example = function(np.zeros((self.n_features, 1)), self.details_of(slice(1)))
        pieces = []
        for start, end, block in self._blocks:
            work = functools.partial(_per_row, function, cells_per_row, self.detailer(slice(start, end)))
            shape = (end - start, *example.shape[1:])
            pieces.append(arrays.from_delayed(self._task(work, start, end, block), shape, example.dtype))
        # Empty partitions come back, so that the result can be assigned to the user's frame.
        return arrays.concatenate(pieces).rechunk({0: self.array.chunks[0]})
