"""Local copies of remote files under a byte budget, shared by the processes of one machine."""

import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
from xxhash import xxh3_128_hexdigest

from certa_core.store.folder import Folder
from certa_model.call import Call

_COPIES = "copies"
# Small files count as this much, which bounds their number and so the time to list them.
_LEAST_FILE_BYTES = 256 << 10
# The folder is trimmed to leave this share free, and looked at again once that has been added.
_HEADROOM_SHARE = 1 / 16


class DiskCache:
    """The least recently opened copy goes first. A removed one lasts while it is mapped."""

    def __init__(self, local: Folder, budget_bytes: int) -> None:
        self._local = local
        self._budget_bytes = budget_bytes
        self._guard = threading.Lock()
        self._room_bytes = 0

    def map(self, url: str, download: Callable[[], Iterable[Any]]) -> pa.Buffer:
        name = _copy_name(url)
        with suppress(FileNotFoundError):
            return self._map_copy(name)
        # Whoever else wants the file waits for this download. A few hundred locks serve them all.
        with self._local.lock(f"downloads/{name[-2:]}", Call()):
            with suppress(FileNotFoundError):
                return self._map_copy(name)
            staged, path = self._local.stage()
            try:
                with open(path, "xb") as file:
                    file.writelines(download())
                    file.flush()
                    os.fsync(file.fileno())
                content = self._local.map(staged)
                self.keep(url, path)
            finally:
                self._local.remove(staged)
        return content

    def keep(self, url: str, path: Path) -> None:
        """Move a synced local file in, as the copy of `url`."""
        size = max(path.stat().st_size, _LEAST_FILE_BYTES)
        copy = Path(self._local.location, _copy_name(url))
        copy.parent.mkdir(exist_ok=True)
        path.rename(copy)
        with self._guard:
            self._room_bytes -= size
            if self._room_bytes < 0:
                self._room_bytes = int(self._budget_bytes * _HEADROOM_SHARE)
                self._trim(self._budget_bytes - self._room_bytes)

    def discard(self, url: str) -> None:
        self._local.remove(_copy_name(url))

    def _map_copy(self, name: str) -> pa.Buffer:
        self._local.touch(name)
        return self._local.map(name)

    def _trim(self, most_bytes: int) -> None:
        copies = []
        for entry in os.scandir(Path(self._local.location, _COPIES)):
            with suppress(FileNotFoundError):
                status = entry.stat()
                copies.append((status.st_mtime, max(status.st_size, _LEAST_FILE_BYTES), entry.name))
        for _, size, name in sorted(copies, reverse=True):
            if size <= most_bytes:
                most_bytes -= size
            else:
                self._local.remove(f"{_COPIES}/{name}")


def _copy_name(url: str) -> str:
    return f"{_COPIES}/{xxh3_128_hexdigest(url.encode())}"
