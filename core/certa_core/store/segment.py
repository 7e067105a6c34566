"""A segment: its rows, and an index over them for each of the collection's indexed columns."""

import logging
import shutil
import tempfile
import threading
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from certa_core.snapshot import BuildJob, IndexData, MergeSource
from certa_core.store import container
from certa_core.store.catalog import COLLECTIONS
from certa_core.store.container import StoredFile
from certa_core.store.deletions import Deletions
from certa_core.store.kinds import kind_of
from certa_core.store.manifest import Definition
from certa_core.store.rowfile import StoredRows
from certa_core.store.storage import Storage, new_id, reporting_failures
from certa_model.call import Call
from certa_model.errors import DataLoss, FailedPrecondition
from certa_model.indexes import VectorIndex

# A small write of up to this size stores no index files: indexing it where it is searched takes
# less time than syncing them would.
UNSTORED_INDEX_BYTES = 64 << 10

_log = logging.getLogger("certa.store")


class Segment:
    def __init__(
        self,
        storage: Storage,
        rows: StoredRows,
        definition: Definition,
        index_files: Mapping[str, StoredFile | None],
    ) -> None:
        self.id = rows.entry.id
        self.row_count = rows.entry.row_count
        self.keys = rows.keys
        self.rows = rows
        self.definition = definition
        self.index_files = index_files
        # Indexes made in memory, by id: those that have no file, or one that cannot be used.
        self.built: dict[str, NDArray[np.uint8] | None] = {}
        self._storage = storage
        self._guard = threading.RLock()
        # A mapping lasts while an opened index uses it, so the cache decides what stays.
        self._mapped = weakref.WeakValueDictionary[str, NDArray[np.uint8]]()
        self._verified: set[str] = set()

    def column(self, name: str) -> pa.ChunkedArray | None:
        return self.rows.column(name)

    def take(self, names: Sequence[str], rows: NDArray[np.int64]) -> pa.RecordBatch:
        return self.rows.take(names, rows)

    def index(self, column: str) -> IndexData | None:
        index_id = self.definition.index_ids.get(column)
        if index_id is None:
            return None
        with self._guard:
            if index_id not in self.built and index_id in self.index_files:
                try:
                    return self.stored_index(column)
                except DataLoss as fault:
                    self._check_not_removed()
                    _log.warning("rebuilding the index on %r from the rows: %s", column, fault)
            if index_id not in self.built:
                self.built[index_id] = self._build_in_memory(column)
        content = self.built[index_id]
        return None if content is None else self._decode(self.rows.entry.name, content)

    def stored_index(self, column: str) -> IndexData | None:
        """Map an index's file. Raise DataLoss if it is damaged or this code cannot read it."""
        file = self.index_files[self.definition.index_ids[column]]
        if file is None:
            return None
        content = self._mapped.get(file.name)
        if content is None:
            if file.name in self._verified:
                mapping = container.map_file(self._storage, file.name, file.size)
                content = np.frombuffer(mapping, np.uint8)
            else:
                content = container.map_verified(self._storage, file)
                self._verified.add(file.name)
            self._mapped[file.name] = content
        data, index = self._decode(file.name, content), self.definition.indexes[column]
        if not kind_of(index).is_current(index, data.meta):
            raise OutdatedIndex(f"{self._storage.location}/{file.name} has an outdated layout")
        return data

    def build_index(
        self,
        column: str,
        scratch: Path,
        call: Call,
        neighbours: Sequence[Segment] = (),
        sources: Sequence[MergeSource] = (),
    ) -> IndexData | None:
        values = self.column(column)
        if values is None:
            return None
        index = self.definition.indexes[column]
        try:
            return kind_of(index).build(index, BuildJob(values, sources, neighbours, scratch, call))
        finally:
            if scratch.exists():
                shutil.rmtree(scratch, ignore_errors=True)

    def mapped_files(self) -> list[tuple[str, int]]:
        """Return the name and size of each file that this segment now reads from."""
        indexes = (file for file in self.index_files.values() if file and file.name in self._mapped)
        return [*self.rows.entry.files(), *(file[:2] for file in indexes)]

    def can_lend(self, column: str, index_id: str) -> bool:
        """Say whether a build can start from this index. A long load may outlast its file."""
        file = self.index_files.get(index_id)
        if file is None or not isinstance(self.definition.indexes.get(column), VectorIndex):
            return False
        return not file.name.startswith(COLLECTIONS) or self._storage.exists(file.name)

    def redefined(
        self, definition: Definition, index_files: Mapping[str, StoredFile | None]
    ) -> Segment:
        """Return these rows with other indexes, keeping what is known of those that stay."""
        if definition is self.definition and index_files == self.index_files:
            return self
        segment = Segment(self._storage, self.rows, definition, index_files)
        segment._mapped, segment._verified = self._mapped, self._verified
        segment.built = {
            index_id: content
            for index_id, content in list(self.built.items())
            if index_id in definition.index_ids.values()
            and index_files.get(index_id) == self.index_files.get(index_id)
        }
        return segment

    def _build_in_memory(self, column: str) -> NDArray[np.uint8] | None:
        # Not in the storage, so that searches go on when that is full.
        folder = tempfile.gettempdir()
        with reporting_failures(folder):
            data = self.build_index(column, Path(folder, f"certa-{new_id()}"), Call())
        return data and container.join_aligned(container.encode("index", *data))

    def _decode(self, name: str, content: NDArray[np.uint8]) -> IndexData:
        return IndexData(*container.decode(self._storage, name, "index", content))

    def _check_not_removed(self) -> None:
        with reporting_failures(self._storage.location):
            is_stored = self.rows.entry.inline or self._storage.exists(self.rows.entry.name)
        if not is_stored:
            raise FailedPrecondition(
                "the version of the collection that this call began with was dropped or has "
                "expired; try again"
            )


class OutdatedIndex(DataLoss):
    """An index file in a layout that this code no longer reads. The rows give it back."""


class Member(NamedTuple):
    """A segment as one version of its collection sees it."""

    segment: Segment
    deletions: Deletions

    @property
    def live_bytes(self) -> int:
        entry = self.segment.rows.entry
        return entry.value_bytes * self.deletions.live_count // entry.row_count

    def without(self, rows: NDArray[np.int64]) -> Member:
        return Member(self.segment, self.deletions.without(rows, self.segment.row_count))
