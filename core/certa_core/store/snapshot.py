"""One version of a collection, opened from its manifest."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from certa_core.filter.index_cache import ColumnIndexes
from certa_core.masks import RowMask
from certa_core.store.cache import Cache, Slot
from certa_core.store.container import checksum
from certa_core.store.deletions import read_deletions
from certa_core.store.keys import find_keys
from certa_core.store.kinds import kind_of
from certa_core.store.log import Log, Record
from certa_core.store.manifest import (
    Definition,
    Manifest,
    SegmentEntry,
    decode_manifest,
    read_definition,
)
from certa_core.store.rowfile import StoredRows
from certa_core.store.segment import Member, Segment
from certa_core.store.storage import Storage
from certa_model.call import Call


class Snapshot:
    def __init__(
        self,
        collection_id: str,
        record: Record,
        manifest: Manifest,
        definition: Definition,
        members: Sequence[Member],
        cache: Cache,
    ) -> None:
        self.collection_id = collection_id
        self.record = record
        self.version = record.version
        self.token = f"{collection_id}-{record.version}-{checksum(record.content)[:8]}"
        self.manifest = manifest
        self.definition = definition
        self.schema = definition.schema
        self.key = definition.key
        self.indexes = definition.indexes
        self.members = members
        self.segments = [member.segment for member in members]
        self.live = RowMask(
            [member.deletions.live for member in members],
            [member.deletions.live_count for member in members],
        )
        self.derived: dict[Hashable, Any] = {ColumnIndexes: cache.columns}
        self._cache = cache
        self._slots: dict[str, Slot] = {}

    def opened(self, column: str, call: Call | None = None) -> Any:
        slot, cache = self._slots.get(column), self._cache
        if slot is None:
            slot = self._slots[column] = cache.slot(self.definition.index_ids[column])
        token, opened = slot.held
        if token == self.token:
            cache.hits += 1
            slot.used = cache.hits + cache.misses
            return opened
        index = self.indexes[column]
        return cache.load(
            slot,
            self.token,
            self.version,
            lambda other: kind_of(index).open_index(index, self, other),
            call,
        )


def open_snapshot(
    log: Log,
    collection_id: str,
    record: Record,
    cache: Cache,
    other: Snapshot | None,
    written: Iterable[Member] = (),
) -> Snapshot:
    """Open a version, sharing with `other` all that they have in common.

    `written` are new members that its writer has open, and that have no file to be renamed.
    """
    storage = log.storage
    manifest = decode_manifest(log.decode(record), collection_id)
    if other is not None and other.manifest.definition == manifest.definition:
        definition = other.definition
    else:
        definition = read_definition(storage, manifest.definition)
    members = open_members(
        storage, manifest.segments, definition, [*written, *(other.members if other else ())]
    )
    return Snapshot(collection_id, record, manifest, definition, members, cache)


def open_members(
    storage: Storage,
    entries: Iterable[SegmentEntry],
    definition: Definition,
    opened: Iterable[Member],
) -> list[Member]:
    known = {member.segment.id: member for member in opened}
    members = []
    for rows, index_files, deletions in entries:
        if member := known.get(rows.id):
            segment = member.segment.redefined(definition, index_files)
        else:
            segment = Segment(
                storage, StoredRows(storage, rows, definition.key), definition, index_files
            )
        earlier = member.deletions if member else None
        members.append(Member(segment, read_deletions(storage, deletions, rows.row_count, earlier)))
    return members


def locate(
    members: Iterable[Member], keys: pa.Array
) -> Iterator[tuple[Member, NDArray[np.int64], NDArray[np.int64]]]:
    """For each segment that has some of the keys live, yield which they are and their rows."""
    for member in members:
        found, rows = find_keys(member.segment.rows.key_array, keys)
        if len(found) and (live := member.deletions.are_live(rows)).any():
            yield member, found[live], rows[live]


def addresses_of(snapshot: Snapshot, keys: pa.Array) -> NDArray[np.int64]:
    """Return the addresses of the keys that exist, in the order of the keys."""
    addresses = np.full(len(keys), -1, np.int64)
    for member, found, rows in locate(snapshot.members, keys):
        addresses[found] = snapshot.segments.index(member.segment) << 32 | rows
    return addresses[addresses >= 0]
