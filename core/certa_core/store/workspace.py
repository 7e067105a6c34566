"""The files that one write makes before its commit. Those it does not commit are removed."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Self

from numpy.typing import NDArray
from xxhash import xxh3_64

from certa_core.store import container
from certa_core.store.container import StoredFile
from certa_core.store.folder import sync
from certa_core.store.storage import Storage
from certa_model.call import Call
from certa_model.errors import CertaError

# A small file goes out in one system call.
_BUFFER_BYTES = 64 << 10
# From this size, syncing a file in a thread while the next is built repays starting the thread.
_BACKGROUND_SYNC_BYTES = 1 << 20


class Workspace:
    def __init__(self, storage: Storage, call: Call) -> None:
        self.storage = storage
        self.call = call
        self._staged: set[str] = set()
        self._guard = threading.Lock()
        self._syncer: ThreadPoolExecutor | None = None
        self._syncs: list[Future[None]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._syncer is not None:
            self._syncer.shutdown(cancel_futures=True)
        if left := list(self._staged):
            with suppress(CertaError):
                self.storage.wait_for(lambda: list(map(self.discard, left)), self.call)

    def stage(self, suffix: str) -> tuple[str, Path]:
        """Return the name and the local path for a new file or folder."""
        name, path = self.storage.stage()
        self._staged.add(f"{name}.{suffix}")
        return f"{name}.{suffix}", path.with_suffix(f".{suffix}")

    def discard(self, name: str) -> None:
        self._staged.discard(name)
        # What cannot be removed now goes with the process's staging folder.
        with suppress(OSError):
            self.storage.remove(name)

    @contextmanager
    def new_file(self, suffix: str) -> Iterator[tuple[str, BinaryIO]]:
        """Open a file that is durable once it is written and `wait_for_disk` has returned."""
        name, path = self.stage(suffix)
        with open(path, "xb", _BUFFER_BYTES) as file:
            yield name, file
            file.flush()
            if file.tell() < _BACKGROUND_SYNC_BYTES:
                os.fsync(file.fileno())
                return
        with self._guard:
            self._syncer = self._syncer or ThreadPoolExecutor(1, "certa-sync")
            self._syncs.append(self._syncer.submit(sync, path))

    def write(
        self, kind: str, meta: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]
    ) -> StoredFile:
        return self.write_pieces(kind, container.encode(kind, meta, arrays))

    def write_pieces(self, suffix: str, pieces: Iterable[bytes | memoryview]) -> StoredFile:
        digest = xxh3_64()
        with self.new_file(suffix) as (name, file):
            for piece in pieces:
                digest.update(piece)
                file.write(piece)
            return StoredFile(name, file.tell(), digest.hexdigest())

    def wait_for_disk(self) -> None:
        while self._syncs:
            self._syncs.pop().result()

    def hand_over(self, renames: Mapping[str, str]) -> None:
        """Give staged files their lasting names. They are still removed unless `keep` follows."""
        self.wait_for_disk()
        self._staged.update(renames.values())
        self.storage.adopt(renames, self.call)
        self._staged.difference_update(renames)

    def keep(self, names: Iterable[str]) -> None:
        self._staged.difference_update(names)
