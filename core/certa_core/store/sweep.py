"""Removing the files that no search, cursor or writer can need."""

import posixpath
from collections.abc import Mapping
from contextlib import suppress

from certa_core.store.catalog import (
    CATALOG,
    COLLECTIONS,
    keep_reserve,
    mend_catalog,
    read_catalog,
    write_catalog,
)
from certa_core.store.collection import has_expired
from certa_core.store.log import Log
from certa_core.store.manifest import (
    collection_folder,
    data_folder,
    decode_manifest,
    encode_manifest,
    manifest_log,
)
from certa_core.store.storage import Storage
from certa_model.call import Call

# A cursor that is let in at the last moment needs time to renew its version.
_MARGIN_SECONDS = 5


def sweep_database(storage: Storage, call: Call) -> None:
    """Remove what killed processes left: staged files, and collections that have no name."""
    storage.remove_abandoned()
    if not storage.list(COLLECTIONS):
        return
    with storage.lock(CATALOG, call):
        catalog = read_catalog(storage)
        nameless = set(storage.list(COLLECTIONS)).difference(catalog.ids.values())
        if nameless and not storage.has_exclusive_locks:
            # Takes the number that a stalled creator of one of these would commit under.
            write_catalog(storage, catalog)
        else:
            mend_catalog(storage, catalog)
        keep_reserve(storage)
    for collection_id in nameless:
        storage.remove(collection_folder(collection_id))


def sweep_collection(storage: Storage, collection_id: str, call: Call) -> None:
    """Remove the expired versions, and the files that no later one needs.

    A file that has left a collection never returns. So of those that came with the oldest
    remaining version or before it, any that this version does not list are garbage.
    """
    log = manifest_log(storage, collection_id)
    versions = log.versions()
    if not versions:
        return
    oldest, expired = versions[0], 0
    for successor in versions[1:]:
        # If it is gone, another sweep is ahead of this one, and may yet be stopped.
        with suppress(FileNotFoundError):
            if not has_expired(storage.modified(log.name(successor)), _MARGIN_SECONDS):
                break
        call.check()
        storage.remove(log.name(oldest))
        oldest, expired = successor, expired + 1
    needed: set[str] = set()
    # In a bucket the oldest may be one that a stalled writer left, which was never in force.
    for number in sorted({*versions[expired : expired + 2], versions[-1]}):
        if (record := log.read(number)) is None:
            return
        manifest = decode_manifest(log.decode(record), collection_id)
        needed.update(posixpath.basename(name) for name, _ in manifest.files())
    folder, unpublished = data_folder(collection_id), dict[str, int]()
    for name in storage.list(folder):
        version = name.partition("-")[0]
        if not version.isdecimal():
            continue
        if int(version) > versions[-1]:
            unpublished[f"{folder}/{name}"] = int(version)
        elif int(version) <= oldest and name not in needed:
            call.check()
            storage.remove(f"{folder}/{name}")
    if unpublished:
        _sweep_unpublished(log, collection_id, unpublished, call)


def _sweep_unpublished(
    log: Log, collection_id: str, versions: Mapping[str, int], call: Call
) -> None:
    """These files belong to a commit that is under way, or to one that was killed."""
    with log.storage.lock(log.folder, call):
        if (newest := log.newest()) is None:
            return
        left = [name for name, version in versions.items() if version > newest.version]
        if log.storage.has_exclusive_locks:
            for name in left:
                log.storage.remove(name)
        elif left:
            # Their writer may only have stalled, so take its number. They then go like any others.
            unchanged = decode_manifest(log.decode(newest), collection_id)
            log.append(newest.version + 1, encode_manifest(unchanged, {}))
