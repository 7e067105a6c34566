"""Rewriting segments as one, while writes go on."""

from collections.abc import Sequence

import numpy as np

from certa_core.snapshot import MergeSource
from certa_core.store.collection import Collection
from certa_core.store.gather import batch_starts
from certa_core.store.keys import contiguous, key_order
from certa_core.store.segment import Member
from certa_core.store.snapshot import Snapshot
from certa_core.store.staging import stage_in_order, with_indexes
from certa_core.store.workspace import Workspace
from certa_model.call import Call


def merge(collection: Collection, snapshot: Snapshot, group: Sequence[Member], call: Call) -> None:
    """Replace some of a snapshot's segments with one that has their live rows."""
    segments = [member.segment for member in group]
    starts = batch_starts([segment.row_count for segment in segments])
    live = [member.deletions.live_rows(member.segment.row_count) for member in group]
    keys = [segment.rows.key_array.take(rows) for segment, rows in zip(segments, live, strict=True)]
    positions = np.concatenate([start + rows for start, rows in zip(starts, live, strict=True)])
    order = positions[key_order(contiguous(keys))]
    destinations = np.full(sum(segment.row_count for segment in segments), -1, np.int32)
    destinations[order] = np.arange(len(order))
    new_rows = np.split(destinations, starts[1:])

    def sources(column: str) -> list[MergeSource]:
        index_id = snapshot.definition.index_ids[column]
        return [
            MergeSource(segment.index(column) if index_id in segment.index_files else None, rows)
            for segment, rows in zip(segments, new_rows, strict=True)
        ]

    with Workspace(collection.storage, call) as workspace:
        batches = [batch for segment in segments for batch in segment.rows.batches()]
        staged, deletions = stage_in_order(workspace, snapshot.definition, batches, order)
        others = [segment for segment in snapshot.segments if segment not in segments]
        merged = Member(with_indexes(workspace, staged, others, sources), deletions)
        with collection.commit(workspace) as draft:
            if not set(staged.rows.schema) <= set(draft.definition.schema):
                # A column has become one of vectors, and its segments were rewritten.
                return
            # A row that is no longer live where it was has since been deleted, replaced or merged
            # elsewhere. In each case the copy made here must not count.
            stale = []
            for segment, rows, moved in zip(segments, live, new_rows, strict=True):
                now = draft.members.pop(segment.id, None)
                stale.append(moved[rows if now is None else rows[~now.deletions.are_live(rows)]])
            stale_rows = np.concatenate(stale).astype(np.int64)
            draft.add(merged.without(stale_rows) if len(stale_rows) else merged)
