"""An explicit SIMD vector for Numba. LLVM maps it onto whatever registers the CPU has.

Arithmetic mixes vectors and scalars freely; a scalar is cast and broadcast. Indices are neither
checked nor wrapped.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from fastgmm.kernels.jit import inlined
from fastgmm.kernels.tiles import TILE

NARROW = 8  # Lanes of the vectors that run along a row's features or components.
_INT32 = ir.IntType(32)
Emitter = Callable[..., Any]


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype = dtype
        self.lanes = lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _target() -> tuple[str, str, str]:
    """The triple, name and features of the CPU that Numba compiles for."""
    try:
        from numba.core.registry import cpu_target

        return cpu_target.target_context.codegen().magic_tuple()
    except (ImportError, AttributeError):
        # That is private to Numba. The plainest CPU is a safe guess: narrow vectors, and float64 if in doubt.
        return "x86_64", "generic", ""


def has_fused_multiply_add() -> bool:
    triple, _, features = _target()
    return "x86" not in triple or "+fma" in features


def has_32_registers() -> bool:
    triple, _, features = _target()
    return "x86" not in triple or "+avx512f" in features


def _wide(dtype: Any) -> Vector:
    """Four registers' worth, so that each operation keeps several pipelines busy."""
    return Vector(dtype, (2048 if "+avx512f" in _target()[2] else 1024) // dtype.bitwidth)


def lanes_of(dtype: Any) -> int:
    """As `lanes`, for Python."""
    return _wide(from_dtype(dtype)).lanes


@inlined
def whole_vectors(size: int) -> int:
    """Rounded up to a multiple of NARROW."""
    return (size + NARROW - 1) // NARROW * NARROW


def shuffle(builder: Any, value: Any, order: Any, other: Any = None) -> Any:
    mask = ir.Constant(ir.VectorType(_INT32, len(order)), list(order))
    return builder.shuffle_vector(value, value if other is None else other, mask)


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    scalar = context.cast(builder, value, kind, vector.dtype)
    return shuffle(builder, builder.insert_element(empty, scalar, _INT32(0)), [0] * vector.lanes)


def _common(kinds: Any) -> Vector | None:
    vectors = {kind for kind in kinds if isinstance(kind, Vector)}
    return vectors.pop() if len(vectors) == 1 else None


def _lanewise(emit: Emitter) -> Emitter:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        vector = signature.return_type
        return emit(builder, *(_as_vector(context, builder, *pair, vector) for pair in pairs))

    return generate


def _typed(emit: Emitter, *kinds: Any) -> Any:
    vector: Any = _common(kinds)
    return vector and (vector(*kinds), _lanewise(emit))


def _define_operator(plain: Any, in_place: Any, instruction: str) -> None:
    generate = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b))
    for function in (plain, in_place):

        @infer_global(function)
        class Template(AbstractTemplate):
            def generic(self, kinds: Any, keywords: Any) -> Any:
                vector: Any = _common(kinds)
                return vector and vector(*kinds)

        for pair in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
            lower_builtin(function, *pair)(generate)


_define_operator(operator.add, operator.iadd, "fadd")
_define_operator(operator.sub, operator.isub, "fsub")
_define_operator(operator.mul, operator.imul, "fmul")
_define_operator(operator.truediv, operator.itruediv, "fdiv")


def emit_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    bits = 32 if isinstance(a.type.element, ir.FloatType) else 64
    kind = ir.FunctionType(a.type, [a.type] * 3)
    name = f"llvm.fmuladd.v{a.type.count}f{bits}"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [a, b, c])


def emit_maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c."""
    return _typed(emit_fma, a, b, c)


@intrinsic
def fnma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """c - a * b."""
    return _typed(lambda builder, a, b, c: emit_fma(builder, builder.fneg(a), b, c), a, b, c)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The greater of each pair; b where either is NaN."""
    return _typed(emit_maximum, a, b)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """The lesser of each pair; b where either is NaN."""
    return _typed(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b), a, b)


@intrinsic
def where_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return _typed(emit, a, b, then, otherwise)


@intrinsic
def divide(_: Any, a: Any, b: Any) -> Any:
    return _typed(lambda builder, a, b: builder.fdiv(a, b), a, b)


@intrinsic
def square_root(_: Any, a: Any) -> Any:
    def emit(builder: Any, a: Any) -> Any:
        bits = 32 if isinstance(a.type.element, ir.FloatType) else 64
        kind = ir.FunctionType(a.type, [a.type])
        name = f"llvm.sqrt.v{a.type.count}f{bits}"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [a])

    return _typed(emit, a)


