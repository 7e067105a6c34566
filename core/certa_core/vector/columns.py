"""A segment's stored vectors, as kernels read them: always as float32."""

import numpy as np
import pyarrow as pa

from certa_core.native.bits import float_from_bits
from certa_core.native.compiler import inline, step
from certa_core.native.layout import Span, Struct, f32, f64, u8, u16
from certa_core.native.memory import CACHE_LINE_BYTES, prefetch, reinterpret

# The exponents of float16 and float32 differ in bias by 112.
_HALF_BIAS = np.float32(2.0**112)
_LARGEST = float(np.finfo(np.float32).max)


class Chunk(Struct):
    values: Span[u8]
    # Arrow's validity bitmap, from `first_bit` on; empty if no vector is null.
    valid: Span[u8]
    first_bit: int


class Column(Struct):
    chunks: Span[Chunk]
    # Row r is in chunk `r >> shift`.
    shift: int
    row_count: int
    dimensions: int
    item_bytes: int


def open_column(column: pa.ChunkedArray) -> Column:
    dimensions, item_bytes = column.type.list_size, column.type.value_type.byte_width
    chunks = []
    for chunk in column.chunks:
        valid, values = chunk.buffers()[0], chunk.values
        start = (values.offset + chunk.offset * dimensions) * item_bytes
        size = len(chunk) * dimensions * item_bytes
        chunks.append(
            Chunk(
                values=np.frombuffer(values.buffers()[1], np.uint8, size, start),
                valid=np.frombuffer(valid, np.uint8) if chunk.null_count else None,
                first_bit=chunk.offset,
            )
        )
    return Column(
        chunks=Chunk.table(chunks),
        shift=(len(column.chunk(0)) - 1).bit_length(),
        row_count=len(column),
        dimensions=dimensions,
        item_bytes=item_bytes,
    )


@inline
def has_vector(column: Column, row: int) -> bool:
    chunk = column.chunks[row >> column.shift]
    bit = chunk.first_bit + (row & ((1 << column.shift) - 1))
    return len(chunk.valid) == 0 or (chunk.valid[bit >> 3] >> (bit & 7)) & 1 == 1


@inline
def stored_bytes(column: Column, row: int) -> Span[u8]:
    size = column.dimensions * column.item_bytes
    start = (row & ((1 << column.shift) - 1)) * size
    return column.chunks[row >> column.shift].values[start : start + size]


@inline
def prefetch_vector(column: Column, row: int) -> None:
    stored = stored_bytes(column, row)
    for at in range(0, len(stored), CACHE_LINE_BYTES):
        prefetch(stored, at)
    prefetch(stored, len(stored) - 1)


@step
def read_vector(column: Column, row: int, spare: Span[f32]) -> Span[f32]:
    """Return a row's vector: in place if it is stored as float32, else converted into `spare`."""
    stored = stored_bytes(column, row)
    if column.item_bytes == 4:
        return reinterpret(stored, f32)
    if column.item_bytes == 8:
        doubles = reinterpret(stored, f64)
        for i in range(len(doubles)):
            spare[i] = max(-_LARGEST, min(doubles[i], _LARGEST))
    else:
        halves = reinterpret(stored, u16)
        for i in range(len(halves)):
            moved = (halves[i] & 0x8000) << 16 | (halves[i] & 0x7FFF) << 13
            spare[i] = float_from_bits(moved) * _HALF_BIAS
    return spare[: column.dimensions]
