"""A back end that keeps its shards out of reach, as one on a device would."""

import pickle
from collections import Counter
from dataclasses import dataclass
from typing import ClassVar

from fastgmm.passes.backend import Backend
from fastgmm.passes.cpu.backend import CpuBackend


@dataclass(frozen=True)
class Sealed:
    """It has no arrays, so any code but the back end's that looks inside a shard fails."""

    content: bytes


class RemoteBackend(Backend):
    """It gives the CPU's results, from shards that only it can open."""

    placed: ClassVar = Counter()  # How often a shard of so many rows was placed.

    @property
    def _cpu(self):
        return CpuBackend(self.threads)

    @property
    def costs(self):
        return self._cpu.costs

    def holds(self, observations, encoding, dtype):
        return True

    def pack(self, *arguments, **options):
        return [{"packed": shard} for shard in self._cpu.pack(*arguments, **options)]

    def place(self, packed):
        shard = packed["packed"]
        self.placed[shard.n_rows + len(shard.irregular)] += 1
        return Sealed(pickle.dumps(shard))

    def digest(self, shard):
        return self._cpu.digest(pickle.loads(shard.content))

    def sums(self, shard, *arguments):
        return self._cpu.sums(pickle.loads(shard.content), *arguments)

    def regular_sums(self, shard, *arguments):
        return self._cpu.regular_sums(pickle.loads(shard.content), *arguments)

    def tally(self, shard, *arguments):
        return self._cpu.tally(pickle.loads(shard.content), *arguments)

    def missing_information(self, shard, *arguments):
        return self._cpu.missing_information(pickle.loads(shard.content), *arguments)

    def irregular_information(self, shard, *arguments):
        return self._cpu.irregular_information(pickle.loads(shard.content), *arguments)

    def least_likely(self, shard, *arguments):
        return self._cpu.least_likely(pickle.loads(shard.content), *arguments)

    def scorer(self, *arguments):
        return self._cpu.scorer(*arguments)
