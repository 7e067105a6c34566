"""Orders matches by a column: ties by key, and nulls last in either direction.

In one segment a row's place in that order is `level << 32 | row`. Its level is the rank of its
value among the segment's values, in the direction of the sort.
"""

from array import array
from bisect import bisect_left
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certa_core.filter.column_index import ColumnIndex
from certa_core.filter.columns import Column
from certa_core.filter.index_cache import indexes_of
from certa_core.filter.sorted_rows import Sorted, compare_keys, key_count
from certa_core.masks import Allowed, RowMask
from certa_core.native.bits import bit_at, lowest_one
from certa_core.native.compiler import inline, kernel, step
from certa_core.native.layout import Span, Struct, f32, i64
from certa_core.native.memory import Arena, stack, take, with_arena
from certa_core.ranking import (
    ROW_BITS,
    ROW_MASK,
    Hit,
    SegmentKeys,
    TopK,
    drain,
    key_table,
    key_value,
    new_top,
    offer,
    ranks_below,
    typed_keys,
)
from certa_core.search.key_order import rows_after
from certa_core.snapshot import Snapshot
from certa_model.errors import InvalidArgument


def sorted_rows(
    snapshot: Snapshot, column: Column, descending: bool, k: int, mask: RowMask, after: Any
) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """Return the addresses and keys of the first k rows past the one whose key is `after`."""
    indexes = indexes_of(snapshot).of_column(snapshot, column)
    table, out = b"".join([index.sorted.memory for index in indexes]), np.empty(2 * k, np.int64)
    starts = _starts(snapshot, indexes, descending, after)
    count = with_arena(_sort, key_table(snapshot), table, mask.table, descending, starts, out)
    return out[:count], typed_keys(snapshot, out[:count], out[k : k + count])


def _starts(
    snapshot: Snapshot, indexes: list[ColumnIndex], descending: bool, key: Any
) -> array[int]:
    """Return the first place in each segment that follows the live row with this key, if any."""
    starts = rows_after(snapshot, key)
    if key is None:
        return starts
    segment, row = _live_row(snapshot, starts, key)
    own, code = indexes[segment], indexes[segment].codes.item(row)
    value = own.key(code) if code < own.key_count else None
    for number, index in enumerate(indexes):
        level = index.key_count
        if value is not None:
            code = bisect_left(range(level), value, key=index.key)
            is_present = code < level and index.key(code) == value
            level = level - code - is_present if descending else code
            starts[number] *= is_present
        starts[number] |= level << ROW_BITS
    return starts


def _live_row(snapshot: Snapshot, next_rows: array[int], key: Any) -> tuple[int, int]:
    for segment, (next_row, live) in enumerate(zip(next_rows, snapshot.live.bitmaps, strict=True)):
        row = next_row - 1
        if row >= 0 and (live is None or live.item(row >> 6) >> (row & 63) & 1):
            address = np.array([segment << ROW_BITS | row], np.int64)
            value = snapshot.segments[segment].keys.values[row:next_row]
            if typed_keys(snapshot, address, value).item() == key:
                return segment, row
    raise InvalidArgument("the cursor names a row that its snapshot does not have")


class _Run(Struct):
    """The addresses of one segment's first rows that have not been merged yet."""

    index: Sorted
    addresses: Span[i64]


@inline
def _turned(number: int, values: int, descending: bool) -> int:
    """Turn a code into a level, or a level into a code. Nulls, at `values`, stay last."""
    return values - 1 - number if descending and number < values else number


@step
def _offer_every_match(
    index: Sorted, allowed: Allowed, descending: bool, segment: int, start: int, top: TopK
) -> None:
    """A level is under 2 ** 24, so it is exact as a score."""
    for at in range(len(allowed.bitmap)):
        word = allowed.bitmap[at]
        while word:
            row = at * 64 + lowest_one(word)
            word &= word - 1
            level = _turned(index.codes[row], key_count(index), descending)
            if (level << ROW_BITS | row) >= start:
                offer(top, f32(-level), segment << ROW_BITS | row)


@step
def _walk_index(
    index: Sorted, allowed: Allowed, descending: bool, segment: int, start: int, out: Span[i64]
) -> int:
    count, values, bitmap = 0, key_count(index), allowed.bitmap
    for level in range(start >> ROW_BITS, values + 1):
        code = _turned(level, values, descending)
        for row in index.rows[index.starts[code] : index.starts[code + 1]]:
            if count == len(out):
                return count
            if (level << ROW_BITS | row) >= start and (len(bitmap) == 0 or bit_at(bitmap, row)):
                out[count] = segment << ROW_BITS | row
                count += 1
    return count


@step
def _goes_before(keys: Span[SegmentKeys], run: _Run, other: _Run, descending: bool) -> bool:
    """Compare the next rows of two runs."""
    hits = stack(Hit, 2)
    hits[0].address, hits[1].address = run.addresses[0], other.addresses[0]
    code = run.index.codes[hits[0].address & ROW_MASK]
    other_code = other.index.codes[hits[1].address & ROW_MASK]
    is_null, other_is_null = code == key_count(run.index), other_code == key_count(other.index)
    if is_null != other_is_null:
        return not is_null
    order = 0 if is_null else compare_keys(run.index, code, other.index, other_code, 1)
    if order:
        return (order < 0) != descending
    for hit in hits:
        hit.score, hit.key = 0, key_value(keys, hit.address)
    return ranks_below(keys, hits[1], hits[0])


@inline
def _merge(keys: Span[SegmentKeys], runs: Span[_Run], descending: bool, out: Span[i64]) -> int:
    k = len(out) // 2
    for count in range(k):
        first = -1
        for at in range(len(runs)):
            if len(runs[at].addresses) and (
                first < 0 or _goes_before(keys, runs[at], runs[first], descending)
            ):
                first = at
        if first < 0:
            return count
        address, runs[first].addresses = runs[first].addresses[0], runs[first].addresses[1:]
        out[count], out[k + count] = address, key_value(keys, address)
    return k


@kernel
def _sort(
    arena: Arena,
    keys: Span[SegmentKeys],
    indexes: Span[Sorted],
    masks: Span[Allowed],
    descending: bool,
    starts: Span[i64],
    out: Span[i64],
) -> int:
    """Fill one half of `out` with addresses, and the other with their key values."""
    k, runs = len(out) // 2, take(arena, _Run, len(indexes))
    top, levels = new_top(arena, keys, k), take(arena, f32, k)
    for segment in range(len(runs)):
        index, allowed, start = indexes[segment], masks[segment], starts[segment]
        found = take(arena, i64, min(k, allowed.count))
        # A walk meets a match every `rows / count` steps. The other way visits every match.
        if len(allowed.bitmap) and allowed.count * allowed.count < k * len(index.rows):
            _offer_every_match(index, allowed, descending, segment, start, top)
            count = drain(top, found, out, levels, 0)
        else:
            count = _walk_index(index, allowed, descending, segment, start, found)
        runs[segment].index, runs[segment].addresses = index, found[:count]
    return _merge(keys, runs, descending, out)
