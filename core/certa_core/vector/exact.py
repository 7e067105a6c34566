"""Exact search: every allowed row of a segment is measured, or ruled out by a bound."""

import math

from certa_core.masks import Allowed
from certa_core.native.bits import low_bits, lowest_one
from certa_core.native.compiler import inline, step
from certa_core.native.deadline import should_stop
from certa_core.native.lanes import Lanes, blend, load, splat, total
from certa_core.native.layout import Span, f32, i64
from certa_core.native.memory import Arena, prefetch, reinterpret, stack, take
from certa_core.ranking import ROW_BITS, ROW_MASK
from certa_core.vector.bounds import Rounded, offer_near_rows, round_rows
from certa_core.vector.columns import Column, has_vector, prefetch_vector, stored_bytes
from certa_core.vector.distances import COSINE, L2, Query, offer_row
from certa_core.vector.instructions import multiply_add
from certa_model.call import Call

# Rounding a row to bytes costs about as much as measuring it this many times.
_FEWEST_ROUNDED_QUERIES = 5
# With fewer rows than this, rounding the queries does not pay.
FEWEST_ROUNDED_ROWS = 256
# Rows are listed about this many at a time, between looks at the deadline.
_LISTED_ROWS = 1024
_LIST_ROOM = _LISTED_ROWS + 64
# Rows are read from this many places in turn, which gets more from memory than one stream does.
_STREAMS = 4
_BYTES_AHEAD = 1024
# Covers the rounding of float32 sums over the widest vector.
_SLACK = 1e-4
# What scanning a row costs beside its own bytes, as bytes read.
SCANNED_ROW_BYTES = 256
# A mask's rows may be kept (see `kept`) in this much, at a byte a coordinate and so many more.
MOST_KEPT_BYTES, KEPT_ROW_BYTES = 8 << 20, 20


@step
def list_rows(
    column: Column, segment: int, allowed: Allowed, word: int, addresses: Span[i64]
) -> tuple[int, int]:
    """List allowed rows from a word of the mask on. Return how many, and the next word."""
    count, bitmap = 0, allowed.bitmap
    while count < _LISTED_ROWS and 64 * word < column.row_count:
        bits = bitmap[word] if len(bitmap) else low_bits(column.row_count - 64 * word)
        while bits:
            row = 64 * word + lowest_one(bits)
            addresses[count] = segment << ROW_BITS | row
            count += has_vector(column, row)
            bits &= bits - 1
        word += 1
    return count, word


@inline
def _tail(values: Span[f32]) -> Lanes:
    """Return the last lanes, less those that overlap the whole ones before them."""
    return blend(-1 << (-len(values) & 15), load(values, len(values) - 16, 16), 0)


@inline
def _is_too_far(query: Query, row: Span[f32], coming: Span[f32]) -> bool:
    """Say whether float32 sums already rule a row out. Meanwhile, ask memory for a later row."""
    vector, limit, last = query.vector, -query.top.floor, len(row) - 16
    # The row is read strictly forwards, or the processor would not see a stream.
    mixed = squares = splat(0, f32, 16)
    prefetch(coming, len(row) - 1)
    if query.metric == L2:
        for i in range(0, last, 16):
            prefetch(coming, i)
            gaps = load(vector, i, 16) - load(row, i, 16)
            squares = multiply_add(gaps, gaps, squares)
        gaps = _tail(vector) - _tail(row)
        return bool(min(total(squares + gaps * gaps), 1e38) * (1 - _SLACK) > limit + 1e-30)
    for i in range(0, last, 16):
        prefetch(coming, i)
        values = load(row, i, 16)
        mixed = multiply_add(load(vector, i, 16), values, mixed)
        squares = multiply_add(values, values, squares)
    mixed, squares = mixed + _tail(vector) * _tail(row), squares + _tail(row) * _tail(row)
    if not (1e-30 < total(squares) < 1e30 and 1e-30 < query.squared_length < 1e30):
        return False
    lengths = math.sqrt(total(squares) * query.squared_length)
    needed = (1 - limit - _SLACK * (1 + abs(limit))) * (lengths if query.metric == COSINE else 1.0)
    return bool(total(mixed) + _SLACK * lengths < needed)


@step
def _offer_rows(queries: Span[Query], column: Column, addresses: Span[i64]) -> None:
    screened = column.item_bytes == 4 and column.dimensions >= 16
    count, length = len(addresses), -(-len(addresses) // _STREAMS)
    # The processor follows a dense run by itself, so prefetches are then aimed at the query.
    is_dense = addresses[count - 1] - addresses[0] < count + count // 8
    ahead = 0 if is_dense else 1 + _BYTES_AHEAD // (column.dimensions * column.item_bytes)
    for turn in range(_STREAMS * length):
        i = turn % _STREAMS * length + turn // _STREAMS
        if i >= count:
            continue
        row, later = addresses[i] & ROW_MASK, addresses[min(i + ahead, count - 1)] & ROW_MASK
        if ahead and not screened:
            prefetch_vector(column, later)
        stored = reinterpret(stored_bytes(column, row), f32)
        coming = reinterpret(stored_bytes(column, later), f32)
        for query in queries:
            if not (screened and _is_too_far(query, stored, coming if ahead else query.vector)):
                offer_row(query, column, addresses[i], row)


@step
def scan_exactly(
    arena: Arena,
    queries: Span[Query],
    columns: Span[Column],
    segments: Span[i64],
    allowed: Span[Allowed],
    call: Call,
) -> None:
    addresses = stack(i64, _LIST_ROOM)
    for segment in segments:
        column, word = columns[segment], 0
        while 64 * word < column.row_count and not should_stop(call):
            count, word = list_rows(column, segment, allowed[segment], word, addresses)
            if len(queries) >= _FEWEST_ROUNDED_QUERIES and count >= FEWEST_ROUNDED_ROWS:
                used, rows = arena.used, take(arena, Rounded, 1)[0]
                rows.metric, rows.addresses = queries[0].metric, addresses[:count]
                round_rows(arena, rows, columns, column.dimensions)
                offer_near_rows(arena, rows, columns, queries)
                arena.used = used
            elif count:
                _offer_rows(queries, column, addresses[:count])
