"""Walks the allowed rows in key order, across all segments."""

from array import array
from bisect import bisect_right

import numpy as np
from numpy.typing import NDArray

from certa_core.filter.masking import AllowedRows
from certa_core.filter.restrictions import new_restrictions, take_in_tests
from certa_core.filter.sorted_rows import Condition
from certa_core.masks import Allowed
from certa_core.native.bits import low_bits, lowest_one
from certa_core.native.compiler import inline, kernel, step
from certa_core.native.layout import Span, i64
from certa_core.native.memory import Arena, take, with_arena
from certa_core.ranking import (
    ROW_BITS,
    Hit,
    Ranking,
    SegmentKeys,
    key_table,
    key_value,
    ranks_below,
    stored_key,
    typed_keys,
)
from certa_core.search.page import new_page
from certa_core.snapshot import MAX_SEGMENT_ROWS, Keys, Snapshot


def first_rows(snapshot: Snapshot, rows: AllowedRows, k: int, after: int | str | None) -> Ranking:
    """Return the first k rows past a key, which score 0."""
    addresses, values = next_rows(snapshot, rows, k, rows_after(snapshot, after))
    keys = typed_keys(snapshot, addresses, values)
    return new_page(addresses, keys, np.zeros(len(keys), np.float32))


def next_rows(
    snapshot: Snapshot, rows: AllowedRows, k: int, starts: array[int]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the addresses and key values of k rows, and move each segment's start past them."""
    out = np.empty(2 * k, np.int64)
    count = with_arena(_walk, key_table(snapshot), rows.table, rows.conditions, starts, out)
    return out[:count], out[k : k + count]


def rows_after(snapshot: Snapshot, key: int | str | None) -> array[int]:
    """Return each segment's first row with a larger key."""
    if key is None:
        return array("q", bytes(8 * len(snapshot.segments)))
    every = [segment.keys for segment in snapshot.segments]
    if isinstance(key, str):
        return array("q", [_text_rows_after(keys, key.encode()) for keys in every])
    key = stored_key(snapshot, key)
    return array("q", [int(keys.values.searchsorted(key, "right")) for keys in every])


def _text_rows_after(keys: Keys, key: bytes) -> int:
    ends, text = keys
    assert text is not None
    rows = range(len(ends) - 1)
    return bisect_right(rows, key, key=lambda row: text[ends[row] : ends[row + 1]].tobytes())


@inline
def _next_allowed(allowed: Allowed, start: int) -> int:
    """Return the first allowed row from `start` on, or -1."""
    if len(allowed.bitmap) == 0:
        return start if start < allowed.count else -1
    for at in range(start >> 6, len(allowed.bitmap)):
        word = allowed.bitmap[at] & ~low_bits(max(0, start - 64 * at))
        if word:
            return int(64 * at + lowest_one(word))
    return -1


@step
def _load_head(
    keys: Span[SegmentKeys], allowed: Allowed, segment: int, start: int, head: Hit
) -> int:
    """Make `head` the first allowed row from `start` on, and return where to look next time."""
    row = _next_allowed(allowed, start)
    # A head that has run out scores less, so it ranks below every other.
    head.score = row >= 0
    head.address = segment << ROW_BITS | max(row, 0)
    head.key = key_value(keys, head.address)
    return row if row >= 0 else MAX_SEGMENT_ROWS


@kernel
def _walk(
    arena: Arena,
    keys: Span[SegmentKeys],
    allowed: Span[Allowed],
    conditions: Span[Condition],
    starts: Span[i64],
    out: Span[i64],
) -> int:
    """Fill one half of `out` with addresses, and the other with their key values."""
    restrictions, k = new_restrictions(arena, allowed, conditions), len(out) // 2
    heads = take(arena, Hit, len(starts))
    for restriction in restrictions:
        if len(restriction.tests):
            take_in_tests(arena, restriction)
    for segment in range(len(starts)):
        own = restrictions[segment].allowed
        starts[segment] = _load_head(keys, own, segment, starts[segment], heads[segment])
    for count in range(k):
        first = 0
        for segment in range(1, len(starts)):
            if ranks_below(keys, heads[first], heads[segment]):
                first = segment
        if len(starts) == 0 or heads[first].score == 0:
            return count
        out[count], out[k + count] = heads[first].address, heads[first].key
        own = restrictions[first].allowed
        starts[first] = _load_head(keys, own, first, starts[first] + 1, heads[first])
    return k
