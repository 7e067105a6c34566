"""A history of numbered, create-only files, of which the highest is in force."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from certa_core.store import container
from certa_core.store.storage import UNCERTAIN, Storage, new_id
from certa_model.errors import DataLoss

_DIGITS = 12


class Record(NamedTuple):
    version: int
    content: bytes


class Log:
    """Versions are removed oldest first and never the newest, so those present are consecutive."""

    def __init__(self, storage: Storage, folder: str, kind: str) -> None:
        self.storage = storage
        self.folder = folder
        self._kind = kind

    def name(self, version: int) -> str:
        return f"{self.folder}/{version:0{_DIGITS}}.{self._kind}"

    def versions(self, lowest: int = 0) -> list[int]:
        names = self.storage.list(self.folder, f"{lowest:0{_DIGITS}}" if lowest else "")
        numbers = (name.removesuffix(f".{self._kind}") for name in names)
        return sorted(int(number) for number in numbers if number.isdecimal())

    def has(self, version: int) -> bool:
        return self.storage.exists(self.name(version))

    def read(self, version: int) -> Record | None:
        try:
            return Record(version, self.storage.read(self.name(version)))
        except FileNotFoundError:
            return None

    def newest(self, known: Record | None = None) -> Record | None:
        """Return the version in force. Starting from a `known` one saves listing them all."""
        if not self.storage.has_exclusive_locks:
            return self._highest_listed(known)
        if known and (record := self.read(self._last_from(known.version))):
            return record
        while versions := self.versions():
            if record := self.read(self._last_from(versions[-1])):
                return record
        return None

    def open_newest[T](self, open_version: Callable[[Record], T], known: Record | None = None) -> T:
        """Open the version in force. If it expires during a long download, open the next."""
        while record := self.newest(known):
            try:
                return open_version(record)
            except DataLoss:
                # A version is removed before any of its files is.
                if self.has(record.version):
                    raise
        raise container.damaged(self.storage, self.folder, f"it holds no {self._kind}")

    def append(self, version: int, meta: Mapping[str, Any]) -> Record:
        """Publish a version. The caller holds the lock, and has seen the one before as newest."""
        # The nonce tells this writer's file from the same change by another.
        fields = {"version": version, "nonce": new_id(), **meta}
        content = b"".join(container.encode(self._kind, fields, {}))
        self.storage.create(self.name(version), content)
        if not self.storage.has_exclusive_locks:
            self._confirm(version)
        return Record(version, content)

    def decode(self, record: Record) -> dict[str, Any]:
        name, content = self.name(record.version), np.frombuffer(record.content, np.uint8)
        meta, _ = container.decode(self.storage, name, self._kind, content)
        if meta["version"] != record.version:
            raise container.damaged(self.storage, name, f"it holds version {meta['version']}")
        return meta

    def _confirm(self, version: int) -> None:
        """A writer that stalled and lost its lock may have taken a number that was since freed."""
        try:
            if not self.versions(version + 1):
                return
            cause = "this writer stalled and others overtook it"
        except OSError as error:
            cause = str(error)
        raise OSError(f"{UNCERTAIN}: {cause}")

    def _highest_listed(self, known: Record | None) -> Record | None:
        """Look past any gap, since what a stalled writer left in one was never in force."""
        while versions := self.versions(known.version if known else 0):
            if known and versions[-1] == known.version:
                return known
            if record := self.read(versions[-1]):
                return record
        return self._highest_listed(None) if known else None

    def _last_from(self, version: int) -> int:
        """Gallop to a version with no successor. If it can then be read, it was the newest."""
        step = 1
        while True:
            if self.has(version + step):
                version += step
                step *= 2
            elif step == 1:
                return version
            else:
                step = 1
