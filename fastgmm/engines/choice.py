"""Picks the engine that suits where the rows are."""

import psutil

from fastgmm.data import scratch
from fastgmm.data.dask_table import DaskTable
from fastgmm.data.encoding import Encoding
from fastgmm.data.observations import Observations
from fastgmm.data.units import Units
from fastgmm.engines.cluster import ClusterEngine, current_client
from fastgmm.engines.engine import Engine
from fastgmm.engines.shards import shard_bytes
from fastgmm.engines.streamed import StreamedEngine


def open_engine(
    observations: Observations, encoding: Encoding, units: Units, precision: str, threads: int | None
) -> Engine:
    table = observations.table
    kind = Engine
    size = shard_bytes(observations, encoding, "float64" if precision == "float64" else "float32")
    if isinstance(table, DaskTable) and current_client() is not None:
        kind = ClusterEngine
    elif size > scratch.IN_MEMORY_BYTES and (
        not table.in_memory or 2 * size > psutil.virtual_memory().available
    ):
        kind = StreamedEngine
    return kind(observations, units, precision, threads, encoding)
