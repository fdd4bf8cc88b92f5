"""Work space for kernels."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np import arrayobj


@intrinsic
def zeros(_: Any, shape: Any, like: Any) -> Any:
    """Zeros that start on a cache line, with the element type of `like`, an array or a scalar.

    Numba's own `zeros` aligns to 32 bytes, and compiles anew for each type and rank.
    """
    dtype = like.dtype if isinstance(like, types.Array) else types.unliteral(like)
    kind = types.Array(dtype, len(shape), "C")

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        sizes = cgutils.unpack_tuple(builder, values[0])
        itemsize = context.get_constant(types.intp, np.dtype(str(dtype)).itemsize)
        strides: list[Any] = []
        size = itemsize
        for length in reversed(sizes):
            strides.insert(0, size)
            size = builder.mul(size, length)
        memory = context.nrt.meminfo_alloc_aligned(builder, size, 64)
        data = context.nrt.meminfo_data(builder, memory)
        cgutils.memset(builder, data, size, 0)
        array = context.make_array(kind)(context, builder)
        arrayobj.populate_array(
            array, builder.bitcast(data, array.data.type), sizes, strides, itemsize, memory
        )
        return array._getvalue()

    return kind(types.UniTuple(types.intp, len(shape)), like), generate


@intrinsic
def borrowed(_: Any, array: Any) -> Any:
    """A kernel's argument without its reference count, for which threads would contend at every slice.

    The caller keeps the array alive, so no view of this may be returned.
    """

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        view = context.make_array(array)(context, builder, values[0])
        view.meminfo = cgutils.get_null_value(view.meminfo.type)
        return view._getvalue()

    return array(array), generate
