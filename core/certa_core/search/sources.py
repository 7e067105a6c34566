"""Where each kind of query gets its ranking and its matches from."""

import sys
from dataclasses import replace
from functools import cached_property
from typing import Any

from certa_core.filter.cache import BoundedCache
from certa_core.masks import RowMask
from certa_core.ranking import Ranking
from certa_core.search.explanations import explain_text
from certa_core.search.fusion import RANK_OFFSET, Fusion
from certa_core.search.key_order import first_rows
from certa_core.search.matches import Matches, ScoredMatches
from certa_core.search.page import Position, continue_page, join_pages
from certa_core.search.searcher import searcher_of
from certa_core.snapshot import Snapshot
from certa_core.text.query.strings import parsed
from certa_model.call import Call
from certa_model.cursor import Cursor, first_extent
from certa_model.indexes import VectorIndex
from certa_model.limits import MAX_HYBRID_LEGS
from certa_model.options import SearchOptions
from certa_model.queries import (
    Bool,
    Boost,
    Hybrid,
    Match,
    MultiMatch,
    Nearest,
    Phrase,
    Query,
    check_query,
)
from certa_model.results import Explanation

# Per snapshot, for the rankings of Nearest queries that are being paged through.
_KEPT_RANKING_BYTES = 8 << 20
_LEGS = frozenset((Match, Phrase, MultiMatch, Bool, Boost, str, Nearest))


class Source:
    """The ranking of no query: every allowed row, in key order, at a score of 0."""

    def __init__(
        self,
        snapshot: Snapshot,
        query: Any,
        options: SearchOptions,
        mask: RowMask,
        cursor: Cursor | None,
        call: Call,
    ) -> None:
        self.snapshot, self.query, self.options = snapshot, query, options
        self.mask, self.cursor, self.call = mask, cursor, call
        self.searcher = searcher_of(snapshot)

    def rank(self, k: int, mask: RowMask, after: Position | None) -> Ranking:
        return first_rows(self.snapshot, mask, k, after and after[1])

    def matches(self) -> Matches:
        return Matches(self.snapshot, self.mask)

    def explain(self, page: Ranking) -> list[Explanation]:
        return [Explanation(0.0, "there is no query")] * len(page.keys)

    def _explain(self, query: Any, addresses: Any, scores: list[float]) -> list[Explanation]:
        """Explain the scores that one query, which is not a Hybrid, gave to some rows."""
        if isinstance(query, Nearest):
            index = self.snapshot.indexes.get(query.field)
            metric = index.metric if isinstance(index, VectorIndex) else query.metric or "l2"
            return [
                Explanation(score, f"the {metric} distance in {query.field}") for score in scores
            ]
        snapshot = self.searcher.with_terms(self.snapshot, [query], self.call)
        return explain_text(snapshot, query, addresses, scores, self.call)

    @property
    def _extent(self) -> tuple[int, int]:
        """The depth and the lead of the ranking."""
        cursor = self.cursor
        return (cursor.depth, cursor.lead) if cursor else first_extent(self.query, self.options)


class TextSource(Source):
    def rank(self, k: int, mask: RowMask, after: Position | None) -> Ranking:
        return self.searcher.search_text(self.snapshot, [self.query], k, mask, self.call, after)

    def explain(self, page: Ranking) -> list[Explanation]:
        return self._explain(self.query, page.addresses, page.scores.tolist())

    def matches(self) -> Matches:
        return self.searcher.text_matches(self.snapshot, self.query, self.mask, self.call)


class NearestSource(Source):
    """Pages are slices of one ranking: its lead, then what a search to its depth finds after that.

    Most first pages are never continued, and this lets them be a search for k rows alone.
    """

    def rank(self, k: int, mask: RowMask, after: Position | None) -> Ranking:
        if self.cursor is None and self._extent[1]:
            return self._lead
        return continue_page(self._whole, k, after, ascending=True)

    def explain(self, page: Ranking) -> list[Explanation]:
        return self._explain(self.query, page.addresses, page.scores.tolist())

    def matches(self) -> Matches:
        return ScoredMatches(self.snapshot, (self._whole.addresses, self._whole.scores))

    @cached_property
    def _whole(self) -> Ranking:
        if self.cursor is None:
            return self._ranking()
        known, key = _kept_rankings(self.snapshot), (self.cursor.fingerprint, self._extent)
        if (whole := known.get(key)) is None:
            whole = self._ranking()
            known.put(key, whole, _size(whole))
        return whole

    def _ranking(self) -> Ranking:
        depth, lead = self._extent
        if lead == 0:
            return self._nearest(depth)
        if lead == depth or len(self._lead.keys) < lead:
            return self._lead
        last = self._lead.scores.item(-1), self._lead.keys.item(-1)
        rest = continue_page(self._nearest(depth), depth - lead, last, ascending=True)
        return join_pages([self._lead, rest])

    @cached_property
    def _lead(self) -> Ranking:
        return self._nearest(self._extent[1])

    def _nearest(self, k: int) -> Ranking:
        return self.searcher.search_vectors(self.snapshot, [self.query], k, self.mask, self.call)


