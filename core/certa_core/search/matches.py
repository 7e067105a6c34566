"""Every match of a query: counted, or streamed in key order."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from certa_core.filter import row_mask
from certa_core.masks import RowMask, unpack_bitmap
from certa_core.search.rows import fetch_columns, selected_columns
from certa_core.snapshot import Snapshot
from certa_model.call import Call
from certa_model.options import Filter
from certa_model.queries import TextQuery


def count(snapshot: Snapshot, query: TextQuery | None, where: Filter | None, call: Call) -> int:
    mask = row_mask(snapshot, where)
    if query is None:
        return int(sum(mask.counts))
    from certa_core import text

    return len(text.match_text(snapshot, query, mask, call)[0])


def scan(
    snapshot: Snapshot,
    query: TextQuery | None,
    where: Filter | None,
    select: Sequence[str] | None,
    call: Call,
) -> pa.RecordBatchReader:
    mask = row_mask(snapshot, where)
    names = [snapshot.key, *selected_columns(snapshot, select)]
    schema = pa.schema([(name, snapshot.schema.field(name).type) for name in names])
    if query is None:
        addresses, scores = _allowed(snapshot, mask), None
    else:
        from certa_core import text

        addresses, scores = text.match_text(snapshot, query, mask, call)
        schema = schema.append(pa.field("_score", pa.float32()))
    order = pc.sort_indices(fetch_columns(snapshot, addresses, [snapshot.key])[0]).to_numpy()

    def batches() -> Iterator[pa.RecordBatch]:
        for start in range(0, len(order), 4096):
            call.check()
            chosen = order[start : start + 4096]
            rows = fetch_columns(snapshot, addresses[chosen], names)
            if scores is not None:
                rows = rows.append_column("_score", pa.array(scores[chosen]))
            yield from rows.to_batches()

    return pa.RecordBatchReader.from_batches(schema, batches())


def _allowed(snapshot: Snapshot, mask: RowMask) -> NDArray[np.int64]:
    parts = [np.empty(0, np.int64)]
    for number, (segment, bitmap) in enumerate(zip(snapshot.segments, mask.bitmaps, strict=True)):
        if bitmap is None:
            rows = np.arange(segment.row_count)
        else:
            rows = np.flatnonzero(unpack_bitmap(bitmap, segment.row_count))
        parts.append(rows + (number << 32))
    return np.concatenate(parts)
