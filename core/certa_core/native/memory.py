"""Working memory for kernels, which cannot allocate, and other ways to look at a span."""

import mmap
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from certa_core.native.compiler import inline, instruction, step
from certa_core.native.layout import Span, SpanType, Struct, item_size, u8
from certa_core.native.lowering import I8, I32, I64, POINTER, item_pointer, make_span

CACHE_LINE_BYTES = 64
# Pages of an arena that are never touched cost nothing. A larger one is freed after its call.
_KEPT_ARENA_BYTES = 16 << 20


@instruction
def stack(_typing: Any, item: Any, count: Any) -> Any:
    """`stack(u32, 64)`: uninitialized items that last until the calling step returns."""
    kind = SpanType(item.instance_type)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        size = item_size(kind.item) * count.literal_value
        memory = cgutils.alloca_once(builder, I8, size=size)
        memory.align = CACHE_LINE_BYTES
        return make_span(builder, memory, I64(count.literal_value))

    return kind(item, count), emit


@instruction
def reinterpret(_typing: Any, span: Any, item: Any) -> Any:
    """`reinterpret(span, u32)`: the same bytes as items of another type."""
    kind = SpanType(item.instance_type)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        size = builder.mul(builder.extract_value(args[0], 1), I64(item_size(span.item)))
        length = builder.udiv(size, I64(item_size(kind.item)))
        return make_span(builder, builder.extract_value(args[0], 0), length)

    return kind(span, item), emit


@instruction
def size_of(_typing: Any, item: Any) -> Any:
    """`size_of(u32)`: the bytes of one item."""
    return types.int64(item), lambda *_: I64(item_size(item.instance_type))


@instruction
def load_word(_typing: Any, span: Any, index: Any) -> Any:
    """Return the eight bytes from `span[index]` on, however they are aligned."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = item_pointer(context, builder, span, args[0], args[1], 8 // item_size(span.item))
        return builder.load(builder.bitcast(pointer, I64.as_pointer()), align=1)

    return types.int64(span, types.int64), emit


@instruction
def prefetch(_typing: Any, span: Any, index: Any) -> Any:
    """Start loading the cache line of `span[index]`. Any index is safe."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        offset = builder.mul(args[1], I64(item_size(span.item)))
        pointer = builder.gep(builder.extract_value(args[0], 0), [offset])
        kind = ir.FunctionType(ir.VoidType(), [POINTER, I32, I32, I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, I32(0), I32(3), I32(1)])

    return types.void(span, types.int64), emit


@inline
def compare_bytes(left: Span[u8], right: Span[u8]) -> int:
    """Return a number below, at or above zero as `left` sorts before, with or after `right`."""
    for i in range(min(len(left), len(right))):
        if left[i] != right[i]:
            return left[i] - right[i]
    return len(left) - len(right)


class Arena(Struct):
    """Memory that a kernel takes piece by piece. Setting `used` back frees the later pieces."""

    used: int
    space: Span[u8]


class ArenaFull(Exception):
    pass


@inline
def take[T](arena: Arena, item: Callable[..., T], count: int) -> Span[T]:
    """`take(arena, u32, n)`: uninitialized items, starting on a cache line."""
    return reinterpret(_take_bytes(arena, count * size_of(item)), item)


@step
def _take_bytes(arena: Arena, size: int) -> Span[u8]:
    start = (arena.used + CACHE_LINE_BYTES - 1) & -CACHE_LINE_BYTES
    if start + size > len(arena.space):
        raise ArenaFull
    arena.used = start + size
    return arena.space[start : start + size]


def _new_arena(size: int) -> Arena:
    # NumPy would ask for huge pages, of which the first byte touched costs 2 MiB.
    return Arena(space=np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8))


class _ThreadArena(threading.local):
    def __init__(self) -> None:
        self.arena = _new_arena(_KEPT_ARENA_BYTES)
        self.used = memoryview(self.arena.memory).cast("q")


_thread = _ThreadArena()


def with_arena[T](run: Callable[..., T], *arguments: Any) -> T:
    """Call a kernel with an empty Arena first, and again with a larger one if that fills."""
    _thread.used[0] = 0
    arena = _thread.arena
    while True:
        try:
            return run(arena, *arguments)
        except ArenaFull:
            arena = _new_arena(4 * len(arena.space))
