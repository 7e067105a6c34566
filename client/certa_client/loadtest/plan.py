"""What a load test sends, to whom, and how hard."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from certa_client.cli.options import Target
from certa_client.collection import Collection
from certa_client.database import Database
from certa_client.hits import Hits
from certa_model.queries import Hybrid, Nearest, Query

KINDS = "text", "vector", "hybrid", "write"


@dataclass(frozen=True)
class Variant:
    """A target and the settings it is driven with. A comparison has two."""

    target: str
    collection: str
    metrics: str | None
    k: int
    where: str | None
    select: tuple[str, ...]
    batch: int
    concurrency: int
    # Calls a second for an open loop. None is a closed loop.
    rate: float | None
    # The share of calls that are writes.
    writes: float
    timeout: float

    def search(self, collection: Collection, queries: list[Query], timeout: float) -> list[Hits]:
        options = self.k, self.where, list(self.select), timeout
        if self.batch == 1:
            return [collection.search(queries[0], *options)]
        return collection.search_batch(queries, *options)


@dataclass(frozen=True)
class Plan:
    queries: Sequence[Query]
    variants: Mapping[str, Variant]
    processes: int
    block_seconds: float
    warm_up_seconds: float
    rounds: int
    # Keyword arguments of `connect`. They may hold a key, so they never reach a report.
    credentials: Mapping[str, Any]

    @property
    def blocks(self) -> list[str]:
        """A-B-B-A, so that a drift in the machine's speed falls on both variants alike."""
        names = list(self.variants)
        return (names + names[::-1] if len(names) > 1 else names) * self.rounds

    def connect(self, variant: Variant) -> Database:
        # A repeated call would hide the refusal or the lost connection that the test is to count.
        options: dict[str, Any] = {**self.credentials, "retries": 0}
        return Target(variant.target, options).connect(writes=True)


class Request(NamedTuple):
    kind: str
    # Places in the plan's queries.
    numbers: list[int]


def requests(queries: Sequence[Query], batch: int) -> list[Request]:
    """Return every query once, in batches of one kind, in an order that is the same each run."""
    found = []
    for kind in KINDS:
        numbers = [number for number, query in enumerate(queries) if kind_of(query) == kind]
        found += [Request(kind, numbers[i : i + batch]) for i in range(0, len(numbers), batch)]
    random.Random(0).shuffle(found)
    return found


def kind_of(query: Query) -> str:
    return {Nearest: "vector", Hybrid: "hybrid"}.get(type(query), "text")
