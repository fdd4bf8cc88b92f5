"""What every engine does, and the engine whose shards all stay placed in this process."""

from collections.abc import Callable, Iterator

from fastgmm.data.encoding import Encoding
from fastgmm.data.observations import Observations
from fastgmm.data.table import Result
from fastgmm.data.units import Units
from fastgmm.passes.backend import Backend, Shard

# What is to be done with each shard. It travels to Dask workers, so it must pickle.
ShardJob = Callable[[Backend, Shard], Result]


class Engine:
    """Other engines replace both methods."""

    def __init__(
        self, observations: Observations, encoding: Encoding, units: Units, backend: Backend
    ) -> None:
        self._observations = observations
        self._encoding = encoding
        self._units = units
        self._backend = backend
        self._shards: list[Shard] = []

    def load(self, dtype: str) -> None:
        """Make the shards in this precision, in place of any earlier ones."""
        self._shards = []  # Frees the old ones first.
        packed = self._backend.pack(self._observations, self._encoding, self._units, dtype)
        self._shards = list(map(self._backend.place, packed))

    def run(self, job: ShardJob[Result]) -> Iterator[Result]:
        """The job's result for each shard, in order."""
        for shard in self._shards:
            yield job(self._backend, shard)
