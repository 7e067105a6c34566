"""Upserts, updates and deletes.

A small write is made under the collection's lock, together with any others that are waiting. A
large one is written and indexed with no lock held, and takes the lock only to join the newest
version.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from certa_core.filter import row_mask
from certa_core.masks import unpack_bitmap
from certa_core.store.collection import Collection
from certa_core.store.conform import Conformer, sought_keys
from certa_core.store.draft import Draft
from certa_core.store.group import SMALL_WRITE_BYTES, GroupCommitter
from certa_core.store.load import stage_stream
from certa_core.store.segment import Member
from certa_core.store.snapshot import Snapshot
from certa_core.store.update import changed_rows, completed
from certa_core.store.workspace import Workspace
from certa_model.call import Call
from certa_model.errors import InvalidArgument, shown
from certa_model.options import Filter

_REDONE_ROWS_AT_ONCE = 4_096


class Writer:
    def __init__(self, collection: Collection, absorb: bool) -> None:
        self._collection = collection
        self._small = GroupCommitter(collection, absorb)

    def upsert(self, rows: pa.RecordBatchReader, call: Call) -> int:
        base = self._collection.snapshot(call)
        conformer = Conformer(base.definition, rows.schema)
        small, batches = _peek(conformer.read(rows, call), 0)
        if small is not None:
            return self._small.submit(lambda group: group.upsert(small, conformer), call)
        with Workspace(self._collection.storage, call) as workspace:
            take_row_ids = partial(self._take_row_ids, call)
            members = stage_stream(workspace, batches, conformer, base.segments, take_row_ids)
            with self._collection.commit(workspace) as draft:
                draft.admit(conformer)
                return upsert_all(draft, members)

    def update(self, rows: pa.RecordBatchReader, call: Call) -> int:
        base = self._collection.snapshot(call)
        conformer = Conformer(base.definition, rows.schema)
        if len(rows.schema) and not conformer.has_key:
            raise InvalidArgument(f"the rows of an update need the key column {shown(base.key)}")
        entries = [segment.rows.entry for segment in base.segments]
        row_bytes = sum(e.value_bytes for e in entries) // max(1, sum(e.row_count for e in entries))
        small, batches = _peek(conformer.read(rows, call), row_bytes)
        if small is not None:
            return self._small.submit(lambda group: group.update(small, conformer), call)
        with Workspace(self._collection.storage, call) as workspace:
            whole = completed(batches, base.key, base.members)
            members = stage_stream(workspace, whole, conformer, base.segments)
            with self._collection.commit(workspace) as draft:
                draft.admit(conformer)
                return _join_update(draft, base, members, rows.schema.names)

    def delete_keys(self, keys: pa.Array, call: Call) -> int:
        base = self._collection.snapshot(call)
        distinct = pc.unique(sought_keys(base.key, keys, base.schema))
        return self._small.submit(lambda group: group.delete(distinct), call)

    def delete_where(self, where: Filter, call: Call) -> int:
        with self._collection.change(call) as draft:
            mask = row_mask(draft.base, where, call)
            for segment, bitmap in zip(draft.base.segments, mask.bitmaps, strict=True):
                if bitmap is None:
                    del draft.members[segment.id]
                else:
                    rows = np.flatnonzero(unpack_bitmap(bitmap, segment.row_count))
                    draft.delete_rows(segment.id, rows)
            return int(sum(mask.counts))

    def _take_row_ids(self, call: Call, count: int) -> int:
        """Reserve numbers in a commit of their own, so that other writers need not wait."""
        with self._collection.change(call) as draft:
            return draft.take_row_ids(count)


def upsert_all(draft: Draft, members: Sequence[Member]) -> int:
    """Upsert segments in order, and return how many distinct keys they have."""
    for member in members:
        draft.upsert(member)
    return sum(member.deletions.live_count for member in _remaining(draft, members))


def _remaining(draft: Draft, members: Iterable[Member]) -> list[Member]:
    ids = (member.segment.id for member in members)
    return [draft.members[segment_id] for segment_id in ids if segment_id in draft.members]


def _peek(
    batches: Iterator[pa.RecordBatch], added_row_bytes: int
) -> tuple[pa.RecordBatch | None, Iterator[pa.RecordBatch]]:
    """Return the only batch of a small write, or else all the batches."""
    first = next(batches, None)
    if first is None:
        return None, batches
    # Counting each row's key, which it may not have yet.
    if first.nbytes + len(first) * (8 + added_row_bytes) > SMALL_WRITE_BYTES:
        return None, chain([first], batches)
    second = next(batches, None)
    return (first, batches) if second is None else (None, chain([first, second], batches))


def _join_update(
    draft: Draft, base: Snapshot, members: Sequence[Member], columns: Sequence[str]
) -> int:
    """Commit rows that were completed from `base`, doing again those that have changed since."""
    newest = list(draft.members.values())
    count = upsert_all(draft, members)
    if draft.base is base:
        return count
    outdated = []
    for segment, deletions in _remaining(draft, members):
        moved, gone = changed_rows(segment.rows.key_array, base.members, newest)
        # As if they had been deleted just after this update.
        draft.delete_rows(segment.id, gone[deletions.are_live(gone)])
        outdated.append((segment, moved[deletions.are_live(moved)]))
    given = (
        segment.take(columns, rows[start : start + _REDONE_ROWS_AT_ONCE])
        for segment, rows in outdated
        for start in range(0, len(rows), _REDONE_ROWS_AT_ONCE)
    )
    whole = completed(given, base.key, newest)
    others = [member.segment for member in draft.members.values()]
    upsert_all(draft, stage_stream(draft.workspace, whole, draft, others))
    return count
