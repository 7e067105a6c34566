"""Copies one column's values at given addresses into a new Arrow array.

Arrow's own `take` joins all of a column's chunks first, and costs more per call than a search.
"""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from certa_core.native.compiler import inline, kernel
from certa_core.native.layout import Span, Struct, i64, u8
from certa_core.native.memory import prefetch, reinterpret
from certa_core.ranking import ROW_BITS, ROW_MASK
from certa_core.snapshot import Segment, Snapshot

# Widths that stand for values which are not a fixed number of bytes.
_VARIABLE, _ONE_BIT = 0, -1
# Opening a column reads all of it, to verify it. The first reads of a large one go the slower way
# that touches only their own chunks, so that a process which searches once does not wait for that.
_COLD_READS = 8
_ALWAYS_OPENED_ROWS = 1 << 17


class _Chunk(Struct):
    # The place of the chunk's first row in the buffers.
    offset: int
    # Empty if no row is null.
    valid: Span[u8]
    ends: Span[i64]
    data: Span[u8]


class Chunks(Struct):
    """One segment's column. It has no chunks if the segment is older than the column."""

    chunks: Span[_Chunk]
    shift: int


class _SegmentColumn:
    """One segment's column. It lasts as long as the segment does, across snapshots."""

    def __init__(self, row_count: int) -> None:
        self.cold_reads_left = _COLD_READS if row_count > _ALWAYS_OPENED_ROWS else 0
        self.arrays: list[pa.Array] = []
        self.chunks: Chunks | None = None

    def open(self, column: pa.ChunkedArray | None) -> Chunks:
        self.arrays = arrays = [] if column is None else column.chunks
        shift = (len(arrays[0]) - 1).bit_length() if arrays else ROW_BITS
        flat = [_describe(array) for array in arrays if _flat_width(array.type) is not None]
        self.chunks, self.cold_reads_left = Chunks(chunks=_Chunk.table(flat), shift=shift), 0
        return self.chunks


_columns: WeakKeyDictionary[Segment, dict[str, _SegmentColumn]] = WeakKeyDictionary()


class ColumnReader:
    def __init__(self, snapshot: Snapshot, name: str) -> None:
        self.type = snapshot.schema.field(name).type
        self._name, self._segments = name, snapshot.segments
        self._width = _flat_width(self.type)
        self._columns = [
            _columns.setdefault(segment, {}).setdefault(name, _SegmentColumn(segment.row_count))
            for segment in snapshot.segments
        ]
        self._table: Any = None

    def mapped_text(self) -> Span[Chunks] | None:
        """Return a column of strings for `text_at`, once `read` has opened it."""
        return self._table if self._width == _VARIABLE else None

    def read(self, addresses: NDArray[np.int64]) -> pa.Array:
        count, width = len(addresses), self._width
        if self._table is None and not self._open():
            return self._read_cold(addresses)
        if width is None:
            return self._read_runs(addresses)
        # Arrow's own buffers take twice as long to make and to hand over.
        valid = bytearray((count + 7) >> 3)
        if width == _VARIABLE:
            ends = bytearray(8 * count + 8)
            data = bytearray(_measure(self._table, addresses, ends))
            buffers = [None, pa.py_buffer(ends), pa.py_buffer(data)]
        else:
            data = bytearray(len(valid) if width == _ONE_BIT else width * count)
            buffers = [None, pa.py_buffer(data)]
        if nulls := _copy(self._table, addresses, width, valid, data):
            buffers[0] = pa.py_buffer(valid)
        return pa.Array.from_buffers(self.type, count, buffers, nulls)

    def _open(self) -> bool:
        """Map the whole column, unless it has been read too seldom to be worth verifying."""
        if any(column.cold_reads_left > 0 for column in self._columns):
            for column in self._columns:
                column.cold_reads_left -= 1
            return False
        pairs = zip(self._columns, self._segments, strict=True)
        self._table = Chunks.table(
            [column.chunks or column.open(segment.column(self._name)) for column, segment in pairs]
        )
        return True

    def _read_cold(self, addresses: NDArray[np.int64]) -> pa.Array:
        distinct, places = np.unique(addresses, return_inverse=True)
        parts = [pa.nulls(0, self.type)]
        for number in np.unique(distinct >> ROW_BITS).tolist():
            rows = distinct[distinct >> ROW_BITS == number] & ROW_MASK
            batch = self._segments[number].take([self._name], rows)
            parts.append(batch.column(0) if batch.num_columns else pa.nulls(len(rows), self.type))
        return pa.concat_arrays(parts).take(places)

    def _read_runs(self, addresses: NDArray[np.int64]) -> pa.Array:
        """Read nested values, as a slice for each run of neighbouring rows."""
        slices = [pa.nulls(0, self.type)]
        places = addresses.tolist()
        at = 0
        while at < len(places):
            first, segment = places[at], places[at] >> ROW_BITS
            arrays, chunk_rows = (
                self._columns[segment].arrays,
                1 << self._table.records[segment].shift,
            )
            chunk, row = divmod(first & ROW_MASK, chunk_rows)
            longest, length = min(chunk_rows - row, len(places) - at), 1
            while length < longest and places[at + length] == first + length:
                length += 1
            slices.append(
                arrays[chunk].slice(row, length) if arrays else pa.nulls(length, self.type)
            )
            at += length
        return pa.concat_arrays(slices)


