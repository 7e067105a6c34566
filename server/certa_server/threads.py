"""The threads that run calls."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias

from certa_server.lanes import Lane

_IDLE_SECONDS = 30
_DONE: Future[Any] = Future()
_DONE.set_result(None)
_Task: TypeAlias = tuple["Future[Any]", Callable[..., Any], tuple[Any, ...]]


class ThreadPerCall(ThreadPoolExecutor):
    """Starts every call at once, on the thread that was last in use or on a new one.

    In a fixed pool, idle streams would hold every thread while searches and health checks queue.
    Its threads also take turns, each with cold caches and its own scratch memory, and never end.
    """

    def __init__(self) -> None:
        super().__init__()
        self._idle: list[SimpleQueue[_Task]] = []
        self._stranded: SimpleQueue[_Task] = SimpleQueue()

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> "Future[Any]":  # type: ignore[override]
        future: Future[Any] = Future()
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = SimpleQueue()
            try:
                threading.Thread(target=self._run, args=(inbox,), name="call", daemon=True).start()
            except RuntimeError:
                # The system allows no more threads. Raising would end gRPC's accepting thread.
                inbox = self._stranded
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
            try:
                inbox.put(self._stranded.get_nowait())
            except Empty:
                self._idle.append(inbox)


class Door(ThreadPoolExecutor):
    """Runs a call whose lane is full on gRPC's accepting thread, where it must only be refused.

    Waking another thread costs more than the refusal, and would let a flood outrun the refusals.
    """

    def __init__(self, lane: Lane, threads: ThreadPerCall) -> None:
        super().__init__()
        self._lane = lane
        self._threads_behind = threads
        self._accepting_thread: int | None = None

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> "Future[Any]":  # type: ignore[override]
        if not self._lane.is_full:
            return self._threads_behind.submit(function, *arguments)
        self._accepting_thread = threading.get_ident()
        function(*arguments)
        return _DONE

    def refuse_if_shut(self) -> None:
        if threading.get_ident() == self._accepting_thread:
            raise self._lane.refusal()
