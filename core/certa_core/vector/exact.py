"""Exact search: every allowed row of a segment is measured, or ruled out by a bound."""

from certa_core.native.bits import low_bits, lowest_one
from certa_core.native.compiler import step
from certa_core.native.deadline import should_stop
from certa_core.native.layout import Span, Struct, i32, u64
from certa_core.native.memory import Arena, stack
from certa_core.ranking import ROW_BITS
from certa_core.vector.bounds import new_bounds, offer_near_rows
from certa_core.vector.columns import Column, has_vector, prefetch_vector
from certa_core.vector.distances import Query, offer_row
from certa_model.call import Call

# Rounding a row to bytes costs about as much as measuring it this many times.
FEWEST_BOUNDED_QUERIES = 5
# With fewer rows than this, rounding the queries does not pay.
_FEWEST_BOUNDED_ROWS = 256
# Rows are listed about this many at a time, between looks at the deadline.
_LISTED_ROWS = 256
_LIST_ROOM = _LISTED_ROWS + 64
_ROWS_AHEAD = 6


class Allowed(Struct):
    """The rows of one segment that may be hits."""

    # Empty if all may.
    bits: Span[u64]
    count: int


@step
def _list_rows(column: Column, allowed: Allowed, word: int, rows: Span[i32]) -> tuple[int, int]:
    """List allowed rows from a word of the mask on. Return how many, and the next word."""
    count = 0
    while count < _LISTED_ROWS and 64 * word < column.row_count:
        bits = allowed.bits[word] if len(allowed.bits) else low_bits(column.row_count - 64 * word)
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
    arena: Arena, queries: Span[Query], column: Column, segment: int, allowed: Allowed, call: Call
) -> None:
    rows, word, used = stack(i32, _LIST_ROOM), 0, arena.used
    if len(queries) >= FEWEST_BOUNDED_QUERIES and allowed.count >= _FEWEST_BOUNDED_ROWS:
        bounds = new_bounds(arena, queries)
        while 64 * word < column.row_count and not should_stop(call):
            count, word = _list_rows(column, allowed, word, rows)
            offer_near_rows(bounds, column, segment << ROW_BITS, rows[:count])
    while 64 * word < column.row_count and not should_stop(call):
        count, word = _list_rows(column, allowed, word, rows)
        _offer_rows(queries, column, segment << ROW_BITS, rows[:count])
    arena.used = used
