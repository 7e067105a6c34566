"""One column's index over a snapshot, with statistics that count exactly the live rows."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certa_core.masks import Bitmap, pack_bitmap, unpack_bitmap
from certa_core.native.layout import Span, Struct, i32
from certa_core.snapshot import IndexData, Segment, Snapshot
from certa_core.text.analysis.analyzer import Analyzer, analyzer_for
from certa_core.text.bm25 import Norms, norms_for
from certa_core.text.index.dictionary import write_dictionary
from certa_core.text.index.format import ENTRY_SIZE, PADDING_BYTES, TEXT, SegmentIndex
from certa_core.text.index.removal import terms_of_rows
from certa_model.indexes import TextIndex


class Part(Struct):
    """A segment's share of a field. `index` is set only if `has_words`."""

    has_words: bool
    index: SegmentIndex
    # Per term, its deleted rows. Empty if the segment has none.
    deleted_df: Span[i32]


class Field(Struct):
    # One for each segment of the snapshot.
    parts: Span[Part]
    # Empty, unless other machines have some of the collection's segments. Then it is one part with
    # no postings, which has the query's terms and their df over all machines.
    shared: Span[Part]
    # Empty, or one part with no postings, which has every word that has a synonym. `leaders` gives
    # for each the one that it is indexed under.
    synonyms: Span[Part]
    leaders: Span[i32]
    row_count: int
    average_length: float
    k1: float
    is_stemmed: bool
    norms: Norms


@dataclass(frozen=True, slots=True)
class _LiveSegment:
    """A segment's index, and what is left of its statistics under the bitmap `live`."""

    part: Part
    live: Bitmap | None = None
    row_count: int = 0
    total_length: int = 0
    deleted_df: NDArray[np.int32] | None = None
    index_bytes: int = 0


class OpenedText:
    def __init__(self, index: TextIndex, snapshot: Snapshot, other: OpenedText | None) -> None:
        self.index = index
        reusable = other is not None and other.index == index
        self.analyzer: Analyzer = other.analyzer if other and reusable else analyzer_for(index)
        known = other._segments if other and reusable else {}
        self._segments: dict[str, _LiveSegment] = {}
        for segment, live in zip(snapshot.segments, snapshot.live.bitmaps, strict=True):
            state = known.get(segment.id) or _whole_segment(segment.index(index.column))
            if state.live is not live and state.part.has_words:
                state = self._under_bitmap(state, segment, live)
            self._segments[segment.id] = state

        states = self._segments.values()
        self._parts = Part.table([state.part for state in states])
        self.total_length = sum(state.total_length for state in states)
        self.field = self._field(sum(state.row_count for state in states), None)
        self.nbytes = sum(
            state.index_bytes + (0 if state.deleted_df is None else state.deleted_df.nbytes)
            for state in states
        )

    def figures(self) -> Mapping[str, int | float | str]:
        rows = self.field.row_count
        return {"rows_with_words": rows, "average_length": self.field.average_length if rows else 0}

    def within(self, row_count: int, total_length: int, terms: Part) -> OpenedText:
        """Return these segments under the statistics of a collection that has others too."""
        opened = copy(self)
        opened.total_length = total_length
        opened.field = opened._field(row_count, Part.table([terms]))
        return opened

    def _field(self, row_count: int, shared: Span[Part] | None) -> Field:
        average = self.total_length / row_count if row_count else 1.0
        return Field(
            parts=self._parts,
            shared=shared,
            **_synonym_fields(self.analyzer),
            row_count=row_count,
            average_length=average,
            k1=self.index.k1,
            is_stemmed=self.index.language is not None,
            norms=norms_for(self.index.k1, self.index.b, average),
        )

    def _under_bitmap(
        self, state: _LiveSegment, segment: Segment, live: Bitmap | None
    ) -> _LiveSegment:
        """Count only the rows whose fate differs. An older snapshot brings some back."""
        before, after = (
            pack_bitmap(np.ones(segment.row_count, np.bool_)) if bitmap is None else bitmap
            for bitmap in (state.live, live)
        )
        index = state.part.index
        row_count, total_length = state.row_count, state.total_length
        if state.deleted_df is None:
            deleted_df = np.zeros(len(index.signatures), np.int32)
        else:
            deleted_df = state.deleted_df.copy()
        for changed, sign in (before & ~after, 1), (after & ~before, -1):
            if len(rows := _rows_in(changed)):
                terms, counts = terms_of_rows(
                    index, self.analyzer, segment, self.index.column, rows
                )
                deleted_df[terms] += sign * counts
                docs = np.asarray(index.docs)[rows]
                docs = docs[docs < index.doc_count]
                lengths = np.asarray(index.lengths)[docs >> index.group_shift]
                row_count -= sign * len(docs)
                total_length -= sign * int(lengths.sum(dtype=np.int64))
        return replace(
            state,
            part=Part(has_words=True, index=index, deleted_df=deleted_df),
            live=live,
            row_count=row_count,
            total_length=total_length,
            deleted_df=deleted_df,
        )


def listed_terms(dfs: Mapping[bytes, int]) -> Part:
    """Make a part whose terms have no postings, and so owe their df to "negative deletions"."""
    terms = sorted(dfs)
    entries = np.zeros((len(terms) + 1, ENTRY_SIZE), np.uint32)
    entries[1:, TEXT] = list(accumulate(map(len, terms)))
    index = SegmentIndex(
        term_text=np.frombuffer(b"".join(terms) + bytes(PADDING_BYTES), np.uint8),
        terms=entries,
        slots=np.zeros(2 * len(terms) + 1, np.uint32),
        signatures=np.zeros(len(terms) + PADDING_BYTES // 4, np.uint32),
    )
    write_dictionary(index)
    deleted = np.array([-dfs[term] for term in terms], np.int32)
    return Part(has_words=True, index=index, deleted_df=deleted)


@lru_cache(maxsize=64)
def _synonym_fields(analyzer: Analyzer) -> dict[str, Any]:
    # Code points sort as their UTF-8 does.
    numbers = {word: number for number, word in enumerate(sorted(analyzer.synonyms))}
    if not numbers:
        return {}
    return {
        "synonyms": Part.table([listed_terms({word.encode(): 1 for word in numbers})]),
        "leaders": np.array([numbers[analyzer.synonyms[word]] for word in numbers], np.int32),
    }


def _whole_segment(data: IndexData | None) -> _LiveSegment:
    if data is None:
        return _LiveSegment(Part(has_words=False))
    return _LiveSegment(
        Part(has_words=True, index=SegmentIndex(**data.meta["shape"], **data.arrays)),
        row_count=data.meta["row_count"],
        total_length=data.meta["total_length"],
        index_bytes=sum(array.nbytes for array in data.arrays.values()),
    )


def _rows_in(bitmap: Bitmap) -> NDArray[np.int64]:
    """Unpack only the words that have a row to give."""
    words = np.flatnonzero(bitmap)
    bits = np.flatnonzero(unpack_bitmap(bitmap[words], 64 * len(words)))
    return np.asarray(64 * words[bits >> 6] + (bits & 63))
