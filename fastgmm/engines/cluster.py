"""The engine for shards on the workers of a Dask cluster.

A shard is the result of a task, so Dask rebuilds it if its worker dies.
"""

import functools
import sys
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastgmm.data.encoding import Encoding
from fastgmm.data.observations import Observations
from fastgmm.data.table import ArrayTable, Result
from fastgmm.data.units import Units
from fastgmm.engines.engine import Engine, ShardJob
from fastgmm.engines.shards import SHARD_ROWS, Shard, build_shards
from fastgmm.errors import import_extra
from fastgmm.kernels.layout import Array


def current_client() -> Any:
    """The user's Dask client, or None."""
    try:
        return sys.modules["distributed"].get_client()
    except (KeyError, ValueError):
        return None


def _build(
    make_part: Callable[[Array], ArrayTable],
    counts: Array | None,
    encoding: Encoding,
    units: Units,
    dtype: str,
    place: int,
    rows: Array,
) -> Shard:
    return build_shards(Observations(make_part(rows), counts), encoding, units, dtype, place)[0]


def _on_one_thread(job: ShardJob[Result], shard: Shard) -> Result:
    """A worker runs as many tasks as it has threads."""
    return job(shard, 1)


class ClusterEngine(Engine):
    def _load(self) -> None:
        observations = self.observations
        self._client = current_client()
        table: Any = observations.table
        edges = [
            0,
            *observations.places(np.arange(SHARD_ROWS, observations.n_kept, SHARD_ROWS)),
            table.n_rows,
        ]
        blocks = table.array.rechunk({0: tuple(np.diff(edges).tolist())}, method="tasks").to_delayed().ravel()
        tasks = []
        name = uuid.uuid4().hex
        for place, block in enumerate(blocks):
            counts = (
                None if observations.counts is None else observations.counts[edges[place] : edges[place + 1]]
            )
            build = functools.partial(
                _build, table.part_maker(edges[place]), counts, self.encoding, self.units, self.dtype, place
            )
            task = import_extra("dask", "dask").delayed(build, name=f"build-{name}-{place}")
            tasks.append(task(block, dask_key_name=(f"shard-{name}", place)))
        self._futures = self._client.compute(tasks)

    def _each(self, job: ShardJob[Result]) -> Iterator[Result]:
        work = functools.partial(_on_one_thread, job)
        return iter(
            self._client.gather(self._client.map(work, self._futures, key="fastgmm-pass", pure=False))
        )
