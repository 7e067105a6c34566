"""Spans and structs as Python sees them: their types, their layout in memory, and making them."""

import struct
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, TypeVar, get_type_hints, overload

import numpy as np
import pyarrow as pa
from numba import from_dtype, types
from numpy.typing import NDArray

from certa_model.call import Call

if TYPE_CHECKING:

    class _Items[T](Protocol):
        def __len__(self) -> int: ...
        def __iter__(self) -> Iterator[T]: ...
        @overload
        def __getitem__(self, index: int, /) -> T: ...
        @overload
        def __getitem__(self, index: slice, /) -> _Items[T]: ...
        def __setitem__(self, index: int, value: T, /) -> None: ...

    # A kernel reads every integer as an int64, whatever its stored width, which keeps it clear of
    # numba's rule that mixing signed and unsigned gives a float.
    i8 = int
    u8 = int
    i16 = int
    u16 = int
    i32 = int
    u32 = int
    i64 = int
    u64 = int
    f32 = float
    f64 = float

    # Inside a kernel, memory that something else owns; its indexes are never negative. From Python,
    # any contiguous buffer.
    type Span[T] = _Items[T] | Any

else:
    i8, u8, i16, u16 = np.int8, np.uint8, np.int16, np.uint16
    i32, u32, i64, u64 = np.int32, np.uint32, np.int64, np.uint64
    f32, f64 = np.float32, np.float64

    class Span:
        def __class_getitem__(cls, item):
            # numba evaluates a step's annotations, generic ones too, but never uses them.
            return cls if isinstance(item, TypeVar) else SpanType(numba_type(item))


class SpanType(types.IterableType):  # type: ignore[misc]
    def __init__(self, item: Any) -> None:
        self.item = item
        super().__init__(f"Span[{item}]")

    @property
    def iterator_type(self) -> SpanIteratorType:
        return SpanIteratorType(self)


class SpanIteratorType(types.SimpleIteratorType):  # type: ignore[misc]
    def __init__(self, span: SpanType) -> None:
        self.span = span
        super().__init__(f"iter({span})", loaded_type(span.item))


class StructType(types.Type):  # type: ignore[misc]
    def __init__(self, definition: type[Struct]) -> None:
        self.definition = definition
        super().__init__(f"{definition.__module__}.{definition.__qualname__}")


class CallType(types.Type):  # type: ignore[misc]
    """The address of a Call's deadline."""

    def __init__(self) -> None:
        super().__init__("Call")


def numba_type(annotation: Any) -> Any:
    if isinstance(annotation, types.Type):
        return annotation
    if annotation is Call:
        return CallType()
    if issubclass(annotation, Struct):
        return StructType(annotation)
    return from_dtype(np.dtype(annotation))


def loaded_type(stored: Any) -> Any:
    return types.int64 if isinstance(stored, types.Integer) else stored


def item_size(item: Any) -> int:
    """Return the bytes of one item of a Span, in which structs lie end to end."""
    if isinstance(item, StructType):
        return item.definition.packer.size
    return 16 if isinstance(item, SpanType) else int(np.dtype(str(item)).itemsize)


def _format(field: Any) -> str:
    if isinstance(field, SpanType):
        return "qq"
    return "q" if isinstance(field, StructType | CallType) else np.dtype(str(field)).char


class Table(bytearray):
    """Structs end to end, which Python passes where a kernel expects a Span of them."""

    def __init__(self, records: Sequence[Struct]) -> None:
        super().__init__(b"".join([record.memory for record in records]))
        self.records = records


class Struct:
    """Named fields in memory. Kernels hold a pointer to them, and may assign to them.

    A field is a number, a Span, a Call or a pointer to another Struct. Python makes one from
    keywords, with zero or an empty Span for those left out, and can read back what it gave.
    """

    # name: (offset in bytes, numba type)
    layout: ClassVar[dict[str, tuple[int, Any]]]
    packer: ClassVar[struct.Struct]

    def __init_subclass__(cls) -> None:
        cls.layout = {}
        formats = ""
        for name, annotation in get_type_hints(cls).items():
            if name not in Struct.__annotations__:
                field = numba_type(annotation)
                formats += _format(field)
                offset = struct.calcsize(formats) - struct.calcsize(_format(field))
                cls.layout[name] = offset, field
        cls.packer = struct.Struct(formats + "0q")

    def __init__(self, **fields: Any) -> None:
        if unknown := fields.keys() - self.layout.keys():
            raise TypeError(f"{type(self).__name__} has no field {unknown.pop()!r}")
        # Keeping the values keeps alive the memory that the fields point to.
        self.__dict__.update(fields)
        numbers: list[Any] = []
        for name, (_, field) in self.layout.items():
            numbers += _numbers(field, fields.get(name))
        self.memory = bytearray(self.packer.pack(*numbers))
        self.address = address_of(self.memory)

    @classmethod
    def table(cls, records: Sequence[Self]) -> Any:
        return Table(records)


def address_of(memory: NDArray[Any] | bytearray) -> int:
    return int(pa.py_buffer(memory).address)


def _numbers(field: Any, value: Any) -> tuple[Any, ...]:
    if isinstance(field, SpanType):
        if value is None:
            return 0, 0
        if isinstance(value, Table):
            return address_of(value), len(value.records)
        if value.itemsize != item_size(field.item) or not value.flags.c_contiguous:
            raise TypeError(f"{field} needs a contiguous array of {field.item}, not {value.dtype}")
        return address_of(value), value.size
    if value is None:
        return (0,)
    if isinstance(field, CallType):
        return (value.deadline_address,)
    return (value.address if isinstance(field, StructType) else value,)
