"""Counts what some rows of a segment give to each term's df, so that a deletion can take it off."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from certa_core.masks import pack_bitmap
from certa_core.native.bits import bit_at, count_ones
from certa_core.native.compiler import inline, kernel
from certa_core.native.layout import Span, i32, u64
from certa_core.native.memory import Arena, take, with_arena
from certa_core.snapshot import Segment
from certa_core.text.analysis.analyzer import Analyzer
from certa_core.text.bm25 import Norms
from certa_core.text.index.dictionary import find_terms, term_count
from certa_core.text.index.format import SegmentIndex
from certa_core.text.index.invert import count_rows
from certa_core.text.index.postings import Postings, high_bits, open_postings
from certa_core.text.index.tokenize import string_buffers, tokenize
from certa_model.call import Call

# Analysing a row again costs about as much as passing over the postings of this many rows.
_ANALYSIS_COST = 64
# Bounds are not read here.
_ANY_NORMS = Norms(base=1)


def terms_of_rows(
    index: SegmentIndex, analyzer: Analyzer, segment: Segment, column: str, rows: NDArray[np.int64]
) -> tuple[NDArray[np.int64] | slice, NDArray[np.int32]]:
    """Return term numbers, and how many of the rows have each."""
    if len(rows) * _ANALYSIS_COST < segment.row_count:
        texts = pa.chunked_array([segment.take([column], rows).column(0)])
        tokens = tokenize(texts, analyzer, Call())
        terms = np.empty(len(tokens.terms), np.int64)
        find_terms(index, *string_buffers(tokens.terms), terms)
        return terms, count_rows(tokens)
    chosen = np.zeros(index.doc_count + 1, np.bool_)
    chosen[np.asarray(index.docs)[rows]] = True
    counts = np.zeros(len(index.signatures), np.int32)
    with_arena(_count_postings, index, _ANY_NORMS, pack_bitmap(chosen), counts)
    return slice(None), counts


@kernel
def _count_postings(
    arena: Arena, index: SegmentIndex, norms: Norms, chosen: Span[u64], counts: Span[i32]
) -> None:
    postings = take(arena, Postings, 1)[0]
    postings.index, postings.weight, mark = index, 1, arena.used
    for term in range(term_count(index)):
        open_postings(arena, postings, term, norms, 1.0)
        counts[term] = _count_chosen(postings, chosen)
        arena.used = mark


@inline
def _count_chosen(postings: Postings, chosen: Span[u64]) -> int:
    count = 0
    if postings.dense:
        for word in range(len(postings.bits)):
            count += count_ones(postings.bits[word] & chosen[word])
        return count
    starts, buckets = postings.starts, 1 << 16 - postings.shift
    # The docs of these buckets share their high bits.
    for first in range(0, len(starts) - 1, buckets):
        high = high_bits(first << postings.shift)
        for low in postings.lows[starts[first] : starts[min(first + buckets, len(starts) - 1)]]:
            count += bit_at(chosen, high | low)
    return count
