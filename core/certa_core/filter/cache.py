"""A map that keeps to a budget of bytes by dropping what was used least recently."""

import threading
import time
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(slots=True)
class _Entry(Generic[T]):
    value: T
    size: int
    used: float


class BoundedCache(Generic[T]):
    def __init__(self, budget_bytes: int) -> None:
        self.budget_bytes = budget_bytes
        self.size_bytes = 0
        self._entries: OrderedDict[Hashable, _Entry[T]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> T | None:
        if (entry := self._entries.get(key)) is None:
            return None
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            entry.used = time.monotonic()
        return entry.value

    def put(self, key: Hashable, value: T, size: int) -> None:
        with self._lock:
            if size > self.budget_bytes or key in self._entries:
                return
            self._entries[key] = _Entry(value, size, time.monotonic())
            self.size_bytes += size
            while self.size_bytes > self.budget_bytes:
                self.size_bytes -= self._entries.popitem(last=False)[1].size

    def has_room(self, size: int, idle_seconds: float) -> bool:
        """Say whether `size` bytes would fit without dropping anything used lately."""
        since = time.monotonic() - idle_seconds
        with self._lock:
            busy = sum(entry.size for entry in self._entries.values() if entry.used > since)
        return busy + size <= self.budget_bytes
