"""Every match of a query: as a set of rows, counted, or streamed in key order."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from certa_core import text
from certa_core.filter import row_mask
from certa_core.masks import Allowed, RowMask
from certa_core.native.compiler import kernel
from certa_core.native.layout import Span, i64
from certa_core.ranking import ROW_BITS, ROW_MASK
from certa_core.search.inspection import query_tree
from certa_core.search.key_order import KeyWalk
from certa_core.search.lazy import lazy
from certa_core.search.query_string import without_strings
from certa_core.search.rows import selection
from certa_core.search.union import alternatives, empty_mask, union_count, union_mask
from certa_core.snapshot import Snapshot
from certa_model.call import Call
from certa_model.errors import InvalidArgument
from certa_model.options import Filter
from certa_model.queries import Hybrid, Nearest, TextQuery, check_query

# A scan starts with a small batch, then aims at this size by the rows that it has seen.
_FIRST_BATCH_ROWS = 64
_BATCH_BYTES = 1 << 20

Scored: TypeAlias = tuple[NDArray[np.int64], NDArray[np.float32]]


class Matches:
    """The rows of a mask, which score 0."""

    def __init__(self, snapshot: Snapshot, allowed: RowMask) -> None:
        self._snapshot, self._allowed = snapshot, allowed

    @lazy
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

    @lazy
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

    @lazy
    def _by_address(self) -> Scored:
        order = self._addresses.argsort()
        return self._addresses[order], self._scores[order]


class TextMatches(Matches):
    """Scores only the rows that it has to."""

    def __init__(self, snapshot: Snapshot, query: TextQuery, allowed: RowMask, call: Call) -> None:
        super().__init__(snapshot, allowed)
        check_query(query)
        self._query, self._call = query, call
        tree = query_tree(snapshot, query)
        self._leaves = [] if tree is None else alternatives(tree)

    @lazy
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


def count(snapshot: Snapshot, query: TextQuery | None, where: Filter | None, call: Call) -> int:
    return _text_matches(snapshot, query, where, call, scored=False).count()


def scan(
    snapshot: Snapshot,
    query: TextQuery | None,
    where: Filter | None,
    select: Sequence[str] | None,
    call: Call,
) -> pa.RecordBatchReader:
    """Stream every match in key order, with `_score` if there is a query."""
    columns = selection(snapshot, select, with_key=True)
    matches = _text_matches(snapshot, query, where, call, scored=True)
    schema = columns.schema
    if query is not None:
        schema = schema.append(pa.field("_score", pa.float32()))

    def batches() -> Iterator[pa.RecordBatch]:
        walk, size = KeyWalk(snapshot, matches.mask), _FIRST_BATCH_ROWS
        while len(addresses := walk.next_addresses(size)):
            call.check()
            arrays = [reader.read(addresses) for reader in columns.readers]
            if query is not None:
                arrays.append(pa.array(matches.scores_at(addresses)))
            batch = pa.RecordBatch.from_arrays(arrays, schema=schema)
            size = min(8 * size, 1 + _BATCH_BYTES * len(batch) // batch.nbytes)
            yield batch

    return pa.RecordBatchReader.from_batches(schema, batches())


def _text_matches(
    snapshot: Snapshot, query: TextQuery | None, where: Filter | None, call: Call, scored: bool
) -> Matches:
    if isinstance(query, Nearest | Hybrid):
        raise InvalidArgument(f"count and scan take a text query, not {type(query).__name__}")
    mask = row_mask(snapshot, where, call)
    if query is None:
        return Matches(snapshot, mask)
    matches = TextMatches(snapshot, without_strings(snapshot, query), mask, call)
    return matches.scored(mask) if scored else matches


@kernel
def _set_bits(addresses: Span[i64], bitmaps: Span[Allowed], counts: Span[i64]) -> None:
    for address in addresses:
        segment, row = address >> ROW_BITS, address & ROW_MASK
        bitmaps[segment].bitmap[row >> 6] |= 1 << (row & 63)
        counts[segment] += 1
