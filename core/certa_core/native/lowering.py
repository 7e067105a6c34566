"""Teaches numba to pass, index and iterate over spans, and to reach the fields of structs."""

import operator
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils, imputils
from numba.core.typing import templates
from numba.extending import (
    NativeValue,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    type_callable,
    typeof_impl,
    unbox,
)

from certa_core.native.layout import (
    CallType,
    SpanIteratorType,
    SpanType,
    Struct,
    StructType,
    item_size,
    loaded_type,
)

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
POINTER = I8.as_pointer()

register_model(StructType)(models.OpaqueModel)
register_model(CallType)(models.OpaqueModel)


@register_model(SpanType)
class _SpanModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, [("data", types.voidptr), ("length", types.int64)])


@register_model(SpanIteratorType)
class _SpanIteratorModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        members = [("span", kind.span), ("index", types.EphemeralPointer(types.int64))]
        super().__init__(manager, kind, members)


def make_span(builder: Any, data: Any, length: Any) -> Any:
    return cgutils.make_anonymous_struct(builder, [builder.bitcast(data, POINTER), length])


def item_pointer(
    context: Any, builder: Any, kind: SpanType, span: Any, index: Any, count: Any = 1
) -> Any:
    """Emit the address of `count` items from `span[index]` on, checked if checks are on."""
    if config.BOUNDSCHECK:
        count = I64(count) if isinstance(count, int) else count
        room = builder.sub(builder.extract_value(span, 1), index)
        negative = builder.icmp_signed("<", builder.or_(index, count), I64(0))
        with builder.if_then(builder.or_(negative, builder.icmp_signed("<", room, count))):
            message = f"index out of bounds of a {kind} in {context.fndesc.qualname}"
            context.call_conv.return_user_exc(builder, IndexError, (message,))
    offset = builder.mul(index, I64(item_size(kind.item)))
    return builder.gep(builder.extract_value(span, 0), [offset], inbounds=True)


def _read(context: Any, builder: Any, stored: Any, pointer: Any) -> Any:
    typed = builder.bitcast(pointer, context.get_data_type(stored).as_pointer())
    value = context.unpack_value(builder, stored, typed)
    return context.cast(builder, value, stored, loaded_type(stored))


def _write(context: Any, builder: Any, stored: Any, pointer: Any, given: Any, value: Any) -> None:
    typed = builder.bitcast(pointer, context.get_data_type(stored).as_pointer())
    context.pack_value(builder, stored, context.cast(builder, value, given, stored), typed)


def _item(context: Any, builder: Any, kind: SpanType, span: Any, index: Any) -> Any:
    pointer = item_pointer(context, builder, kind, span, index)
    if isinstance(kind.item, StructType):
        return pointer
    return _read(context, builder, kind.item, pointer)


@templates.infer_global(operator.getitem)
class _GetItem(templates.AbstractTemplate):  # type: ignore[misc]
    def generic(self, args: Any, kws: Any) -> Any:
        span, index = args
        if isinstance(span, SpanType) and isinstance(index, types.Integer):
            return loaded_type(span.item)(span, types.int64)
        if isinstance(span, SpanType) and index == types.slice2_type:
            return span(span, index)
        return None


@templates.infer_global(operator.setitem)
class _SetItem(templates.AbstractTemplate):  # type: ignore[misc]
    def generic(self, args: Any, kws: Any) -> Any:
        span, index, value = args
        if isinstance(span, SpanType) and isinstance(index, types.Integer):
            return types.none(span, types.int64, types.unliteral(value))
        return None


@type_callable(len)
def _type_length(_context: Any) -> Any:
    return lambda span: types.int64 if isinstance(span, SpanType) else None


