"""Values of many lanes, which LLVM maps onto whatever vector instructions the processor has.

Lanes take `+ - * / & | ^ << >>` with other lanes of their type, or with a number. A comparison
gives an integer with a bit per lane, lane 0 lowest; `compress` and `blend` take such masks.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import templates
from numba.extending import lower_builtin, models, register_model

from certa_core.native.bits import call_llvm
from certa_core.native.compiler import has_cpu_feature, instruction
from certa_core.native.layout import loaded_type
from certa_core.native.lowering import I32, I64, item_pointer

type Lanes = Any


class LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, item: Any, count: int) -> None:
        self.item, self.count = item, count
        super().__init__(f"{count} x {item}")

    @property
    def is_float(self) -> bool:
        return isinstance(self.item, types.Float)

    @property
    def suffix(self) -> str:
        """How the names of LLVM's intrinsics spell this type."""
        return f"v{self.count}{'f' if self.is_float else 'i'}{self.item.bitwidth}"

    def pick(self, floats: str, signed: str, unsigned: str) -> str:
        return floats if self.is_float else signed if self.item.signed else unsigned


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: LanesType) -> None:
        item = manager.lookup(kind.item).get_value_type()
        super().__init__(manager, kind, ir.VectorType(item, kind.count))


def _spread(context: Any, builder: Any, kind: LanesType, given: Any, value: Any) -> Any:
    if isinstance(given, LanesType):
        return value
    empty = context.get_value_type(kind)(ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, given, kind.item), I32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(I32, kind.count)(None))


def _flags(builder: Any, kind: LanesType, mask: Any) -> Any:
    bits = builder.trunc(mask, ir.IntType(kind.count))
    return builder.bitcast(bits, ir.VectorType(ir.IntType(1), kind.count))


def _lanes_among(args: Any) -> LanesType | None:
    kinds = {arg for arg in args if not isinstance(arg, types.Number)}
    kind = kinds.pop() if len(kinds) == 1 else None
    return kind if isinstance(kind, LanesType) else None


def _define(function: Any, emit: Any, gives_mask: bool = False) -> None:
    class Typing(templates.AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, args: Any, kws: Any) -> Any:
            kind = _lanes_among(args) if len(args) == 2 else None
            return kind and (types.int64 if gives_mask else kind)(*map(types.unliteral, args))

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = _lanes_among(signature.args)
        assert kind is not None
        given = zip(signature.args, args, strict=True)
        return emit(builder, kind, *(_spread(context, builder, kind, *pair) for pair in given))

    templates.infer_global(function)(Typing)
    for pair in (LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType):
        lower_builtin(function, *pair)(lower)


def _define_arithmetic(name: str, *spellings: str) -> None:
    def emit(builder: Any, kind: LanesType, left: Any, right: Any) -> Any:
        return getattr(builder, kind.pick(*spellings))(left, right)

    _define(getattr(operator, f"__{name}__"), emit)
    _define(getattr(operator, f"__i{name}__"), emit)


def _define_comparison(function: Any, symbol: str) -> None:
    def emit(builder: Any, kind: LanesType, left: Any, right: Any) -> Any:
        compare = getattr(builder, kind.pick("fcmp_ordered", "icmp_signed", "icmp_unsigned"))
        bits = builder.bitcast(compare(symbol, left, right), ir.IntType(kind.count))
        return builder.zext(bits, I64)

    _define(function, emit, gives_mask=True)


for _arithmetic in (
    ("add", "fadd", "add", "add"),
    ("sub", "fsub", "sub", "sub"),
    ("mul", "fmul", "mul", "mul"),
    ("truediv", "fdiv", "sdiv", "udiv"),
    ("and", "", "and_", "and_"),
    ("or", "", "or_", "or_"),
    ("xor", "", "xor", "xor"),
    ("lshift", "", "shl", "shl"),
    ("rshift", "", "ashr", "lshr"),
):
    _define_arithmetic(*_arithmetic)
for _name, _symbol in {
    "lt": "<",
    "le": "<=",
    "eq": "==",
    "ne": "!=",
    "ge": ">=",
    "gt": ">",
}.items():
    _define_comparison(getattr(operator, _name), _symbol)


