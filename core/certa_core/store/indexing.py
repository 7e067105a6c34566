"""Adding, dropping and mending the indexes of a collection that is in use."""

from collections.abc import Mapping, Sequence

from certa_core.store.collection import Collection
from certa_core.store.container import StoredFile
from certa_core.store.draft import Draft
from certa_core.store.jobs import indexing_job, run_jobs
from certa_core.store.kinds import check_column
from certa_core.store.manifest import Definition, as_stored
from certa_core.store.segment import UNSTORED_INDEX_BYTES, Member, Segment
from certa_core.store.storage import new_id
from certa_core.store.workspace import Workspace
from certa_model.call import Call
from certa_model.errors import AlreadyExists, InvalidArgument, NotFound, shown, unknown
from certa_model.indexes import Index, check_index

# Each pass indexes what was written during the one before. The commit does the rest.
_UNLOCKED_PASSES = 3


def with_index(definition: Definition, index: Index, index_id: str) -> Definition:
    return definition._replace(
        indexes={**definition.indexes, index.column: as_stored(index)},
        index_ids={**definition.index_ids, index.column: index_id},
    )


def create_index(collection: Collection, index: Index, call: Call) -> None:
    check_index(index)
    index_id = new_id()
    built: dict[str, Segment] = {}
    with Workspace(collection.storage, call) as workspace:
        for attempt in range(_UNLOCKED_PASSES):
            snapshot = collection.snapshot(call)
            check_can_add(snapshot.definition, index)
            alone = snapshot.definition._replace(indexes={}, index_ids={})
            definition = with_index(alone, index, index_id)
            bare = []
            for segment in snapshot.segments:
                is_small = segment.rows.entry.value_bytes <= UNSTORED_INDEX_BYTES
                if segment.id not in built and not (attempt and is_small):
                    bare.append(segment.redefined(definition, {}))
            for segment in run_jobs(workspace, map(indexing_job, bare), list(built.values())):
                built[segment.id] = segment
        with collection.commit(workspace) as draft:
            check_can_add(draft.definition, index)
            draft.definition = with_index(draft.definition, index, index_id)
            for segment_id, segment in built.items():
                _attach(draft, segment_id, segment.index_files)


def drop_index(collection: Collection, column: str, call: Call) -> None:
    with collection.change(call) as draft:
        definition = draft.definition
        if not isinstance(column, str) or column not in definition.indexes:
            raise NotFound(unknown("indexed column", column, definition.indexes))
        draft.definition = definition._replace(
            indexes={name: index for name, index in definition.indexes.items() if name != column},
            index_ids={name: id_ for name, id_ in definition.index_ids.items() if name != column},
        )


def store_rebuilt_indexes(collection: Collection, segments: Sequence[Segment], call: Call) -> None:
    """Replace index files that could not be used with the indexes that were built instead."""
    for segment in segments:
        rebuilt = {
            key: data for key, data in list(segment.built.items()) if key in segment.index_files
        }
        if not rebuilt:
            continue
        with Workspace(collection.storage, call) as workspace:
            files = {
                index_id: None
                if content is None
                else workspace.write_pieces("index", [content.data])
                for index_id, content in rebuilt.items()
            }
            with collection.commit(workspace) as draft:
                _attach(draft, segment.id, files)


def _attach(draft: Draft, segment_id: str, files: Mapping[str, StoredFile | None]) -> None:
    if member := draft.members.get(segment_id):
        segment = member.segment.redefined(
            draft.definition, {**member.segment.index_files, **files}
        )
        draft.members[segment_id] = Member(segment, member.deletions)


def check_can_add(definition: Definition, index: Index) -> None:
    if index.column not in definition.schema.names:
        raise InvalidArgument(unknown("column", index.column, definition.schema.names))
    if index.column in definition.indexes:
        raise AlreadyExists(
            f"column {shown(index.column)} already has an index; drop it to make another"
        )
    check_column(index, definition.schema.field(index.column).type)