@lower_builtin(len, SpanType)
def _length(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.extract_value(args[0], 1)


@lower_builtin(operator.getitem, SpanType, types.Integer)
def _get_item(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return _item(context, builder, signature.args[0], *args)


@lower_builtin(operator.getitem, SpanType, types.SliceType)
def _get_slice(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    bounds = context.make_helper(builder, signature.args[1], args[1])
    length = builder.extract_value(args[0], 1)
    # numba stands the largest integer in for a missing end.
    open_ended = builder.icmp_signed("==", bounds.stop, I64(2**63 - 1))
    count = builder.sub(builder.select(open_ended, length, bounds.stop), bounds.start)
    data = item_pointer(context, builder, signature.args[0], args[0], bounds.start, count)
    return make_span(builder, data, count)


@lower_builtin(operator.setitem, SpanType, types.Integer, types.Any)
def _set_item(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind, _, given = signature.args
    pointer = item_pointer(context, builder, kind, args[0], args[1])
    if isinstance(kind.item, StructType):
        cgutils.raw_memmove(builder, pointer, args[2], I64(item_size(kind.item)), 1)
    else:
        _write(context, builder, kind.item, pointer, given, args[2])
    return context.get_dummy_value()


@lower_builtin("getiter", SpanType)
def _iterate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return cgutils.make_anonymous_struct(
        builder, [args[0], cgutils.alloca_once_value(builder, I64(0))]
    )


@lower_builtin("iternext", SpanIteratorType)
@imputils.iternext_impl(imputils.RefType.UNTRACKED)
def _next_item(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    span, counter = builder.extract_value(args[0], 0), builder.extract_value(args[0], 1)
    index = builder.load(counter)
    valid = builder.icmp_signed("<", index, builder.extract_value(span, 1))
    result.set_valid(valid)
    with builder.if_then(valid):
        result.yield_(_item(context, builder, signature.args[0].span, span, index))
        builder.store(builder.add(index, I64(1), flags=["nsw"]), counter)


@templates.infer_getattr
class _Fields(templates.AttributeTemplate):  # type: ignore[misc]
    key = StructType

    def generic_resolve(self, kind: StructType, name: str) -> Any:
        field = kind.definition.layout.get(name)
        return None if field is None else loaded_type(field[1])


@lower_getattr_generic(StructType)
def _get_field(context: Any, builder: Any, kind: StructType, record: Any, name: str) -> Any:
    offset, stored = kind.definition.layout[name]
    return _read(context, builder, stored, builder.gep(record, [I64(offset)], inbounds=True))


@lower_setattr_generic(StructType)
def _set_field(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    offset, stored = signature.args[0].definition.layout[name]
    pointer = builder.gep(args[0], [I64(offset)], inbounds=True)
    _write(context, builder, stored, pointer, signature.args[1], args[1])


_typeof_other_class = typeof_impl.dispatch(type)


@typeof_impl.register(type)
def _typeof_class(value: type, context: Any) -> Any:
    """Let a kernel name a Struct, as in `take(arena, Postings, n)`."""
    if issubclass(value, Struct):
        return types.TypeRef(StructType(value))
    return _typeof_other_class(value, context)


def _unbox_address(attribute: str, given: Any, unboxer: Any) -> Any:
    api, builder = unboxer.pyapi, unboxer.builder
    address = cgutils.alloca_once_value(builder, POINTER(None))
    number = api.object_getattr_string(given, attribute)
    failed = cgutils.is_null(builder, number)
    with builder.if_then(builder.not_(failed)):
        builder.store(api.long_as_voidptr(number), address)
        api.decref(number)
    return NativeValue(builder.load(address), is_error=failed)


@unbox(StructType)
def _unbox_struct(kind: StructType, given: Any, unboxer: Any) -> Any:
    return _unbox_address("address", given, unboxer)


@unbox(CallType)
def _unbox_call(kind: CallType, given: Any, unboxer: Any) -> Any:
    return _unbox_address("deadline_address", given, unboxer)


# From CPython's buffer protocol: ask for C-contiguous memory, and read these fields of Py_buffer.
_CONTIGUOUS = 0x38
_BUFFER = ir.LiteralStructType([POINTER, POINTER, I64, I64, ir.ArrayType(I64, 6)])
_DATA, _BYTES, _ITEM_SIZE = 0, 2, 3


@unbox(SpanType)
def _unbox_span(kind: SpanType, given: Any, unboxer: Any) -> Any:
    api, builder = unboxer.pyapi, unboxer.builder
    size = I64(item_size(kind.item))
    view = cgutils.alloca_once(builder, _BUFFER, zfill=True)
    raw_view = builder.bitcast(view, POINTER)
    get_buffer = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(I32, [POINTER, POINTER, I32]), "PyObject_GetBuffer"
    )
    release = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(ir.VoidType(), [POINTER]), "PyBuffer_Release"
    )
    status = builder.call(get_buffer, [given, raw_view, I32(_CONTIGUOUS)])
    refused = cgutils.is_not_null(builder, status)
    data, length, given_size = (
        builder.load(cgutils.gep_inbounds(builder, view, 0, field))
        for field in (_DATA, _BYTES, _ITEM_SIZE)
    )
    # The caller's reference keeps the memory in place for the length of the call.
    builder.call(release, [raw_view])
    # A table of structs arrives as its bytes.
    expected = I64(1) if isinstance(kind.item, StructType) else size
    mistyped = builder.and_(builder.not_(refused), builder.icmp_signed("!=", given_size, expected))
    with builder.if_then(mistyped):
        api.err_set_string("PyExc_TypeError", f"the buffer's items do not fit a {kind}")
    span = make_span(builder, data, builder.sdiv(length, size))
    return NativeValue(span, is_error=builder.or_(refused, mistyped))
