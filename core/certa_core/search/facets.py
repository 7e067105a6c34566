"""Counts the matches for each value of a column."""

from typing import Any

import numpy as np

from certa_core.filter.columns import Column
from certa_core.filter.index_cache import indexes_of
from certa_core.filter.scales import Times
from certa_core.filter.sorted_rows import Sorted, compare_keys, count_by_value, key_count
from certa_core.masks import Allowed, RowMask
from certa_core.native.bits import lowest_one
from certa_core.native.compiler import inline, kernel, step
from certa_core.native.layout import Span, Struct, i32, i64
from certa_core.native.memory import Arena, take, with_arena
from certa_core.ranking import ROW_BITS, ROW_MASK
from certa_core.smallest import sort_smallest
from certa_core.snapshot import Snapshot
from certa_model.values import in_microseconds


def count_values(
    snapshot: Snapshot, column: Column, matches: RowMask, most: int
) -> list[tuple[Any, int]]:
    """Return the most frequent values, ties in value order. A null is not a value."""
    indexes, scale, grain = indexes_of(snapshot).of_column(snapshot, column), column.scale, 1
    if type(scale) is Times and scale.per_second == 10**9:
        # Python's datetime and time stop at microseconds, so finer values are counted together.
        scale, grain = Times(in_microseconds(scale.type)), 1_000
    table, room = b"", 0
    for index in indexes:
        table += index.sorted.memory
        room += index.key_count
    out = np.empty(2 * min(most, room), np.int64)
    found = out[: 2 * with_arena(_count, table, matches.table, grain, out)].tolist()
    keys = [indexes[place >> ROW_BITS].key(place & ROW_MASK) for place in found[::2]]
    values = scale.python_values(keys if grain == 1 else [key // grain for key in keys])
    return list(zip(values, found[1::2], strict=True))


class _Counts(Struct):
    """One segment's matches for each code, and the next code that has some."""

    index: Sorted
    counts: Span[i32]
    code: int


@step
def _count_segment(index: Sorted, allowed: Allowed, counts: Span[i32]) -> None:
    bitmap = allowed.bitmap
    if len(bitmap) == 0:
        for code in range(len(counts)):
            counts[code] = index.starts[code + 1] - index.starts[code]
    # A value takes about as long to count as a match for every four words of the bitmap.
    elif index.has_lists or 4 * allowed.count >= len(counts) * len(bitmap):
        count_by_value(index, bitmap, counts)
    else:
        for code in range(len(counts)):
            counts[code] = 0
        for at in range(len(bitmap)):
            word = bitmap[at]
            while word:
                counts[index.codes[at * 64 + lowest_one(word)]] += 1
                word &= word - 1


@inline
def _has_more(segment: _Counts) -> bool:
    while segment.code < len(segment.counts) and segment.counts[segment.code] == 0:
        segment.code += 1
    return segment.code < len(segment.counts)


@inline
def _first_value(segments: Span[_Counts], grain: int) -> int:
    """Return the segment whose next value comes first, or -1."""
    first = -1
    for at in range(len(segments)):
        own, best = segments[at], segments[max(first, 0)]
        if _has_more(own) and (
            first < 0 or compare_keys(own.index, own.code, best.index, best.code, grain) < 0
        ):
            first = at
    return first


@inline
def _take_value(segments: Span[_Counts], first: int, grain: int) -> int:
    """Move every segment past the next value of one of them, and return its matches."""
    index, code, total = segments[first].index, segments[first].code, 0
    for own in segments:
        while _has_more(own) and compare_keys(own.index, own.code, index, code, grain) == 0:
            total += own.counts[own.code]
            own.code += 1
    return total


@kernel
def _count(
    arena: Arena, indexes: Span[Sorted], masks: Span[Allowed], grain: int, out: Span[i64]
) -> int:
    """Write `segment << 32 | code` and the matches of the commonest values. Return how many."""
    segments, room = take(arena, _Counts, len(indexes)), 0
    for at in range(len(segments)):
        counts = take(arena, i32, key_count(indexes[at]) + 1)
        _count_segment(indexes[at], masks[at], counts)
        segments[at].index, segments[at].code = indexes[at], 0
        segments[at].counts = counts[: len(counts) - 1]
        room += len(counts) if indexes[at].has_lists else min(len(counts), masks[at].count)
    places, tallies = take(arena, i64, room), take(arena, i64, room)
    number, first = 0, _first_value(segments, grain)
    while first >= 0:
        places[number] = first << ROW_BITS | segments[first].code
        tallies[number] = -_take_value(segments, first, grain) << ROW_BITS | number
        number, first = number + 1, _first_value(segments, grain)
    count = min(number, len(out) // 2)
    sort_smallest(tallies[:number], count)
    for at in range(count):
        out[2 * at], out[2 * at + 1] = places[tallies[at] & ROW_MASK], -(tallies[at] >> ROW_BITS)
    return count