class HybridSource(Source):
    def __init__(self, *request: Any) -> None:
        super().__init__(*request)
        snapshot, searcher, depth, pages = self.snapshot, self.searcher, self._extent[0], []
        self._legs = [parsed(snapshot, leg) for leg in self.query.queries]
        for leg in self._legs:
            run: Any = searcher.search_vectors if isinstance(leg, Nearest) else searcher.search_text
            pages.append(run(snapshot, [leg], depth, self.mask, self.call))
        self.fusion = Fusion(snapshot, self.query, pages)

    def rank(self, k: int, mask: RowMask, after: Position | None) -> Ranking:
        if self.cursor or self.options.group_by is not None:
            return continue_page(self._whole, k, after, ascending=False)
        return self.fusion.best(k)

    def matches(self) -> Matches:
        return ScoredMatches(self.snapshot, (self._whole.addresses, self._whole.scores))

    def explain(self, page: Ranking) -> list[Explanation]:
        places, shares = self.fusion.legs(page), self.fusion.legs(page, as_shares=True)
        formula = "weight * its score scaled to 0-1"
        if self.query.fusion == "rrf":
            formula = f"weight / ({RANK_OFFSET} + rank)"
        parts: list[list[Explanation]] = [[] for _ in places]
        for number, leg in enumerate(self._legs):
            scores = [place.score for each in places if (place := each[number])]
            found = {hit: share for hit, each in enumerate(shares) if (share := each[number])}
            inner = self._explain(leg, page.addresses[list(found)], scores)
            for (hit, share), part in zip(found.items(), inner, strict=True):
                what = f"query {number + 1} at rank {share.rank}: {formula}"
                parts[hit].append(Explanation(share.score, what, [part]))
        totals = zip(page.scores.tolist(), parts, strict=True)
        return [Explanation(score, "the sum over the queries", each) for score, each in totals]

    @cached_property
    def _whole(self) -> Ranking:
        return self.fusion.best()


def _size(page: Ranking) -> int:
    """Return the bytes that a page holds, with its Python objects."""
    strings = sum(map(sys.getsizeof, page.keys)) if page.keys.dtype == object else 0
    return (
        1_000
        + strings
        + 20 * len(page.addresses if page.addresses.base is None else page.addresses.base)
    )


def _kept_rankings(snapshot: Snapshot) -> BoundedCache[Any]:
    known: BoundedCache[Any] | None = snapshot.derived.get(_kept_rankings)
    return known or snapshot.derived.setdefault(_kept_rankings, BoundedCache(_KEPT_RANKING_BYTES))


def source_of(
    snapshot: Snapshot,
    query: Query,
    options: SearchOptions,
    mask: RowMask,
    cursor: Cursor | None,
    call: Call,
) -> Source:
    kind: type[Source] = TextSource
    if isinstance(query, str):
        query = parsed(snapshot, query)
    elif query is None:
        kind = Source
    elif isinstance(query, Nearest):
        kind = NearestSource
    elif isinstance(query, Hybrid):
        kind = HybridSource
        # The legs check themselves, and a full check takes as long as a quick leg.
        legs = query.queries
        is_usual = type(legs) in (list, tuple) and 0 < len(legs) <= MAX_HYBRID_LEGS
        if not (is_usual and _LEGS.issuperset(map(type, legs))):
            check_query(query)
        elif query.weights is not None or query.fusion not in ("rrf", "weighted"):
            check_query(replace(query, queries=[""] * len(legs)))
    return kind(snapshot, query, options, mask, cursor, call)
