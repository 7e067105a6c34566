"""Exact search: every allowed row of a segment is measured, or ruled out by a bound."""

from certa_core.masks import Allowed
from certa_core.native.bits import low_bits, lowest_one
from certa_core.native.compiler import step
from certa_core.native.deadline import should_stop
from certa_core.native.layout import Span, i32, i64
from certa_core.native.memory import Arena, stack, take
from certa_core.ranking import ROW_BITS
from certa_core.vector.bounds import Bounds, new_bounds, offer_near_rows
from certa_core.vector.columns import Column, has_vector, prefetch_vector
from certa_core.vector.distances import Query, offer_row
from certa_model.call import Call

# Rounding a row to bytes costs about as much as measuring it this many times.
_FEWEST_BOUNDED_QUERIES = 5
# With fewer rows than this, rounding the queries does not pay.
_FEWEST_BOUNDED_ROWS = 256
# Rows are listed about this many at a time, between looks at the deadline.
_LISTED_ROWS = 256
_LIST_ROOM = _LISTED_ROWS + 64
_ROWS_AHEAD = 6
# What scanning a row costs beside its own bytes, as bytes read.
SCANNED_ROW_BYTES = 256


@step
def _list_rows(column: Column, allowed: Allowed, word: int, rows: Span[i32]) -> tuple[int, int]:
    """List allowed rows from a word of the mask on. Return how many, and the next word."""
    count, bitmap = 0, allowed.bitmap
    while count < _LISTED_ROWS and 64 * word < column.row_count:
        bits = bitmap[word] if len(bitmap) else low_bits(column.row_count - 64 * word)
        while bits:
            rows[count] = 64 * word + lowest_one(bits)
            count += has_vector(column, rows[count])
            bits &= bits - 1
        word += 1
    return count, word


@step
def _offer_rows(queries: Span[Query], column: Column, first_address: int, rows: Span[i32]) -> None:
    for i in range(-_ROWS_AHEAD, len(rows)):
        if i + _ROWS_AHEAD < len(rows):
            prefetch_vector(column, rows[i + _ROWS_AHEAD])
        for number in range(len(queries) if i >= 0 else 0):
            offer_row(queries[number], column, first_address + rows[i], rows[i])


@step
def scan_exactly(
    arena: Arena,
    queries: Span[Query],
    columns: Span[Column],
    segments: Span[i64],
    allowed: Span[Allowed],
    call: Call,
) -> None:
    rows, used, row_count = stack(i32, _LIST_ROOM), arena.used, 0
    for segment in segments:
        row_count += allowed[segment].count
    bounded = len(queries) >= _FEWEST_BOUNDED_QUERIES and row_count >= _FEWEST_BOUNDED_ROWS
    bounds = new_bounds(arena, queries) if bounded else take(arena, Bounds, 1)[0]
    for segment in segments:
        column, word = columns[segment], 0
        while 64 * word < column.row_count and not should_stop(call):
            count, word = _list_rows(column, allowed[segment], word, rows)
            if bounded:
                offer_near_rows(bounds, column, segment << ROW_BITS, rows[:count])
            else:
                _offer_rows(queries, column, segment << ROW_BITS, rows[:count])
    arena.used = used
