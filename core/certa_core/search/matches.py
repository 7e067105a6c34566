"""Every match of a query: as a set of rows, a count, or rows with scores."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from certa_core.bitmaps import clear_bits
from certa_core.masks import Allowed, RowMask
from certa_core.native.compiler import kernel
from certa_core.native.layout import Span, i64, u64
from certa_core.ranking import ROW_BITS, ROW_MASK, SegmentKeys, key_table
from certa_core.search.found_rows import FoundRows, lay_out
from certa_core.search.union import union_count, union_mask
from certa_core.snapshot import Snapshot
from certa_core.text.query.prepared import analyse, prepare
from certa_core.text.search import match_text, score_rows
from certa_model.call import Call
from certa_model.queries import TextQuery

type Scored = tuple[NDArray[np.int64], NDArray[np.float32]]


class Matches:
    """The rows of a mask, which score 0."""

    def __init__(self, snapshot: Snapshot, allowed: RowMask) -> None:
        self._snapshot, self._allowed = snapshot, allowed

    @property
    def mask(self) -> RowMask:
        return self._allowed

    def count(self) -> int:
        return int(sum(self.mask.counts))

    def scores_at(self, addresses: NDArray[np.int64]) -> NDArray[np.float32]:
        return np.zeros(len(addresses), np.float32)


class ScoredMatches(Matches):
    def __init__(self, snapshot: Snapshot, scored: Scored) -> None:
        self._snapshot = snapshot
        self._addresses, self._scores = scored

    @property
    def mask(self) -> RowMask:
        return mask_of(self._snapshot, self._addresses)

    def count(self) -> int:
        return len(self._addresses)

    def scores_at(self, addresses: NDArray[np.int64]) -> NDArray[np.float32]:
        known, scores = self._by_address
        return scores[known.searchsorted(addresses)]

    @cached_property
    def _by_address(self) -> Scored:
        order = self._addresses.argsort()
        return self._addresses[order], self._scores[order]


class TextMatches(Matches):
    """Scores only the rows that it has to."""

    def __init__(self, snapshot: Snapshot, query: TextQuery, allowed: RowMask, call: Call) -> None:
        self._snapshot, self._query, self._allowed, self._call = snapshot, query, allowed, call
        self._analysed = analyse(snapshot, *prepare(snapshot, query, call), call)

    @property
    def mask(self) -> RowMask:
        analysed, allowed = self._analysed, self._allowed
        found = analysed and union_mask(self._snapshot, analysed, allowed, self._call)
        return found or self.scored(allowed).mask

    def count(self) -> int:
        analysed, allowed = self._analysed, self._allowed
        count = union_count(self._snapshot, analysed, allowed, self._call) if analysed else 0
        return self.scored(allowed).count() if count is None else count

    def scores_at(self, addresses: NDArray[np.int64]) -> NDArray[np.float32]:
        return score_rows(self._snapshot, self._analysed, addresses, self._call)

    def scored(self, mask: RowMask) -> ScoredMatches:
        found = match_text(self._snapshot, self._query, mask, self._call)
        return ScoredMatches(self._snapshot, found)


def mask_of(snapshot: Snapshot, addresses: NDArray[np.int64]) -> RowMask:
    found = FoundRows(snapshot)
    _set_bits(key_table(snapshot), addresses, found.words, found.table)
    return found


@kernel
def _set_bits(
    keys: Span[SegmentKeys], addresses: Span[i64], words: Span[u64], masks: Span[Allowed]
) -> None:
    lay_out(keys, words, masks)
    clear_bits(words)
    for address in addresses:
        mask, row = masks[address >> ROW_BITS], address & ROW_MASK
        mask.bitmap[row >> 6] |= 1 << (row & 63)
        mask.count += 1
