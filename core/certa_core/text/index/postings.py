"""Reads one term's postings in one segment. They hold no cursor: any doc is found directly."""

from certa_core.native.bits import count_ones, low_bits, lowest_one
from certa_core.native.compiler import inline, step
from certa_core.native.lanes import convert, load, splat, store
from certa_core.native.layout import Span, Struct, f32, u8, u16, u32, u64
from certa_core.native.memory import Arena, reinterpret, take
from certa_core.text.bm25 import Norms, length_norm, term_score
from certa_core.text.index.dictionary import posting_count
from certa_core.text.index.format import (
    BLOCK,
    BOUND_STEPS,
    ENTRY_SIZE,
    FIRST_POSTING,
    LARGE,
    TINY_POSTINGS,
    SegmentIndex,
    bitmap_words,
    bounds_bytes,
    bucket_count,
    bucket_shift,
    doc_length,
    is_dense,
)

LANES = 16
# A sparse posting keeps the low 16 bits of its doc. No bucket is wider than that.
LOW_DOCS = 1 << 16
_BUCKET_LANES = 32


class Postings(Struct):
    index: SegmentIndex
    count: int
    # The place of the term's first posting among all of the segment's.
    first: int
    weight: f32
    dense: bool
    frequencies: Span[u8]
    # Per zone, no less than any score in it, and zero if it has no posting.
    bounds: Span[f32]
    # The sparse form, which tiny postings take on when opened.
    shift: int
    starts: Span[u32]
    lows: Span[u16]
    # The dense form.
    bits: Span[u64]
    ranks: Span[u32]


@inline
def zone_lanes(index: SegmentIndex) -> int:
    """Return the length of an array of bounds: the zones, rounded up to whole vectors."""
    return (index.zone_count + LANES - 1) & -LANES


@step
def zero_bounds(arena: Arena, index: SegmentIndex) -> Span[f32]:
    bounds = take(arena, f32, zone_lanes(index))
    for zone in range(0, len(bounds), LANES):
        store(bounds, zone, splat(0, f32, LANES))
    return bounds


@step
def open_postings(
    arena: Arena, postings: Postings, term: int, norms: Norms, average: float
) -> None:
    """Fill in postings whose `index` and `weight` are set."""
    index = postings.index
    postings.count = posting_count(index, term)
    postings.first = index.terms[ENTRY_SIZE * term + FIRST_POSTING]
    postings.frequencies = index.frequencies[postings.first :]
    postings.dense = is_dense(index, postings.count)
    postings.bounds = zero_bounds(arena, index)
    block = index.blocks[4 * index.terms[ENTRY_SIZE * term + BLOCK] :]
    if postings.count <= TINY_POSTINGS:
        _open_tiny(arena, postings, block, norms)
        return
    _scale_bounds(postings, block, f32(min(1.0, index.built_average / average)))
    block = block[bounds_bytes(index) :]
    if postings.dense:
        postings.bits = reinterpret(block, u64)[: bitmap_words(index)]
        postings.ranks = reinterpret(block[8 * len(postings.bits) :], u32)
    else:
        postings.shift = bucket_shift(index, postings.count)
        postings.starts = reinterpret(block, u32)[: bucket_count(index, postings.shift) + 1]
        postings.lows = reinterpret(block[4 * len(postings.starts) :], u16)


@inline
def _scale_bounds(postings: Postings, stored: Span[u8], shrink: float) -> None:
    """A greater average length than at the build shrinks each norm, by `shrink` at most."""
    for zone in range(0, len(postings.bounds), LANES):
        steps = convert(load(stored, zone, LANES), f32)
        store(
            postings.bounds,
            zone,
            term_score(postings.weight, steps, (BOUND_STEPS - steps) * shrink),
        )
    for zone in range(postings.index.zone_count, len(postings.bounds)):
        postings.bounds[zone] = 0


@step
def _open_tiny(arena: Arena, postings: Postings, block: Span[u8], norms: Norms) -> None:
    index, bounds = postings.index, postings.bounds
    starts = take(arena, u32, index.zone_count + 1)
    postings.shift, postings.starts, postings.lows = (
        index.zone_shift,
        starts,
        reinterpret(block, u16),
    )
    zones = block[2 * postings.count :]
    held = low_bits(postings.count)
    for zone in range(len(starts)):
        starts[zone] = count_ones((load(zones, 0, TINY_POSTINGS) < zone) & held)
    for i in range(postings.count):
        doc = high_bits(zones[i] << index.zone_shift) | postings.lows[i]
        norm = length_norm(norms, doc_length(index, doc))
        score = term_score(postings.weight, f32(frequency_at(index, postings.first + i)), norm)
        bounds[zones[i]] = max(bounds[zones[i]], score)


@inline
def high_bits(doc: int) -> int:
    return doc & -LOW_DOCS


@inline
def locate_dense(bits: Span[u64], ranks: Span[u32], doc: int) -> tuple[int, int]:
    """Return 1 if the doc is here and else 0, and the postings before it."""
    word = bits[doc >> 6]
    return word >> (doc & 63) & 1, ranks[doc >> 6] + count_ones(word & ~(-1 << (doc & 63)))


@inline
def locate_sparse(starts: Span[u32], lows: Span[u16], shift: int, doc: int) -> tuple[int, int]:
    """Return 1 and the doc's posting, or 0 and some posting nearby."""
    at, end = starts[doc >> shift], starts[(doc >> shift) + 1]
    while end - at > _BUCKET_LANES and lows[at + _BUCKET_LANES - 1] < doc & 0xFFFF:
        at += _BUCKET_LANES
    lane = lowest_one(load(lows, at, _BUCKET_LANES) == doc)
    return int(lane < min(end - at, _BUCKET_LANES)), at + (lane & _BUCKET_LANES - 1)


@inline
def locate(postings: Postings, doc: int) -> tuple[int, int]:
    if postings.dense:
        return locate_dense(postings.bits, postings.ranks, doc)
    return locate_sparse(postings.starts, postings.lows, postings.shift, doc)


@inline
def frequency_at(index: SegmentIndex, posting: int) -> int:
    stored = index.frequencies[posting]
    return stored if stored < LARGE else _large_frequency(index, posting)


@step
def _large_frequency(index: SegmentIndex, posting: int) -> int:
    low, high = 0, len(index.large_postings) - 1
    while low < high:
        middle = (low + high) >> 1
        if index.large_postings[middle] < posting:
            low = middle + 1
        else:
            high = middle
    return index.large_frequencies[low]


@step
def frequency_in(postings: Postings, doc: int) -> int:
    found, at = locate(postings, doc)
    return frequency_at(postings.index, postings.first + at) if found else 0


@step
def set_docs(postings: Postings, docs: Span[u64]) -> None:
    """Set the bit of each doc that has the term."""
    if postings.dense:
        bits = postings.bits
        for word in range(len(docs)):
            docs[word] |= bits[word]
        return
    for high in range(0, postings.index.doc_count, LOW_DOCS):
        for low in lows_from(postings, high):
            docs[(high | low) >> 6] |= 1 << (low & 63)


@inline
def lows_from(postings: Postings, high: int) -> Span[u16]:
    """Return the low bits of the sparse postings that have these high bits."""
    starts, shift = postings.starts, postings.shift
    end = min((high + LOW_DOCS) >> shift, len(starts) - 1)
    return postings.lows[starts[high >> shift] : starts[end]]
