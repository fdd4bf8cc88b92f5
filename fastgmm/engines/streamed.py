"""The engine for shards in a scratch file, which the system pages in and out."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from fastgmm.data.table import Result
from fastgmm.engines.engine import Engine, ShardJob


class StreamedEngine(Engine):
    def load(self, dtype: str) -> None:
        self._shards = []  # Frees the old ones first.
        self._shards = self._backend.pack(
            self._observations, self._encoding, self._units, dtype, on_disk=True
        )

    def run(self, job: ShardJob[Result]) -> Iterator[Result]:
        """Reads the next shard while this one is worked on."""
        with ThreadPoolExecutor(1) as reader:
            for place, packed in enumerate(self._shards, start=1):
                reading = reader.submit(self._backend.page_in, self._shards[place % len(self._shards)])
                yield job(self._backend, self._backend.place(packed))
                reading.result()
