"""Which names there are. A collection's folder is named by a random id, never by its user."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from certa_core.store.container import damaged
from certa_core.store.log import Log, Record
from certa_core.store.storage import NO_ROOM, Storage
from certa_model import limits
from certa_model.errors import AlreadyExists, DataLoss, InvalidArgument, NotFound, shown, unknown

COLLECTIONS = "collections"
CATALOG = "catalog"
CATALOG_SLOT = 0
_RESERVE = f"{CATALOG}/reserve"
# Room for both copies of a catalog of a thousand collections, and a folder to stage them in.
_RESERVE_BYTES = 256 << 10
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")
_ID = re.compile(r"[0-9a-f]+")


class Catalog(NamedTuple):
    version: int
    ids: Mapping[str, str]  # by collection name
    aliases: Mapping[str, str]  # to collection names
    # As it was read.
    record: Record | None = None

    def resolve(self, name: str) -> str:
        """Return the name of the collection that a name or an alias stands for."""
        check_name(name)
        name = self.aliases.get(name, name)
        if name not in self.ids:
            raise NotFound(unknown("collection", name, sorted([*self.ids, *self.aliases])))
        return name

    def check_free(self, name: str) -> None:
        if name in self.ids:
            raise AlreadyExists(
                f"collection {shown(name)} already exists; drop it or choose another name"
            )
        if name in self.aliases:
            raise AlreadyExists(
                f"{shown(name)} is already an alias; remove it or choose another name"
            )


def check_name(name: object) -> None:
    longest = limits.MAX_NAME_CHARACTERS
    if not isinstance(name, str) or len(name) > longest or not _NAME.fullmatch(name):
        raise InvalidArgument(
            f"{shown(name)} is not a valid name: use 1 to {longest} ASCII letters, digits, "
            "'_', '-' and '.', and do not begin with '-' or '.'"
        )


def read_catalog(storage: Storage, known: Catalog | None = None) -> Catalog:
    main, spare = _logs(storage)
    record = main.newest(known.record if known else None) or spare.newest()
    if known and record and record == known.record:
        return known
    # The first catalog is written before the first collection, so look once more after seeing one.
    if record is None and storage.list(COLLECTIONS) and (record := main.newest()) is None:
        raise damaged(storage, CATALOG, "it is empty, though there are collections")
    if record is None:
        return Catalog(0, {}, {})
    try:
        meta = main.decode(record)
    except DataLoss:
        if (copy := spare.read(record.version)) is None:
            raise
        meta = spare.decode(copy)
    if not all(map(_ID.fullmatch, meta["collections"].values())):
        raise damaged(storage, main.name(record.version), "it holds a malformed collection id")
    return Catalog(record.version, meta["collections"], meta["aliases"], record)


def write_catalog(storage: Storage, changed: Catalog) -> Catalog:
    """Publish the successor of the version that `changed` was made from."""
    main, spare = _logs(storage)
    version, meta = changed.version + 1, {"collections": changed.ids, "aliases": changed.aliases}
    record = main.append(version, meta)
    # The change is made. The chores see to whatever of the rest fails.
    with suppress(OSError):
        spare.append(version, meta)
    with suppress(OSError):
        for log in (spare, main):
            for old in log.versions():
                if old < version:
                    storage.remove(log.name(old))
    return changed._replace(version=version, record=record)


def keep_reserve(storage: Storage) -> None:
    """Set room aside on a local disk, if there is any, for `write_shorter_catalog`."""
    with suppress(OSError):
        if storage.has_exclusive_locks and not storage.exists(_RESERVE):
            # Random, since some file systems compress.
            storage.create(_RESERVE, os.urandom(_RESERVE_BYTES))


def write_shorter_catalog(storage: Storage, changed: Catalog) -> bool:
    """Remove a name even on a full disk, where that is the way to make room. Say if it was full."""
    try:
        write_catalog(storage, changed)
    except OSError as error:
        if error.errno not in NO_ROOM or not storage.has_exclusive_locks:
            raise
        storage.remove(_RESERVE)
        write_catalog(storage, changed)
        return True
    return False


def catalog_faults(storage: Storage, version: int) -> list[str]:
    """Say what damage there is to either copy of a version."""
    faults = []
    for log in _logs(storage):
        try:
            if record := log.read(version):
                log.decode(record)
        except DataLoss as fault:
            faults.append(str(fault))
    return faults


def mend_catalog(storage: Storage, catalog: Catalog) -> None:
    """Write the catalog again if it lacks two sound copies. The caller holds the lock."""
    has_both = all(log.has(catalog.version) for log in _logs(storage))
    if not has_both or catalog_faults(storage, catalog.version):
        write_catalog(storage, catalog)


def _logs(storage: Storage) -> tuple[Log, Log]:
    """Every collection depends on the catalog, so it is kept twice."""
    return Log(storage, CATALOG, "catalog"), Log(storage, CATALOG, "spare")
