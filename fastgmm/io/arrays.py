"""Arrays, .npy files and FCS files as sources."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fastgmm.errors import import_extra
from fastgmm.io.source import BATCH_CELLS, Source, numbered_names
from fastgmm.kernels.layout import Array


def open_array(array: Array, names: list[str] | None) -> Source:
    if array.ndim not in (1, 2) or array.dtype.kind not in "biuf":
        raise ValueError(
            f"the array must hold rows of real numbers, not shape {array.shape} of {array.dtype}"
        )
    array = array[:, None] if array.ndim == 1 else array
    keys = numbered_names(array.shape[1])
    step = max(1024, BATCH_CELLS // max(1, array.shape[1]))

    def batches() -> Iterator[Any]:
        for start in range(0, len(array), step):
            columns = np.array(array[start : start + step].T, array.dtype.newbyteorder("="), order="C")
            yield pa.record_batch(list(columns), keys)

    numeric = frozenset(range(len(keys)))
    return Source(names or keys, names is not None, batches, array=array, n_rows=len(array), numeric=numeric)


def open_fcs(path: Path) -> Source:
    flow = import_extra("flowio", "cli").FlowData(str(path))
    # A channel's stain, where it has one, is the name that people know.
    names = [
        stain.strip() or channel for channel, stain in zip(flow.pnn_labels, flow.pns_labels, strict=True)
    ]
    return open_array(flow.as_array(), names)
