"""Fair timing: warm, on one core, with the contenders taking turns in A-B-B-A order."""

import os
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

# Does the work once and returns the seconds it took, so that another process can time itself.
type Pass = Callable[[], float]


def timed(work: Callable[[], object]) -> Pass:
    def run() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return run


def abba(
    contenders: Mapping[str, Pass], *, rounds: int = 1, turn_seconds: float = 0.1
) -> dict[str, float]:
    """Return each contender's median seconds a pass. They must have been warmed up.

    A round gives each a turn, then another in reverse order, so that drift falls on all alike.
    A turn repeats the pass for `turn_seconds`, so that a short one is not judged on the caches
    that its rival left behind.
    """
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for name in [*contenders, *reversed(list(contenders))] * rounds:
        turn_ends = time.perf_counter() + turn_seconds
        samples[name].append(contenders[name]())
        while time.perf_counter() < turn_ends:
            samples[name].append(contenders[name]())
    return {name: statistics.median(seconds) for name, seconds in samples.items()}


@contextmanager
def one_core(*other_processes: int) -> Iterator[None]:
    """Confine every thread of this process, and of the others named, to the same core."""
    allowed = os.sched_getaffinity(0)
    processes = os.getpid(), *other_processes
    _confine(processes, {max(allowed)})
    try:
        yield
    finally:
        _confine(processes, allowed)


def _confine(processes: tuple[int, ...], cores: set[int]) -> None:
    for process in processes:
        for thread in Path(f"/proc/{process}/task").iterdir():
            with suppress(ProcessLookupError):  # the thread has just ended
                os.sched_setaffinity(int(thread.name), cores)
