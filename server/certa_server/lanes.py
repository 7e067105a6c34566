"""How many calls of each sort may be in progress, and how many of those may run."""

import threading
import time
from collections import deque

from certa.codec.errors import Overloaded

# When no call has ended for this long, those that run are long ones, and nobody waits for them.
_STALL_SECONDS = 0.05


class Lane:
    """Places for one sort of call, so that no sort can crowd out another.

    Of the calls that have a place, `runners` run and the others wait in order. If all ran, they
    would take the processor from gRPC's one accepting thread, and a flood would then queue in
    front of that thread, where nothing can refuse it.
    """

    def __init__(self, calls: str, places: int, runners: int | None = None) -> None:
        self._refusal = (
            f"the server is overloaded: this worker is at its limit of {places:,} {calls}; "
            "try again shortly"
        )
        self._places = places
        self._runners = runners or places
        self._running = 0
        self._waiting: deque[threading.Lock] = deque()
        self._last_handover = 0.0
        self._lock = threading.Lock()

    @property
    def in_use(self) -> int:
        return self._running + len(self._waiting)

    @property
    def is_full(self) -> bool:
        return self._running + len(self._waiting) >= self._places

    def refusal(self) -> Overloaded:
        return Overloaded(self._refusal)

    def enter(self) -> None:
        with self._lock:
            if self.is_full:
                raise self.refusal()
            if self._running < self._runners:
                self._running += 1
                return
            turn = threading.Lock()
            turn.acquire()
            self._waiting.append(turn)
        while not turn.acquire(timeout=_STALL_SECONDS):
            with self._lock:
                if turn.locked() and time.monotonic() - self._last_handover >= _STALL_SECONDS:
                    self._running += 1
                    self._waiting.remove(turn)
                    return

    def leave(self) -> None:
        with self._lock:
            if self._waiting and self._running <= self._runners:
                self._last_handover = time.monotonic()
                self._waiting.popleft().release()
            else:
                self._running -= 1
