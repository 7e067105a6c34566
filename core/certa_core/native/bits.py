"""Bit operations on 64-bit words, which kernels hold as int64."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from certa_core.native.compiler import has_cpu_feature, inline, instruction
from certa_core.native.layout import Span, u64
from certa_core.native.lowering import I32, I64

_DEFINED_AT_ZERO = ir.IntType(1)(0)


def call_llvm(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


@instruction
def count_ones(_typing: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda _c, builder, _s, args: builder.ctpop(args[0])


@instruction
def lowest_one(_typing: Any, word: Any) -> Any:
    """Return the place of the lowest set bit, or 64 if there is none."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], _DEFINED_AT_ZERO)

    return types.int64(types.int64), emit


@instruction
def bit_length(_typing: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sub(I64(64), builder.ctlz(args[0], _DEFINED_AT_ZERO))

    return types.int64(types.int64), emit


@instruction
def shift_right(_typing: Any, word: Any, places: Any) -> Any:
    """Shift zeros in, where `>>` would copy the sign."""
    return types.int64(types.int64, types.int64), lambda _c, builder, _s, args: builder.lshr(*args)


@instruction
def deposit_bits(_typing: Any, bits: Any, places: Any) -> Any:
    """Spread the low bits of `bits`, in order, over the set bits of `places`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if has_cpu_feature(context, "bmi2"):
            return call_llvm(builder, "llvm.x86.bmi.pdep.64", I64, *args)
        left = cgutils.alloca_once_value(builder, args[1])
        spread = cgutils.alloca_once_value(builder, I64(0))
        with cgutils.for_range(builder, builder.ctpop(args[1])) as loop:
            open_places = builder.load(left)
            lowest = builder.and_(open_places, builder.neg(open_places))
            bit = builder.and_(builder.lshr(args[0], loop.index), I64(1))
            builder.store(builder.or_(builder.load(spread), builder.mul(lowest, bit)), spread)
            builder.store(builder.xor(open_places, lowest), left)
        return builder.load(spread)

    return types.int64(types.int64, types.int64), emit


@instruction
def float_bits(_typing: Any, value: Any) -> Any:
    """Return a float32's bits, which order non-negative values as the values themselves."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], I32), I64)

    return types.int64(types.float32), emit


@instruction
def float_from_bits(_typing: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.trunc(args[0], I32), ir.FloatType())

    return types.float32(types.int64), emit


@inline
def low_bits(count: int) -> int:
    """Return a word with its lowest `count` bits set, for any count from 0 up."""
    return -1 if count >= 64 else (1 << count) - 1


@inline
def bit_at(bitmap: Span[u64], index: int) -> int:
    return (bitmap[index >> 6] >> (index & 63)) & 1
