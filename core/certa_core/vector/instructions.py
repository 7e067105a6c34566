"""The operations on lanes that only vector search needs.

Two of them, `dot_bytes` and `look_up`, name an instruction of the processor being compiled for.
Each has a portable form in plain LLVM that gives the same bits, and that any other processor gets.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from certa_core.native.bits import call_llvm
from certa_core.native.compiler import has_cpu_feature, instruction
from certa_core.native.lanes import LanesType
from certa_core.native.lowering import I32

I16 = ir.IntType(16)
_ROW_BYTES = 64


def _pick(builder: Any, lanes: Any, places: Any, more: Any = None) -> Any:
    order = list(places)
    second = lanes if more is None else more
    return builder.shuffle_vector(lanes, second, ir.VectorType(I32, len(order))(order))


def _by_register(builder: Any, size: int, operate: Callable[..., Any], *rows: Any) -> Any:
    """Apply `operate` to each `size` bytes of some 64-byte rows, and join the results."""
    pieces = []
    for start in range(0, _ROW_BYTES, size):
        spans = [
            range(
                start * row.type.count // _ROW_BYTES, (start + size) * row.type.count // _ROW_BYTES
            )
            for row in rows
        ]
        pieces.append(operate(*map(_pick, [builder] * len(rows), rows, spans, strict=True)))
    while len(pieces) > 1:
        both = range(2 * pieces[0].type.count)
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        pieces = [_pick(builder, low, both, high) for low, high in pairs]
    return pieces[0]


def _emit_dot_bytes(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
    def fused(name: str) -> Callable[..., Any]:
        return lambda sums, *factors: call_llvm(builder, name, sums.type, sums, *factors)

    def in_two_steps(prefix: str, suffix: tuple[str, str]) -> Callable[..., Any]:
        def operate(sums: Any, small: Any, signed: Any) -> Any:
            words = ir.VectorType(I16, 2 * sums.type.count)
            pairs = call_llvm(builder, f"{prefix}.{suffix[0]}", words, small, signed)
            ones = words([1] * words.count)
            return builder.add(
                sums, call_llvm(builder, f"{prefix}.{suffix[1]}", sums.type, pairs, ones)
            )

        return operate

    choices = (
        ("avx512vnni", 64, fused("llvm.x86.avx512.vpdpbusd.512")),
        ("avx512bw", 64, in_two_steps("llvm.x86.avx512", ("pmaddubs.w.512", "pmaddw.d.512"))),
        ("avx2", 32, in_two_steps("llvm.x86.avx2", ("pmadd.ub.sw", "pmadd.wd"))),
        ("dotprod", 16, fused("llvm.aarch64.neon.sdot.v4i32.v16i8")),
    )
    for feature, size, operate in choices:
        if has_cpu_feature(context, feature):
            return _by_register(builder, size, operate, *args)
    sums, words = args[0], ir.VectorType(I16, _ROW_BYTES)
    products = builder.mul(builder.zext(args[1], words), builder.sext(args[2], words))
    for first in range(4):
        fourths = _pick(builder, products, range(first, _ROW_BYTES, 4))
        sums = builder.add(sums, builder.sext(fourths, sums.type))
    return sums


def _emit_look_up(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
    def shuffle(name: str) -> Callable[..., Any]:
        return lambda table, places: call_llvm(builder, name, table.type, table, places)

    def lane_by_lane(table: Any, places: Any) -> Any:
        found = table
        for lane in map(I32, range(16)):
            entry = builder.extract_element(table, builder.extract_element(places, lane))
            found = builder.insert_element(found, entry, lane)
        return found

    choices = (
        ("avx512bw", 64, "llvm.x86.avx512.pshuf.b.512"),
        ("avx2", 32, "llvm.x86.avx2.pshuf.b"),
        ("neon", 16, "llvm.aarch64.neon.tbl1.v16i8"),
    )
    for feature, size, name in choices:
        if has_cpu_feature(context, feature):
            return _by_register(builder, size, shuffle(name), *args)
    return _by_register(builder, 16, lane_by_lane, *args)


@instruction
def dot_bytes(_typing: Any, sums: Any, small: Any, signed: Any) -> Any:
    """Add to each of 16 sums the products of four bytes of `small` and four of `signed`.

    `small` must be below 128. Then AVX2 cannot saturate, and NEON may take it as signed.
    """
    return sums(sums, small, signed), _emit_dot_bytes


@instruction
def look_up(_typing: Any, tables: Any, places: Any) -> Any:
    """Look each 16 of 64 `places`, all below 16, up in their own 16 bytes of `tables`."""
    return tables(tables, places), _emit_look_up


@instruction
def has_wide_registers(_typing: Any) -> Any:
    """Say whether a register holds a whole row of 64 bytes. Only one branch on it is compiled."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_constant(types.boolean, has_cpu_feature(context, "avx512bw"))

    return types.boolean(), emit


@instruction
def recast(_typing: Any, lanes: Any, item: Any) -> Any:
    """`recast(lanes, u16)`: the same bits as lanes of another type."""
    kind = item.instance_type
    result = LanesType(kind, lanes.count * lanes.item.bitwidth // kind.bitwidth)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(lanes, item), emit


@instruction
def fold(_typing: Any, lanes: Any) -> Any:
    """Add the upper half of the lanes onto the lower half."""
    half = lanes.count // 2

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.add(*(_pick(builder, args[0], range(i, i + half)) for i in (0, half)))

    return LanesType(lanes.item, half)(lanes), emit


@instruction
def interleave(_typing: Any, even: Any, odd: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        places = [i // 2 + i % 2 * even.count for i in range(2 * even.count)]
        return _pick(builder, args[0], places, args[1])

    return LanesType(even.item, 2 * even.count)(even, even), emit


def _on_floats(name: str, lanes: Any, arity: int) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return call_llvm(builder, f"llvm.{name}.{lanes.suffix}", args[0].type, *args)

    return lanes(*[lanes] * arity), emit


@instruction
def multiply_add(_typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """Return `left * right + addend`, rounded once or twice as the processor prefers."""
    return _on_floats("fmuladd", left, 3)


@instruction
def square_root(_typing: Any, lanes: Any) -> Any:
    return _on_floats("sqrt", lanes, 1)


@instruction
def magnitude(_typing: Any, lanes: Any) -> Any:
    return _on_floats("fabs", lanes, 1)


@instruction
def rounded(_typing: Any, lanes: Any) -> Any:
    return _on_floats("rint", lanes, 1)


@instruction
def least(_typing: Any, lanes: Any) -> Any:
    """Return the smallest lane. None may be NaN."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, count = args[0], lanes.count
        while count := count // 2:
            low, high = (_pick(builder, value, range(i, i + count)) for i in (0, count))
            value = builder.select(builder.fcmp_ordered("<", low, high), low, high)
        return builder.extract_element(value, I32(0))

    return lanes.item(lanes), emit
