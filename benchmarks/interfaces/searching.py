"""One search, as each interface makes it. Each turns inputs into keys and scores."""

import asyncio
import dataclasses
import json
import subprocess
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from benchmarks.features.catalogue import price_filter
from benchmarks.interfaces.searches import Search
from benchmarks.server import CERTA
from certa_client import Collection, Hits, MultiMatch
from certa_client.aio import AsyncCollection

Answers = list[tuple[Any, Any]]


def singly(collection: Collection, search: Search, inputs: Sequence[Any]) -> Answers:
    answers, options = [], _options(search)
    for given in inputs:
        query, where = search.query(given), _where(search)
        hits = collection.search(query, where=where, **options)
        for _ in range(1, search.pages):
            if (cursor := hits.cursor) is not None:
                hits = collection.search(query, where=where, after=cursor, **options)
        answers.append(_read(search, hits))
    return answers


def batched(collection: Collection, search: Search, inputs: Sequence[Any]) -> Answers:
    queries = map(search.query, inputs)
    found = collection.search_batch(queries, where=_where(search), **_options(search))
    return [_read(search, hits) for hits in found]


def streamed(collection: Collection, search: Search, inputs: Sequence[Any]) -> Answers:
    queries = map(search.query, inputs)
    found = collection.search_stream(queries, where=_where(search), **_options(search))
    return [_read(search, hits) for hits in found]


def awaited(
    loop: asyncio.Runner, collection: AsyncCollection, search: Search, inputs: Sequence[Any]
) -> Answers:
    async def answer(given: Any) -> tuple[Any, Any]:
        query, where = search.query(given), _where(search)
        hits = await collection.search(query, where=where, **options)
        for _ in range(1, search.pages):
            if (cursor := hits.cursor) is not None:
                hits = await collection.search(query, where=where, after=cursor, **options)
        return _read(search, hits)

    async def in_turn() -> Answers:
        return [await answer(given) for given in inputs]

    options = _options(search)
    return loop.run(in_turn())


def by_command(target: str, search: Search, given: Any) -> list[Any]:
    """Run `certa search`, and return the keys that it prints."""
    query = search.query(given)
    words = [] if query is None else ["--query-json", json.dumps(query, default=_as_json)]
    flags = _flags(_options(search) | {"where": _where(search)})
    command = [*CERTA, "search", search.collection, *words, *flags, "--json", "--target", target]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    key = "sku" if search.collection == "skus" else "id"
    return [row[key] for row in map(json.loads, lines) if key in row]


def _options(search: Search) -> dict[str, Any]:
    return {"select": []} | {name: v for name, v in search.options.items() if name != "where"}


def _where(search: Search) -> str | None:
    return price_filter(*search.new_prices()) if search.share else search.options.get("where")


def _read(search: Search, hits: Hits) -> tuple[Any, Any]:
    """Results are decoded only when they are read, so this reads all that was asked for."""
    if search.options:
        for option, read in _READERS.items():
            if option in search.options:
                read(hits)
    return hits.keys, hits.distances if search.inputs == "vectors" else hits.scores


_READERS: dict[str, Any] = {
    "select": Hits.to_arrow,
    "highlight": lambda hits: list(hits.highlights),
    "facets": lambda hits: hits.facets,
    "explain": lambda hits: list(hits.explanations),
}


def _flags(options: dict[str, Any]) -> Iterable[str]:
    for name, value in options.items():
        flag = {"k": "-k", "facets": "--facet"}.get(name, f"--{name.replace('_', '-')}")
        if value is True:
            yield flag
        elif value is not None:
            for each in (value or [""]) if isinstance(value, list) else [value]:
                yield from (flag, str(each))


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tolist()
    kind = "multi_match" if isinstance(value, MultiMatch) else type(value).__name__.lower()
    return {kind: {one.name: getattr(value, one.name) for one in dataclasses.fields(value)}}
