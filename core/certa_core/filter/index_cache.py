"""The column indexes that one engine keeps, within a share of its cache."""

import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, cast

from certa_core.filter.cache import BoundedCache
from certa_core.filter.column_index import ColumnIndex
from certa_core.filter.columns import Column
from certa_core.snapshot import Segment, Snapshot

# `numbers` or `text_ends`, `starts`, `rows`, `codes` and `prefixes`, when no value repeats.
_MOST_BYTES_PER_ROW = 24
# A larger column is prose. Sorting it would take seconds, and filters seldom compare it.
_LARGEST_INDEXED_BYTES = 128 << 20
# When the indexes in use fill the budget, further columns are scanned. That is far quicker than
# building indexes that push each other out.
_IDLE_SECONDS = 60
# The Python objects around an index.
_ENTRY_BYTES = 4_096


class ColumnIndexes:
    def __init__(self, budget_bytes: int, on_growth: Callable[[], None]) -> None:
        self._kept: BoundedCache[Any] = BoundedCache(budget_bytes)
        self._on_growth = on_growth
        # Requests that all miss the same index wait for one build.
        self._building = threading.Lock()

    @property
    def nbytes(self) -> int:
        return self._kept.held_bytes()

    def index(self, segment: Segment, column: Column) -> ColumnIndex:
        found: ColumnIndex | None = self._kept.get((segment.id, column.identity))
        return found or self.build(segment, column.identity, lambda: ColumnIndex(segment, column))

    def of_column(self, snapshot: Snapshot, column: Column) -> list[ColumnIndex]:
        return [self.index(segment, column) for segment in snapshot.segments]

    def worthwhile_index(self, segment: Segment, column: Column) -> ColumnIndex | None:
        """Return the index, or None if the column is better scanned."""
        found: ColumnIndex | None = self._kept.get((segment.id, column.identity))
        if found is not None:
            return found
        size = column.values(segment).nbytes
        room = size + _MOST_BYTES_PER_ROW * segment.row_count
        return (
            self.index(segment, column)
            if size <= _LARGEST_INDEXED_BYTES and self.has_room(room)
            else None
        )

    def find(self, segment: Segment, name: Hashable) -> Any:
        return self._kept.get((segment.id, name))

    def has_room(self, size: int) -> bool:
        return self._kept.has_room(size + _ENTRY_BYTES, _IDLE_SECONDS)

    def build[T](self, segment: Segment, name: Hashable, make: Callable[[], T]) -> T:
        """Make something that has `nbytes`, and keep it for no longer than the segment lasts."""
        key = segment.id, name
        with self._building:
            made: Any = self._kept.get(key)
            if made is None:
                made = make()
                if self._kept.put(key, made, made.nbytes + _ENTRY_BYTES):
                    weakref.finalize(segment, self._kept.discard, key)
                    self._on_growth()
        return cast(T, made)


def indexes_of(snapshot: Snapshot) -> ColumnIndexes:
    """Return the cache that the store gave to a snapshot."""
    indexes: ColumnIndexes = snapshot.derived[ColumnIndexes]
    return indexes
