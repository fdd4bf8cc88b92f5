"""The one `prange` loop, which shares any kernel's tasks among threads.

Numba compiles whatever a `prange` loop calls four more times, which for a pass takes ten seconds. So this
loop calls its kernel by address, and the code that one thread runs serves them all. If a new Numba breaks
that, the same kernels run on Python threads.
"""

import contextlib
import functools
import hashlib
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import int64, prange, types
from numba.core import cgutils
from numba.extending import intrinsic

from fastgmm.core.arrays import Array
from fastgmm.kernels.jit import kernel, parallel_kernel
from fastgmm.kernels.threads import team

# Where each kernel's machine code lies, for each code of its arguments' types.
_addresses: dict[tuple[Any, int], int] = {}


def _signature(arguments: Any) -> tuple[Any, ...]:
    """The types that a kernel takes, from the type of the tuple of all but `start` and `stop`."""
    return *arguments.types, int64, int64


@intrinsic
def _digest_of_type(_: Any, value: Any) -> Any:
    digest = int.from_bytes(hashlib.sha256(str(value).encode()).digest()[:8], signed=True)
    return int64(value), lambda context, *_: context.get_constant(int64, digest)


@kernel
def _code_of_types(arguments: tuple[Any, ...]) -> int:
    """A number that stands for their types. It takes a tenth of the time of `numba.typeof`."""
    return _digest_of_type(arguments)


def _address_of(work: Any, arguments: tuple[Any, ...]) -> int:
    """Of the kernel, compiled for these arguments."""
    key = (work, _code_of_types(arguments))
    if key not in _addresses:
        entry_point = work.compile(_signature(numba.typeof(arguments)))
        # The cache may hold a copy of an argument's class, so the signature is no key to the overloads.
        compiled = next(one for one in work.overloads.values() if one.entry_point is entry_point)
        _addresses[key] = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    return _addresses[key]


@intrinsic
def _pointer_to(_: Any, arguments: Any) -> Any:
    """To a copy on the stack. A `prange` loop cannot take a tuple that holds tuples, but can take this."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pointer = cgutils.alloca_once(builder, context.get_data_type(arguments))
        context.pack_value(builder, arguments, values[0], pointer)
        return pointer

    return types.CPointer(arguments)(arguments), generate


@intrinsic
def _call_fails(_: Any, address: Any, pointer: Any, start: Any, stop: Any) -> Any:
    """Call the kernel at `address` with the arguments at `pointer`, and return whether it raised."""
    signature = _signature(pointer.dtype)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        kind = context.call_conv.get_function_type(types.none, signature)
        function = builder.inttoptr(values[0], ir.PointerType(kind))
        shared = context.unpack_value(builder, pointer.dtype, values[1])
        arguments = [*cgutils.unpack_tuple(builder, shared), *values[2:]]
        status, _ = context.call_conv.call_function(builder, function, types.none, signature, arguments)
        return status.is_error

    return types.boolean(int64, pointer, int64, int64), generate


@parallel_kernel
def _run_by_address(address: int, arguments: tuple[Any, ...], edges: Array, failed: Array) -> None:
    """Run the tasks between each two `edges` on a worker. Numba would lose an exception, so note each."""
    pointer = _pointer_to(arguments)
    for index in prange(len(failed)):
        failed[index] = _call_fails(address, pointer, edges[index], edges[index + 1])


def _run_in_prange(work: Any, arguments: tuple[Any, ...], edges: Array) -> None:
    failed = np.zeros(len(edges) - 1, bool)
    _run_by_address(_address_of(work, arguments), arguments, edges, failed)
    for share in np.flatnonzero(failed):
        work(*arguments, *edges[share : share + 2].tolist())  # From Python, its own error is raised.
    if failed.any():
        raise MemoryError(f"there is memory for the work space of one thread, but not of {len(failed)}")


def _run_on_python_threads(work: Any, arguments: tuple[Any, ...], edges: Array) -> None:
    """Kernels release the GIL, so this is as parallel, but it takes longer to start."""
    with ThreadPoolExecutor(len(edges) - 1) as pool:
        for share in [pool.submit(work, *arguments, *ends) for ends in itertools.pairwise(edges.tolist())]:
            share.result()


@kernel
def _probe(line: tuple[Array, float], absent: None, out: Array, start: int, stop: int) -> None:
    """It takes each kind of argument that kernels do, and fails on a task that it has no value for."""
    values, factor = line
    for task in range(start, stop):
        if task >= len(values):
            raise IndexError
        out[task] = factor * values[task]


@functools.cache
def _runner() -> Callable[[Any, tuple[Any, ...], Array], None]:
    """Numba's calling convention is private, so check once that a call by address still works."""
    out = np.zeros(3)
    failed = np.zeros(3, bool)
    arguments = ((np.array([1.0, 2.0]), 3.0), None, out)
    with contextlib.suppress(Exception):
        _run_by_address(_address_of(_probe, arguments), arguments, np.arange(4), failed)
    works = out.tolist() == [3, 6, 0] and failed.tolist() == [False, False, True]
    return _run_in_prange if works else _run_on_python_threads


def run_shares(work: Any, arguments: tuple[Any, ...], tasks: int, workers: int) -> None:
    """As `share_out`, for a caller that already holds a `team` of so many workers."""
    workers = min(workers, tasks)
    if workers <= 1:
        work(*arguments, 0, tasks)
    else:
        _runner()(work, arguments, tasks * np.arange(workers + 1) // workers)


def share_out(work: Any, arguments: tuple[Any, ...], tasks: int, threads: int | None) -> None:
    """Call the kernel `work(*arguments, start, stop)` on equal shares of so many tasks, one for each thread.

    It must return nothing.
    """
    with team(1 if tasks <= 1 else threads) as workers:
        run_shares(work, arguments, tasks, workers)
