"""Decides how many threads work, and when the `prange` driver is safe to enter."""

import contextlib
import functools
import multiprocessing
import os
import threading
from collections.abc import Iterator

import numba

# The workqueue layer aborts the process if two Python threads enter it at once.
_pool = threading.Lock()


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
    with leaving_start_method_open():
        numba.get_num_threads()


@contextlib.contextmanager
def team(threads: int | None) -> Iterator[int]:
    """Yield how many threads may work now; at 1, stay out of `prange`."""
    if threads == 1 or not _pool.acquire(blocking=False):
        yield 1
        return
    try:
        _start_pool()
        before = numba.get_num_threads()
        size = min(threads or before, numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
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
