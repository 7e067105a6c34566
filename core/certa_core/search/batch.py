"""Answers a batch of queries, in one call to the kernels where nothing else is asked for."""

from collections.abc import Sequence
from itertools import pairwise
from types import NoneType
from typing import Any

from certa_core.filter.masking import AllowedRows, allowed_rows, row_mask
from certa_core.ranking import Ranking, has_text_keys
from certa_core.search.answer import answer
from certa_core.search.highlights import find_highlights
from certa_core.search.key_order import first_rows
from certa_core.search.rows import selection
from certa_core.search.searcher import LOCAL, Searcher
from certa_core.search.sources import source_of
from certa_core.snapshot import Snapshot
from certa_core.text.query.strings import parsed
from certa_core.text.search import join_rankings
from certa_model import limits
from certa_model.call import Call
from certa_model.checks import check_list
from certa_model.cursor import Cursor, fingerprint, read_cursor
from certa_model.errors import InvalidArgument
from certa_model.limits import MAX_K
from certa_model.options import SearchOptions, check_options
from certa_model.queries import Bool, Boost, Match, MultiMatch, Nearest, Phrase, Query, check_query
from certa_model.results import Details, Results

_TEXT = frozenset((Match, Phrase, MultiMatch, Bool, Boost, str))


def search(
    snapshot: Snapshot, queries: Sequence[Query], options: SearchOptions, call: Call
) -> Results:
    k, select = options.k, options.select
    only_ranks = (
        options.sort is options.group_by is None
        and options.depth is None
        and options.total is options.explain is options.descending is False
        and not options.facets
    )
    if not (only_ranks and type(k) is int and 0 < k <= MAX_K and options.group_size == 1):
        check_options(options)
        k = int(k)
    if type(queries) is not list or len(queries) != 1:
        _check_batch(queries, k)
    columns = None if select == [] else selection(snapshot, select, False)
    cursor = None if options.after is None else _cursor(snapshot, queries, options)
    ranking = _rank(snapshot, queries, k, options, cursor, call) if only_ranks else None
    details = None
    if ranking is None:
        ranking, details = _one_by_one(snapshot, queries, options, cursor, call)
    offsets, addresses, keys, scores, certificates = ranking
    rows = columns.read(addresses) if columns and columns.readers else None
    if options.highlight:
        details = details or [Details() for _ in queries]
        for query, own, (start, end) in zip(queries, details, pairwise(offsets), strict=True):
            hits = addresses[start:end]
            own.highlights = find_highlights(snapshot, query, options.highlight, hits, call)
    return Results(snapshot.token, snapshot.key, offsets, keys, scores, certificates, rows, details)


def _rank(
    snapshot: Snapshot,
    queries: Sequence[Any],
    k: int,
    options: SearchOptions,
    cursor: Cursor | None,
    call: Call,
) -> Ranking | None:
    """Return None for queries that one call to the kernels cannot answer."""
    searcher: Searcher = snapshot.derived.get(Searcher, LOCAL)
    where, is_single = options.where, len(queries) == 1
    kind = type(queries[0]) if is_single else _common_kind(queries)
    if kind is Nearest and cursor is None:
        return searcher.search_vectors(snapshot, queries, k, row_mask(snapshot, where, call), call)
    if kind not in _TEXT and not (is_single and kind is NoneType):
        return None
    rows: AllowedRows = snapshot.live
    if where is not None:
        rows = allowed_rows(snapshot, where, call, searcher is not LOCAL or not is_single)
    if kind is NoneType:
        call.check()
        return first_rows(snapshot, rows, k, None if cursor is None else cursor.key)
    if kind is str:
        queries = [parsed(snapshot, query) for query in queries]
    after = None if cursor is None else (cursor.score, cursor.key)
    return searcher.search_text(snapshot, queries, k, rows, call, after)


def _common_kind(queries: Sequence[Query]) -> type:
    """Text queries of several kinds count as plain strings, which some of them may be."""
    kinds: set[type] = set(map(type, queries))
    if len(kinds) == 1:
        return kinds.pop()
    return str if kinds <= _TEXT else object


def _check_batch(queries: Sequence[Query], k: int) -> None:
    check_list("the batch", queries, limits.MAX_BATCH_QUERIES)
    if len(queries) * k > limits.MAX_BATCH_HITS:
        raise InvalidArgument(
            f"{len(queries):,} queries at k={k:,} could give more than the limit of "
            f"{limits.MAX_BATCH_HITS:,} hits in a batch; send fewer at a time"
        )


def _one_by_one(
    snapshot: Snapshot,
    queries: Sequence[Query],
    options: SearchOptions,
    cursor: Cursor | None,
    call: Call,
) -> tuple[Ranking, list[Details] | None]:
    mask = row_mask(snapshot, options.where, call)
    if len(queries) == 1:
        page, extras = answer(source_of(snapshot, queries[0], options, mask, cursor, call))
        call.check()
        return page, None if extras is None else [extras]
    pages, details = [], []
    for query in queries:
        call.check()
        page, extras = answer(source_of(snapshot, query, options, mask, cursor, call))
        pages.append(page)
        details.append(extras)
    every = [extras or Details() for extras in details] if any(details) else None
    return join_rankings(snapshot, pages), every


def _cursor(snapshot: Snapshot, queries: Sequence[Query], options: SearchOptions) -> Cursor:
    if len(queries) != 1:
        raise InvalidArgument("a cursor continues one query; use `after` with search, not a batch")
    cursor = read_cursor(options.after)
    try:
        is_same = cursor.fingerprint == fingerprint(queries[0], options)
    except TypeError, ValueError, OverflowError, RecursionError:
        is_same = False
    if not is_same or options.depth not in (None, cursor.depth):
        check_query(queries[0])
        raise InvalidArgument(
            "the cursor comes from another search; repeat its query, where, params, sort, group_by "
            "and depth, or search again without `after`"
        )
    if cursor.snapshot != snapshot.token or isinstance(cursor.key, str) != has_text_keys(snapshot):
        raise InvalidArgument("the cursor comes from another collection")
    return cursor