@intrinsic
def any_less(_: Any, a: Any, b: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        less = builder.fcmp_ordered("<", values[0], _as_vector(context, builder, values[1], b, a))
        bits = ir.IntType(a.lanes)
        return builder.icmp_unsigned("!=", builder.bitcast(less, bits), bits(0))

    return types.boolean(a, b), generate


@intrinsic
def lanes(_: Any, array: Any) -> Any:
    """How many of this array's elements `load` takes."""
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, _wide(array.dtype).lanes)


@intrinsic
def fill(_: Any, array: Any, value: Any) -> Any:
    """A vector like those that `load` takes from this array, with `value` in every lane."""
    vector = _wide(array.dtype)
    return vector(array, value), lambda context, builder, _, values: _as_vector(
        context, builder, values[1], value, vector
    )


@intrinsic
def fill_narrow(_: Any, value: Any) -> Any:
    vector = Vector(types.float64, NARROW)
    return vector(value), lambda context, builder, _, values: _as_vector(
        context, builder, values[0], value, vector
    )


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, values[0])
    if isinstance(index_type, types.BaseTuple):
        pairs = list(zip(cgutils.unpack_tuple(builder, values[1]), index_type, strict=True))
    else:
        pairs = [(values[1], index_type)]
    index = [context.cast(builder, *pair, types.intp) for pair in pairs]
    return cgutils.get_item_pointer(context, builder, array_type, array, index)


def _generate_load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = context.get_value_type(signature.return_type)
    pointer = builder.bitcast(_address(context, builder, signature, values), kind.as_pointer())
    return builder.load(pointer, align=4, typ=kind)


@intrinsic
def item(_: Any, array: Any, index: Any) -> Any:
    """array[index], without the test for a negative index."""
    return array.dtype(array, index), _generate_load


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    return _wide(array.dtype)(array, index), _generate_load


@intrinsic
def load_line(_: Any, array: Any, index: Any) -> Any:
    """A value for every row of a tile."""
    return Vector(array.dtype, TILE)(array, index), _generate_load


@intrinsic
def load_narrow(_: Any, array: Any, index: Any) -> Any:
    return Vector(array.dtype, NARROW)(array, index), _generate_load


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write the lanes from array[index] on, cast to the array's type."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(Vector(array.dtype, vector.lanes))
        value = values[2]
        if array.dtype.bitwidth > vector.dtype.bitwidth:
            value = builder.fpext(value, kind)
        elif array.dtype.bitwidth < vector.dtype.bitwidth:
            value = builder.fptrunc(value, kind)
        pointer = builder.bitcast(_address(context, builder, signature, values), kind.as_pointer())
        builder.store(value, pointer, align=4)
        return context.get_dummy_value()

    return types.void(array, index, vector), generate


@intrinsic
def add_into(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Add the lanes to the array, which has their type, from array[index] on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(vector)
        pointer = builder.bitcast(_address(context, builder, signature, values), kind.as_pointer())
        builder.store(builder.fadd(builder.load(pointer, align=4, typ=kind), values[2]), pointer, align=4)
        return context.get_dummy_value()

    return types.void(array, index, vector), generate


def _emit_fold(builder: Any, value: Any, left: int) -> Any:
    while value.type.count > left:
        half = value.type.count // 2
        low = range(half)
        high = range(half, 2 * half)
        value = builder.fadd(shuffle(builder, value, low), shuffle(builder, value, high))
    return value


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The pairwise sum of the lanes."""
    return vector.dtype(vector), lambda _, builder, __, values: builder.extract_element(
        _emit_fold(builder, values[0], 1), _INT32(0)
    )


@intrinsic
def widen(_: Any, vector: Any) -> Any:
    """The same lanes in float64."""
    wider = Vector(types.float64, vector.lanes)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        if vector == wider:
            return values[0]
        return builder.fpext(values[0], context.get_value_type(wider))

    return wider(vector), generate


def register(dtype: Any) -> Vector:
    return Vector(dtype, _wide(dtype).lanes // 4)


@intrinsic
def fold(_: Any, line: Any) -> Any:
    """Add lanes pairwise until one register's worth is left."""
    left = register(line.dtype)
    return left(line), lambda _, builder, __, values: _emit_fold(builder, values[0], left.lanes)


@intrinsic
def prefetch(_: Any, array: Any, byte: Any) -> Any:
    """Ask for the cache line this far from the array's start. Any address is harmless."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        address = cgutils.pointer_add(builder, data, values[1], cgutils.voidptr_t)
        builder.call(function, [address, _INT32(0), _INT32(2), _INT32(1)])  # Read, into L2, data.
        return context.get_dummy_value()

    return types.void(array, types.intp), generate
