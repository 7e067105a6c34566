"""A filter applies before ranking, on every path."""

import itertools
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from certa_client import (
    Bool,
    Boost,
    Hybrid,
    Match,
    MultiMatch,
    Nearest,
    Phrase,
    TextIndex,
    VectorIndex,
)
from certa_core.filter import masking
from certa_core.search import gather
from tests.search.shop import KEYS, WORDS, open_shop


@pytest.mark.parametrize("vector_indexes", [[], [VectorIndex("vector")]], ids=["scan", "indexed"])
def test_every_kind_of_query_is_filtered_before_it_is_ranked(db, name, vector_indexes):
    rows = [
        {"id": 1, "text": "wool", "vector": [0.0, 0.0], "shop": "a"},
        {"id": 2, "text": "long wool scarf", "vector": [5.0, 5.0], "shop": "b"},
    ]
    shops = db.create_collection(name, rows, "id", [TextIndex("text"), *vector_indexes])
    wool, origin = Match("wool", "text"), Nearest([0, 0], "vector")
    queries = [wool, MultiMatch("wool", ["text"]), Phrase("wool", "text"), "wool", None, origin]
    queries += [Match("wol", "text", fuzziness=1), Bool(must=[wool]), Hybrid([wool, origin])]
    queries += [Boost(wool, "scarf"), MultiMatch("wool", ["text"], combined=True), "wo*"]
    for query in queries:
        assert shops.search(query, k=1).keys.tolist() == [1], query
        assert shops.search(query, k=1, where="shop = 'b'").keys.tolist() == [2], query


@pytest.mark.parametrize(
    "settings",
    [{}, {"sub_index": "hnsw"}, *({"quantizer": name} for name in ("none", "sq", "pq", "rq"))],
    ids=str,
)
def test_a_filter_never_shortens_the_neighbours(embedded_db, name, settings):
    points = np.random.default_rng(2).normal(size=(5_000, 16)).astype(np.float32)
    farthest = np.argsort((points**2).sum(axis=1))[-12:]
    vectors = pa.FixedSizeListArray.from_arrays(points.ravel(), 16)
    rows = pa.table({"id": range(5_000), "v": vectors, "rare": np.isin(range(5_000), farthest)})
    cloud = embedded_db.create_collection(name, rows, "id", [VectorIndex("v", **settings)])
    for k in (10, 50):
        hits = cloud.search(Nearest(np.zeros(16), "v"), k, "rare = true")
        assert hits.keys.tolist() == farthest[:k].tolist()


def test_rows_are_the_same_before_and_after_their_column_is_opened(embedded_db, name):
    numbers = np.arange(140_000)
    missing = numbers % 7 == 0
    columns = {
        "text": pa.array(numbers, mask=missing).cast(pa.string()),
        "odd": pa.array(numbers % 2 == 1, mask=missing),
        "half": pa.array(numbers / 2, mask=missing),
        "pair": pa.FixedSizeListArray.from_arrays(np.repeat(numbers / 1, 2), 2),
    }
    table = pa.table({"id": numbers, **columns})
    stored = embedded_db.create_collection(name, table, "id")
    keys = [139_999, 7, 65_535, 65_536, 65_537, 0, 131_072, 3]
    for _ in range(gather._COLD_READS + 2):
        assert stored.get(keys, list(columns)).to_pylist() == table.take(keys).to_pylist()


def test_counts_and_facets_that_skip_scoring_agree_with_a_scan(embedded_db, name):
    """Enough rows for every form of postings, and for docs beyond 16 bits."""
    rng = np.random.default_rng(3)
    words = pa.array(rng.zipf(1.3, (3, 90_000)).ravel() % 5_000).cast(pa.string())
    first, second, third = (words[start : start + 90_000] for start in range(0, 270_000, 90_000))
    body = pc.binary_join_element_wise(first, second, " ")
    kinds = rng.integers(20, size=90_000)
    rows = pa.table({"id": range(90_000), "title": third, "body": body, "kind": kinds})
    texts = embedded_db.create_collection(name, rows, "id", [TextIndex("title"), TextIndex("body")])
    queries = [Match(text, "body") for text in ("1", "40", "1500", "2 60 1501 absent")]
    queries += ["1 77", "12*", Boost("3", "4"), Bool(should=["body:9", Bool(must=["title:8"])])]
    queries += [MultiMatch("5 90", ["title", "body"], combined=True), "+1 2", "1 -2", '"1 2"']
    for change in (lambda: None, lambda: texts.upsert(rows.slice(100, 3_000))):
        change()
        for query, where in itertools.product(queries, (None, "kind = 3", "kind > 0")):
            found = texts.scan(query, where, ["kind"]).read_all()["kind"].to_numpy()
            hits = texts.search(query, 1, where, [], total=True, facets=["kind"], facet_size=20)
            assert hits.total == texts.count(query, where) == len(found), (query, where)
            assert hits.facets["kind"] == Counter(found.tolist()), (query, where)


@pytest.mark.parametrize("key_kind", KEYS)
def test_a_new_filter_applied_in_the_kernel_gives_the_hits_of_its_mask(
    embedded_db, name, key_kind, monkeypatch
):
    shop, _ = open_shop(embedded_db, name, key_kind)
    rng, masked, make_mask = random.Random(6), [], masking._make_mask
    monkeypatch.setattr(masking, "_make_mask", lambda *a: masked.append(1) or make_mask(*a))
    tests = ["stock > 70", "stock IN (1, 5, 9)", "brand != 'Bolt'", "price <= 1.5", "NOT sale"]
    tests += ["weight = 7", "size.cm > 0", "brand LIKE 'a%'", "added IS NULL", "'eco' IN tags"]
    tests += ["stock > 3 AND stock <= 20", "brand >= 'B' AND brand < 'b'", "stock BETWEEN 9 AND 2"]
    for number in range(400):
        where = rng.choice([" AND ", " AND ", " OR "]).join(rng.sample(tests, rng.randint(1, 3)))
        where += f" /* {name} {number} */"
        text = " ".join(rng.sample(WORDS, rng.randint(1, 4)))
        matches = Match(text, "body", "and"), Match(text, "body")
        query = rng.choice([*matches, text, f"+{text} -red", None])
        k = rng.choice([1, 3, 10])
        expected, _ = shop.search_batch([query, query], k, f"({where})", ["stock"])
        assert shop.search(query, k, where, ["stock"]).to_list() == expected.to_list(), (
            query,
            where,
        )
    assert 100 < len(masked) - 400 < 250
