"""A map that keeps to a budget of bytes by dropping what was used least recently."""

import threading
import time
from collections.abc import Hashable
from dataclasses import dataclass

_FILLED = 0.9


@dataclass(slots=True)
class _Entry[T]:
    value: T
    size: int
    used: float


class BoundedCache[T]:
    def __init__(self, budget_bytes: int) -> None:
        self.budget_bytes = budget_bytes
        self.size_bytes = 0
        self._entries: dict[Hashable, _Entry[T]] = {}
        self._lock = threading.Lock()
        self._unwanted: list[Hashable] = []

    def get(self, key: Hashable) -> T | None:
        if (entry := self._entries.get(key)) is None:
            return None
        entry.used = time.monotonic()
        return entry.value

    def put(self, key: Hashable, value: T, size: int) -> bool:
        """Add an entry, and say whether it was kept."""
        with self._lock:
            self._drop_unwanted()
            if size > self.budget_bytes or key in self._entries:
                return False
            self._entries[key] = _Entry(value, size, time.monotonic())
            self.size_bytes += size
            if self.size_bytes > self.budget_bytes:
                self._drop_oldest()
            return True

    def held_bytes(self) -> int:
        with self._lock:
            self._drop_unwanted()
            return self.size_bytes

    def discard(self, key: Hashable) -> None:
        """Drop an entry before the next is added. It takes no lock, so a finalizer can call it."""
        self._unwanted.append(key)

    def has_room(self, size: int, idle_seconds: float) -> bool:
        """Say whether `size` bytes would fit without dropping anything used lately."""
        since = time.monotonic() - idle_seconds
        with self._lock:
            self._drop_unwanted()
            busy = sum(entry.size for entry in self._entries.values() if entry.used > since)
        return busy + size <= self.budget_bytes

    def _drop_unwanted(self) -> None:
        while self._unwanted:
            if entry := self._entries.pop(self._unwanted.pop(), None):
                self.size_bytes -= entry.size

    def _drop_oldest(self) -> None:
        """Leave room to spare, so that the entries are seldom sorted and `get` needs no lock."""
        for key, entry in sorted(self._entries.items(), key=lambda item: item[1].used)[:-1]:
            if self.size_bytes > _FILLED * self.budget_bytes:
                self.size_bytes -= entry.size
                del self._entries[key]
