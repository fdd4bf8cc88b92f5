"""Adds to a file the numbers that stand for its columns of categories and dates."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from fastgmm.data.codings import Coding, Codings, learn_coding
from fastgmm.data.columnar import to_numpy
from fastgmm.io.columns import columns_to_code
from fastgmm.io.source import Source


def learn_file_codings(source: Source, wanted: Sequence[str] | None) -> dict[str, Coding]:
    """Those of the columns that are named, and hold no plain numbers."""
    codings = {}
    for place in columns_to_code(source, wanted) if wanted else ():
        name = source.labels[place]
        coding = learn_coding(
            np.concatenate([to_numpy(batch[place]) for batch in source.columns([place])]), name
        )
        if isinstance(coding, str):
            raise ValueError(f"column {name!r} cannot be a feature: {coding}")
        codings[name] = coding
    return codings


def with_codings(source: Source, codings: Codings) -> Source:
    """With their numbers as further columns, which are not copied to the labelled rows."""
    if not codings:
        return source
    places = {name: source.find(name)[0].place for name in codings}
    added = [member for name, coding in codings.items() for member in coding.names(name)]

    def batches() -> Iterator[Any]:
        for batch in source.batches():
            lines = [
                line
                for name, coding in codings.items()
                for line in coding.numbers(to_numpy(batch.column(places[name])), name)
            ]
            yield pa.RecordBatch.from_arrays(
                [*batch.columns, *map(pa.array, lines)], [*batch.schema.names, *added]
            )

    new_places = frozenset(range(len(source.names), len(source.names) + len(added)))
    return replace(
        source,
        names=[*source.names, *added],
        batches=batches,
        array=None,
        narrowed=None,
        extraction=replace(source.extraction, codings=dict(codings)),
        numeric=source.numeric | new_places,
        not_copied=source.not_copied | new_places,
        linear=source.linear | new_places,
        cofactor=(*source.cofactor, *[1.0] * len(added))
        if isinstance(source.cofactor, tuple)
        else source.cofactor,
    )
