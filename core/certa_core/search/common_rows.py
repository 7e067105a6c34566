"""The rows of a segment's commonest terms, as bitmaps that are made when first needed.

Postings number rows by length, and filters, facets and sorting by key. Turning one into the other
takes a step for every match, and most of a query's matches come from a few common words.
"""

import numpy as np

from certa_core.bitmaps import clear_bits
from certa_core.filter.index_cache import indexes_of
from certa_core.native.bits import lowest_one
from certa_core.native.compiler import inline, kernel, step
from certa_core.native.layout import Span, Struct, i64, u32, u64
from certa_core.native.memory import Arena, take, with_arena
from certa_core.snapshot import Snapshot
from certa_core.text.index.format import ENTRY_SIZE, FIRST_POSTING, SegmentIndex, bitmap_words
from certa_core.text.index.postings import Postings, open_postings, set_docs
from certa_core.text.opened import Field, OpenedText

# So they take 8 bytes a row.
_TERMS = 64
_LEAST_ROWS = 1 << 16


class CommonRows(Struct):
    # Each term's first posting, which tells it from the others, and their bitmaps end to end.
    firsts: Span[u32]
    bitmaps: Span[u64]

    @property
    def nbytes(self) -> int:
        return 8 * len(self.bitmaps)


NO_COMMON_ROWS = CommonRows()


def common_rows(snapshot: Snapshot, opened: OpenedText, number: int) -> CommonRows:
    segment, part = snapshot.segments[number], opened.field.parts.records[number]  # type: ignore[union-attr]
    if segment.row_count < _LEAST_ROWS or not part.has_words:
        return NO_COMMON_ROWS
    kept, name = indexes_of(snapshot), (opened.index.column, opened.analyzer)

    def make() -> CommonRows:
        firsts = np.ravel(part.index.terms)[FIRST_POSTING::ENTRY_SIZE]
        terms = np.argsort(np.diff(firsts))[-_TERMS:]
        bitmaps = np.zeros((len(terms), -(-segment.row_count // 64)), np.uint64)
        with_arena(_fill, opened.field, number, terms, bitmaps)
        return CommonRows(firsts=firsts[terms], bitmaps=bitmaps.ravel())

    found: CommonRows | None = kept.find(segment, name)
    if found is None and kept.has_room(_TERMS * segment.row_count // 8):
        return kept.build(segment, name, make)
    return found or NO_COMMON_ROWS


@inline
def add_common_rows(common: CommonRows, postings: Postings, rows: Span[u64]) -> bool:
    """Set the rows of a term if it is a common one, and say whether it is."""
    for number in range(len(common.firsts)):
        if common.firsts[number] == postings.first:
            own = common.bitmaps[number * len(rows) :]
            for word in range(len(rows)):
                rows[word] |= own[word]
            return True
    return False


@step
def set_rows(index: SegmentIndex, docs: Span[u64], rows: Span[u64]) -> None:
    rows_of_docs = index.rows
    for at in range(len(docs)):
        left = docs[at]
        while left:
            row = rows_of_docs[64 * at + lowest_one(left)]
            rows[row >> 6] |= 1 << (row & 63)
            left &= left - 1


@kernel
def _fill(arena: Arena, field: Field, segment: int, terms: Span[i64], bitmaps: Span[u64]) -> None:
    postings, words = take(arena, Postings, 1)[0], len(bitmaps) // len(terms)
    postings.index, postings.weight = field.parts[segment].index, 1
    docs = take(arena, u64, bitmap_words(postings.index))
    for number in range(len(terms)):
        open_postings(arena, postings, terms[number], field.norms, field.average_length)
        clear_bits(docs)
        set_docs(postings, docs)
        set_rows(postings.index, docs, bitmaps[number * words :])
