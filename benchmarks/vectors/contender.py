"""Certa as a user runs it: the embedded client, with nothing set but `recall`."""

from functools import cache
from typing import Any

from benchmarks.data import DATA
from benchmarks.vectors.sets import Search, VectorSet
from certa_client import Collection, Database, Nearest, VectorIndex, connect


@cache
def _database() -> Database:
    return connect(DATA / "indexes" / "vectors" / "Certa")


def collection_of(data: VectorSet, rows: int | None = None, **options: Any) -> Collection:
    """Return the set's first `rows` rows under an index with `options`, built once and kept."""
    name = "_".join([data.name, str(rows or "all"), *options.values()])
    if name in _database().list_collections():
        return _database().collection(name)
    index = VectorIndex("vector", data.metric, **options)
    return _database().create_collection(name, data.table(slice(rows)), key="id", indexes=[index])


def batch(collection: Collection, k: int, where: str | None = None, **settings: Any) -> Search:
    def search(queries: Any) -> Any:
        asked = [Nearest(query, "vector", **settings) for query in queries]
        return [hits.keys for hits in collection.search_batch(asked, k, where, select=[])]

    return search


def single(collection: Collection, k: int, where: str | None = None, **settings: Any) -> Search:
    return lambda queries: [
        collection.search(Nearest(query, "vector", **settings), k, where, select=[]).keys
        for query in queries
    ]
