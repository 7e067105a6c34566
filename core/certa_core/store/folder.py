"""Storage in a local folder, shared safely by the processes of one machine."""

import fcntl
import mmap
import os
import random
import shutil
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from certa_core.store.storage import CHANGE_SLOTS, new_id, polling_lock
from certa_core.store.waiting import in_this_thread
from certa_model.call import Call

_STAGING = "staging"
# Most commits take about this long.
_LONGEST_LOCK_PAUSE_SECONDS = 0.002
# Unlike the shared generator, this one cannot be seeded to repeat itself.
_STAMPS = random.SystemRandom()


class Folder:
    """A Storage. Nothing is written until it is asked for, so a read-only copy can be checked."""

    has_exclusive_locks = True
    wait_for = staticmethod(in_this_thread)

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.location = os.path.abspath(root)
        self._staging_guard = threading.Lock()
        self._staging: str | None = None
        self._held = ExitStack()

    @cached_property
    def changes(self) -> memoryview:
        """A page that all processes map, so that seeing "nothing new" takes no system call."""
        _make_folder(self.location)
        size = CHANGE_SLOTS * 8
        with open(self._path("changes"), "a+b") as file:
            # Real blocks, since a store into a hole on a full disk would be a crash.
            if (missing := size - file.tell()) > 0:
                file.write(bytes(missing))
                file.flush()
            return memoryview(mmap.mmap(file.fileno(), size)).cast("q")

    def announce(self, slot: int) -> int:
        # Writers of different collections may share a slot, and could lose an increment.
        stamp = self.changes[slot] = _STAMPS.getrandbits(63)
        return stamp

    def catch_up(self) -> None:
        """It is never behind."""

    def read(self, name: str) -> bytes:
        with open(self._path(name), "rb", buffering=0) as file:
            return file.read()

    def map(self, name: str) -> pa.Buffer:
        with pa.memory_map(self._path(name)) as file:
            return file.read_buffer()

    def is_intact(self, name: str, size: int) -> bool:
        with suppress(FileNotFoundError):
            return os.stat(self._path(name)).st_size >= size
        return True

    def trim_copies(self) -> bool:
        return True

    def distrust(self, name: str) -> None:
        """There are no copies to drop."""

    def exists(self, name: str) -> bool:
        try:
            os.stat(self._path(name))
        except FileNotFoundError:
            return False
        return True

    def list(self, folder: str, after: str = "") -> list[str]:
        try:
            return [name for name in os.listdir(self._path(folder)) if name > after]
        except FileNotFoundError:
            return []

    def modified(self, name: str) -> float:
        return os.stat(self._path(name)).st_mtime

    def touch(self, name: str) -> None:
        os.utime(self._path(name))

    def create(self, name: str, content: bytes) -> None:
        _, temporary = self.stage()
        path = self._path(name)
        try:
            with open(temporary, "xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            _make_folder(os.path.dirname(path))
            os.link(temporary, path)
        finally:
            with suppress(OSError):
                os.unlink(temporary)
        try:
            sync(os.path.dirname(path))
        except OSError:
            # The caller will report a refusal, and a refused write must not show.
            os.unlink(path)
            raise

    def stage(self) -> tuple[str, Path]:
        with self._staging_guard:
            if self._staging is None:
                self._staging = self._claim_staging()
        name = f"{self._staging}/{new_id()}"
        return name, Path(self._path(name))

    def is_staged(self, name: str) -> bool:
        return name.partition("/")[0] == _STAGING

    def adopt(self, renames: Mapping[str, str], call: Call) -> None:
        folders = {os.path.dirname(self._path(name)) for name in renames.values()}
        for folder in folders:
            _make_folder(folder)
        for staged, name in renames.items():
            os.rename(self._path(staged), self._path(name))
        for folder in folders:
            sync(folder)

    def remove(self, name: str) -> None:
        path = self._path(name)
        try:
            os.unlink(path)
        except FileNotFoundError:
            pass
        except OSError:
            if not os.path.isdir(path):
                raise
            # Renamed first, so that no reader sees a part of it as the whole.
            with suppress(OSError):
                os.rename(path, doomed := f"{os.path.dirname(path)}/{new_id()}.removed")
                path = doomed
            # Another process may be removing it too. If this one dies, a later sweep finishes.
            shutil.rmtree(path, ignore_errors=True)

    def remove_abandoned(self) -> None:
        if not self.exists(_STAGING):
            return
        with self.lock(_STAGING, Call()):
            for owner in self.list(_STAGING):
                name = f"{_STAGING}/{owner}"
                with suppress(FileNotFoundError), self.try_lock(name) as abandoned:
                    if abandoned:
                        self.remove(name)

    def lock(self, name: str, call: Call) -> AbstractContextManager[None]:
        return polling_lock(lambda: self.try_lock(name), call, _LONGEST_LOCK_PAUSE_SECONDS)

    @contextmanager
    def try_lock(self, name: str) -> Iterator[bool]:
        path = self._path(name)
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            _make_folder(path)
            descriptor = os.open(path, os.O_RDONLY)
        owner = os.getpid()
        try:
            yield _try_flock(descriptor)
        finally:
            # Closing alone would leave the lock with any child that was forked meanwhile.
            if owner == os.getpid():
                fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)

    def close(self) -> None:
        with self._staging_guard:
            self._held.close()
            self._staging = None

    def _path(self, name: str) -> str:
        return f"{self.location}/{name}"

    def _claim_staging(self) -> str:
        """Make a folder that stays locked for as long as this process may write in it."""
        name, owner = f"{_STAGING}/{new_id()}", os.getpid()
        with self.lock(_STAGING, Call()):
            self._held.enter_context(self.try_lock(name))
        self._held.callback(lambda: self.remove(name) if owner == os.getpid() else None)
        return name


def sync(path: str | Path) -> None:
    """Force a file's content, or a folder's names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _make_folder(path: str) -> None:
    if os.path.isdir(path):
        return
    parent = os.path.dirname(path)
    if not os.path.lexists(parent):
        _make_folder(parent)
    with suppress(FileExistsError):
        os.mkdir(path)
    sync(parent)


def _try_flock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