def _describe(array: pa.Array) -> _Chunk:
    valid, *ends, data = (np.frombuffer(part or b"", np.uint8) for part in array.buffers())
    return _Chunk(
        offset=array.offset,
        valid=valid if array.null_count else None,
        ends=ends[0][: len(ends[0]) & -8].view(np.int64) if ends else None,
        data=data,
    )


def column_reader(snapshot: Snapshot, name: str) -> ColumnReader:
    key = ColumnReader, name
    reader: ColumnReader | None = snapshot.derived.get(key)
    if reader is None:
        reader = snapshot.derived[key] = ColumnReader(snapshot, name)
    return reader


def _flat_width(kind: pa.DataType) -> int | None:
    types = pa.types
    if types.is_large_string(kind) or types.is_large_binary(kind):
        return _VARIABLE
    if types.is_boolean(kind):
        return _ONE_BIT
    is_fixed = types.is_primitive(kind) or types.is_decimal(kind)
    return int(kind.byte_width) if is_fixed and not types.is_null(kind) else None


@inline
def _bit(bits: Span[u8], place: int) -> int:
    return (bits[place >> 3] >> (place & 7)) & 1


@inline
def _find(column: Chunks, address: int) -> tuple[_Chunk, int]:
    row = address & ROW_MASK
    chunk = column.chunks[row >> column.shift]
    return chunk, chunk.offset + (row & ((1 << column.shift) - 1))


@inline
def text_at(table: Span[Chunks], address: int) -> tuple[Span[u8], int, int]:
    """Return the bytes that a string lies among, with its start and its end."""
    column = table[address >> ROW_BITS]
    if len(column.chunks) == 0:
        return reinterpret(table, u8), 0, 0
    chunk, row = _find(column, address)
    is_null = len(chunk.valid) > 0 and _bit(chunk.valid, row) == 0
    return chunk.data, chunk.ends[row], chunk.ends[row if is_null else row + 1]


@kernel
def _measure(table: Span[Chunks], addresses: Span[i64], out: Span[u8]) -> int:
    """Write the offsets of variable-length values, and return their total size."""
    ends, size = reinterpret(out, i64), 0
    ends[0] = 0
    for i in range(len(addresses)):
        column = table[addresses[i] >> ROW_BITS]
        if len(column.chunks):
            chunk, row = _find(column, addresses[i])
            prefetch(chunk.data, chunk.ends[row])
            size += chunk.ends[row + 1] - chunk.ends[row]
        ends[i + 1] = size
    return size


@kernel
def _copy(
    table: Span[Chunks], addresses: Span[i64], width: int, valid: Span[u8], out: Span[u8]
) -> int:
    """Write the validity bits and the values over zeros, and return how many are null."""
    size, nulls = 0, 0
    for i in range(len(addresses)):
        column = table[addresses[i] >> ROW_BITS]
        is_valid, bit, source = 0, 0, out[:0]
        if len(column.chunks):
            chunk, row = _find(column, addresses[i])
            is_valid = _bit(chunk.valid, row) if len(chunk.valid) else 1
            if width == _ONE_BIT:
                bit = _bit(chunk.data, row)
            elif width == _VARIABLE:
                source = chunk.data[chunk.ends[row] : chunk.ends[row + 1]]
            else:
                source = chunk.data[row * width : (row + 1) * width]
        valid[i >> 3] |= is_valid << (i & 7)
        nulls += 1 - is_valid
        if width == _ONE_BIT:
            out[i >> 3] |= bit << (i & 7)
        for at in range(len(source)):
            out[size + at] = source[at]
        size += max(len(source), width)
    return nulls
