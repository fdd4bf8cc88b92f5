"""The engine for shards in a scratch file, which the system pages in and out."""

import mmap
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from fastgmm.data.table import Result
from fastgmm.engines.engine import Engine, ShardJob
from fastgmm.passes.cpu.shards import Shard, build_shards


def _page_in(shard: Shard) -> None:
    for array in (shard.tiles, shard.irregular):
        array.reshape(-1)[:: mmap.PAGESIZE // array.itemsize].copy()


class StreamedEngine(Engine):
    def _load(self) -> None:
        self._shards = []
        self._shards = build_shards(self.observations, self.encoding, self.units, self.dtype, on_disk=True)

    def _each(self, job: ShardJob[Result]) -> Iterator[Result]:
        """Reads the next shard while this one is worked on."""
        with ThreadPoolExecutor(1) as reader:
            for place, shard in enumerate(self._shards, start=1):
                reading = reader.submit(_page_in, self._shards[place % len(self._shards)])
                yield job(self.backend, self.backend.place(shard))
                reading.result()
