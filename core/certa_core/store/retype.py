"""Giving a vector index to a column of plain lists, whose segments are rewritten for it.

Each row keeps its number, so a segment's deletions and other indexes hold for its copy too.
"""

from collections.abc import Iterator

import pyarrow as pa

from certa_core.store.collection import Collection
from certa_core.store.indexing import check_can_add, with_index
from certa_core.store.jobs import indexing_job, run_job
from certa_core.store.manifest import Definition
from certa_core.store.rowfile import StoredRows, write_rows
from certa_core.store.segment import Member, Segment
from certa_core.store.snapshot import Snapshot
from certa_core.store.storage import new_id
from certa_core.store.workspace import Workspace
from certa_core.vector.lists import holds_number_lists, live_vectors, type_as_vectors
from certa_model.call import Call
from certa_model.errors import FailedPrecondition, shown
from certa_model.indexes import Index, VectorIndex, check_index


def needs_retyping(snapshot: Snapshot, index: Index) -> bool:
    check_index(index)
    return (
        isinstance(index, VectorIndex)
        and index.column in snapshot.schema.names
        and holds_number_lists(snapshot.schema.field(index.column).type)
    )


def index_lists(collection: Collection, snapshot: Snapshot, index: Index, call: Call) -> None:
    """Change the column's type and add the index in one commit."""
    name, index_id = index.column, new_id()
    type_ = type_as_vectors(snapshot, name)
    if pa.types.is_null(type_):
        raise FailedPrecondition(
            f"column {shown(name)} has no list to take the vectors' length from; write one first"
        )
    copies: dict[str, Segment] = {}

    def redefined(definition: Definition) -> Definition:
        definition = definition._replace(schema=_with_type(definition.schema, name, type_))
        check_can_add(definition, index)
        return definition

    def copy_all(version: Snapshot) -> None:
        bare = redefined(version.definition)._replace(indexes={}, index_ids={})
        definition = with_index(bare, index, index_id)
        for member in version.members:
            if member.segment.id not in copies and name in member.segment.rows.schema.names:
                copy = _rewritten(workspace, member, definition, name)
                job = indexing_job(copy, list(copies.values()))
                copies[member.segment.id] = run_job(workspace, job)

    with Workspace(collection.storage, call) as workspace:
        # Each pass takes what was written during the one before. Only the last holds up writers.
        copy_all(snapshot)
        copy_all(collection.snapshot())
        with collection.commit(workspace) as draft:
            copy_all(draft.base)
            draft.definition = with_index(redefined(draft.definition), index, index_id)
            for segment, deletions in draft.base.members:
                if copy := copies.get(segment.id):
                    del draft.members[segment.id]
                    files = {**segment.index_files, **copy.index_files}
                    draft.add(Member(copy.redefined(draft.definition, files), deletions))


def _rewritten(workspace: Workspace, member: Member, definition: Definition, name: str) -> Segment:
    segment, type_ = member.segment, definition.schema.field(name).type
    schema = _with_type(segment.rows.schema, name, type_)

    def batches() -> Iterator[pa.RecordBatch]:
        vectors = live_vectors(segment, member.deletions.live, definition.key, name, type_)
        for batch, column in zip(segment.rows.batches(), vectors, strict=True):
            workspace.call.check()
            yield batch.set_column(schema.get_field_index(name), name, column)

    rows = StoredRows(workspace.storage, write_rows(workspace, schema, batches()), definition.key)
    return Segment(workspace.storage, rows, definition, {})


def _with_type(schema: pa.Schema, name: str, type_: pa.DataType) -> pa.Schema:
    return schema.set(schema.get_field_index(name), pa.field(name, type_))
