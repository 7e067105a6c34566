"""Makes one query's page, with all that its options ask for."""

from certa_core.masks import RowMask
from certa_core.ranking import Ranking
from certa_core.search.facets import count_values
from certa_core.search.groups import grouped
from certa_core.search.highlights import find_highlights
from certa_core.search.page import Position, Ranker, new_page
from certa_core.search.rows import ordered_column
from certa_core.search.sorting import sorted_rows
from certa_core.search.sources import HybridSource, Source
from certa_model.results import Details


def answer(source: Source) -> tuple[Ranking, Details | None]:
    snapshot, options, cursor = source.snapshot, source.options, source.cursor
    ranker: Ranker = source.rank
    mask = source.mask
    if options.sort is not None:
        ranker, mask = _sorted(source, options.sort), source.matches.mask
    if options.group_by is not None:
        column = ordered_column(snapshot, options.group_by, "group")
        ranker = grouped(snapshot, ranker, column, options.group_size, source.call)
    page = ranker(int(options.k), mask, None if cursor is None else (cursor.score, cursor.key))
    wants_details = options.total or options.facets or options.highlight or options.explain
    return page, _details(source, page) if wants_details or type(source) is HybridSource else None


def _sorted(source: Source, name: str) -> Ranker:
    snapshot, descending = source.snapshot, bool(source.options.descending)
    column = ordered_column(snapshot, name, "sort")

    def rank(k: int, mask: RowMask, after: Position | None) -> Ranking:
        addresses, keys = sorted_rows(snapshot, column, descending, k, mask, after and after[1])
        return new_page(addresses, keys, source.matches.scores_at(addresses))

    return rank


def _details(source: Source, page: Ranking) -> Details:
    snapshot, options, details = source.snapshot, source.options, Details()
    if options.facets:
        details.facets = facets = {}
        for name in options.facets:
            source.call.check()
            column = ordered_column(snapshot, name, "count", lists=True)
            facets[name] = count_values(snapshot, column, source.matches.mask, options.facet_size)
    if options.total:
        details.total = source.matches.count()
    if isinstance(source, HybridSource):
        details.legs = source.fusion.legs(page)
    if options.highlight:
        queries = source.text_queries
        snapshot = source.searcher.with_terms(snapshot, queries, source.call)
        details.highlights = find_highlights(
            snapshot, queries, options.highlight, page.addresses, source.call
        )
    if options.explain:
        details.explanations = source.explain(page)
    return details
