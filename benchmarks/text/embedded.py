"""Certa through its public client. Making the queries and reading the hits are both timed."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numpy.typing import NDArray

from benchmarks.text.workloads import FIELD_BOOSTS, MAX_EXPANSIONS, Hits, Workload
from benchmarks.timing import timed
from certa_client import Collection, Match, MultiMatch, Phrase
from certa_core.text.settings import settings


class Batched:
    """One `search_batch` call for the whole workload."""

    def __init__(self, collection: Collection) -> None:
        self.collection = collection

    def search(self, workload: Workload, k: int) -> list[Hits]:
        return [Hits(*pair) for pair in self._search(workload, k)]

    def seconds(self, workload: Workload, k: int) -> float:
        return timed(lambda: self._search(workload, k))()

    def _search(self, workload: Workload, k: int) -> list[tuple[NDArray[Any], NDArray[Any]]]:
        answers = self.collection.search_batch(queries(workload), k=k, select=[])
        return [(hits.keys, hits.scores) for hits in answers]


class OneByOne(Batched):
    """One `search` call per query."""

    def _search(self, workload: Workload, k: int) -> list[tuple[NDArray[Any], NDArray[Any]]]:
        answers = (self.collection.search(query, k=k, select=[]) for query in queries(workload))
        return [(hits.keys, hits.scores) for hits in answers]


class Without(Batched):
    """The same batch, with one of the text engine's switches off."""

    def __init__(self, collection: Collection, switch: str) -> None:
        super().__init__(collection)
        self._switch = switch

    def _search(self, workload: Workload, k: int) -> list[tuple[NDArray[Any], NDArray[Any]]]:
        with _switched_off(self._switch):
            return super()._search(workload, k)


def queries(workload: Workload) -> list[Match] | list[Phrase] | list[MultiMatch]:
    texts = workload.texts
    match workload.kind:
        case "or":
            return [Match(text, "body") for text in texts]
        case "and":
            return [Match(text, "body", "and") for text in texts]
        case "phrase":
            return [Phrase(text, "body") for text in texts]
        case "multi":
            return [MultiMatch(text, FIELD_BOOSTS) for text in texts]
        case "fuzzy1":
            return [Match(t, "body", fuzziness=1, max_expansions=MAX_EXPANSIONS) for t in texts]
        case "fuzzy2":
            return [Match(t, "body", fuzziness=2, max_expansions=MAX_EXPANSIONS) for t in texts]


@contextmanager
def _switched_off(switch: str) -> Iterator[None]:
    before = getattr(settings, switch)
    setattr(settings, switch, False)
    try:
        yield
    finally:
        setattr(settings, switch, before)
