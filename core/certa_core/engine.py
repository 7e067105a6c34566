"""The service that the server and embedded clients call: a store, and searches over it."""

import os
import weakref
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import pyarrow as pa

from certa_core import search, text, vector
from certa_core.store import indexing, retype
from certa_core.store.cache import Cache
from certa_core.store.conform import sought_keys
from certa_core.store.database import Database
from certa_core.store.location import BucketOptions, full_location, open_storage
from certa_core.store.snapshot import Snapshot, addresses_of
from certa_core.store.storage import reporting_failures
from certa_model import limits
from certa_model.call import Call
from certa_model.checks import check_integer
from certa_model.cursor import read_cursor
from certa_model.description import Description, IndexDescription
from certa_model.errors import InvalidArgument
from certa_model.indexes import Index
from certa_model.options import Filter, SearchOptions
from certa_model.queries import Query, TextQuery
from certa_model.results import Results

Figures = Mapping[str, int | float | str]


class Engine:
    """A Service on a folder or an S3 bucket, which other engines in other processes may share.

    With `background_merges` off, each write stays a segment of its own until `optimize`.
    `cache_sharers` is the number of processes that have the one budget between them.
    """

    def __init__(
        self,
        location: str | os.PathLike[str],
        *,
        cache_bytes: int = 4 << 30,
        cache_sharers: int = 1,
        background_merges: bool = True,
        **bucket_options: Any,
    ) -> None:
        check_integer("cache_bytes", cache_bytes, 0, 2**63 - 1)
        self._location = full_location(location)
        self._bucket_options = BucketOptions(**bucket_options)
        self._cache_bytes, self._cache_sharers = cache_bytes, cache_sharers
        self._background_merges = background_merges
        self._database.catalog()

    @cached_property
    def _database(self) -> Database:
        storage = open_storage(self._location, self._bucket_options)
        cache = Cache(self._cache_bytes, storage.wait_for, self._cache_sharers)
        database = Database(storage, cache, self._background_merges)
        # Also when the engine is forgotten, or the program ends without closing it.
        self._close = weakref.finalize(self, database.close)
        _ENGINES.add(self)
        return database

    def create_collection(
        self,
        name: str,
        rows: pa.RecordBatchReader,
        key: str | None,
        indexes: Sequence[Index],
        call: Call,
    ) -> int:
        with self._writing():
            return self._database.create(name, rows, key, indexes, call)

    def list_collections(self, call: Call) -> list[str]:
        return sorted(self._database.catalog(call).ids)

    def drop_collection(self, name: str, call: Call) -> None:
        with self._writing():
            self._database.drop(name, call)

    def describe(self, name: str, call: Call) -> Description:
        catalog = self._database.catalog(call)
        name = catalog.resolve(name)
        snapshot = self._snapshot(name, call)
        rows = sum(snapshot.live.counts)
        return Description(
            name=name,
            key=snapshot.key,
            schema=snapshot.schema,
            rows=rows,
            deleted_rows=sum(segment.row_count for segment in snapshot.segments) - rows,
            segments=len(snapshot.segments),
            size_bytes=sum(size for _, size in snapshot.manifest.files()),
            version=snapshot.version,
            indexes=[
                _describe_index(snapshot, column, self._index_figures(snapshot, column, call))
                for column in snapshot.indexes
            ],
            aliases=sorted(alias for alias, target in catalog.aliases.items() if target == name),
        )

    def set_alias(self, alias: str, collection: str | None, call: Call) -> None:
        with self._writing():
            self._database.set_alias(alias, collection, call)

    def list_aliases(self, call: Call) -> Mapping[str, str]:
        return dict(sorted(self._database.catalog(call).aliases.items()))

    def upsert(self, name: str, rows: pa.RecordBatchReader, call: Call) -> int:
        with self._writing():
            return self._database.writer(name, call).upsert(rows, call)

    def update(self, name: str, rows: pa.RecordBatchReader, call: Call) -> int:
        with self._writing():
            return self._database.writer(name, call).update(rows, call)

    def delete(self, name: str, rows: pa.Array | Filter, call: Call) -> int:
        with self._writing():
            writer = self._database.writer(name, call)
            if isinstance(rows, Filter):
                return writer.delete_where(rows, call)
            return writer.delete_keys(rows, call)

    def create_index(self, name: str, index: Index, call: Call) -> None:
        with self._writing():
            collection = self._database.collection(name, call)
            if retype.needs_retyping(snapshot := collection.snapshot(call), index):
                retype.index_lists(collection, snapshot, index, call)
            else:
                indexing.create_index(collection, index, call)

    def drop_index(self, name: str, column: str, call: Call) -> None:
        with self._writing():
            indexing.drop_index(self._database.collection(name, call), column, call)

    def optimize(self, name: str, call: Call) -> None:
        with self._writing():
            self._database.upkeep.optimize(self._database.collection(name, call), call)

    def search(
        self, name: str, queries: Sequence[Query], options: SearchOptions, call: Call
    ) -> Results:
        return search.search(self._snapshot(name, call, options.after), queries, options, call)

    def get(self, name: str, keys: pa.Array, select: Sequence[str] | None, call: Call) -> pa.Table:
        snapshot = self._snapshot(name, call)
        if len(keys) > limits.MAX_GET_KEYS:
            raise InvalidArgument(
                f"{len(keys):,} keys were asked for at once; the limit is {limits.MAX_GET_KEYS:,}"
            )
        call.check()
        addresses = addresses_of(snapshot, sought_keys(snapshot.key, keys, snapshot.schema))
        return search.fetch_rows(snapshot, addresses, select)

    def count(self, name: str, query: TextQuery | None, where: Filter | None, call: Call) -> int:
        return search.count(self._snapshot(name, call), query, where, call)

    def scan(
        self,
        name: str,
        query: TextQuery | None,
        where: Filter | None,
        select: Sequence[str] | None,
        call: Call,
    ) -> pa.RecordBatchReader:
        return search.scan(self._snapshot(name, call), query, where, select, call)

    def warm_up(self) -> None:
        """Compile or load every kernel."""
        text.warm_up()
        vector.warm_up()
        search.warm_up()

    def prewarm(self, name: str) -> None:
        """Read and verify a collection's rows and open its indexes, ahead of the first search."""
        snapshot = self._snapshot(name, Call())
        for segment in snapshot.segments:
            segment.rows.batches()
        for column in snapshot.indexes:
            self._index_figures(snapshot, column, Call())

    @property
    def cache(self) -> Cache:
        return self._database.cache

    def figures(self) -> Mapping[str, int]:
        """Return numbers for metrics. `segments` counts those of the collections in use."""
        database, cache = self._database, self._database.cache
        collections = len(database.catalog().ids)
        snapshots = [collection.latest for collection in database.opened_collections()]
        return {
            "cache_hits": cache.hits,
            "cache_misses": cache.misses,
            "cache_evictions": cache.evictions,
            "cache_bytes": cache.nbytes,
            "collections": collections,
            "segments": sum(len(snapshot.segments) for snapshot in snapshots if snapshot),
            "merges": database.upkeep.merges,
        }

    def close(self) -> None:
        self._close()

    def _snapshot(self, name: str, call: Call, after: str | None = None) -> Snapshot:
        collection = self._database.collection(name, call)
        if after is None:
            return collection.snapshot(call)
        return collection.snapshot_named(read_cursor(after).snapshot, call)

    def _index_figures(self, snapshot: Snapshot, column: str, call: Call) -> Figures:
        figures: Figures = snapshot.opened(column, call).figures()
        return figures

    def _writing(self) -> AbstractContextManager[None]:
        """Staleness is for reads alone: a write must never go to what a name used to mean."""
        self._database.storage.catch_up()
        return reporting_failures(self._database.storage.location)


def _start_afresh_in_child() -> None:
    """A fork copies no thread, but does copy the locks they held. So a child opens its own."""
    for engine in _ENGINES:
        if engine._close.detach():
            del engine._database


_ENGINES = weakref.WeakSet[Engine]()
os.register_at_fork(after_in_child=_start_afresh_in_child)


def _describe_index(snapshot: Snapshot, column: str, figures: Figures) -> IndexDescription:
    index_id, size = snapshot.definition.index_ids[column], 0
    for segment in snapshot.segments:
        file, content = segment.index_files.get(index_id), segment.built.get(index_id)
        size += file.size if file else 0 if content is None else content.nbytes
    return IndexDescription(snapshot.indexes[column], size, figures)
