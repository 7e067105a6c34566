"""The best k rows of a snapshot in (score descending, key ascending) order.

A kernel offers rows to a `TopK` and drains it into the arrays of `empty_ranking`; Python then calls
`finish_ranking`. A search by distance offers the negated distance.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from certa_core.native.bits import count_ones
from certa_core.native.compiler import inline, kernel, step
from certa_core.native.lanes import load, splat, store
from certa_core.native.layout import Span, Struct, f32, i64, u8
from certa_core.native.memory import Arena, compare_bytes, stack, take
from certa_core.snapshot import Snapshot

ROW_BITS = 32
ROW_MASK = (1 << ROW_BITS) - 1

# Up to this many hits, comparing every pair in vectors is quicker than a heap's branches.
_MOST_COUNTED = 256
_LANES = 16
_COUNTED_ROOM = _MOST_COUNTED + _LANES


class Ranking(NamedTuple):
    """The hits of a batch, end to end: query i owns `offsets[i]:offsets[i + 1]`."""

    offsets: list[int]
    addresses: NDArray[np.int64]
    keys: NDArray[Any]
    scores: NDArray[np.float32]
    certificates: NDArray[np.int64] | None = None


class SegmentKeys(Struct):
    """`snapshot.Keys`, for kernels."""

    values: Span[i64]
    text: Span[u8]
    are_strings: bool


class Hit(Struct):
    score: f32
    address: int
    # The key itself if it is an integer.
    key: int


class TopK(Struct):
    keys: Span[SegmentKeys]
    # The first `size` count, and the last is spare. They become a heap, with the worst hit on top,
    # only once more than k are offered.
    hits: Span[Hit]
    size: int
    is_heap: bool
    k: int
    # No row that scores less can enter.
    floor: f32


def key_table(snapshot: Snapshot) -> Span[SegmentKeys]:
    if (table := snapshot.derived.get(SegmentKeys)) is None:
        table = snapshot.derived[SegmentKeys] = SegmentKeys.table(
            [
                SegmentKeys(values=values, text=text, are_strings=text is not None)
                for values, text in (segment.keys for segment in snapshot.segments)
            ]
        )
    return table


@step
def new_top(arena: Arena, keys: Span[SegmentKeys], k: int) -> TopK:
    """Return an empty ranking with room for k rows, at least 1."""
    top = take(arena, TopK, 1)[0]
    top.keys, top.hits, top.k = keys, take(arena, Hit, k + 1), k
    clear(top)
    return top


@inline
def key_value(keys: Span[SegmentKeys], address: int) -> int:
    return keys[address >> ROW_BITS].values[address & ROW_MASK]


@inline
def _key_text(keys: Span[SegmentKeys], address: int) -> Span[u8]:
    segment, row = keys[address >> ROW_BITS], address & ROW_MASK
    return segment.text[segment.values[row] : segment.values[row + 1]]


@step
def _text_sorts_after(keys: Span[SegmentKeys], address: int, other: int) -> bool:
    if address >> ROW_BITS == other >> ROW_BITS:
        return address > other
    return compare_bytes(_key_text(keys, address), _key_text(keys, other)) > 0


@inline
def ranks_below(keys: Span[SegmentKeys], hit: Hit, other: Hit) -> bool:
    is_tie = hit.score == other.score
    if keys[0].are_strings and is_tie:
        return _text_sorts_after(keys, hit.address, other.address)
    # With no branch, since either outcome is as likely in a heap.
    return (hit.score < other.score) | (is_tie & (hit.key > other.key))


@inline
def offer(top: TopK, score: float, address: int) -> None:
    """Keep a row if it is among the best k so far. Offer each row once."""
    if score >= top.floor and not _loses_tie_by_row(top, score, address):
        _keep_if_better(top, score, address)


@inline
def _loses_tie_by_row(top: TopK, score: float, address: int) -> bool:
    """A segment's rows are in key order, so most ties are settled without a miss for the key."""
    worst = top.hits[0]
    is_later_row = address > worst.address and address >> ROW_BITS == worst.address >> ROW_BITS
    return top.is_heap and score == worst.score and is_later_row


@step
def _keep_if_better(top: TopK, score: float, address: int) -> None:
    hits, new = top.hits, top.hits[top.size]
    new.score, new.address, new.key = score, address, key_value(top.keys, address)
    if top.size < top.k:
        top.size += 1
        if top.size == top.k:
            top.floor = new.score
            for hit in hits[: top.k]:
                top.floor = min(top.floor, hit.score)
        return
    if not top.is_heap:
        _make_heap(top)
    if ranks_below(top.keys, hits[0], new):
        _sink(top, 0, new)
        top.floor = hits[0].score


@step
def _make_heap(top: TopK) -> None:
    moved = stack(Hit, 1)
    for at in range((top.size >> 1) - 1, -1, -1):
        moved[0] = top.hits[at]
        _sink(top, at, moved[0])
    top.is_heap = True


