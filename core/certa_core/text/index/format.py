"""The layout of one segment's text index.

Documents. Rows that have a word are numbered as *docs* in order of length, then key. Short rows
score best, so a search meets its best matches first. Numbers are skipped so that each aligned run
of `1 << group_shift` docs has one length, which makes `lengths` small enough to stay in cache.
`rows` maps a doc to its row, and `docs` a row to its doc; a row with no word has `doc_count`.

Zones. Docs are cut into at most 64 *zones* of `1 << zone_shift`. A term's postings in one zone are
a block with one score bound, and the blocks of all terms line up.

Terms. Sorted by their UTF-8, in `term_text`. `terms` has an entry for each and one to close
the last. `slots` is a hash table of term number + 1, probed linearly. `signatures` sums up each
term's letters and length for fuzzy search.

Postings. A term's entry points into `blocks`, in units of four bytes, at one of three forms:

    tiny    u16 low doc bits per posting, then u8 zone per posting
    sparse  u8 bound per zone; u32 first posting of each bucket of `1 << shift` docs, and one to
            close the last; u16 low doc bits per posting
    dense   u8 bound per zone; a u64 bitmap of docs; u32 postings before each of its words

Each form answers "is this doc here, and which posting is it?" in constant time with no decoding.
A bound is the block's greatest tf / (tf + norm) under `built_average`, in 255ths rounded up.

Frequencies. One byte per posting, all terms end to end. `LARGE` sends the reader to
`large_postings` and `large_frequencies`.

Positions. Bit-packed in groups of 32 postings, which run across terms. `position_groups` holds
`first byte << 8 | bits per position`. Within a group, a posting's positions follow those of the
postings before it, whose frequencies say how many there are.
"""

from certa_core.native.bits import bit_length
from certa_core.native.compiler import inline
from certa_core.native.layout import Span, Struct, f32, i32, i64, u8, u32

# Raised whenever this layout, the hash of terms or the analysis of text changes. Older indexes are
# then rebuilt.
VERSION = 2

TINY_POSTINGS = 32
# Above one doc in 32, a bitmap with ranks is about as small as a list, and faster.
DENSE_SHIFT = 5
# A bucket holds half this many postings to this many on average, so that one comparison of 32
# lanes nearly always covers it, though long rows crowd the last buckets.
BUCKET_POSTINGS = 12
LARGE = 255
GROUP_POSTINGS = 32
BOUND_STEPS = 255
# Further than any phrase can reach, so that none runs from one string of a list into the next.
ELEMENT_GAP = 4096
# Arrays that are read a vector at a time end with this many spare bytes.
PADDING_BYTES = 128

# The numbers of a term's entry: where its text, its postings and its block start.
TEXT, FIRST_POSTING, BLOCK = range(3)
ENTRY_SIZE = 3


class SegmentIndex(Struct):
    doc_count: int
    group_shift: int
    zone_shift: int
    zone_count: int
    built_average: float
    lengths: Span[i32]
    rows: Span[i32]
    docs: Span[i32]
    term_text: Span[u8]
    terms: Span[u32]
    slots: Span[u32]
    signatures: Span[u32]
    blocks: Span[u8]
    frequencies: Span[u8]
    large_postings: Span[i64]
    large_frequencies: Span[i64]
    position_groups: Span[i64]
    positions: Span[u8]


@inline
def is_dense(index: SegmentIndex, count: int) -> bool:
    return count > TINY_POSTINGS and count > index.doc_count >> DENSE_SHIFT


@inline
def bucket_shift(index: SegmentIndex, count: int) -> int:
    return min(index.zone_shift, bit_length(index.doc_count * BUCKET_POSTINGS // count) - 1)


@inline
def bucket_count(index: SegmentIndex, shift: int) -> int:
    return (index.doc_count >> shift) + 1


@inline
def bitmap_words(index: SegmentIndex) -> int:
    return (index.doc_count >> 6) + 1


@inline
def bounds_bytes(index: SegmentIndex) -> int:
    return (index.zone_count + 3) & -4


@inline
def block_bytes(index: SegmentIndex, count: int) -> int:
    """Return the size of the postings of a term that is in `count` docs."""
    if count <= TINY_POSTINGS:
        size = 3 * count
    elif is_dense(index, count):
        size = bounds_bytes(index) + 12 * bitmap_words(index)
    else:
        buckets = bucket_count(index, bucket_shift(index, count))
        size = bounds_bytes(index) + 4 * (buckets + 1) + 2 * count
    return (size + 3) & -4


@inline
def doc_length(index: SegmentIndex, doc: int) -> float:
    return f32(index.lengths[doc >> index.group_shift])
