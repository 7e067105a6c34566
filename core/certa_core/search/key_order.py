"""Walks the rows of a mask in key order, across all segments."""

from bisect import bisect_right
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certa_core.masks import Allowed, RowMask
from certa_core.native.bits import low_bits, lowest_one
from certa_core.native.compiler import inline, kernel, step
from certa_core.native.layout import Span, i64
from certa_core.native.memory import Arena, take, with_arena
from certa_core.ranking import (
    ROW_BITS,
    Hit,
    SegmentKeys,
    key_table,
    key_value,
    ranks_below,
    stored_key,
    typed_keys,
)
from certa_core.search.page import Page
from certa_core.snapshot import MAX_SEGMENT_ROWS, Keys, Snapshot


class KeyWalk:
    def __init__(self, snapshot: Snapshot, mask: RowMask, after: int | str | None = None) -> None:
        self._snapshot = snapshot
        self._next_rows = np.array(rows_after(snapshot, after), np.int64)
        self._mask = mask

    def next_addresses(self, most: int) -> NDArray[np.int64]:
        addresses, keys = np.empty(most, np.int64), key_table(self._snapshot)
        return addresses[: with_arena(_walk, keys, self._mask.table, self._next_rows, addresses)]


def page_at(snapshot: Snapshot, addresses: NDArray[np.int64], scores: Any = None) -> Page:
    """Make hits of some rows. They score 0 unless told otherwise."""
    values = np.empty(len(addresses), np.int64)
    _key_values(key_table(snapshot), addresses, values)
    scores = np.zeros(len(addresses), np.float32) if scores is None else scores
    return Page(addresses, typed_keys(snapshot, addresses, values), scores)


def rows_after(snapshot: Snapshot, key: int | str | None) -> list[int]:
    """Return each segment's first row with a larger key."""
    if key is None:
        return [0] * len(snapshot.segments)
    if isinstance(key, str):
        return [_text_rows_after(segment.keys, key.encode()) for segment in snapshot.segments]
    key = stored_key(snapshot, key)
    return [int(segment.keys.values.searchsorted(key, "right")) for segment in snapshot.segments]


def _text_rows_after(keys: Keys, key: bytes) -> int:
    ends, text = keys
    assert text is not None
    rows = range(len(ends) - 1)
    return bisect_right(rows, key, key=lambda row: text[ends[row] : ends[row + 1]].tobytes())


@kernel
def _key_values(keys: Span[SegmentKeys], addresses: Span[i64], values: Span[i64]) -> None:
    for i in range(len(addresses)):
        values[i] = key_value(keys, addresses[i])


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
    arena: Arena, keys: Span[SegmentKeys], allowed: Span[Allowed], rows: Span[i64], out: Span[i64]
) -> int:
    """Fill `out` with the next addresses, moving each segment's place in `rows` on."""
    heads = take(arena, Hit, len(rows))
    for segment in range(len(rows)):
        rows[segment] = _load_head(keys, allowed[segment], segment, rows[segment], heads[segment])
    for count in range(len(out)):
        first = 0
        for segment in range(1, len(rows)):
            if ranks_below(keys, heads[first], heads[segment]):
                first = segment
        if len(rows) == 0 or heads[first].score == 0:
            return count
        out[count] = heads[first].address
        rows[first] = _load_head(keys, allowed[first], first, rows[first] + 1, heads[first])
    return len(out)
