"""The calls that are not searches, in the order in which one collection goes through them."""

import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.features.catalogue import PRICES, price_filter
from benchmarks.interfaces.stage import COLUMNS, TEXT_INDEXES, VECTOR_INDEX, Stage
from certa_client import Match

# Enough that the median comes after the first few reads of a column, which do not open it.
_REPEATS = 25


class Action(NamedTuple):
    name: str
    # A method of the collection or the database.
    method: str
    # Its keyword arguments, once for each time that it is called.
    calls: Sequence[dict[str, Any]]


def actions(stage: Stage) -> Iterator[Action]:
    rng, rows = random.Random(7), stage.shop.table(COLUMNS)
    titles = [{"query": Match(text, "body")} for text in stage.inputs["titles"][:_REPEATS]]
    # No key is used twice, so that every update and delete finds its rows.
    unused = iter(rng.sample(range(len(rows)), 9_000))

    def keys(count: int) -> list[int]:
        return [next(unused) for _ in range(count)]

    def prices(count: int) -> pa.Table:
        return pa.table({"id": keys(count), "price": rng.sample(range(PRICES), count)})

    def new_filter(share: float) -> dict[str, Any]:
        lowest = rng.randrange(PRICES // 2)
        return {"where": price_filter(lowest, lowest + int(share * PRICES))}

    def times(count: int, arguments: Callable[[], dict[str, Any]]) -> list[dict[str, Any]]:
        return [arguments() for _ in range(count)]

    shop = {"name": "shop", "key": "id"}
    yield Action("Load and index", "create_collection", [shop | _data(rows, TEXT_INDEXES)])
    yield Action("List", "list_collections", [{}] * _REPEATS)
    yield Action("Describe", "describe", [{}] * _REPEATS)
    yield Action("Count", "count", [{}] * _REPEATS)
    yield Action("Count matches", "count", titles)
    yield Action("Count under a filter", "count", times(_REPEATS, lambda: new_filter(0.01)))
    for count in (10, 1_000):
        some = [{"keys": rng.sample(range(len(rows)), count)} for _ in range(_REPEATS)]
        yield Action(f"Get {count:,} rows", "get", some)
    yield Action("Scan matches", "scan", [each | {"select": ["price"]} for each in titles])
    yield Action("Scan 1%", "scan", times(5, lambda: new_filter(0.01)))
    yield Action("Scan all", "scan", [{}] * 3)
    for count, repeats in (1, _REPEATS), (500, 5):
        size = "1 row" if count == 1 else f"{count} rows"
        upserts = [{"data": rows.take(keys(count))} for _ in range(repeats)]
        yield Action(f"Upsert {size}", "upsert", upserts)
        yield Action(f"Update {size}", "update", [{"data": prices(count)} for _ in range(repeats)])
        yield Action(f"Delete {size}", "delete", [{"keys": keys(count)} for _ in range(repeats)])
    left = rows["id"].take(list(unused))
    yield Action("Add a column to 1,000 rows", "update", [{"data": _stock(left[:1_000])}])
    yield Action("Delete 1% by filter", "delete", times(3, lambda: new_filter(0.01)))
    yield Action("Optimize", "optimize", [{}])
    yield Action("Drop an index", "drop_index", [{"column": "body"}])
    yield Action("Create a text index", "create_index", [{"index": TEXT_INDEXES[1]}])
    yield Action("Set an alias", "set_alias", [{"alias": "live", "collection": "shop"}] * 3)
    yield Action("Drop an alias", "drop_alias", [{"alias": "live"}])
    for method in ("check", "backup", "restore"):
        yield Action(method.capitalize(), method, [{}])
    yield Action("Drop", "drop_collection", [{"name": "shop"}])
    vectors = _data(stage.with_vectors([]), [VECTOR_INDEX])
    yield Action("Load and index vectors", "create_collection", [shop | vectors])


def _data(rows: pa.Table, indexes: Sequence[object]) -> dict[str, Any]:
    return {"data": rows, "indexes": indexes}


def _stock(keys: pa.ChunkedArray) -> pa.Table:
    return pa.table({"id": keys, "stock": pc.bit_wise_and(keys, 255)})
