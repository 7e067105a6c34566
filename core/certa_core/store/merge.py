"""Making one segment of several, while writes go on."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from certa_core.snapshot import MergeSource
from certa_core.store.collection import Collection
from certa_core.store.deletions import no_deletions
from certa_core.store.draft import Draft
from certa_core.store.gather import batch_starts
from certa_core.store.jobs import Job, run_job
from certa_core.store.keys import contiguous, find_keys, key_order
from certa_core.store.rowfile import Kept
from certa_core.store.segment import Member, Segment
from certa_core.store.snapshot import Snapshot
from certa_core.store.staging import stage_in_order, with_indexes
from certa_core.store.workspace import Workspace
from certa_model.call import Call


def merge(collection: Collection, snapshot: Snapshot, group: Sequence[Member], call: Call) -> None:
    """Replace some of a snapshot's segments with one that has their live rows."""
    merging = [member.segment for member in group]
    others = [segment for segment in snapshot.segments if segment not in merging]
    with Workspace(collection.storage, call) as workspace:
        merged = run_job(workspace, Job(_merged, snapshot.definition, group, others=others))
        with collection.commit(workspace) as draft:
            if _can_join(draft, merged):
                stale = [_stale_rows(merged, member, draft) for member in group]
                for segment in merging:
                    draft.members.pop(segment.id, None)
                draft.add(Member(merged, no_deletions(merged.row_count)))
                draft.delete_rows(merged.id, np.concatenate(stale))


def _merged(workspace: Workspace, job: Job) -> Segment:
    segments = [member.segment for member in job.members]
    starts = batch_starts([segment.row_count for segment in segments])
    live = [deletions.live_rows(segment.row_count) for segment, deletions in job.members]
    keys = [segment.rows.key_array.take(rows) for segment, rows in zip(segments, live, strict=True)]
    positions = np.concatenate([start + rows for start, rows in zip(starts, live, strict=True)])
    order = positions[key_order(contiguous(keys))]
    destinations = np.full(sum(segment.row_count for segment in segments), -1, np.int32)
    destinations[order] = np.arange(len(order))
    new_rows = np.split(destinations, starts[1:])

    def keep(schema: pa.Schema, batch_rows: int) -> Kept:
        """Where keys grow with time, most rows of the oldest segment keep their numbers."""
        for (segment, deletions), rows in zip(job.members, new_rows, strict=True):
            # A deleted row must leave the disk, so its file is never kept.
            if rows[0] == 0 and deletions.live is None:
                unmoved = np.count_nonzero(rows == np.arange(len(rows)))
                return segment.rows.keep_first(
                    min(int(unmoved), len(order) - 1), schema, batch_rows
                )
        return ()

    def sources(column: str) -> list[MergeSource]:
        index_id = job.definition.index_ids[column]
        return [
            MergeSource(segment.index(column) if index_id in segment.index_files else None, rows)
            for segment, rows in zip(segments, new_rows, strict=True)
        ]

    batches = [batch for segment in segments for batch in segment.rows.batches()]
    staged = stage_in_order(workspace, job.definition, batches, order, keep)
    return with_indexes(workspace, staged, job.others, sources)


def _can_join(draft: Draft, merged: Segment) -> bool:
    """Not if a column has changed its type, or a kept file has left, and so may be swept away."""
    in_force = {name for name, _ in draft.base.manifest.files()}
    return set(merged.rows.schema) <= set(draft.definition.schema) and all(
        file.name in in_force for file in merged.rows.entry.earlier
    )


def _stale_rows(merged: Segment, source: Member, draft: Draft) -> NDArray[np.int64]:
    """Return the copies of rows that have since been deleted, replaced or merged elsewhere."""
    segment, then = source
    rows = then.live_rows(segment.row_count)
    if now := draft.members.get(segment.id):
        rows = rows[~now.deletions.are_live(rows)]
    return find_keys(merged.rows.key_array, segment.rows.key_array.take(rows))[1]
