"""How kernels are compiled and cached."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching

Function = Callable[..., Any]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


@functools.cache
def _build_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return _digest(numba.__version__.encode() + b"".join(path.read_bytes() for path in sources))


class _FilePerSignature(caching.IndexDataCacheFile):
    """Names each cache file after its signature and the text of every kernel.

    Numba's own index misses edits to callees in other files, and processes that fill it at
    the same time can give two signatures one file.
    """

    def __init__(self, folder: str, function: str) -> None:
        super().__init__(folder, function, None)
        self._function = function

    def _name(self, key: Any) -> str:
        return f"{self._function}.{_build_digest()}.{_digest(repr(key).encode())}.nbc"

    def load(self, key: Any) -> Any:
        with contextlib.suppress(OSError):
            return self._load_data(self._name(key))

    def save(self, key: Any, data: Any) -> None:
        # A full disk costs the next process a compilation; it must not stop this one.
        with contextlib.suppress(OSError):
            self._save_data(self._name(key), data)
            for path in Path(self._cache_path).glob(f"{self._function}.*.nbc"):
                if _build_digest() not in path.name:
                    path.unlink()


def _cached(function: Function, **options: Any) -> Any:
    dispatcher: Any = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    # Numba raises where no folder is writable; each process then compiles for itself.
    with contextlib.suppress(RuntimeError):
        cache = caching.FunctionCache(function)
        cache._cache_file = _FilePerSignature(cache.cache_path, cache._impl.filename_base)
        dispatcher._cache = cache
    return dispatcher


def kernel(function: Function) -> Any:
    """A serial entry point, callable from Python."""
    return _cached(function)


def parallel_kernel(function: Function) -> Any:
    """A `prange` driver. Call it only inside `threads.team`."""
    return _cached(function, parallel=True)


def helper(function: Function) -> Any:
    """A function that only kernels call.

    It cannot allocate: reference counting is off, since threads would contend for the counts.
    """
    options: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return numba.njit(error_model="numpy", **options)(function)


def inlined(function: Function) -> Any:
    """A helper small and hot enough that a call would cost more than its work."""
    dispatcher = helper(function)
    dispatcher.targetoptions["forceinline"] = True
    return dispatcher
