"""Counts every match of a query, or streams them in key order."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from certa_core.filter import row_mask
from certa_core.search.key_order import next_rows, rows_after
from certa_core.search.matches import Matches
from certa_core.search.rows import selection
from certa_core.search.searcher import searcher_of
from certa_core.snapshot import Snapshot
from certa_core.text.query.strings import parsed
from certa_model.call import Call
from certa_model.errors import InvalidArgument
from certa_model.options import Filter
from certa_model.queries import Hybrid, Nearest, TextQuery

# A scan starts with a small batch, then aims at this size by the rows that it has seen.
_FIRST_BATCH_ROWS = 64
_BATCH_BYTES = 1 << 20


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
        mask, starts, size = matches.mask, rows_after(snapshot, None), _FIRST_BATCH_ROWS
        while len(addresses := next_rows(snapshot, mask, size, starts)[0]):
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
    if isinstance(query, (Nearest, Hybrid)):
        raise InvalidArgument(f"count and scan take a text query, not {type(query).__name__}")
    mask = row_mask(snapshot, where, call)
    if query is None:
        return Matches(snapshot, mask)
    query = parsed(snapshot, query)
    matches = searcher_of(snapshot).text_matches(snapshot, query, mask, call)
    return matches.scored(mask) if scored else matches
