"""Decides how many threads work, and when the `prange` driver is safe to enter."""

import contextlib
import functools
import math
import multiprocessing
import os
import threading
from collections.abc import Iterator
from pathlib import Path

import numba

# The workqueue layer aborts the process if two Python threads enter it at once.
_pool = threading.Lock()
# How long an idle thread spins before it sleeps, in GNU's OpenMP and in LLVM's or Intel's. Their defaults
# burn a core through all the Python between two passes. GNU's count here takes about a tenth of a
# millisecond.
_SHORT_WAITS = {"GOMP_SPINCOUNT": "5000", "KMP_BLOCKTIME": "0"}
# Where versions 2 and 1 of control groups give a container's CPU time, and the period in which it has that.
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])
_CONTROL_GROUPS = Path("/sys/fs/cgroup")


def _disown_pool() -> None:
    """GNU OpenMP kills a forked child that uses its parent's pool, so the child never does."""
    with contextlib.suppress(ValueError):  # The parent started no pool.
        numba.threading_layer()
        _pool.acquire(blocking=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_pool)


@contextlib.contextmanager
def leaving_start_method_open() -> Iterator[None]:
    """Numba and tqdm each make a lock between processes, after which `set_start_method` would raise."""
    was_open = multiprocessing.get_start_method(allow_none=True) is None
    try:
        yield
    finally:
        if was_open:
            multiprocessing.set_start_method(None, force=True)


@functools.cache
def _start_pool() -> None:
    """OpenMP reads its settings as it loads, so they need be in the environment only until then."""
    ours = {} if "OMP_WAIT_POLICY" in os.environ else _SHORT_WAITS
    ours = {name: value for name, value in ours.items() if name not in os.environ}
    os.environ.update(ours)
    try:
        with leaving_start_method_open():
            numba.get_num_threads()
    finally:
        for name in ours:
            del os.environ[name]


@functools.cache
def cpu_quota() -> float:
    """How many cores' time a container allows, rounded up; infinite if there is no limit."""
    for names in _QUOTA_FILES:
        with contextlib.suppress(OSError, ValueError):  # No limit is written as "max", or as -1.
            quota, period = map(int, " ".join((_CONTROL_GROUPS / name).read_text() for name in names).split())
            if quota > 0:
                return math.ceil(quota / period)
    return math.inf


def usable_cores() -> int:
    return int(min(numba.config.NUMBA_NUM_THREADS, cpu_quota()))  # type: ignore[attr-defined]


@contextlib.contextmanager
def team(threads: int | None) -> Iterator[int]:
    """Yield how many threads may work now; at 1, stay out of `prange`."""
    if threads == 1 or not _pool.acquire(blocking=False):
        yield 1
        return
    try:
        _start_pool()
        before = numba.get_num_threads()
        size = min(threads or int(min(before, cpu_quota())), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
        if size == before:
            yield size
            return
        numba.set_num_threads(size)
        try:
            yield size
        finally:
            numba.set_num_threads(before)
    finally:
        _pool.release()
