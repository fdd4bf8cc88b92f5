"""An array as a source."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from fastgmm.core.arrays import Array
from fastgmm.io.source import Source, batch_rows, numbered_names


def open_array(array: Array, names: list[str] | None) -> Source:
    if array.ndim not in (1, 2) or array.dtype.kind not in "biuf":
        raise ValueError(
            f"the array must hold rows of real numbers, not shape {array.shape} of {array.dtype}"
        )
    array = array[:, None] if array.ndim == 1 else array
    keys = numbered_names(array.shape[1])
    step = batch_rows(array.shape[1])

    def batches() -> Iterator[Any]:
        for start in range(0, len(array), step):
            columns = np.array(array[start : start + step].T, array.dtype.newbyteorder("="), order="C")
            yield pa.record_batch(list(columns), keys)

    numeric = frozenset(range(len(keys)))
    return Source(names or keys, names is not None, batches, array=array, n_rows=len(array), numeric=numeric)
