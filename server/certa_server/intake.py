"""Bounds the memory that large requests take while they arrive, and until they are done with."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial

from grpc import ServicerContext as Context

from certa.codec.errors import Overloaded
from certa_model import limits
from certa_model.errors import InvalidArgument

# gRPC takes in this much of a call unasked, so a message that is no larger is not worth counting.
SMALL_MESSAGE_BYTES = 4 << 20
MAX_HELD_BYTES = 2 * limits.MAX_MESSAGE_BYTES
MAX_ARRIVING = 4
MAX_WAITING = 256
# A sender that takes longer is slow or silent, and no longer holds up the others.
_TURN_SECONDS = 5.0
_NOT_COUNTED = nullcontext()


class Turns:
    """Asks gRPC for only a few messages at a time. Flow control holds the other senders back.

    gRPC tells a message's size only once it has all of it, so each is taken to be large.
    """

    def __init__(self) -> None:
        # When the turn of each reading thread lapses, the earliest first.
        self._lapses: dict[int, float] = {}
        self._waiting = 0
        self._changed = threading.Condition(threading.Lock())

    def read(self, messages: Iterator[bytes]) -> bytes | None:
        reader = threading.get_ident()
        with self._changed:
            if len(self._lapses) >= MAX_ARRIVING:
                self._await_turn()
            self._lapses[reader] = time.monotonic() + _TURN_SECONDS
        try:
            return next(messages, None)
        finally:
            with self._changed:
                self._lapses.pop(reader, None)
                self._changed.notify()

    def _await_turn(self) -> None:
        if self._waiting >= MAX_WAITING:
            raise Overloaded(
                f"the server is overloaded: this worker is at its limit of {MAX_WAITING} requests "
                "waiting to be read; try again shortly"
            )
        self._waiting += 1
        while len(self._lapses) >= MAX_ARRIVING:
            slowest, lapse = next(iter(self._lapses.items()))
            if lapse > (now := time.monotonic()):
                self._changed.wait(lapse - now)
            else:
                del self._lapses[slowest]
        self._waiting -= 1


class Room:
    """Counts the bytes of the large messages that a worker's calls hold, before they are parsed."""

    def __init__(self) -> None:
        self._held_bytes = 0
        self._lock = threading.Lock()

    def first(self, messages: Iterator[bytes], context: Context, turns: Turns | None) -> bytes:
        """Return a call's first message, which is counted until the call ends."""
        data = next(messages, None) if turns is None else turns.read(messages)
        if data is None:
            raise InvalidArgument("the call ended before its first message")
        if len(data) > SMALL_MESSAGE_BYTES:
            self._take_until_end(len(data), context)
        return data

    def rest(self, messages: Iterator[bytes], context: Context, turns: Turns) -> Iterator[bytes]:
        """Yield the later messages of a load. The largest is counted until the call ends."""
        # A load of small messages takes no turns, as it would spend them waiting for its source.
        held, may_be_large = 0, True
        while (data := turns.read(messages) if may_be_large else next(messages, None)) is not None:
            may_be_large = len(data) > SMALL_MESSAGE_BYTES
            if may_be_large and len(data) > held:
                self._take_until_end(len(data) - held, context)
                held = len(data)
            yield data

    def holding(self, size: int) -> AbstractContextManager[object]:
        """Count a message of a search stream while it is answered."""
        if size <= SMALL_MESSAGE_BYTES:
            return _NOT_COUNTED
        self._take(size)
        held = ExitStack()
        held.callback(self._give_back, size)
        return held

    def _take(self, size: int) -> None:
        with self._lock:
            if self._held_bytes + size > MAX_HELD_BYTES:
                raise Overloaded(
                    "the server is overloaded: this worker is at its limit of "
                    f"{MAX_HELD_BYTES >> 20} MiB of large messages; try again shortly, or send "
                    f"at most {SMALL_MESSAGE_BYTES >> 20} MiB in each"
                )
            self._held_bytes += size

    def _give_back(self, size: int) -> None:
        with self._lock:
            self._held_bytes -= size

    def _take_until_end(self, size: int, context: Context) -> None:
        self._take(size)
        at_end(context, partial(self._give_back, size))


def at_end(context: Context, callback: Callable[[], None]) -> None:
    """Run `callback` once the call is over, which it may be already. It must be quick."""
    if not context.add_callback(callback):
        callback()
