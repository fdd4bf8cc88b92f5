"""Picks the engine that suits where the rows are."""

from fastgmm.data import scratch
from fastgmm.data.dask_table import DaskTable
from fastgmm.data.encoding import Encoding
from fastgmm.data.observations import Observations
from fastgmm.engines.cluster import ClusterEngine, current_client
from fastgmm.engines.engine import Engine
from fastgmm.engines.streamed import StreamedEngine
from fastgmm.memory import free_memory
from fastgmm.passes.cpu.shards import shard_bytes


def engine_type(observations: Observations, encoding: Encoding, precision: str) -> type[Engine]:
    table = observations.table
    if isinstance(table, DaskTable) and current_client() is not None:
        return ClusterEngine
    size = shard_bytes(observations, encoding, "float64" if precision == "float64" else "float32")
    if size <= scratch.IN_MEMORY_BYTES:
        return Engine
    room_for_a_copy = table.in_memory and 2 * size <= free_memory()
    return Engine if room_for_a_copy else StreamedEngine
