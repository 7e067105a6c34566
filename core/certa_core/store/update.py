"""Completing the rows of an update with the columns that it leaves as they are."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from certa_core.store.gather import join_batches
from certa_core.store.segment import Member
from certa_core.store.snapshot import locate
from certa_model.errors import NotFound, shown

# An update of one narrow column may stand for far more bytes than it has.
_COMPLETED_BYTES = 16 << 20


def completed(
    batches: Iterable[pa.RecordBatch], key: str, members: Sequence[Member]
) -> Iterator[pa.RecordBatch]:
    """Yield whole rows, in the order given. Raise NotFound for a key that has no row."""
    entries = (member.segment.rows.entry for member in members)
    row_bytes = max((entry.value_bytes // entry.row_count for entry in entries), default=1)
    step = max(1, _COMPLETED_BYTES // max(1, row_bytes))
    for batch in batches:
        for start in range(0, len(batch), step):
            yield _complete(batch.slice(start, step), key, members)


def changed_rows(
    keys: pa.Array, before: Sequence[Member], after: Sequence[Member]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return which of the keys were written or merged between two versions, and which deleted."""
    earlier = {member.segment.id for member in before}
    exists, moved = np.zeros(len(keys), np.bool_), np.zeros(len(keys), np.bool_)
    for member, found, _ in locate(after, keys):
        exists[found] = True
        moved[found] = member.segment.id not in earlier
    return np.flatnonzero(moved), np.flatnonzero(~exists)


def _complete(batch: pa.RecordBatch, key: str, members: Sequence[Member]) -> pa.RecordBatch:
    keys, given = batch.column(key), set(batch.schema.names) - {key}
    parts, positions, count = [], np.full(len(batch), -1), 0
    for member, found, rows in locate(members, keys):
        file = member.segment.rows
        parts.append(file.take([name for name in file.schema.names if name not in given], rows))
        positions[found] = np.arange(count, count + len(found))
        count += len(found)
    if count < len(batch):
        missing = keys[int(positions.argmin())].as_py()
        raise NotFound(f"no row has the key {shown(missing)}; upsert adds rows, update does not")
    kept = join_batches(parts)
    kept = (kept if len(parts) == 1 else kept.take(positions)).drop_columns([key])
    return pa.record_batch(
        [*batch.columns, *kept.columns], [*batch.schema.names, *kept.schema.names]
    )
