"""Keeps compiled kernels on disk, in files that are named after all that they were compiled from.

Numba's own index misses edits to callees in other files, and processes that fill it at the same time can
give two signatures one file. Replacing it takes private attributes, so any failure here means "not cached".
"""

import contextlib
import functools
import hashlib
import inspect
from pathlib import Path
from typing import Any

import numba
from numba.core import caching


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


@functools.cache
def _build_digest() -> str:
    """Kernels import only from `core` and from folders named `kernels`, as a test checks."""
    package = Path(__file__).parents[1]
    sources = sorted([*package.glob("core/*.py"), *package.glob("**/kernels/**/*.py")])
    return _digest(numba.__version__.encode() + b"".join(path.read_bytes() for path in sources))


class _FilePerSignature(caching.IndexDataCacheFile):
    def __init__(self, folder: str, function: str) -> None:
        super().__init__(folder, function, None)
        self._function = function

    def _name(self, key: Any) -> str:
        # A radial function comes as an argument's class, and its source lies outside this package.
        signature = key[0]
        classes = [kind.instance_class for kind in signature if hasattr(kind, "instance_class")]
        description = repr(key) + "".join(map(inspect.getsource, classes))
        return f"{self._function}.{_build_digest()}.{_digest(description.encode())}.nbc"

    def load(self, key: Any) -> Any:
        return self._load_data(self._name(key))

    def save(self, key: Any, data: Any) -> None:
        self._save_data(self._name(key), data)
        for path in Path(self._cache_path).glob(f"{self._function}.*.nbc"):
            if _build_digest() not in path.name:
                path.unlink()


class _OptionalCache(caching.FunctionCache):
    """A missing or damaged file, a full disk or a changed Numba costs a compilation, and stops nothing."""

    def load_overload(self, *arguments: Any) -> Any:
        with contextlib.suppress(Exception):
            return super().load_overload(*arguments)

    def save_overload(self, *arguments: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(*arguments)


def attach_cache(dispatcher: Any, function: Any) -> None:
    cache = _OptionalCache(function)
    if not hasattr(cache, "_cache_file"):
        return  # Numba would go on with its own index, which can serve stale code.
    cache._cache_file = _FilePerSignature(cache.cache_path, cache._impl.filename_base)
    dispatcher._cache = cache
