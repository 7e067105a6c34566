"""A history of numbered, create-only files, of which the highest is in force."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from certa_core.store import container
from certa_core.store.storage import Storage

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

    def versions(self) -> list[int]:
        numbers = (name.removesuffix(f".{self._kind}") for name in self.storage.list(self.folder))
        return sorted(int(number) for number in numbers if number.isdecimal())

    def read(self, version: int) -> Record | None:
        try:
            return Record(version, self.storage.read(self.name(version)))
        except FileNotFoundError:
            return None

    def newest(self, known: int = 0) -> Record | None:
        """Return the version in force. Starting from a `known` one saves listing them all."""
        if known and (record := self.read(self._last_from(known))):
            return record
        while versions := self.versions():
            if record := self.read(self._last_from(versions[-1])):
                return record
        return None

    def append(self, version: int, meta: Mapping[str, Any]) -> Record:
        """Publish a version. The caller holds the lock, and has seen the one before as newest."""
        content = b"".join(container.encode(self._kind, {"version": version, **meta}, {}))
        self.storage.create(self.name(version), content)
        return Record(version, content)

    def decode(self, record: Record) -> dict[str, Any]:
        name, content = self.name(record.version), np.frombuffer(record.content, np.uint8)
        meta, _ = container.decode(self.storage, name, self._kind, content)
        if meta["version"] != record.version:
            raise container.damaged(self.storage, name, f"it holds version {meta['version']}")
        return meta

    def _last_from(self, version: int) -> int:
        """Gallop to a version with no successor. If it can then be read, it was the newest."""
        step = 1
        while True:
            if self.storage.exists(self.name(version + step)):
                version += step
                step *= 2
            elif step == 1:
                return version
            else:
                step = 1
