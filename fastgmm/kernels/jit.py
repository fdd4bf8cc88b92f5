"""How kernels are compiled."""

import contextlib
from collections.abc import Callable
from typing import Any

import numba

Function = Callable[..., Any]


def _entry_point(function: Function, **options: Any) -> Any:
    options |= _accepted(no_cfunc_wrapper=True)
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    # The cache rests on Numba's private attributes, and needs a folder that can be written. Whatever goes
    # wrong with either, the kernel still runs: each process then compiles it for itself.
    with contextlib.suppress(Exception):
        from fastgmm.kernels.cache import attach_cache

        attach_cache(dispatcher, function)
    return dispatcher


def kernel(function: Function) -> Any:
    """A serial entry point, callable from Python."""
    return _entry_point(function)


def parallel_kernel(function: Function) -> Any:
    """A `prange` driver. Call it only inside `threads.team`."""
    return _entry_point(function, parallel=True)


def _accepted(**options: Any) -> dict[str, Any]:
    """Those of these undocumented options that this Numba knows. They only make kernels faster."""
    try:
        from numba.core.cpu import CPUTargetOptions
    except ImportError:
        return {}
    return {name: value for name, value in options.items() if hasattr(CPUTargetOptions, name)}


def helper(function: Function) -> Any:
    """A function that only kernels call.

    It cannot allocate: reference counting is off, since threads would contend for the counts.
    """
    options = _accepted(no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)
    return numba.njit(error_model="numpy", **options)(function)


def inlined(function: Function) -> Any:
    """A helper small and hot enough that a call would cost more than its work."""
    options = _accepted(no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False, forceinline=True)
    return numba.njit(error_model="numpy", **options)(function)


def pasted(function: Function) -> Any:
    """A helper that returns a view. That needs reference counts, so its code is pasted into each caller."""
    return numba.njit(inline="always")(function)
