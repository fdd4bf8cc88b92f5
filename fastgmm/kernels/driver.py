"""The one `prange` loop, which shares any kernel's tasks among threads.

Numba compiles whatever a `prange` loop calls four more times, which for a pass takes ten seconds. So this
loop calls its kernel by address, and the code that one thread runs serves them all.
"""

import hashlib
from typing import Any

import numba
from llvmlite import ir
from numba import int64, prange, types
from numba.core import cgutils
from numba.extending import intrinsic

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
def _count_failures(address: int, arguments: tuple[Any, ...], tasks: int, workers: int) -> int:
    """Run a share of the tasks on each worker. Numba would lose an exception in a thread, so count them."""
    pointer = _pointer_to(arguments)
    failures = 0
    for index in prange(workers):
        start = tasks * int64(index) // workers
        stop = tasks * (int64(index) + 1) // workers
        failures += _call_fails(address, pointer, start, stop)
    return failures


def run_shares(work: Any, arguments: tuple[Any, ...], tasks: int, workers: int) -> None:
    """As `share_out`, for a caller that already holds a `team` of so many workers."""
    workers = min(workers, tasks)
    if workers <= 1:
        work(*arguments, 0, tasks)
    elif _count_failures(_address_of(work, arguments), arguments, tasks, workers):
        # Kernels check nothing, so only an allocation can fail.
        raise MemoryError(f"no memory is left for the work space of {workers} threads")


def share_out(work: Any, arguments: tuple[Any, ...], tasks: int, threads: int | None) -> None:
    """Call the kernel `work(*arguments, start, stop)` on equal shares of so many tasks, one for each thread.

    It must return nothing.
    """
    with team(1 if tasks <= 1 else threads) as workers:
        run_shares(work, arguments, tasks, workers)
