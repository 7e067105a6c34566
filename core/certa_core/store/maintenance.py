"""Checking, backing up and restoring a folder, which others may be using meanwhile."""

import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import NamedTuple

import pyarrow as pa

from certa_core.store.cache import Cache
from certa_core.store.catalog import (
    CATALOG,
    CATALOG_SLOT,
    COLLECTIONS,
    Catalog,
    catalog_faults,
    read_catalog,
    write_catalog,
)
from certa_core.store.container import map_file
from certa_core.store.location import BucketOptions, open_storage
from certa_core.store.log import Record
from certa_core.store.manifest import data_folder, manifest_log
from certa_core.store.snapshot import Snapshot, open_snapshot
from certa_core.store.storage import Storage, new_id, reporting_failures
from certa_core.store.sweep import sweep_database
from certa_core.store.verify import faults_in
from certa_core.store.workspace import Workspace
from certa_model.call import Call
from certa_model.errors import AlreadyExists, DataLoss, FailedPrecondition, NotFound

Location = str | os.PathLike[str]
_OWN_NAMES = {CATALOG, COLLECTIONS, "changes", "staging"}


class Report(NamedTuple):
    """What was found of one collection. It is sound if there are no `faults`."""

    name: str
    rows: int
    segments: int
    size_bytes: int
    faults: Sequence[str] = ()


class _Held(NamedTuple):
    """A version with all its files mapped, so that no later write or sweep can take one away."""

    snapshot: Snapshot
    files: Mapping[str, pa.Buffer]


def check(location: Location, names: Sequence[str] = (), call: Call | None = None) -> list[Report]:
    """Verify every checksum and the structure of the named collections, or of all."""
    call, reports = call or Call(), []
    with _opened(location) as storage:
        catalog = _existing_catalog(storage)
        if faults := catalog_faults(storage, catalog.version):
            reports.append(Report("(catalog)", 0, 0, 0, faults))
        for name, collection_id in _chosen(catalog, names).items():
            try:
                snapshot = _hold(storage, collection_id).snapshot
                report = _report(name, snapshot, list(faults_in(storage, snapshot, call)))
            except (DataLoss, FailedPrecondition) as fault:
                report = Report(name, 0, 0, 0, [str(fault)])
            if not report.faults or collection_id in read_catalog(storage).ids.values():
                reports.append(report)
    return reports


def backup(
    location: Location, destination: Location, names: Sequence[str] = (), call: Call | None = None
) -> list[Report]:
    """Copy one version of each collection into a new or empty folder, itself a data folder."""
    with _opened(location) as source, _opened(destination) as target:
        # A backup that failed leaves a data folder with no collections, which will do.
        if set(target.list("")) - _OWN_NAMES or read_catalog(target).ids:
            raise AlreadyExists(f"{target.location} is not empty; back up into a new folder")
        return _copy(source, target, names, call or Call())


def restore(
    backup_location: Location,
    location: Location,
    names: Sequence[str] = (),
    call: Call | None = None,
) -> list[Report]:
    """Add a backup's collections to a folder, all or none. Their names must be free there."""
    with _opened(backup_location) as source, _opened(location) as target:
        if not _existing_catalog(source).ids:
            raise NotFound(f"{source.location} holds no collections; did that backup finish?")
        return _copy(source, target, names, call or Call())


@contextmanager
def _opened(location: Location) -> Iterator[Storage]:
    with (
        closing(open_storage(location, BucketOptions())) as storage,
        reporting_failures(storage.location),
    ):
        yield storage


def _existing_catalog(storage: Storage) -> Catalog:
    catalog = read_catalog(storage)
    if not catalog.version and not storage.exists("changes"):
        raise NotFound(f"there is no Certa data in {storage.location}")
    return catalog


def _chosen(catalog: Catalog, names: Sequence[str]) -> dict[str, str]:
    return {name: catalog.ids[name] for name in sorted(map(catalog.resolve, names or catalog.ids))}


def _report(name: str, snapshot: Snapshot, faults: Sequence[str] = ()) -> Report:
    size = sum(size for _, size in snapshot.manifest.files())
    return Report(name, sum(snapshot.live.counts), len(snapshot.segments), size, faults)


def _hold_all(source: Storage, names: Sequence[str]) -> tuple[dict[str, _Held], dict[str, str]]:
    """Return the collections and their aliases, starting again if those change meanwhile."""
    while True:
        catalog = _existing_catalog(source)
        try:
            held = {name: _hold(source, id_) for name, id_ in _chosen(catalog, names).items()}
        except DataLoss:
            if read_catalog(source) == catalog:
                raise
            continue
        # By id, since a collection that was dropped meanwhile may already have a namesake.
        ids = {one.snapshot.collection_id for one in held.values()}
        if ids <= {*read_catalog(source).ids.values()}:
            return held, {alias: name for alias, name in catalog.aliases.items() if name in held}


def _hold(source: Storage, collection_id: str) -> _Held:
    log = manifest_log(source, collection_id)

    def map_all(record: Record) -> _Held:
        snapshot, files = open_snapshot(log, collection_id, record, Cache(0), None), {}
        for name, size in snapshot.manifest.files():
            try:
                files[name] = map_file(source, name, size)
            except DataLoss:
                # The rows give back an index that is lost.
                if not (name.endswith(".index") and log.has(record.version)):
                    raise
        return _Held(snapshot, files)

    return log.open_newest(map_all)


def _copy(source: Storage, target: Storage, names: Sequence[str], call: Call) -> list[Report]:
    held, aliases = _hold_all(source, names)
    _check_free(read_catalog(target), [*held, *aliases])
    # Frees what an earlier attempt left, and fails now if the last step would.
    sweep_database(target, call)
    target.announce(CATALOG_SLOT)
    ids = {name: new_id() for name in held}
    total, done = sum(file.size for one in held.values() for file in one.files.values()), 0
    with Workspace(target, call) as workspace:
        renames = {}
        for name, (snapshot, files) in held.items():
            for segment in snapshot.segments:
                segment.rows.batches()
            for file_name, content in files.items():
                call.report("copying bytes", done, total)
                staged = workspace.write_pieces("copy", [memoryview(content)])
                renames[staged.name] = f"{data_folder(ids[name])}/{posixpath.basename(file_name)}"
                done += content.size
        workspace.wait_for_disk()
        with target.lock(CATALOG, call):
            catalog = read_catalog(target)
            _check_free(catalog, [*held, *aliases])
            if not catalog.version:
                catalog = write_catalog(target, catalog)
            workspace.hand_over(renames)
            # Until the catalog names them, these are garbage for the next sweep.
            workspace.keep(renames.values())
            for name, one in held.items():
                version, content = one.snapshot.record
                target.create(manifest_log(target, ids[name]).name(version), content)
            catalog = catalog._replace(
                ids={**catalog.ids, **ids}, aliases={**catalog.aliases, **aliases}
            )
            write_catalog(target, catalog)
            target.announce(CATALOG_SLOT)
    return [_report(name, one.snapshot) for name, one in held.items()]


def _check_free(catalog: Catalog, names: Sequence[str]) -> None:
    for name in names:
        catalog.check_free(name)
