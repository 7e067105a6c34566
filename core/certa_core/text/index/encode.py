"""The last stage of a build: write sorted occurrences in the form that `format` describes."""

from certa_core.native.bits import bit_length, count_ones
from certa_core.native.compiler import inline, kernel, step
from certa_core.native.layout import Span, Struct, f32, i64, u8, u16, u32, u64
from certa_core.native.memory import reinterpret
from certa_core.text.bm25 import Norms, length_norm, term_score
from certa_core.text.index.dictionary import posting_count
from certa_core.text.index.format import (
    BLOCK,
    BOUND_STEPS,
    ENTRY_SIZE,
    FIRST_POSTING,
    GROUP_POSTINGS,
    LARGE,
    TEXT,
    TINY_POSTINGS,
    SegmentIndex,
    bitmap_words,
    block_bytes,
    bounds_bytes,
    bucket_count,
    bucket_shift,
    doc_length,
    is_dense,
)
from certa_core.text.index.invert import POSITION_BITS, POSITION_MASK


class Encoder(Struct):
    """One thread's share of the work. The index's arrays start as zeros."""

    index: SegmentIndex
    norms: Norms
    occurrences: Span[i64]
    term_starts: Span[i64]
    # The first occurrence of each group of postings.
    group_starts: Span[i64]
    # Room for one term's docs.
    docs: Span[u32]
    # Pairs of a posting and its frequency, where that is too large for a byte.
    large: Span[i64]
    large_count: int


@kernel
def write_entries(index: SegmentIndex, text_ends: Span[i64], doc_counts: Span[i64]) -> int:
    """Fill `terms`, and return the size of `blocks`."""
    postings, size = 0, 0
    for term in range(len(text_ends)):
        entry = index.terms[ENTRY_SIZE * term :]
        entry[TEXT], entry[FIRST_POSTING], entry[BLOCK] = text_ends[term], postings, size >> 2
        if term < len(doc_counts):
            postings += doc_counts[term]
            size += block_bytes(index, doc_counts[term])
    return size


@kernel
def write_postings(encoder: Encoder, first_term: int, last_term: int) -> int:
    """Fill these terms' blocks and frequencies. Return how many numbers are in `large`."""
    index = encoder.index
    for term in range(first_term, last_term):
        docs = encoder.docs[: posting_count(index, term)]
        block = index.blocks[4 * index.terms[ENTRY_SIZE * term + BLOCK] :]
        _write_frequencies(encoder, term, docs)
        if len(docs) <= TINY_POSTINGS:
            _write_tiny(index, docs, block)
            continue
        _write_bounds(encoder, term, docs, block)
        if is_dense(index, len(docs)):
            _write_dense(index, docs, block[bounds_bytes(index) :])
        else:
            _write_sparse(index, docs, block[bounds_bytes(index) :])
    return encoder.large_count


@step
def _write_frequencies(encoder: Encoder, term: int, docs: Span[u32]) -> None:
    """Also note the term's docs, and where groups of postings start."""
    occurrences, frequencies = encoder.occurrences, encoder.index.frequencies
    first = encoder.index.terms[ENTRY_SIZE * term + FIRST_POSTING]
    start, end = encoder.term_starts[term], encoder.term_starts[term + 1]
    posting, previous, frequency = first - 1, -1, 0
    for at in range(start, end):
        doc = occurrences[at] >> POSITION_BITS
        is_new = doc != previous
        posting += is_new
        frequency = 1 if is_new else frequency + 1
        previous = docs[posting - first] = doc
        frequencies[posting] = min(frequency, LARGE)
        if posting & (GROUP_POSTINGS - 1) == 0:
            encoder.group_starts[posting // GROUP_POSTINGS] = at + 1 - frequency
        if frequency >= LARGE:
            encoder.large_count += 2 * (frequency == LARGE)
            encoder.large[encoder.large_count - 2] = posting
            encoder.large[encoder.large_count - 1] = frequency


@step
def _write_bounds(encoder: Encoder, term: int, docs: Span[u32], bounds: Span[u8]) -> None:
    index, zone_shift = encoder.index, encoder.index.zone_shift
    frequencies = index.frequencies[index.terms[ENTRY_SIZE * term + FIRST_POSTING] :]
    zone, best = 0, f32(0)
    for i in range(len(docs)):
        if docs[i] >> zone_shift != zone:
            zone, best = docs[i] >> zone_shift, f32(0)
        norm = length_norm(encoder.norms, doc_length(index, docs[i]))
        score = f32(1) if frequencies[i] == LARGE else term_score(f32(1), f32(frequencies[i]), norm)
        if score > best:
            best = score
            bounds[zone] = min(int(score * BOUND_STEPS) + 1, BOUND_STEPS)


@inline
def _write_lows(docs: Span[u32], block: Span[u8]) -> None:
    lows = reinterpret(block, u16)
    for i in range(len(docs)):
        lows[i] = docs[i]


@step
def _write_tiny(index: SegmentIndex, docs: Span[u32], block: Span[u8]) -> None:
    _write_lows(docs, block)
    for i in range(len(docs)):
        block[2 * len(docs) + i] = docs[i] >> index.zone_shift


@step
def _write_sparse(index: SegmentIndex, docs: Span[u32], block: Span[u8]) -> None:
    shift = bucket_shift(index, len(docs))
    starts = reinterpret(block, u32)[: bucket_count(index, shift) + 1]
    for i in range(len(docs)):
        starts[(docs[i] >> shift) + 1] = i + 1
    for bucket in range(1, len(starts)):
        starts[bucket] = max(starts[bucket], starts[bucket - 1])
    _write_lows(docs, block[4 * len(starts) :])


@step
def _write_dense(index: SegmentIndex, docs: Span[u32], block: Span[u8]) -> None:
    bits = reinterpret(block, u64)[: bitmap_words(index)]
    ranks = reinterpret(block[8 * len(bits) :], u32)
    for doc in docs:
        bits[doc >> 6] |= 1 << (doc & 63)
    for word in range(1, len(bits)):
        ranks[word] = ranks[word - 1] + count_ones(bits[word - 1])


@kernel
def measure_positions(
    occurrences: Span[i64], group_starts: Span[i64], groups: Span[i64], first: int, last: int
) -> None:
    """Give each of these groups `size in bytes << 8 | bits per position`."""
    for group in range(first, last):
        members = occurrences[group_starts[group] : group_starts[group + 1]]
        every_bit = 0
        for i in range(len(members)):
            every_bit |= members[i]
        width = bit_length(every_bit & POSITION_MASK)
        groups[group] = (len(members) * width + 7) >> 3 << 8 | width


@kernel
def write_positions(
    occurrences: Span[i64],
    group_starts: Span[i64],
    groups: Span[i64],
    positions: Span[u8],
    first: int,
    last: int,
) -> None:
    for group in range(first, last):
        at, width = groups[group] >> 8, groups[group] & 0xFF
        pending, pending_bits = 0, 0
        for occurrence in occurrences[group_starts[group] : group_starts[group + 1]]:
            pending |= (occurrence & POSITION_MASK) << pending_bits
            pending_bits += width
            while pending_bits >= 16:
                positions[at], positions[at + 1] = pending, pending >> 8
                at, pending, pending_bits = at + 2, pending >> 16, pending_bits - 16
        for byte in range((pending_bits + 7) >> 3):
            positions[at + byte] = pending >> 8 * byte
