"""Waiting for work that cannot watch a call's deadline itself, such as a request to a bucket."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import nullcontext
from typing import Protocol

from certa_model.call import Call

# How soon a wait sees that its call has ended.
_CHECK_SECONDS = 0.02


class WaitFor(Protocol):
    def __call__[T](
        self, work: Callable[[], T], call: Call | None, lock: threading.Lock | None = None
    ) -> T:
        """Do some work while holding `lock`, and return its result. Chores have no `call`."""


def in_this_thread[T](
    work: Callable[[], T], call: Call | None, lock: threading.Lock | None = None
) -> T:
    with lock or nullcontext():
        return work()


def in_another_thread[T](
    work: Callable[[], T], call: Call | None, lock: threading.Lock | None = None
) -> T:
    """The work outlasts a call that ends, or calls with short timeouts could never finish it."""
    if call is None:
        return in_this_thread(work, call, lock)
    if lock is None:
        return result_of(started(work), call)
    while not lock.acquire(timeout=_CHECK_SECONDS):
        call.check()

    def work_and_release() -> T:
        try:
            return work()
        finally:
            lock.release()

    try:
        outcome = started(work_and_release)
    except RuntimeError:
        lock.release()
        raise
    return result_of(outcome, call)


def started[T](work: Callable[[], T]) -> Future[T]:
    """Unlike an executor's threads, this one does not keep the program from ending."""
    outcome = Future[T]()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="certa-errand", daemon=True).start()
    return outcome


def result_of[T](outcome: Future[T], call: Call) -> T:
    while not wait([outcome], _CHECK_SECONDS).done:
        call.check()
    if outcome.exception():
        # The call's end may be what stopped the work.
        call.check()
    return outcome.result()
