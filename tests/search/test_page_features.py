"""Sorting, groups, facets, totals, Hybrid and their pages, against plain Python."""

from collections import Counter

import numpy as np
import pytest

from certa_client import Bool, Hybrid, InvalidArgument, Match, Nearest, Phrase
from tests.search.shop import every_page, pairs, value

NEAREST = Nearest([1, 2], "vector")
QUERIES = {
    "none": None,
    "match": Match("red wool", "body"),
    "rare": Phrase("silk coat", "body"),
    "string": "+scarf warm -blue",
    "nothing": Match("absent", "body"),
    "nearest": NEAREST,
    "hybrid": Hybrid(["long coat", NEAREST]),
    "weighted": Hybrid([Match("red", "title"), NEAREST, "silk"], "weighted", [2, 1, 0.5]),
}
FILTERS = {None: lambda row: True, "stock > 60": lambda row: (row["stock"] or 0) > 60}
COLUMNS = ["brand", "stock", "weight", "price", "added", "sale", "size.cm", "id"]


def whole_ranking(stocked, query, where):
    shop, rows = stocked
    allowed = sorted(key for key, row in rows.items() if FILTERS[where](row))
    if query is None:
        return [(key, 0.0) for key in allowed]
    if isinstance(query, Nearest):
        gaps = {key: np.subtract(rows[key]["vector"], query.vector) for key in allowed}
        return sorted(((key, gap @ gap) for key, gap in gaps.items()), key=lambda hit: hit[1])
    if isinstance(query, Hybrid):
        scored = fused(query, [whole_ranking(stocked, leg, where)[:100] for leg in query.queries])
    else:
        every = pairs(shop.scan(query, select=[]).read_all().to_pylist())
        scored = [hit for hit in every if FILTERS[where](rows[hit[0]])]
    return sorted(scored, key=lambda hit: (-hit[1], hit[0]))


def fused(query, legs):
    totals = Counter()
    for leg, weight in zip(legs, query.weights or [1] * len(legs), strict=True):
        for rank, (key, score) in enumerate(leg, 1):
            best, worst = leg[0][1], leg[-1][1]
            share = 1 if best == worst else (score - worst) / (best - worst)
            totals[key] += weight / (60 + rank) if query.fusion == "rrf" else weight * share
    return [(key, float(np.float32(total))) for key, total in totals.items()]


def by_column(ranking, rows, column, descending):
    ranking = sorted(ranking)
    known = [hit for hit in ranking if value(rows[hit[0]], column) is not None]
    known.sort(key=lambda hit: value(rows[hit[0]], column), reverse=descending)
    return known + [hit for hit in ranking if value(rows[hit[0]], column) is None]


def best_of_groups(ranking, rows, column, size):
    seen, kept = Counter(), []
    for hit in ranking:
        seen[group := value(rows[hit[0]], column)] += 1
        if seen[group] <= size:
            kept.append(hit)
    return kept


@pytest.fixture(params=[(q, w) for q in QUERIES for w in FILTERS], ids=str)
def case(request, stocked):
    query, where = QUERIES[request.param[0]], request.param[1]
    return *stocked, query, {"where": where, "select": []}, whole_ranking(stocked, query, where)


def test_pages_join_to_the_ranking(case):
    shop, _, query, options, ranking = case
    assert (
        pairs(
            shop.search(query, 1_000, depth=100 if isinstance(query, Hybrid) else None, **options)
        )
        == ranking
    )
    assert every_page(shop, query, 17, **options) == ranking


def test_sorting_puts_ties_in_key_order_and_nulls_last(case):
    shop, rows, query, options, ranking = case
    for number, column in enumerate(COLUMNS):
        for descending in (False, True):
            found = every_page(
                shop, query, 99 if number else 13, sort=column, descending=descending, **options
            )
            assert found == by_column(ranking, rows, column, descending), column


def test_groups_keep_their_best_hits(case):
    shop, rows, query, options, ranking = case
    for column, size, k in [("brand", 1, 2), ("price", 3, 7), ("stock", 1, 60), ("size.cm", 2, 20)]:
        found = every_page(shop, query, k, group_by=column, group_size=size, **options)
        assert found == best_of_groups(ranking, rows, column, size), column
    found = every_page(shop, query, 3, group_by="brand", group_size=2, sort="stock", **options)
    assert found == best_of_groups(by_column(ranking, rows, "stock", False), rows, "brand", 2)


