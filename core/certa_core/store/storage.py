"""All that the store asks of the place where it keeps files."""

import errno
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol

import pyarrow as pa

from certa_core.store.waiting import WaitFor
from certa_model.call import Call
from certa_model.errors import FailedPrecondition, ResourceExhausted, Unavailable

# The catalog announces its changes in slot 0, and collections share the others by their ids.
CHANGE_SLOTS = 512
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
UNCERTAIN = "the write may or may not have been made, but not in part"


class Changes(Protocol):
    def __getitem__(self, slot: int, /) -> int:
        """Return a number that differs after every acknowledged commit announced in `slot`."""


class Storage(Protocol):
    """Immutable files under relative names. Reading a missing one raises FileNotFoundError."""

    @property
    def location(self) -> str: ...

    @property
    def has_exclusive_locks(self) -> bool:
        """Whether a lock always has one holder, and a write that failed cannot land later."""

    @property
    def changes(self) -> Changes: ...

    @property
    def wait_for(self) -> WaitFor:
        """How a call does work that uses the storage, so that it still ends on time."""

    def announce(self, slot: int) -> int:
        """Change a slot's number. Return the new one, or -1 if it says nothing of other writers."""

    def catch_up(self) -> None:
        """Make `changes` show every commit so far, whatever staleness reads are allowed."""

    def read(self, name: str) -> bytes: ...

    def map(self, name: str) -> pa.Buffer:
        """Map a file. The mapping holds no descriptor, and outlives the file's removal."""

    def is_intact(self, name: str, size: int) -> bool:
        """Say whether a mapping may stay in use. Reading past a file's end kills the process."""

    def trim_copies(self) -> bool:
        """Say whether the local copies that are in use fit their budget."""

    def distrust(self, name: str) -> None:
        """Drop any local copy of a file that was found damaged."""

    def exists(self, name: str) -> bool: ...

    def list(self, folder: str, after: str = "") -> list[str]:
        """Return the last parts, those above `after`, of the names in a folder, if it exists."""

    def modified(self, name: str) -> float: ...

    def touch(self, name: str) -> None:
        """Make `modified` now."""

    def create(self, name: str, content: bytes) -> None:
        """Store a small file durably, whole or not at all. Raise FileExistsError if it exists."""

    def stage(self) -> tuple[str, Path]:
        """Return an unused name, and the local path at which the caller may write it."""

    def adopt(self, renames: Mapping[str, str], call: Call) -> None:
        """Durably give staged files, which their writer has synced, their lasting names."""

    def remove(self, name: str) -> None:
        """Remove a file or a whole folder, if it is there."""

    def remove_abandoned(self) -> None:
        """Remove what dead processes had staged."""

    def lock(self, name: str, call: Call) -> AbstractContextManager[None]:
        """Wait for the other holders of a folder's lock. A holder's death releases it."""

    def try_lock(self, name: str) -> AbstractContextManager[bool]:
        """Take a folder's lock if it is free, and say whether it was."""

    def close(self) -> None: ...


def new_id() -> str:
    return os.urandom(12).hex()


@contextmanager
def polling_lock(
    attempt: Callable[[], AbstractContextManager[bool]], call: Call, longest_pause_seconds: float
) -> Iterator[None]:
    """Try for a lock until it is free. Waiting in the lock itself could not see a deadline."""
    pause = longest_pause_seconds / 16
    while True:
        with attempt() as taken:
            if taken:
                yield
                return
        call.check()
        time.sleep(pause)
        pause = min(2 * pause, longest_pause_seconds)


@contextmanager
def reporting_failures(location: str) -> Iterator[None]:
    """Turn a failure of the storage into the error that callers see."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM:
            raise ResourceExhausted(
                f"there is no room left in {location} ({error}); free some space and try again"
            ) from error
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR):
            raise FailedPrecondition(
                f"{location} must be a folder or bucket that this user can read and write: {error}"
            ) from error
        raise Unavailable(f"the storage at {location} failed: {error}") from error
