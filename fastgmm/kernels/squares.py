"""Operations on small squares of values, unrolled so that they stay in registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastgmm.core.arrays import Array
from fastgmm.kernels.jit import helper, keep_loops_rolled
from fastgmm.kernels.tiles import TILE
from fastgmm.kernels.vector import NARROW, Vector, emit_fma, has_32_registers, register, shuffle

SIDE = 4  # Of the squares of `fold_square`.
_LINE = ir.VectorType(ir.DoubleType(), NARROW)
# Lines this far apart swap single lanes, then pairs, then halves, and an 8 x 8 square is transposed. Only
# the last step crosses the halves of a register, so AVX2 does each in one instruction.
_TRANSPOSING_SHUFFLES = {
    1: ([0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]),
    2: ([0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]),
    4: ([0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]),
}


def _pointer(context: Any, builder: Any, kind: Any, value: Any, index: list[Any], target: Any) -> Any:
    array = context.make_array(kind)(context, builder, value)
    return builder.bitcast(
        cgutils.get_item_pointer(context, builder, kind, array, index), target.as_pointer()
    )


def _broadcast(builder: Any, value: Any, kind: Any) -> Any:
    single = builder.insert_element(kind(ir.Undefined), value, ir.IntType(32)(0))
    return shuffle(builder, single, [0] * kind.count)


@intrinsic
def _transpose_square(_: Any, tile: Any, rows: Any, feature: Any, row: Any) -> Any:
    """Copy the square at tile[feature, row] to rows[row, feature], whose type may be wider.

    Past the tile's last feature, the last is repeated.
    """

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        source, target, feature, row = values
        height = builder.extract_value(context.make_array(tile)(context, builder, source).shape, 0)
        last = builder.sub(height, height.type(1))
        narrow = context.get_value_type(Vector(tile.dtype, NARROW))
        lines = []
        for step in range(NARROW):
            line = builder.add(feature, feature.type(step))
            line = builder.select(builder.icmp_signed("<", line, last), line, last)
            lines.append(
                builder.load(
                    _pointer(context, builder, tile, source, [line, row], narrow), align=4, typ=narrow
                )
            )
        for distance, orders in _TRANSPOSING_SHUFFLES.items():
            pairs = [(lines[i], lines[i + distance]) for i in range(NARROW) if not i & distance]
            lines = [shuffle(builder, first, order, second) for first, second in pairs for order in orders]
        lines = lines[::2] + lines[1::2]
        stored = context.get_value_type(Vector(rows.dtype, NARROW))
        for step, line in enumerate(lines):
            index = [builder.add(row, row.type(step)), feature]
            address = _pointer(context, builder, rows, target, index, stored)
            builder.store(line if narrow == stored else builder.fpext(line, stored), address, align=4)
        return context.get_dummy_value()

    return types.void(tile, rows, types.intp, types.intp), generate


@helper
def transpose_tile(tile: Array, rows: Array) -> None:
    """Copy a tile to row-major `rows`, whose length is in whole vectors."""
    keep_loops_rolled()
    for part in range(rows.shape[1] // NARROW):
        for group in range(TILE // NARROW):
            _transpose_square(tile, rows, part * NARROW, group * NARROW)


@intrinsic
def add_outer_products(_: Any, left: Any, right: Any, count: Any, sums: Any, corner: Any) -> Any:
    """Add the products of the first `count` rows to one square of sums, held in registers meanwhile.

    With `corner` (k, i, j), sums[k, i + a, j + b] gains each row's left[r, i + a] * right[r, j + b].
    """

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        k, i, j = cgutils.unpack_tuple(builder, values[4])
        # Eight running sums keep the pipelines full, and leave registers for the factors.
        height = register(types.float64).lanes
        for top in range(0, NARROW, height):
            lines = [builder.add(i, i.type(step)) for step in range(top, top + height)]
            addresses = [_pointer(context, builder, sums, values[3], [k, line, j], _LINE) for line in lines]
            running = [
                cgutils.alloca_once_value(builder, builder.load(at, align=8, typ=_LINE)) for at in addresses
            ]
            with cgutils.for_range(builder, values[2]) as loop:
                place = _pointer(context, builder, right, values[1], [loop.index, j], _LINE)
                across = builder.load(place, align=8, typ=_LINE)
                for line, slot in zip(lines, running, strict=True):
                    place = _pointer(context, builder, left, values[0], [loop.index, line], _LINE.element)
                    down = _broadcast(builder, builder.load(place), _LINE)
                    builder.store(emit_fma(builder, down, across, builder.load(slot)), slot)
            for slot, address in zip(running, addresses, strict=True):
                builder.store(builder.load(slot), address, align=8)
        return context.get_dummy_value()

    return types.void(left, right, types.intp, sums, types.UniTuple(types.intp, 3)), generate


def _square_folder(on_diagonal: bool) -> Any:
    @intrinsic
    def fold(_: Any, tile: Any, shares: Any, centres: Any, folded: Any, corner: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            kind = context.get_value_type(register(tile.dtype))
            k, *starts = cgutils.unpack_tuple(builder, values[4])
            whole = k.type

            def at(argument: int, index: list[Any], target: Any = kind) -> Any:
                return _pointer(context, builder, signature.args[argument], values[argument], index, target)

            height = builder.extract_value(context.make_array(tile)(context, builder, values[0]).shape, 0)
            last = builder.sub(height, whole(1))
            lines = [builder.add(start, whole(step)) for start in starts for step in range(SIDE)]
            read = [builder.select(builder.icmp_signed("<", line, last), line, last) for line in lines]
            middles = [
                _broadcast(builder, builder.load(at(2, [k, line], kind.element)), kind) for line in read
            ]

            def fold_lines(downs: range) -> None:
                # Column -1 is the first moment.
                cells = [(a, b) for a in downs for b in (range(-1, a + 1) if on_diagonal else range(SIDE))]
                running = {cell: cgutils.alloca_once_value(builder, kind(0.0)) for cell in cells}
                with cgutils.for_range(builder, whole(TILE // kind.count)) as loop:
                    row = builder.mul(loop.index, whole(kind.count))
                    share = builder.load(at(1, [k, row]), align=4, typ=kind)
                    # LLVM drops those that are not used.
                    offsets = [
                        builder.fsub(builder.load(at(0, [feature, row]), align=4, typ=kind), middle)
                        for feature, middle in zip(
                            read[: SIDE if on_diagonal else None], middles, strict=False
                        )
                    ]
                    weighted = {a: builder.fmul(offsets[a], share) for a in downs}
                    for (a, b), slot in running.items():
                        before = builder.load(slot)
                        if b < 0:
                            builder.store(builder.fadd(weighted[a], before), slot)
                        else:
                            builder.store(emit_fma(builder, weighted[a], offsets[b - SIDE], before), slot)
                for (a, b), slot in running.items():
                    above = builder.lshr(builder.mul(lines[a], builder.add(lines[a], whole(3))), whole(1))
                    place = builder.add(above, whole(1) if b < 0 else builder.add(starts[1], whole(2 + b)))
                    builder.store(builder.load(slot), at(3, [place, whole(0)]), align=4)

            def fold_live_lines(downs: range) -> None:
                """Leave out the lower half of these lines for as long as it holds no feature."""
                if len(downs) == 1:
                    fold_lines(downs)
                    return
                lower_half_is_live = builder.icmp_signed("<", lines[downs[len(downs) // 2]], height)
                with builder.if_else(lower_half_is_live) as (both_halves, upper_half):
                    with both_halves:
                        fold_lines(downs)
                    with upper_half:
                        fold_live_lines(downs[: len(downs) // 2])

            if has_32_registers():
                fold_live_lines(range(SIDE))
            else:
                fold_live_lines(range(SIDE // 2))
                with builder.if_then(builder.icmp_signed("<", lines[SIDE // 2], height)):
                    fold_live_lines(range(SIDE // 2, SIDE))
            return context.get_dummy_value()

        return types.void(tile, shares, centres, folded, types.UniTuple(types.intp, 3)), generate

    return fold


# With `corner` (k, i, j), these sum share * offset[i + a] * offset[j + b] over a tile, down to one
# register each, into the lines of `folded` that `moments.add_shared` describes. Past the tile's last
# feature, the last is repeated.
fold_square = _square_folder(False)
fold_triangle = _square_folder(True)


@intrinsic
def totals(_: Any, folded: Any, start: Any) -> Any:
    """The sums, in float64, of the registers that begin NARROW lines of `folded`, from `start` on.

    Reducing them together takes far fewer shuffles than one at a time.
    """

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        kind = context.get_value_type(register(folded.dtype))
        parts = []
        for step in range(NARROW):
            index = [builder.add(values[1], values[1].type(step)), values[1].type(0)]
            parts.append(
                builder.load(_pointer(context, builder, folded, values[0], index, kind), align=4, typ=kind)
            )
        while len(parts) > 1 or parts[0].type.count > NARROW:
            size = parts[0].type.count
            if len(parts) * size == NARROW:  # Every sum is complete; they only need joining.
                parts = [
                    shuffle(builder, a, range(2 * size), b)
                    for a, b in zip(parts[::2], parts[1::2], strict=True)
                ]
                continue
            pairs = list(zip(parts[::2], parts[1::2], strict=False)) or [(parts[0], None)]
            end = 2 * size if len(parts) > 1 else size
            parts = [
                builder.fadd(*(shuffle(builder, a, range(odd, end, 2), b) for odd in (0, 1)))
                for a, b in pairs
            ]
        return parts[0] if parts[0].type == _LINE else builder.fpext(parts[0], _LINE)

    return Vector(types.float64, NARROW)(folded, types.intp), generate
