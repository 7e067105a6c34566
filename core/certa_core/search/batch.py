"""Answers a batch of queries, in one call to the kernels where nothing else is asked for."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, cast

import numpy as np

from certa_core.filter import row_mask
from certa_core.filter.masking import NewFilter, make_mask, pack_conditions, read_filter
from certa_core.ranking import Ranking, has_text_keys
from certa_core.search.answer import answer
from certa_core.search.key_order import page_at
from certa_core.search.page import Position, join_pages
from certa_core.search.rows import selection
from certa_core.search.searcher import LOCAL, Searcher
from certa_core.search.sources import source_of
from certa_core.snapshot import Snapshot
from certa_core.text import search_text
from certa_core.text.query.strings import parsed
from certa_model import limits
from certa_model.call import Call
from certa_model.checks import check_list
from certa_model.cursor import Cursor, fingerprint, read_cursor
from certa_model.errors import InvalidArgument
from certa_model.limits import MAX_K
from certa_model.options import Filter, SearchOptions, check_options
from certa_model.queries import (
    Bool,
    Boost,
    Match,
    MultiMatch,
    Nearest,
    Phrase,
    Query,
    TextQuery,
    check_query,
)
from certa_model.results import Certificate, Details, Results

_TEXT = frozenset((Match, Phrase, MultiMatch, Bool, Boost, str))
_NEAREST = frozenset((Nearest,))
_NO_CERTIFICATE = np.zeros((1, len(Certificate._fields)), np.int64)


def search(
    snapshot: Snapshot, queries: Sequence[Query], options: SearchOptions, call: Call
) -> Results:
    k, select, where = options.k, options.select, options.where
    only_ranks = (
        options.sort is options.group_by is None
        and options.depth is None
        and options.total is options.explain is options.descending is False
        and not (options.highlight or options.facets)
    )
    if not (only_ranks and type(k) is int and 0 < k <= MAX_K and options.group_size == 1):
        check_options(options)
        k = int(k)
    if type(queries) is list and len(queries) == 1:
        kinds = {type(queries[0])}
    else:
        _check_batch(queries, k)
        kinds = set(map(type, queries))
    columns = None if select == [] else selection(snapshot, select, False)
    cursor = None if options.after is None else _cursor(snapshot, queries, options)
    searcher, batch, details = snapshot.derived.get(Searcher, LOCAL), cast(Any, queries), None
    if only_ranks and kinds and kinds <= _TEXT:
        if str in kinds:
            batch = [parsed(snapshot, query) for query in queries]
        after = None if cursor is None else (cursor.score, cursor.key)
        if where is None:
            ranking = searcher.search_text(snapshot, batch, k, snapshot.live, call, after)
        else:
            ranking = _filtered_text(snapshot, searcher, batch, k, where, call, after)
    elif only_ranks and kinds == _NEAREST and cursor is None:
        ranking = searcher.search_vectors(snapshot, batch, k, row_mask(snapshot, where, call), call)
    else:
        ranking, details = _one_by_one(snapshot, queries, options, cursor, call)
    offsets, addresses, keys, scores, certificates = ranking
    rows = columns.read(addresses) if columns and columns.readers else None
    return Results(snapshot.token, snapshot.key, offsets, keys, scores, certificates, rows, details)


def _filtered_text(
    snapshot: Snapshot,
    searcher: Searcher,
    queries: Sequence[TextQuery],
    k: int,
    where: Filter,
    call: Call,
    after: Position | None,
) -> Ranking:
    """Most filters are never seen again, and the kernel can often apply one without its mask."""
    found = read_filter(snapshot, where)
    if isinstance(found, NewFilter):
        held: list[object] = []
        if searcher is LOCAL and len(queries) == 1 and not found.is_repeated:
            conditions = pack_conditions(snapshot, found.predicate, held)
            if conditions is not None:
                return search_text(snapshot, queries, k, snapshot.live, call, after, conditions)
        found = make_mask(snapshot, found, call)
    return searcher.search_text(snapshot, queries, k, found, call, after)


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
    pages, details = [], []
    for query in queries:
        call.check()
        page, extras = answer(source_of(snapshot, query, options, mask, cursor, call))
        pages.append(page)
        details.append(extras)
    offsets = [0, *accumulate([len(page.keys) for page in pages])]
    addresses, keys, scores, certificates = join_pages(
        pages or [page_at(snapshot, np.empty(0, np.int64))]
    )
    if certificates is not None and len(pages) > 1:
        each = (_NO_CERTIFICATE if page.certificate is None else page.certificate for page in pages)
        certificates = np.concatenate(list(each))
    ranking = Ranking(offsets, addresses, keys, scores, certificates)
    return ranking, [extras or Details() for extras in details] if any(details) else None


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
