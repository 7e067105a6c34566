"""The Searcher of a server whose indexes are on the nodes: it gathers, fans out and merges."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certa_core.cluster import work
from certa_core.cluster.merging import merge
from certa_core.cluster.nodes import Nodes
from certa_core.cluster.statistics import (
    Statistics,
    WithStatistics,
    added_up,
    is_best_of_fields,
    list_terms,
    words_of,
)
from certa_core.masks import Bitmap, RowMask
from certa_core.ranking import ROW_BITS, ROW_MASK, Ranking
from certa_core.search.matches import Matches, ScoredMatches, TextMatches, mask_of
from certa_core.search.searcher import Searcher
from certa_core.store.cache import Cache
from certa_core.store.snapshot import Snapshot
from certa_model.call import Call
from certa_model.queries import Nearest, TextQuery

_ZERO = np.float32(0)
# The indexes of a snapshot with no segments take no bytes.
_NO_BYTES = 0


class Spread:
    """The steps of a Searcher. They are given the store's own snapshots."""

    def __init__(self, nodes: Nodes) -> None:
        self.nodes = nodes

    def searcher(self) -> Searcher:
        steps: Any = self.search_text, self.search_vectors, self.text_matches, self.with_terms
        return Searcher(*steps)

    def search_text(
        self,
        snapshot: Snapshot,
        queries: Sequence[TextQuery],
        k: int,
        mask: RowMask,
        call: Call,
        after: Any = None,
    ) -> Ranking:
        statistics = self.statistics(snapshot, queries, call)
        owners, asked = _by_field(queries) if after is None else (range(len(queries)), queries)
        arguments = statistics, asked, k + 1, after
        shares = self._rankings(snapshot, mask, call, work.search_text, *arguments)
        return merge(snapshot, shares, np.array(owners, np.int64), k)

    def search_vectors(
        self, snapshot: Snapshot, queries: Sequence[Nearest], k: int, mask: RowMask, call: Call
    ) -> Ranking:
        shares = self._rankings(snapshot, mask, call, work.search_vectors, queries, k)
        return _negated(merge(snapshot, list(map(_negated, shares)), np.arange(len(queries)), k))

    def text_matches(
        self, snapshot: Snapshot, query: TextQuery, mask: RowMask, call: Call
    ) -> TextMatches:
        statistics = self.statistics(snapshot, [query], call)
        return _SpreadMatches(self.nodes, snapshot, statistics, query, mask, call)

    def with_terms(self, snapshot: Snapshot, queries: Sequence[TextQuery], call: Call) -> Any:
        return WithStatistics(snapshot, bare(snapshot), self.statistics(snapshot, queries, call))

    def statistics(
        self, snapshot: Snapshot, queries: Sequence[TextQuery], call: Call
    ) -> Statistics:
        if not (words := words_of(bare(snapshot), queries, call)):
            return {}
        answers = self.nodes.ask(snapshot, snapshot.live, call, work.find_terms, words)
        whole = added_up([answer for _, answer in answers])
        if not any(leaf.fuzziness or leaf.ends_in_prefix for leaf in words):
            return whole
        dictionary: Any = WithStatistics(snapshot, bare(snapshot), whole)
        return list_terms(dictionary, words, True, call)

    def _rankings(self, snapshot: Snapshot, *request: Any) -> list[Ranking]:
        return [
            ranking._replace(addresses=_in_whole(ranking.addresses, numbers))
            for numbers, ranking in self.nodes.ask(snapshot, *request)
        ]


class _SpreadMatches(TextMatches):
    def __init__(
        self,
        nodes: Nodes,
        snapshot: Snapshot,
        statistics: Statistics,
        query: TextQuery,
        allowed: RowMask,
        call: Call,
    ) -> None:
        Matches.__init__(self, snapshot, allowed)
        self._ask: Callable[[Any, RowMask], list[Any]] = lambda function, mask: nodes.ask(
            snapshot, mask, call, function, statistics, query
        )

    @property
    def mask(self) -> RowMask:
        found: dict[int, tuple[Bitmap | None, int]] = {}
        for numbers, (bitmaps, counts) in self._ask(work.mask_matches, self._allowed):
            found.update(zip(numbers, zip(bitmaps, counts, strict=True), strict=True))
        ordered = [found[number] for number in range(len(self._snapshot.segments))]
        return RowMask([bitmap for bitmap, _ in ordered], [count for _, count in ordered])

    def count(self) -> int:
        return sum(count for _, count in self._ask(work.count_matches, self._allowed))

    def scores_at(self, addresses: NDArray[np.int64]) -> NDArray[np.float32]:
        return self.scored(mask_of(self._snapshot, addresses)).scores_at(addresses)

    def scored(self, mask: RowMask) -> ScoredMatches:
        answers = self._ask(work.score_matches, mask)
        addresses = np.concatenate([_in_whole(found, numbers) for numbers, (found, _) in answers])
        scores = np.concatenate([scores for _, (_, scores) in answers])
        return ScoredMatches(self._snapshot, (addresses, scores))


def bare(snapshot: Snapshot) -> Snapshot:
    """Return the snapshot without its segments, whose opened indexes only analyse queries."""
    if (found := snapshot.derived.get(bare)) is None:
        known = snapshot.collection_id, snapshot.record, snapshot.manifest, snapshot.definition
        found = snapshot.derived[bare] = Snapshot(*known, [], Cache(_NO_BYTES))
    return found


def _by_field(queries: Sequence[Any]) -> tuple[Sequence[int], Sequence[TextQuery]]:
    """Split each MultiMatch, whose fields have a certificate each. Say whose each part is."""
    parts = []
    for owner, query in enumerate(queries):
        if is_best_of_fields(query):
            for place, (name, boost) in enumerate(query.field_boosts.items()):
                parts.append((place, owner, replace(query, fields={name: boost})))
        else:
            parts.append((0, owner, query))
    # Like queries that stand together share one call to the kernels.
    parts.sort(key=lambda part: part[0])
    return [owner for _, owner, _ in parts], [query for _, _, query in parts]


def _in_whole(addresses: NDArray[np.int64], numbers: Sequence[int]) -> NDArray[np.int64]:
    """Turn addresses within a share into addresses within the whole snapshot."""
    segments: NDArray[np.int64] = np.array(numbers, np.int64)[addresses >> ROW_BITS]
    return segments << ROW_BITS | addresses & ROW_MASK


def _negated(ranking: Ranking) -> Ranking:
    """A subtraction, so that no distance becomes minus zero."""
    return ranking._replace(scores=_ZERO - ranking.scores)
