"""Passes the progress of long work to a stream of replies."""

import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future
from queue import SimpleQueue

from certa_model.call import Call, Progress

_SECONDS_BETWEEN_REPORTS = 0.1


class ReportingCall(Call):
    __slots__ = ("_last_report", "_last_stage", "_reports")

    def __init__(self, timeout: float) -> None:
        super().__init__(timeout, self._pass_on)
        self._reports: SimpleQueue[Progress | None] | None = None
        self._last_stage = ""
        self._last_report = 0.0

    def run[T, Reply](
        self, work: Callable[[], T], reply: Callable[[Progress], Reply] | None
    ) -> Generator[Reply, None, T]:
        """Do `work` and return its result, yielding a `reply` for its progress if one is given."""
        if reply is None:
            return work()
        # gRPC pulls replies from a generator, which cannot yield from inside the engine.
        reports = self._reports = SimpleQueue()
        outcome: Future[T] = Future()

        def work_aside() -> None:
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)
            reports.put(None)

        thread = threading.Thread(target=work_aside, name="work", daemon=True)
        thread.start()
        try:
            yield from map(reply, iter(reports.get, None))
        finally:
            # The call keeps its place in its lane until the work has really stopped.
            self.cancel()
            thread.join()
        return outcome.result()

    def _pass_on(self, progress: Progress) -> None:
        now = time.monotonic()
        due = now - self._last_report >= _SECONDS_BETWEEN_REPORTS
        notable = progress.stage != self._last_stage or progress.done == progress.total
        if self._reports is not None and (due or notable):
            self._last_stage, self._last_report = progress.stage, now
            self._reports.put(progress)
