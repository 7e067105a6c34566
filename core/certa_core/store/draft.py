"""The next version of a collection, while a writer that holds the lock puts it together."""

import posixpath
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from certa_core.store.conform import Conformer
from certa_core.store.container import StoredFile
from certa_core.store.jobs import indexing_job, run_job
from certa_core.store.keys import ROW_ID
from certa_core.store.kinds import check_column
from certa_core.store.log import Record
from certa_core.store.manifest import (
    Definition,
    Manifest,
    SegmentEntry,
    data_folder,
    encode_definition,
    encode_manifest,
    manifest_log,
)
from certa_core.store.schema import join_schemas
from certa_core.store.segment import UNSTORED_INDEX_BYTES, Member
from certa_core.store.snapshot import Snapshot, locate
from certa_core.store.workspace import Workspace
from certa_model.errors import InvalidArgument

_LAST_ROW_ID = 2**63 - 1


class Draft:
    def __init__(self, workspace: Workspace, definition: Definition, base: Snapshot | None) -> None:
        self.workspace = workspace
        self.definition = definition
        self.next_row_id = base.manifest.next_row_id if base else 0
        self.members = {member.segment.id: member for member in base.members} if base else {}
        self._base = base

    @property
    def base(self) -> Snapshot:
        """The version that is in force."""
        assert self._base is not None
        return self._base

    @property
    def is_changed(self) -> bool:
        base = self._base
        return (
            base is None
            or self.definition is not base.definition
            or self.next_row_id != base.manifest.next_row_id
            or len(self.members) != len(base.members)
            or any(self.members.get(old.segment.id) is not old for old in base.members)
        )

    @property
    def inline_members(self) -> list[Member]:
        return [member for member in self.members.values() if member.segment.rows.entry.inline]

    def admit(self, written: Conformer) -> None:
        """Take in the columns that a write adds. The definition may have changed since it began."""
        written.check_brings_vectors(self.definition)
        schema = join_schemas(self.definition.schema, written.schema)
        if schema is not self.definition.schema:
            for column, index in self.definition.indexes.items():
                check_column(index, schema.field(column).type)
            self.definition = self.definition._replace(schema=schema)

    def check_row_ids(self, count: int) -> None:
        if self.next_row_id + count - 1 > _LAST_ROW_ID:
            raise InvalidArgument(f"there are no row numbers left; give the rows a {ROW_ID}")

    def take_row_ids(self, count: int) -> int:
        """Return the first of `count` row numbers that have never been used."""
        self.check_row_ids(count)
        self.next_row_id += count
        return self.next_row_id - count

    def pass_row_id(self, highest: int) -> None:
        """See that rows numbered from now on do not replace one that was given its number."""
        self.next_row_id = max(self.next_row_id, highest + 1)

    def delete_rows(self, segment_id: str, rows: NDArray[np.int64]) -> None:
        """Delete rows that are live and distinct."""
        member = self.members[segment_id]
        if len(rows) == member.deletions.live_count:
            del self.members[segment_id]
        elif len(rows):
            self.members[segment_id] = member.without(rows)

    def delete_keys(self, keys: pa.Array) -> int:
        """Delete the rows with these distinct keys, and return how many there were."""
        found = list(locate(self.members.values(), keys))
        for member, _, rows in found:
            self.delete_rows(member.segment.id, rows)
        return sum(len(rows) for _, _, rows in found)

    def add(self, member: Member) -> None:
        """Add a segment whose live keys no other segment has live."""
        if member.deletions.live_count:
            self.members[member.segment.id] = member

    def upsert(self, member: Member) -> None:
        """Add a new segment, whose rows replace those with the same keys."""
        keys = member.segment.rows.key_array
        self.delete_keys(keys)
        self.add(member)
        if self.definition.key == ROW_ID:
            self.pass_row_id(keys[-1].as_py())

    def publish(self, collection_id: str) -> Record:
        workspace, base = self.workspace, self._base
        if base is not None and base.definition is self.definition:
            definition = base.manifest.definition
        else:
            definition = workspace.write("definition", *encode_definition(self.definition))
        members = sorted(self.members.values(), key=lambda member: -member.segment.row_count)
        entries = [
            SegmentEntry(
                member.segment.rows.entry,
                self._index_files(member, members),
                member.deletions.save(workspace),
            )
            for member in members
        ]
        manifest = Manifest(definition, self.next_row_id, entries)
        version = base.version + 1 if base else 1
        folder = data_folder(collection_id)
        # The sweep reads from a file's name which version brought it.
        renames = {
            name: f"{folder}/{version}-{posixpath.basename(name)}"
            for name, _ in manifest.files()
            if not name.startswith(folder)
        }
        workspace.call.check()
        if renames:
            workspace.hand_over(renames)
        log = manifest_log(workspace.storage, collection_id)
        meta = encode_manifest(manifest, renames)
        try:
            record = log.append(version, meta)
        except BaseException:
            # If the manifest is there after all, or may yet land, its files must stay.
            workspace.keep(renames.values())
            if workspace.storage.has_exclusive_locks and not log.has(version):
                for name in renames.values():
                    workspace.discard(name)
            raise
        workspace.keep(renames.values())
        return record

    def _index_files(
        self, member: Member, members: Sequence[Member]
    ) -> Mapping[str, StoredFile | None]:
        """Build the indexes that a small write lacks, or that were added during a large one."""
        segment, wanted = member.segment, self.definition.index_ids.values()
        files = {key: file for key, file in segment.index_files.items() if key in wanted}
        if len(files) == len(wanted) or segment.rows.entry.value_bytes <= UNSTORED_INDEX_BYTES:
            return files
        others = [other.segment for other in members]
        job = indexing_job(segment.redefined(self.definition, files), others)
        return run_job(self.workspace, job).index_files
