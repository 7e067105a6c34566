"""Makes one query's page, sorted, grouped, counted or explained as its options ask."""

from certa_core.masks import RowMask
from certa_core.ranking import Ranking
from certa_core.search.facets import count_values
from certa_core.search.groups import grouped
from certa_core.search.matches import Matches
from certa_core.search.page import Position, Ranker, new_page
from certa_core.search.rows import ordered_column
from certa_core.search.sorting import sorted_rows
from certa_core.search.sources import HybridSource, Source
from certa_model.results import Details


def answer(source: Source) -> tuple[Ranking, Details | None]:
    snapshot, options, cursor, call = source.snapshot, source.options, source.cursor, source.call
    ranker: Ranker = source.rank
    mask, details = source.mask, Details()
    if options.sort is not None or options.facets:
        matches = source.matches()
        matching = matches.mask
        if options.sort is not None:
            ranker, mask = _sorted(source, matches, options.sort), matching
        if options.facets:
            details.facets = _facets(source, matching)
        if options.total:
            details.total = sum(matching.counts)
    elif options.total:
        details.total = source.matches().count()
    if options.group_by is not None:
        column = ordered_column(snapshot, options.group_by, "group")
        ranker = grouped(snapshot, ranker, column, options.group_size, call)
    page = ranker(int(options.k), mask, None if cursor is None else (cursor.score, cursor.key))
    if type(source) is HybridSource:
        details.legs = source.fusion.legs(page)
    elif not (options.total or options.facets or options.explain):
        return page, None
    if options.explain:
        details.explanations = source.explain(page)
    return page, details


def _sorted(source: Source, matches: Matches, name: str) -> Ranker:
    snapshot, descending = source.snapshot, bool(source.options.descending)
    column = ordered_column(snapshot, name, "sort")

    def rank(k: int, mask: RowMask, after: Position | None) -> Ranking:
        addresses, keys = sorted_rows(snapshot, column, descending, k, mask, after and after[1])
        return new_page(addresses, keys, matches.scores_at(addresses))

    return rank


def _facets(source: Source, matching: RowMask) -> dict[str, list[tuple[object, int]]]:
    facets = {}
    for name in source.options.facets:
        source.call.check()
        column = ordered_column(source.snapshot, name, "count", lists=True)
        facets[name] = count_values(source.snapshot, column, matching, source.options.facet_size)
    return facets
