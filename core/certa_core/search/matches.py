"""Every match of a query: as a set of rows, counted, or streamed in key order."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from certa_core import text
from certa_core.filter import row_mask
from certa_core.masks import RowMask
from certa_core.native.compiler import kernel
from certa_core.native.layout import Span, i64, u64
from certa_core.ranking import ROW_BITS, ROW_MASK
from certa_core.search.key_order import KeyWalk
from certa_core.search.query_string import without_strings
from certa_core.search.rows import selection
from certa_core.snapshot import Snapshot
from certa_model.call import Call
from certa_model.errors import InvalidArgument
from certa_model.options import Filter
from certa_model.queries import Hybrid, Nearest, TextQuery

# A scan starts with a small batch, then aims at this size by the rows that it has seen.
_FIRST_BATCH_ROWS = 64
_BATCH_BYTES = 1 << 20


class Matches:
    """Some rows with their scores or, without `scored`, all of `allowed` at a score of 0."""

    def __init__(
        self,
        snapshot: Snapshot,
        allowed: RowMask,
        scored: tuple[NDArray[np.int64], NDArray[np.float32]] | None,
    ) -> None:
        self._snapshot, self._allowed, self._scored = snapshot, allowed, scored
        self.count = int(sum(allowed.counts)) if scored is None else len(scored[0])

    @cached_property
    def mask(self) -> RowMask:
        if self._scored is None:
            return self._allowed
        starts = [
            0,
            *accumulate(-(-segment.row_count // 64) for segment in self._snapshot.segments),
        ]
        words, counts = np.zeros(starts[-1], np.uint64), np.zeros(len(starts) - 1, np.int64)
        _set_bits(self._scored[0], np.array(starts, np.int64), words, counts)
        return RowMask([words[start:end] for start, end in pairwise(starts)], counts.tolist())

    def scores_at(self, addresses: NDArray[np.int64]) -> NDArray[np.float32]:
        if self._scored is None:
            return np.zeros(len(addresses), np.float32)
        known, scores = self._by_address
        return scores[known.searchsorted(addresses)]

    @cached_property
    def _by_address(self) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        assert self._scored is not None
        addresses, scores = self._scored
        if (addresses[1:] > addresses[:-1]).all():
            return addresses, scores
        order = addresses.argsort(kind="stable")
        return addresses[order], scores[order]


def count(snapshot: Snapshot, query: TextQuery | None, where: Filter | None, call: Call) -> int:
    return _text_matches(snapshot, query, where, call).count


def scan(
    snapshot: Snapshot,
    query: TextQuery | None,
    where: Filter | None,
    select: Sequence[str] | None,
    call: Call,
) -> pa.RecordBatchReader:
    """Stream every match in key order, with `_score` if there is a query."""
    columns = selection(snapshot, select, with_key=True)
    matches = _text_matches(snapshot, query, where, call)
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
    snapshot: Snapshot, query: TextQuery | None, where: Filter | None, call: Call
) -> Matches:
    if isinstance(query, Nearest | Hybrid):
        raise InvalidArgument(f"count and scan take a text query, not {type(query).__name__}")
    mask = row_mask(snapshot, where, call)
    if query is None:
        return Matches(snapshot, mask, None)
    scored = text.match_text(snapshot, without_strings(snapshot, query), mask, call)
    return Matches(snapshot, mask, scored)


@kernel
def _set_bits(addresses: Span[i64], starts: Span[i64], words: Span[u64], counts: Span[i64]) -> None:
    for address in addresses:
        segment, row = address >> ROW_BITS, address & ROW_MASK
        words[starts[segment] + (row >> 6)] |= 1 << (row & 63)
        counts[segment] += 1
