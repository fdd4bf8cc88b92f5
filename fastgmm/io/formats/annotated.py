"""AnnData as a source: the columns of its `obs`, and then one matrix as a block of features."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from fastgmm.advice import Advice, Message, listed
from fastgmm.data.reading import Extraction
from fastgmm.io.source import Block, Source, batch_rows


def _matrix(data: Any, extraction: Extraction) -> tuple[str, Any, Any]:
    """Its name, itself, and the names of its columns, if they have any."""
    layers = [name for name in data.layers if name is not None]
    choices = f"its layers are {listed(layers) or 'none'}, and its obsm keys {listed(data.obsm) or 'none'}"
    if extraction.obsm in data.obsm:
        matrix = data.obsm[extraction.obsm]
        if hasattr(matrix, "columns"):
            return str(extraction.obsm), matrix.to_numpy(), matrix.columns
        return str(extraction.obsm), matrix, None
    if extraction.layer in layers:
        return str(extraction.layer), data.layers[extraction.layer], data.var_names
    if wanted := extraction.obsm or extraction.layer:
        raise ValueError(f"it has no {'obsm key' if extraction.obsm else 'layer'} {wanted!r}; {choices}")
    if ("X" not in data.file if data.isbacked else data.X is None) or not data.n_vars:
        raise ValueError(Message(f"it has no X; {choices}", Advice.MATRIX))
    return "X", data.X, data.var_names


def _as_arrow(values: Any) -> Any:
    """A column of `obs`. Whatever Arrow has no plain type for, such as intervals or a mix, becomes text."""
    if values.dtype == object:
        values = values.astype("string")
    try:
        return pa.array(values.to_numpy(object, na_value=None) if values.dtype.kind == "O" else values)
    except pa.ArrowException:
        return _as_arrow(values.astype(object))


def _as_lists(rows: Any) -> Any:
    dense = rows.toarray() if hasattr(rows, "toarray") else np.asarray(rows)
    return pa.FixedSizeListArray.from_arrays(dense.astype(np.float64).ravel(), dense.shape[1])


def open_anndata(data: Any, extraction: Extraction) -> Source:
    """A sparse matrix is made dense a batch at a time."""
    name, matrix, members = _matrix(data, extraction)
    if len(matrix.shape) != 2 or matrix.dtype.kind not in "biuf":
        raise ValueError(
            f"its {name} must hold rows of real numbers, not shape {matrix.shape} of {matrix.dtype}"
        )
    if getattr(matrix, "format", "csr") != "csr":  # Only that gives rows quickly.
        matrix = (matrix.to_memory() if hasattr(matrix, "to_memory") else matrix).tocsr()
    columns = [_as_arrow(values) for values in (data.obs_names, *(data.obs[name] for name in data.obs))]
    names = [data.obs_names.name or "obs_name", *map(str, data.obs.columns), name]
    place = len(columns)
    step = batch_rows(matrix.shape[1])

    def narrowed(places: list[int]) -> Iterator[Any]:
        for start in range(0, data.n_obs, step):
            rows = slice(start, min(start + step, data.n_obs))
            cells = [_as_lists(matrix[rows]) if each == place else columns[each][rows] for each in places]
            yield pa.record_batch(cells, [names[each] for each in places])

    return Source(
        names=names,
        named=True,
        batches=lambda: narrowed(list(range(len(names)))),
        n_rows=data.n_obs,
        narrowed=narrowed,
        blocks={place: Block(matrix.shape[1], None if members is None else list(map(str, members)))},
        not_features=dict.fromkeys(range(place), "in obs"),
        not_copied=frozenset([place]),
        extraction=extraction,
    )
