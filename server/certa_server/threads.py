"""The threads that run calls."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias

from certa_server.lanes import Lane

# For calls of every sort, reflection and those still sending their first message included. The
# lanes add up to well below it, which leaves room for health checks.
_MAX_THREADS = 4_096
_IDLE_SECONDS = 30
# gRPC wants a future only to count calls for a limit of its own, which is not in use.
_DONE: Future[Any] = Future()
_DONE.set_result(None)

_Task: TypeAlias = tuple[Callable[..., Any], tuple[Any, ...]]


class ThreadPerCall(ThreadPoolExecutor):
    """Starts every call at once, on the thread that was last in use or on a new one.

    In a fixed pool, idle streams would hold every thread while searches and health checks queue.
    Its threads also take turns, each with cold caches and its own scratch memory, and never end.
    """

    def __init__(self) -> None:
        super().__init__()
        self._idle: list[SimpleQueue[_Task]] = []
        # Calls for which no thread could be started. The next to finish a call takes one.
        self._stranded: SimpleQueue[_Task] = SimpleQueue()

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> "Future[Any]":  # type: ignore[override]
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = self._start_thread()
        inbox.put((function, arguments))
        return _DONE

    def _start_thread(self) -> SimpleQueue[_Task]:
        # The system may refuse a thread too, and raising here would end gRPC's accepting thread.
        with suppress(RuntimeError):
            if threading.active_count() < _MAX_THREADS:
                inbox: SimpleQueue[_Task] = SimpleQueue()
                threading.Thread(target=self._run, args=(inbox,), name="call", daemon=True).start()
                return inbox
        return self._stranded

    def _run(self, inbox: SimpleQueue[_Task]) -> None:
        while True:
            try:
                function, arguments = inbox.get(timeout=_IDLE_SECONDS)
            except Empty:
                try:
                    self._idle.remove(inbox)
                except ValueError:  # `submit` has just taken this thread
                    continue
                return
            function(*arguments)
            del function, arguments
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
