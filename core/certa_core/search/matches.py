"""Every match of a query: as a set of rows, a count, or rows with scores."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from certa_core import text
from certa_core.masks import Allowed, RowMask
from certa_core.native.compiler import kernel
from certa_core.native.layout import Span, i64
from certa_core.ranking import ROW_BITS, ROW_MASK
from certa_core.search.inspection import query_tree
from certa_core.search.union import alternatives, empty_mask, union_count, union_mask
from certa_core.snapshot import Snapshot
from certa_model.call import Call
from certa_model.queries import TextQuery

type Scored = tuple[NDArray[np.int64], NDArray[np.float32]]


class Matches:
    """The rows of a mask, which score 0."""

    def __init__(self, snapshot: Snapshot, allowed: RowMask) -> None:
        self._snapshot, self._allowed = snapshot, allowed

    @cached_property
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

    @cached_property
    def mask(self) -> RowMask:
        bitmaps, counts = (
            empty_mask(self._snapshot),
            np.zeros(len(self._snapshot.segments), np.int64),
        )
        _set_bits(self._addresses, bitmaps.table, counts)
        return RowMask(bitmaps.bitmaps, counts.tolist())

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
        super().__init__(snapshot, allowed)
        self._query, self._call = query, call
        tree = query_tree(snapshot, query, call)
        self._leaves = [] if tree is None else alternatives(tree)

    @cached_property
    def mask(self) -> RowMask:
        if self._leaves is None:
            return self.scored(self._allowed).mask
        return union_mask(self._snapshot, self._leaves, self._allowed, self._call)

    def count(self) -> int:
        if "mask" in vars(self):
            return super().count()
        if self._leaves is None:
            return self.scored(self._allowed).count()
        return union_count(self._snapshot, self._leaves, self._allowed, self._call)

    def scores_at(self, addresses: NDArray[np.int64]) -> NDArray[np.float32]:
        rows = ScoredMatches(self._snapshot, (addresses, super().scores_at(addresses))).mask
        return self.scored(rows).scores_at(addresses)

    def scored(self, mask: RowMask) -> ScoredMatches:
        return ScoredMatches(
            self._snapshot, text.match_text(self._snapshot, self._query, mask, self._call)
        )


@kernel
def _set_bits(addresses: Span[i64], bitmaps: Span[Allowed], counts: Span[i64]) -> None:
    for address in addresses:
        segment, row = address >> ROW_BITS, address & ROW_MASK
        bitmaps[segment].bitmap[row >> 6] |= 1 << (row & 63)
        counts[segment] += 1