def test_facets_and_totals_count_every_match(case):
    shop, rows, query, options, ranking = case
    options |= {"facets": [*COLUMNS, "tags"], "facet_size": 5, "total": True}
    first = shop.search(query, 3, **options)
    assert pairs(first) == ranking[:3]
    assert first.total == len(ranking)
    for column, found in first.facets.items():
        values = [value(rows[key], column) for key, _ in ranking]
        if column == "tags":
            values = [tag for tags in values for tag in set(tags or ())]
        counts = Counter(item for item in values if item is not None)
        assert list(found.items()) == sorted(counts.items(), key=lambda c: (-c[1], c[0]))[:5]
    second = shop.search(query, 3, after=first.cursor, **options)
    assert (second.total, second.facets) == (first.total, first.facets)


@pytest.mark.parametrize("name", ["hybrid", "weighted"])
def test_hybrid_reports_each_legs_rank_and_score(stocked, name):
    query = QUERIES[name]
    legs = [whole_ranking(stocked, leg, None)[:20] for leg in query.queries]
    places = [{key: (rank, score) for rank, (key, score) in enumerate(leg, 1)} for leg in legs]
    hits = stocked[0].search(query, 30, depth=20)
    assert [list(found) for found in hits.legs] == [
        [leg.get(key) for leg in places] for key in hits.keys.tolist()
    ]
    assert any(None in found for found in hits.legs)


def test_a_mixed_batch_equals_its_queries_alone(stocked):
    shop, _ = stocked
    queries = [*QUERIES.values(), Bool(must=["red"], must_not=["title:coat"])]
    for options in ({}, {"total": True, "where": "sale"}):
        for query, hits in zip(queries, shop.search_batch(queries, 4, **options), strict=True):
            alone = shop.search(query, 4, **options)
            assert hits.to_list() == alone.to_list()
            assert (hits.total, hits.certificate) == (alone.total, alone.certificate)
    assert shop.search_batch([]) == []


def test_scan_and_count_give_every_match_in_key_order(stocked):
    shop, rows = stocked
    assert shop.scan().read_all().to_pylist() == [rows[key] for key in sorted(rows)]
    expected = [key for key in sorted(rows) if "red" in rows[key]["body"] and rows[key]["sale"]]
    found = shop.scan(Match("red", "body"), "sale", ["vector"]).read_all()
    assert found.column_names == ["id", "vector", "_score"]
    assert found["id"].to_pylist() == expected
    assert found["vector"].to_pylist() == [rows[key]["vector"] for key in expected]
    assert shop.count("body:red", "sale") == len(expected)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"k": 0}, "k must be"),
        ({"k": "3"}, "k must be"),
        ({"k": 10_001}, "10,000"),
        ({"depth": 0}, "depth"),
        ({"select": ["bodi"]}, "'bodi'.*'body'"),
        ({"sort": "prise"}, "'prise'.*'price'"),
        ({"sort": "tags"}, "holds lists"),
        ({"sort": "vector"}, "holds lists"),
        ({"descending": True}, "sort="),
        ({"group_by": "tags"}, "holds lists"),
        ({"group_by": "brand", "group_size": 0}, "group_size"),
        ({"facets": ["size.mm"]}, "'mm'"),
        ({"facets": ["brand"], "facet_size": 0}, "facet_size"),
        ({"highlight": ["brand"]}, "text index"),
    ],
)
def test_bad_options_are_refused_even_when_nothing_matches(stocked, options, cause):
    with pytest.raises(InvalidArgument, match=cause):
        stocked[0].search("absent", **options)


def test_a_batch_past_its_limits_is_refused(stocked):
    with pytest.raises(InvalidArgument, match="2,000,000"):
        stocked[0].search_batch(["red"] * 201, k=10_000)
    with pytest.raises(InvalidArgument, match="text query"):
        stocked[0].count(NEAREST)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        (Hybrid([]), "at least one"),
        (Hybrid(["red"] * 17), "limit is 16"),
        (Hybrid(["red", None]), "NoneType"),
        (Hybrid([Hybrid(["red"])]), "Hybrid"),
        (Hybrid(["red"], "max"), "fusion"),
        (Hybrid(["red"], weights=[1, 2]), "one weight"),
        (Hybrid(["red"], weights=[-1]), "weight"),
        (Hybrid([Match("red", "body", boost=-1)]), "boost"),
        (Hybrid([Nearest([1, 2], "vector", recall=2)]), "recall"),
    ],
)
def test_a_malformed_hybrid_is_refused(stocked, query, cause):
    with pytest.raises(InvalidArgument, match=cause):
        stocked[0].search(query)
