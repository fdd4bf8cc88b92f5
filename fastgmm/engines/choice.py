"""Picks the engine that suits where the rows are."""

from fastgmm.data.dask_table import DaskTable
from fastgmm.data.encoding import Encoding
from fastgmm.data.observations import Observations
from fastgmm.engines.dask import DaskEngine, current_client
from fastgmm.engines.engine import Engine
from fastgmm.engines.streamed import StreamedEngine
from fastgmm.passes.backend import Backend


def engine_type(observations: Observations, encoding: Encoding, backend: Backend, dtype: str) -> type[Engine]:
    if isinstance(observations.table, DaskTable) and current_client() is not None:
        return DaskEngine
    return Engine if backend.holds(observations, encoding, dtype) else StreamedEngine
