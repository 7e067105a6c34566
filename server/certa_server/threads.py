"""The threads that run calls, and the limits on how many calls of each sort are in progress."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias

from certa.codec.errors import Overloaded

_IDLE_SECONDS = 30
_Task: TypeAlias = tuple["Future[Any]", Callable[..., Any], tuple[Any, ...]]


class ThreadPerCall(ThreadPoolExecutor):
    """Starts every call at once, on the thread that was last in use or on a new one.

    In a fixed pool, idle streams would hold every thread while searches and health checks queue.
    Its threads also take turns, each with cold caches and its own scratch memory, and never end.
    """

    def __init__(self) -> None:
        super().__init__()
        self._idle: list[SimpleQueue[_Task]] = []

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> "Future[Any]":  # type: ignore[override]
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = SimpleQueue()
            threading.Thread(target=self._run, args=(inbox,), name="call", daemon=True).start()
        future: Future[Any] = Future()
        inbox.put((future, function, arguments))
        return future

    def _run(self, inbox: SimpleQueue[_Task]) -> None:
        while True:
            try:
                future, function, arguments = inbox.get(timeout=_IDLE_SECONDS)
            except Empty:
                try:
                    self._idle.remove(inbox)
                except ValueError:  # `submit` has just taken this thread
                    continue
                return
            try:
                function(*arguments)
            finally:
                future.set_result(None)
            del future, function, arguments
            self._idle.append(inbox)


class Lane:
    """Places for one sort of call, so that no sort can crowd out another."""

    def __init__(self, calls: str, places: int) -> None:
        self._refusal = (
            f"the server is overloaded: this worker is at its limit of {places:,} {calls}; "
            "try again shortly"
        )
        self._places = places
        # A queue of tokens is a semaphore written in C, at a tenth of threading.Semaphore's cost.
        self._free: SimpleQueue[None] = SimpleQueue()
        for _ in range(places):
            self._free.put(None)

    @property
    def in_use(self) -> int:
        return self._places - self._free.qsize()

    def enter(self, wait: bool = False) -> None:
        try:
            self._free.get(wait)
        except Empty:
            raise Overloaded(self._refusal) from None

    def leave(self) -> None:
        self._free.put(None)
