"""The deadline, cancellation and progress of one call."""

import time
from array import array
from collections.abc import Callable
from typing import NamedTuple

from certa_model.errors import Cancelled, DeadlineExceeded

NO_DEADLINE = 2**63 - 1
_CANCELLED = 0
_LONGEST_TIMEOUT_SECONDS = 1e9


class Progress(NamedTuple):
    """How far a stage of long work has come. `total` is 0 while it is unknown."""

    stage: str
    done: int
    total: int


class Call:
    """Lets long work see that its caller has stopped waiting, and say how far it is."""

    __slots__ = ("_deadline", "_on_cancel", "_on_progress", "deadline_address")

    def __init__(
        self, timeout: float | None = None, on_progress: Callable[[Progress], None] | None = None
    ) -> None:
        deadline = NO_DEADLINE
        if timeout is not None and timeout < _LONGEST_TIMEOUT_SECONDS:
            deadline = time.monotonic_ns() + int(timeout * 1e9)
        # One integer at a fixed address, so that a kernel can watch it without the GIL.
        self._deadline = array("q", (deadline,))
        self.deadline_address = self._deadline.buffer_info()[0]
        self._on_progress = on_progress
        self._on_cancel: Callable[[], object] | None = None

    @property
    def wants_progress(self) -> bool:
        return self._on_progress is not None

    @property
    def seconds_left(self) -> float | None:
        deadline = self._deadline[0]
        return None if deadline == NO_DEADLINE else (deadline - time.monotonic_ns()) / 1e9

    def cancel(self) -> None:
        """Stop the work soon. Safe from any thread."""
        self._deadline[0] = _CANCELLED
        if self._on_cancel is not None:
            self._on_cancel()

    def on_cancel(self, stop: Callable[[], object]) -> None:
        """Have `cancel` call `stop`, for work that waits and so cannot keep checking."""
        self._on_cancel = stop
        if self._deadline[0] == _CANCELLED:
            stop()

    def check(self) -> None:
        """Raise if the work should stop."""
        deadline = self._deadline[0]
        if deadline == _CANCELLED:
            raise Cancelled("the call was cancelled")
        if deadline != NO_DEADLINE and time.monotonic_ns() >= deadline:
            raise DeadlineExceeded("the call's timeout passed; allow it more time")

    def report(self, stage: str, done: int, total: int = 0) -> None:
        """Pass on progress, and raise if the work should stop."""
        self.check()
        if self._on_progress is not None:
            self._on_progress(Progress(stage, done, total))
