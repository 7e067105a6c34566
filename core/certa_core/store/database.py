"""All the collections in one storage, by name."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import pyarrow as pa

from certa_core.store.cache import Cache
from certa_core.store.catalog import (
    CATALOG,
    CATALOG_SLOT,
    Catalog,
    check_name,
    keep_reserve,
    read_catalog,
    write_catalog,
    write_shorter_catalog,
)
from certa_core.store.collection import Collection, dropped
from certa_core.store.create import first_draft
from certa_core.store.indexing import store_rebuilt_indexes
from certa_core.store.manifest import collection_folder
from certa_core.store.storage import Storage, new_id, reporting_failures
from certa_core.store.sweep import sweep_collection, sweep_database
from certa_core.store.upkeep import Upkeep, logging_failure
from certa_core.store.workspace import Workspace
from certa_core.store.writer import Writer
from certa_model.call import Call
from certa_model.errors import (
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    Unavailable,
    shown,
    unknown,
)
from certa_model.indexes import Index

# Somewhat less than the time between chores, which use each open collection themselves.
_IDLE_SECONDS = 25


class Database:
    def __init__(self, storage: Storage, cache: Cache, background_merges: bool) -> None:
        self.storage = storage
        self.cache = cache
        self.upkeep = Upkeep(background_merges, self.do_chores)
        self._absorb = background_merges
        self._guard = threading.RLock()
        self._looking = threading.Lock()
        self._is_closed = False
        self._catalog = Catalog(0, {}, {})
        self._stamp = self._looked_ns = -1
        self._by_id: dict[str, Collection] = {}
        self._by_name: dict[str, Collection] = {}
        self._writers: dict[str, Writer] = {}
        with reporting_failures(storage.location):
            self._changes = storage.changes
        self.catalog()
        self.upkeep.start()

    def catalog(self, call: Call | None = None) -> Catalog:
        if self._changes[CATALOG_SLOT] != self._stamp:
            self.storage.wait_for(partial(self._look, time.monotonic_ns()), call, self._looking)
        if self._is_closed:
            raise FailedPrecondition("the database is closed")
        return self._catalog

    def collection(self, name: str, call: Call | None = None) -> Collection:
        if self._changes[CATALOG_SLOT] == self._stamp:
            try:
                return self._by_name[name]
            except KeyError, TypeError:
                pass
        self.catalog(call)
        with self._guard:
            catalog = self._catalog
            collection_id = catalog.ids[catalog.resolve(name)]
            if collection_id not in self._by_id:
                collection = Collection(
                    self.storage, collection_id, self.cache, self.upkeep.consider
                )
                self._by_id[collection_id] = collection
                self._writers[collection_id] = Writer(collection, self._absorb)
            self._by_name[name] = self._by_id[collection_id]
            return self._by_id[collection_id]

    def writer(self, name: str, call: Call | None = None) -> Writer:
        if writer := self._writers.get(self.collection(name, call).id):
            return writer
        raise dropped()

    def opened_collections(self) -> list[Collection]:
        with self._guard:
            return list(self._by_id.values())

    def create(
        self,
        name: str,
        rows: pa.RecordBatchReader,
        key: str | None,
        indexes: Sequence[Index],
        call: Call,
    ) -> int:
        check_name(name)
        self.catalog(call).check_free(name)
        collection_id = new_id()
        with Workspace(self.storage, call) as workspace:
            draft, count = first_draft(workspace, rows, key, indexes)
            workspace.wait_for_disk()
            with self._changing(call) as catalog:
                catalog.check_free(name)
                if not catalog.version:
                    catalog = write_catalog(self.storage, catalog)
                try:
                    draft.publish(collection_id)
                    named = catalog._replace(ids={**catalog.ids, name: collection_id})
                    write_catalog(self.storage, named)
                except BaseException:
                    if (
                        self.storage.has_exclusive_locks
                        and name not in read_catalog(self.storage).ids
                    ):
                        self.storage.remove(collection_folder(collection_id))
                    raise
                keep_reserve(self.storage)
        return count

    def drop(self, name: str, call: Call) -> None:
        with self._changing(call) as catalog:
            target = catalog.resolve(name)
            if target != name:
                raise InvalidArgument(
                    f"{shown(name)} is an alias of {shown(target)}; remove the alias, "
                    "or drop the collection by its own name"
                )
            if aliases := [alias for alias, to in catalog.aliases.items() if to == name]:
                raise FailedPrecondition(
                    f"the alias {shown(aliases[0])} points at {shown(name)}; "
                    "move or remove the alias first"
                )
            ids = {other: id_ for other, id_ in catalog.ids.items() if other != name}
            is_full = write_shorter_catalog(self.storage, catalog._replace(ids=ids))
        # Unmapped first: the last unmapping of a removed file would free it while holding the GIL.
        with suppress(Unavailable):
            self.catalog()
        removal = self.upkeep.remove(self.storage, catalog.ids[name])
        if is_full:
            removal.join()

    def set_alias(self, alias: str, collection: str | None, call: Call) -> None:
        check_name(alias)
        with self._changing(call) as catalog:
            aliases = dict(catalog.aliases)
            if collection is not None:
                if alias not in aliases:
                    catalog.check_free(alias)
                aliases[alias] = catalog.resolve(collection)
            elif aliases.pop(alias, None) is None:
                raise NotFound(unknown("alias", alias, aliases))
            write = write_shorter_catalog if collection is None else write_catalog
            write(self.storage, catalog._replace(aliases=aliases))

    def do_chores(self, call: Call) -> None:
        # Lets go of collections that others have dropped.
        self.catalog()
        has_room = self.storage.trim_copies()
        for collection in self.opened_collections():
            if not has_room and collection.idle_seconds > _IDLE_SECONDS:
                collection.release()
            elif collection.latest is not None:
                with logging_failure("mending an index"):
                    collection.release_if_damaged()
                    store_rebuilt_indexes(collection, collection.snapshot().segments, call)
                    self.upkeep.consider(collection)
        with logging_failure("removing what killed writers left"):
            sweep_database(self.storage, call)
        for name, collection_id in self.catalog().ids.items():
            call.check()
            with logging_failure(f"removing unused files of {name!r}"):
                sweep_collection(self.storage, collection_id, call)

    def close(self) -> None:
        self.upkeep.close()
        with self._guard:
            self._is_closed = True
            self._stamp = -1
            self._install(Catalog(0, {}, {}))
        self.cache.clear()
        self.storage.close()

    @contextmanager
    def _changing(self, call: Call) -> Iterator[Catalog]:
        known = self.catalog(call)
        with self.storage.lock(CATALOG, call):
            try:
                call.check()
                yield read_catalog(self.storage, known)
            finally:
                self.storage.announce(CATALOG_SLOT)

    def _look(self, asked_ns: int) -> None:
        began_ns, stamp = time.monotonic_ns(), self._changes[CATALOG_SLOT]
        # A look that began after the call did serves it too.
        if self._is_closed or stamp == self._stamp or self._looked_ns > asked_ns:
            return
        with reporting_failures(self.storage.location):
            catalog = read_catalog(self.storage, self._catalog)
        with self._guard:
            if not self._is_closed:
                self._install(catalog)
                self._stamp, self._looked_ns = stamp, began_ns

    def _install(self, catalog: Catalog) -> None:
        if catalog is self._catalog:
            return
        self._catalog, self._by_name = catalog, {}
        for collection_id in self._by_id.keys() - catalog.ids.values():
            del self._writers[collection_id]
            collection = self._by_id.pop(collection_id)
            collection.is_dropped = not self._is_closed
            collection.release()
