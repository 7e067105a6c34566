"""Opened indexes and column indexes under one byte budget, the least recently used out first."""

import threading
import weakref
from collections.abc import Callable, Collection
from typing import Any

from certa_core.filter.index_cache import ColumnIndexes
from certa_core.snapshot import OpenedIndex
from certa_core.store.waiting import WaitFor, in_this_thread
from certa_model import limits
from certa_model.call import Call

_EMPTY = ("", None)


class Slot:
    """The place of one index of one collection. It holds the newest version that was asked for."""

    __slots__ = ("__weakref__", "held", "id", "loading", "nbytes", "used", "version")

    def __init__(self, index_id: str) -> None:
        self.id = index_id
        # A snapshot's token and its opened index, as one value so that a hit needs no lock.
        self.held: tuple[str, Any] = _EMPTY
        self.version = 0
        self.nbytes = 0
        self.used = 0
        self.loading = threading.Lock()


class Cache:
    """An evicted index is freed when the last search that uses it ends."""

    def __init__(
        self, budget_bytes: int, wait_for: WaitFor = in_this_thread, sharers: int = 1
    ) -> None:
        self._wait_for = wait_for
        self.budget_bytes = budget_bytes
        self.hits = self.misses = self.evictions = self._opened_bytes = 0
        # These take far longer to build than an index takes to open, so opened indexes give way.
        room = min(budget_bytes // 2 // sharers, limits.COLUMN_INDEX_BYTES)
        self.columns = ColumnIndexes(room, self._trim)
        self._guard = threading.Lock()
        self._slots = weakref.WeakValueDictionary[str, Slot]()
        self._filled: dict[str, Slot] = {}

    @property
    def nbytes(self) -> int:
        return self._opened_bytes + self.columns.nbytes

    def slot(self, index_id: str) -> Slot:
        with self._guard:
            return self._slots.setdefault(index_id, Slot(index_id))

    def load(
        self,
        slot: Slot,
        token: str,
        version: int,
        open_index: Callable[[Any], OpenedIndex],
        call: Call | None = None,
    ) -> Any:
        """Open an index from the one that the slot holds. Concurrent misses share one load."""

        def load() -> Any:
            held_token, held = slot.held
            if held_token == token:
                self.hits += 1
                return held
            self.misses += 1
            opened = open_index(held)
            # A cursor's old version must not push out the one that all other searches use.
            if held is None or version >= slot.version:
                self._keep(slot, token, version, opened)
            return opened

        return self._wait_for(load, call, slot.loading)

    def discard(self, index_ids: Collection[str]) -> None:
        """Forget indexes that were dropped."""
        with self._guard:
            for index_id in index_ids:
                if slot := self._filled.get(index_id):
                    self._empty(slot)

    def evict(self, index_ids: Collection[str]) -> None:
        """Close indexes to make room for those of another process."""
        self.evictions += len(self._filled.keys() & index_ids)
        self.discard(index_ids)

    def opened(self) -> list[tuple[int, str, int]]:
        """Return the number of each open index's last lookup, its id and its size."""
        with self._guard:
            return [(slot.used, slot.id, slot.nbytes) for slot in self._filled.values()]

    def clear(self) -> None:
        self.discard(list(self._filled))

    def _keep(self, slot: Slot, token: str, version: int, opened: OpenedIndex) -> None:
        nbytes = opened.nbytes
        with self._guard:
            if slot.id in self._filled:
                self._empty(slot)
            if not self._make_room(nbytes):
                return
            slot.held, slot.version, slot.nbytes = (token, opened), version, nbytes
            slot.used = self.hits + self.misses
            self._filled[slot.id] = slot
            self._opened_bytes += nbytes

    def _trim(self) -> None:
        with self._guard:
            self._make_room(0)

    def _make_room(self, nbytes: int) -> bool:
        room = self.budget_bytes - self.columns.nbytes - nbytes
        while 0 <= room < self._opened_bytes:
            self._empty(min(self._filled.values(), key=lambda filled: filled.used))
            self.evictions += 1
        return room >= 0

    def _empty(self, slot: Slot) -> None:
        del self._filled[slot.id]
        self._opened_bytes -= slot.nbytes
        slot.held, slot.nbytes = _EMPTY, 0