@step
def _sink(top: TopK, at: int, new: Hit) -> None:
    """Put `new` in place of the hit at `at`, or as far below as it belongs."""
    keys, hits, size, child = top.keys, top.hits, top.size, 2 * at + 1
    while child < size:
        if child + 1 < size:
            child += ranks_below(keys, hits[child + 1], hits[child])
        if not ranks_below(keys, hits[child], new):
            break
        hits[at] = hits[child]
        at, child = child, 2 * child + 1
    hits[at] = new


@step
def drain(top: TopK, addresses: Span[i64], keys: Span[i64], scores: Span[f32], at: int) -> int:
    """Write the hits, best first, from `at` on, and return where they end. Leaves `top` empty."""
    end = at + top.size
    if 0 < top.size <= _MOST_COUNTED and not top.keys[0].are_strings:
        _place_by_counting(top.hits[: top.size], addresses[at:end], keys[at:end], scores[at:end])
    else:
        _make_heap(top)
        while top.size:
            top.size -= 1
            worst, to = top.hits[0], at + top.size
            addresses[to], keys[to], scores[to] = worst.address, worst.key, worst.score
            _sink(top, 0, top.hits[top.size])
    clear(top)
    return end


@inline
def clear(top: TopK) -> None:
    top.size, top.is_heap, top.floor = 0, False, f32(-np.inf)


@inline
def _place_by_counting(
    hits: Span[Hit], addresses: Span[i64], keys: Span[i64], scores: Span[f32]
) -> None:
    """A hit's place is the number of hits that rank above it."""
    all_scores, all_keys = stack(f32, _COUNTED_ROOM), stack(i64, _COUNTED_ROOM)
    store(all_scores, len(hits), splat(np.nan, f32, _LANES))
    for i in range(len(hits)):
        all_scores[i], all_keys[i] = hits[i].score, hits[i].key
    for hit in hits:
        place = 0
        for at in range(0, len(hits), _LANES):
            others = load(all_scores, at, _LANES)
            wins_tie = (others == hit.score) & (load(all_keys, at, _LANES) < hit.key)
            place += count_ones((others > hit.score) | wins_tie)
        addresses[place], keys[place], scores[place] = hit.address, hit.key, hit.score


RankingArrays = tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64], NDArray[np.float32]]


def empty_ranking(query_count: int, k: int) -> RankingArrays:
    """Return offsets (all zero), addresses, keys and scores for a kernel to fill."""
    room = query_count * k
    offsets = np.zeros(query_count + 1, np.int64)
    return offsets, np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room, np.float32)


def finish_ranking(
    snapshot: Snapshot, arrays: RankingArrays, certificates: NDArray[np.int64] | None = None
) -> Ranking:
    offset_array, addresses, keys, scores = arrays
    offsets = offset_array.tolist()
    if (count := offsets[-1]) < len(scores):
        addresses, keys, scores = addresses[:count], keys[:count], scores[:count]
    # The tuple's own constructor takes a third of the time, which a small search notices.
    keys = typed_keys(snapshot, addresses, keys)
    return tuple.__new__(Ranking, (offsets, addresses, keys, scores, certificates))


def typed_keys(
    snapshot: Snapshot, addresses: NDArray[np.int64], values: NDArray[np.int64]
) -> NDArray[Any]:
    """Turn the `Keys.values` of some rows into their keys as callers know them."""
    if (kind := _key_kind(snapshot)) == "int64":
        return values
    if kind == "uint64":
        return values.view(np.uint64) ^ np.uint64(1 << 63)
    table, ends = key_table(snapshot), np.zeros(len(addresses) + 1, np.int64)
    text = np.empty(_measure_keys(table, addresses, ends), np.uint8)
    _copy_keys(table, addresses, text)
    strings = pa.LargeStringArray.from_buffers(len(values), pa.py_buffer(ends), pa.py_buffer(text))
    return np.asarray(strings.to_numpy(zero_copy_only=False))


def has_text_keys(snapshot: Snapshot) -> bool:
    return _key_kind(snapshot) == "text"


def stored_key(snapshot: Snapshot, key: int) -> int:
    """Turn an integer key into its `Keys.values`, or the nearest that there could be."""
    if _key_kind(snapshot) == "uint64":
        key -= 1 << 63
    return min(max(key, -(1 << 63)), (1 << 63) - 1)


def _key_kind(snapshot: Snapshot) -> str:
    kind: str | None = snapshot.derived.get(_key_kind)
    if kind is None:
        key_type = snapshot.schema.field(snapshot.key).type
        kind = snapshot.derived[_key_kind] = (
            str(key_type) if pa.types.is_integer(key_type) else "text"
        )
    return kind


@kernel
def _measure_keys(keys: Span[SegmentKeys], addresses: Span[i64], ends: Span[i64]) -> int:
    for i in range(len(addresses)):
        ends[i + 1] = ends[i] + len(_key_text(keys, addresses[i]))
    return ends[len(addresses)]


@kernel
def _copy_keys(keys: Span[SegmentKeys], addresses: Span[i64], text: Span[u8]) -> None:
    at = 0
    for address in addresses:
        for byte in _key_text(keys, address):
            text[at] = byte
            at += 1
