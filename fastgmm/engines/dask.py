"""The engine for shards on the workers of a Dask cluster.

A shard is the result of a task, so Dask rebuilds it if its worker dies.
"""

import dataclasses
import functools
import sys
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.data.encoding import Encoding
from fastgmm.data.observations import Observations
from fastgmm.data.table import ArrayTable, Result
from fastgmm.data.units import Units
from fastgmm.engines.engine import Engine, ShardJob
from fastgmm.errors import import_extra
from fastgmm.passes.backend import SHARD_ROWS, Backend, Shard


def current_client() -> Any:
    """The user's Dask client, or None."""
    try:
        return sys.modules["distributed"].get_client()
    except (KeyError, ValueError):
        return None


def _build(
    make_part: Callable[[Array], ArrayTable],
    row_counts: Array | None,
    detail: Callable[[ArrayTable], ArrayTable],
    encoding: Encoding,
    units: Units,
    dtype: str,
    backend: Backend,
    place: int,
    rows: Array,
) -> Shard:
    (packed,) = backend.pack(Observations(detail(make_part(rows)), row_counts), encoding, units, dtype, place)
    return backend.place(packed)


class DaskEngine(Engine):
    def load(self, dtype: str) -> None:
        self._client = current_client()
        observations = self._observations
        table: Any = observations.table
        shard_starts = observations.places(np.arange(SHARD_ROWS, observations.n_kept, SHARD_ROWS))
        edges = [0, *shard_starts, table.n_rows]
        partitions = (
            table.array.rechunk({0: tuple(np.diff(edges).tolist())}, method="tasks").to_delayed().ravel()
        )
        name = uuid.uuid4().hex
        tasks = []
        for place, partition in enumerate(partitions):
            make_part = table.part_maker(edges[place], edges[place + 1])
            row_counts = observations.row_counts_between(edges[place], edges[place + 1])
            detail = table.detailer(slice(edges[place], edges[place + 1]))
            build = functools.partial(
                _build,
                make_part,
                row_counts,
                detail,
                self._encoding,
                self._units,
                dtype,
                self._backend,
                place,
            )
            task = import_extra("dask", "dask").delayed(build, name=f"build-{name}-{place}")
            tasks.append(task(partition, dask_key_name=(f"shard-{name}", place)))
        self._futures = self._client.compute(tasks)

    def run(self, job: ShardJob[Result]) -> Iterator[Result]:
        # A worker runs as many tasks as it has threads, so each task takes one.
        work = functools.partial(job, dataclasses.replace(self._backend, threads=1))
        futures = self._client.map(work, self._futures, key="fastgmm-pass", pure=False)
        return iter(self._client.gather(futures))
