"""Which names there are. A collection's folder is named by a random id, never by its user."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from certa_core.store.container import damaged
from certa_core.store.log import Log
from certa_core.store.storage import Storage
from certa_model import limits
from certa_model.errors import AlreadyExists, InvalidArgument, NotFound, shown, unknown

COLLECTIONS = "collections"
CATALOG = "catalog"
CATALOG_SLOT = 0
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")
_ID = re.compile(r"[0-9a-f]+")


class Catalog(NamedTuple):
    version: int
    ids: Mapping[str, str]  # by collection name
    aliases: Mapping[str, str]  # to collection names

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


def read_catalog(storage: Storage, known: int = 0) -> Catalog:
    log = _log(storage)
    record = log.newest(known)
    # The first catalog is written before the first collection, so look once more after seeing one.
    if record is None and storage.list(COLLECTIONS) and (record := log.newest()) is None:
        raise damaged(storage, CATALOG, "it is empty, though there are collections")
    if record is None:
        return Catalog(0, {}, {})
    meta = log.decode(record)
    if not all(map(_ID.fullmatch, meta["collections"].values())):
        raise damaged(storage, log.name(record.version), "it holds a malformed collection id")
    return Catalog(record.version, meta["collections"], meta["aliases"])


def write_catalog(storage: Storage, changed: Catalog) -> Catalog:
    """Publish the successor of the version that `changed` was made from."""
    version = changed.version + 1
    _log(storage).append(version, {"collections": changed.ids, "aliases": changed.aliases})
    return changed._replace(version=version)


def remove_old_catalogs(storage: Storage) -> None:
    log = _log(storage)
    for version in log.versions()[:-1]:
        storage.remove(log.name(version))


def _log(storage: Storage) -> Log:
    return Log(storage, CATALOG, "catalog")
