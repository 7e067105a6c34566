"""The rows of a segment's commonest terms, as bitmaps that are made when first needed.

Postings number rows by length, and filters, facets and sorting by key. Turning one into the other
takes a step for every match, and most of a query's matches come from a few common words.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from certa_core.filter.index_cache import indexes_of
from certa_core.native.bits import lowest_one
from certa_core.native.compiler import kernel, step
from certa_core.native.layout import Span, Struct, i64, u32, u64
from certa_core.native.memory import Arena, take, with_arena
from certa_core.snapshot import Segment, Snapshot
from certa_core.text.index.format import ENTRY_SIZE, FIRST_POSTING
from certa_core.text.index.postings import LOW_DOCS, Postings, lows_from, open_postings
from certa_core.text.opened import Field, OpenedText

# So they take 8 bytes a row.
_TERMS = 64
# A smaller segment is soon merged away, and has few matches to turn.
_LEAST_ROWS = 1 << 13


class CommonRows(Struct):
    # Each term's first posting, which tells it from the others, and their bitmaps end to end.
    firsts: Span[u32]
    bitmaps: Span[u64]

    @property
    def nbytes(self) -> int:
        return 8 * len(self.bitmaps)


_NONE = CommonRows()


def common_rows(snapshot: Snapshot, indexes: Sequence[OpenedText]) -> list[CommonRows]:
    """Return those of each index, for each segment in turn."""
    kept, found = indexes_of(snapshot), []
    for number, segment in enumerate(snapshot.segments):
        for opened in indexes:
            name = opened.index.column, opened.analyzer
            common = _NONE if segment.row_count < _LEAST_ROWS else kept.find(segment, name)
            if common is None and kept.has_room(_TERMS * segment.row_count // 8):
                common = kept.build(segment, name, partial(_make, opened, number, segment))
            found.append(common or _NONE)
    return found


def _make(opened: OpenedText, number: int, segment: Segment) -> CommonRows:
    part = opened.field.parts.records[number]  # type: ignore[union-attr]
    if not part.has_words:
        return CommonRows(bitmaps=np.empty(0, np.uint64))
    firsts = np.ravel(part.index.terms)[FIRST_POSTING::ENTRY_SIZE]
    terms = np.argsort(np.diff(firsts))[-_TERMS:]
    bitmaps = np.zeros((len(terms), -(-segment.row_count // 64)), np.uint64)
    with_arena(_fill, opened.field, number, terms, bitmaps)
    return CommonRows(firsts=firsts[terms], bitmaps=bitmaps.ravel())


@step
def add_rows(common: CommonRows, postings: Postings, rows: Span[u64]) -> None:
    """Set the bit of each row that has a term."""
    for number in range(len(common.firsts)):
        if common.firsts[number] == postings.first:
            own = common.bitmaps[number * len(rows) :]
            for word in range(len(rows)):
                rows[word] |= own[word]
            return
    _set_rows(postings, rows)


@step
def _set_rows(postings: Postings, rows: Span[u64]) -> None:
    rows_of_docs = postings.index.rows
    if not postings.dense:
        for high in range(0, postings.index.doc_count, LOW_DOCS):
            for low in lows_from(postings, high):
                row = rows_of_docs[high | low]
                rows[row >> 6] |= 1 << (row & 63)
        return
    for at in range(len(postings.bits)):
        left = postings.bits[at]
        while left:
            row = rows_of_docs[64 * at + lowest_one(left)]
            rows[row >> 6] |= 1 << (row & 63)
            left &= left - 1


@kernel
def _fill(arena: Arena, field: Field, segment: int, terms: Span[i64], bitmaps: Span[u64]) -> None:
    postings, words = take(arena, Postings, 1)[0], len(bitmaps) // len(terms)
    postings.index, postings.weight = field.parts[segment].index, 1
    for number in range(len(terms)):
        open_postings(arena, postings, terms[number], field.norms, field.average_length)
        _set_rows(postings, bitmaps[number * words :])