@instruction
def load(_typing: Any, span: Any, index: Any, count: Any) -> Any:
    """`load(span, i, 16)`: the items from `span[i]` on, all of which must exist."""
    kind = LanesType(span.item, count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = item_pointer(context, builder, span, args[0], args[1], kind.count)
        typed = builder.bitcast(pointer, context.get_value_type(kind).as_pointer())
        return builder.load(typed, align=1)

    return kind(span, types.int64, count), emit


@instruction
def store(_typing: Any, span: Any, index: Any, lanes: Any) -> Any:
    """Write every lane, from `span[index]` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = item_pointer(context, builder, span, args[0], args[1], lanes.count)
        builder.store(args[2], builder.bitcast(pointer, args[2].type.as_pointer()), align=1)

    return (types.void(span, types.int64, lanes), emit) if span.item == lanes.item else None


@instruction
def splat(_typing: Any, value: Any, item: Any, count: Any) -> Any:
    """`splat(x, f32, 16)`: one value in every lane."""
    kind = LanesType(item.instance_type, count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _spread(context, builder, kind, value, args[0])

    return kind(value, item, count), emit


@instruction
def iota(_typing: Any, item: Any, count: Any) -> Any:
    """`iota(i32, 16)`: 0, 1, 2 and so on."""
    kind = LanesType(item.instance_type, count.literal_value)
    numbers = list(range(kind.count))
    return kind(item, count), lambda context, *_: context.get_value_type(kind)(numbers)


@instruction
def convert(_typing: Any, lanes: Any, item: Any) -> Any:
    """`convert(lanes, f32)`: each lane as another type. Floats are rounded towards zero."""
    kind = LanesType(item.instance_type, lanes.count)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wider = kind.item.bitwidth > lanes.item.bitwidth
        if kind == lanes or not (wider or kind.is_float or lanes.is_float):
            how = "bitcast" if kind.item.bitwidth == lanes.item.bitwidth else "trunc"
        elif kind.is_float:
            how = lanes.pick("fpext" if wider else "fptrunc", "sitofp", "uitofp")
        else:
            how = lanes.pick(kind.pick("", "fptosi", "fptoui"), "sext", "zext")
        return getattr(builder, how)(args[0], context.get_value_type(kind))

    return kind(lanes, item), emit


@instruction
def blend(_typing: Any, mask: Any, chosen: Any, other: Any) -> Any:
    """Take `chosen` in the lanes of `mask` and `other`, lanes or a number, in the rest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rest = _spread(context, builder, chosen, other, args[2])
        return builder.select(_flags(builder, chosen, args[0]), args[1], rest)

    return chosen(types.int64, chosen, other), emit


def _extreme(lanes: LanesType, other: Any, symbol: str) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        right = _spread(context, builder, lanes, other, args[1])
        compare = getattr(builder, lanes.pick("fcmp_ordered", "icmp_signed", "icmp_unsigned"))
        return builder.select(compare(symbol, args[0], right), args[0], right)

    return lanes(lanes, other), emit


@instruction
def maximum(_typing: Any, lanes: Any, other: Any) -> Any:
    return _extreme(lanes, other, ">")


@instruction
def minimum(_typing: Any, lanes: Any, other: Any) -> Any:
    return _extreme(lanes, other, "<")


@instruction
def total(_typing: Any, lanes: Any) -> Any:
    """Add the lanes in their own type, half onto half, so that floats round alike everywhere."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, count = args[0], lanes.count
        if not lanes.is_float:
            name = f"llvm.vector.reduce.add.{lanes.suffix}"
            added = call_llvm(builder, name, value.type.element, value)
            return context.cast(builder, added, lanes.item, types.int64)
        while count := count // 2:
            halves = (ir.VectorType(I32, count)([*range(i, i + count)]) for i in (0, count))
            value = builder.fadd(*(builder.shuffle_vector(value, value, half) for half in halves))
        return builder.extract_element(value, I32(0))

    return loaded_type(lanes.item)(lanes), emit


@instruction
def compress(_typing: Any, lanes: Any, mask: Any) -> Any:
    """Move the lanes of `mask` to the front, in order. The rest hold some of the given lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        fits = lanes.item.bitwidth == 32 and lanes.count in (8, 16)
        if fits and has_cpu_feature(context, "avx2") and not has_cpu_feature(context, "avx512f"):
            return _compress_by_table(builder, *args)
        flags = _flags(builder, lanes, args[1])
        name = f"llvm.experimental.vector.compress.{lanes.suffix}"
        return call_llvm(builder, name, args[0].type, args[0], flags, args[0])

    return lanes(lanes, types.int64), emit


_EIGHT = ir.VectorType(I32, 8)


def _compress_by_table(builder: Any, lanes: Any, mask: Any) -> Any:
    """LLVM would move the lanes one by one. AVX2 can permute eight, in an order from a table."""
    count = lanes.type.count
    numbers = builder.bitcast(lanes, ir.VectorType(I32, count))

    def permuted(vector: Any, order: Any) -> Any:
        return call_llvm(builder, "llvm.x86.avx2.permd", _EIGHT, vector, order)

    def half(first: int) -> tuple[Any, Any]:
        own = builder.and_(builder.lshr(mask, I64(first)), I64(0xFF))
        return builder.shuffle_vector(numbers, numbers, _EIGHT([*range(first, first + 8)])), own

    low, low_mask = half(0)
    low = permuted(low, _order_of(builder, low_mask))
    if count == 8:
        return builder.bitcast(low, lanes.type)
    # The high half is turned round so that its first lanes land just after those of the low half.
    high, high_mask = half(8)
    kept = builder.insert_element(_EIGHT(None), builder.trunc(builder.ctpop(low_mask), I32), I32(0))
    turn = builder.sub(_EIGHT([*range(8)]), builder.shuffle_vector(kept, kept, _EIGHT(None)))
    high = permuted(high, permuted(_order_of(builder, high_mask), turn))
    low = builder.select(builder.icmp_signed("<", turn, _EIGHT(None)), low, high)
    both = builder.shuffle_vector(low, high, ir.VectorType(I32, 16)([*range(16)]))
    return builder.bitcast(both, lanes.type)


def _order_of(builder: Any, mask: Any) -> Any:
    """Emit the places of the set bits of a byte, and then those of the others."""
    name = "certa.compress_orders"
    if (table := builder.module.globals.get(name)) is None:
        orders = (sorted(range(8), key=lambda at: ~byte >> at & 1) for byte in range(256))
        table = cgutils.global_constant(
            builder, name, cgutils.make_bytearray(b"".join(map(bytes, orders))), "linkonce_odr"
        )
    order = builder.gep(table, [I64(0), builder.mul(mask, I64(8))], inbounds=True)
    typed = builder.bitcast(order, ir.VectorType(ir.IntType(8), 8).as_pointer())
    return builder.zext(builder.load(typed, align=1), _EIGHT)
