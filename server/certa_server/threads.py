"""The threads that run calls."""

import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from certa_server.lanes import Lane

# For calls of every sort, reflection and those still sending their first message included. The
# lanes add up to well below it, which leaves room for health checks.
_MAX_THREADS = 4_096
_IDLE_SECONDS = 30

type _Task = tuple[Callable[..., Any], tuple[Any, ...]]


def wake_without_preempting() -> None:
    """Put this thread, and those that it starts, under Linux's batch policy, at the same priority.

    gRPC's threads wake one another while they hold the GIL. By default the woken one takes the
    core, finds the GIL held and sleeps again, which doubles the switches that a call makes.
    """
    if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
        with suppress(OSError):  # some sandboxes have only one policy
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


class ThreadPerCall(ThreadPoolExecutor):
    """Starts every call at once, on the thread that was last in use or on a new one.

    In a fixed pool, idle streams would hold every thread while searches and health checks queue.
    Its threads also take turns, each with cold caches and its own scratch memory, and never end.
    No future is returned: gRPC accepts None, and wants one only for `maximum_concurrent_rpcs`.
    """

    def __init__(self) -> None:
        super().__init__()
        self._idle: list[SimpleQueue[_Task]] = []
        # Calls for which no thread could be started. The next to finish a call takes one.
        self._stranded: SimpleQueue[_Task] = SimpleQueue()

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> None:  # type: ignore[override]
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = self._start_thread()
        inbox.put((function, arguments))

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
            if self._stranded.empty() or not self._adopt_stranded(inbox):
                self._idle.append(inbox)

    def _adopt_stranded(self, inbox: SimpleQueue[_Task]) -> bool:
        with suppress(Empty):  # another thread was quicker
            inbox.put(self._stranded.get_nowait())
        return not inbox.empty()


class Door(ThreadPoolExecutor):
    """Runs a call whose lane is full on gRPC's accepting thread, where it must only be refused.

    Waking another thread costs more than the refusal, and would let a flood outrun the refusals.
    """

    def __init__(self, lane: Lane, threads: ThreadPerCall) -> None:
        super().__init__()
        self._lane = lane
        self._threads_behind = threads
        self._accepting_thread: int | None = None

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> None:  # type: ignore[override]
        if self._lane.is_full:
            self._accepting_thread = threading.get_ident()
            function(*arguments)
        else:
            self._threads_behind.submit(function, *arguments)

    def refuse_if_shut(self) -> None:
        if threading.get_ident() == self._accepting_thread:
            raise self._lane.refusal()
