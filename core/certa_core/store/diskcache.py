"""Local copies of remote files under a byte budget, shared by the processes of one machine.

A copy that is in use has a shared `flock`, which lasts as long as its mapping does. Removing such
a copy would free no space, so it stays and is counted.
"""

import fcntl
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
from xxhash import xxh3_128_hexdigest

from certa_core.store.folder import Folder
from certa_model.call import Call

_COPIES = "copies"
# Small files count as this much, which bounds their number and so the time to list them.
_LEAST_FILE_BYTES = 256 << 10
# The folder is trimmed to leave this share free, so that it is not listed for every new copy.
_HEADROOM_SHARE = 1 / 16

# Starts a download, and returns its size and its pieces.
Download = Callable[[], tuple[int, Iterable[Any]]]


class DiskCache:
    """Room is made before a copy arrives. The least recently opened goes first."""

    def __init__(self, local: Folder, budget_bytes: int) -> None:
        self._local = local
        self._budget_bytes = budget_bytes
        # The bytes of all copies, or more: only a listing lowers it.
        self._tally = Path(local.location, "tally")

    def has(self, url: str, size: int) -> bool:
        with suppress(FileNotFoundError):
            return self._path(url).stat().st_size == size
        return False

    def map(self, url: str, download: Download) -> pa.Buffer:
        copy = self._path(url)
        with suppress(FileNotFoundError):
            return _map_in_use(copy)
        # Whoever else wants the file waits for this download. A few hundred locks serve them all.
        with self._local.lock(f"downloads/{copy.name[-2:]}", Call()), ExitStack() as held:
            with suppress(FileNotFoundError):
                return _map_in_use(copy)
            (size, pieces), part = download(), copy.with_suffix(".part")
            held.callback(part.unlink, missing_ok=True)
            with self._room_for(size):
                file = held.enter_context(open(part, "wb"))
                fcntl.flock(file, fcntl.LOCK_SH)
                file.truncate(size)
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
            # Under the lock, so that no listing misses it between its two names.
            with self._room_for(0):
                part.rename(copy)
            return _map_in_use(copy)

    def keep(self, url: str, path: Path) -> None:
        """Move a synced local file in, as the copy of `url`."""
        with self._room_for(path.stat().st_size):
            path.rename(self._path(url))

    def discard(self, url: str) -> None:
        self._path(url).unlink(missing_ok=True)

    def trim(self) -> bool:
        """Say whether the copies fit the budget, once enough of the unused ones are gone."""
        with self._room_for(0) as fits:
            return fits

    def _path(self, url: str) -> Path:
        return Path(self._local.location, _COPIES, xxh3_128_hexdigest(url.encode()))

    @contextmanager
    def _room_for(self, size: int) -> Iterator[bool]:
        added = size and max(size, _LEAST_FILE_BYTES)
        with self._local.lock(_COPIES, Call()):
            try:
                total = int(self._tally.read_text()) + added
            except FileNotFoundError, ValueError:
                total = self._budget_bytes + 1
            if total > self._budget_bytes:
                total = added + self._shrink(self._budget_bytes * (1 - _HEADROOM_SHARE) - added)
            self._tally.write_text(str(total))
            yield total <= self._budget_bytes

    def _shrink(self, most_bytes: float) -> int:
        """Return the bytes that remain."""
        copies = []
        for entry in os.scandir(Path(self._local.location, _COPIES)):
            with suppress(FileNotFoundError):
                status = entry.stat()
                copies.append((status.st_mtime, max(status.st_size, _LEAST_FILE_BYTES), entry.path))
        total = sum(size for _, size, _ in copies)
        for _, size, path in sorted(copies):
            if total <= most_bytes:
                break
            with suppress(BlockingIOError, FileNotFoundError), open(path, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.unlink(path)
                total -= size
        return total


def _map_in_use(copy: Path) -> pa.Buffer:
    os.utime(copy)
    with pa.memory_map(str(copy)) as file:
        fcntl.flock(file.fileno(), fcntl.LOCK_SH)
        return file.read_buffer()
