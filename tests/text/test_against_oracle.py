"""Every kind of text query gives the oracle's keys and scores, bit for bit."""

import random

import pytest

from certa_core.text.settings import settings
from tests.oracle import Oracle, pairs
from tests.text import corpora


@pytest.fixture(scope="module")
def history():
    """Segments of very different sizes and lengths, and the keys to delete from them."""
    rng = random.Random(7)
    rows = corpora.rows(rng, 3600)
    long_rows = [{**row, "body": corpora.text(rng, 60)} for row in rows[3400:3590]]
    batches = [rows[:2800], rows[2800:3400], long_rows, rows[3590:3599], rows[3599:]]
    doomed = {row["id"] for row in rng.sample(rows[:3400], 500)}
    live = [row for batch in batches for row in batch if row["id"] not in doomed]
    return batches, sorted(doomed), live, Oracle(live)


@pytest.fixture(scope="module")
def collection(db, history):
    batches, doomed, _, _ = history
    collection = corpora.load(db, "against-oracle", batches)
    # Many rows leave the statistics through the postings, and few by being analysed again.
    for keys in doomed[20:], doomed[:1], doomed[1:20]:
        collection.delete(keys=keys)
        collection.search(corpora.MultiMatch("aaa", corpora.FIELDS))
    yield collection
    db.drop_collection("against-oracle")


def check(collection, oracle, queries, rng):
    for query in queries:
        k = rng.choice([1, 3, 10, 10, 100, 5000])
        hits = collection.search(query, k=k, select=[])
        assert pairs(hits) == oracle.top(query, k), (query, k)
        attempts, strict, exhaustive, fallbacks, _ = hits.certificate
        assert attempts == strict + exhaustive + fallbacks


@pytest.mark.parametrize("kind", ["or", "and", "phrase", "multi", "combined"])
def test_word_queries(collection, history, kind):
    rng = random.Random(kind)
    check(collection, history[3], [corpora.word_query(rng, [kind], 0) for _ in range(50)], rng)


def test_fuzzy_and_prefix_queries(collection, history):
    rng = random.Random(1)
    check(collection, history[3], [corpora.word_query(rng, fuzzy=1) for _ in range(60)], rng)


def test_nested_queries(collection, history):
    rng = random.Random(2)
    check(collection, history[3], [corpora.nested_query(rng) for _ in range(60)], rng)


@pytest.mark.parametrize("minimum", [1, 3])
def test_queries_of_many_clauses(collection, history, minimum):
    rng = random.Random(minimum)
    should = [corpora.word_query(rng, ["and", "phrase", "multi"], 0) for _ in range(20)]
    should += [corpora.Match(word, "body") for word in corpora.VOCABULARY[20:50]]
    query = corpora.Bool([], should, [corpora.Match("abc", "tags")], minimum)
    check(collection, history[3], [query] * 6, rng)
    assert collection.count(query) == len(history[3].top(query, 10_000))


@pytest.mark.parametrize("switch", ["bulk_and", "certificate"])
def test_the_slower_ways_agree(collection, history, monkeypatch, switch):
    monkeypatch.setattr(settings, switch, False)
    rng = random.Random(switch)
    check(collection, history[3], [corpora.word_query(rng) for _ in range(40)], rng)


@pytest.mark.parametrize("lots", [2, 100, 600])
def test_masks_of_any_selectivity(collection, history, lots):
    rng, (_, _, live, oracle) = random.Random(lots), history
    allowed = {row["id"] for row in live if row["lot"] < lots}
    for _ in range(15):
        query = corpora.nested_query(rng, rng.choice([0, 0, 1]))
        hits = collection.search(query, where=f"lot < {lots}", select=[])
        assert pairs(hits) == oracle.top(query, 10, allowed), query


def test_a_batch_equals_its_queries_one_by_one(collection):
    rng = random.Random(3)
    queries = [corpora.nested_query(rng, rng.choice([0, 0, 1])) for _ in range(20)]
    queries += [corpora.Match(corpora.query_text(rng) + "\n?", "body") for _ in range(20)]
    queries += [corpora.MultiMatch(corpora.query_text(rng), ["title", "body"]) for _ in range(20)]
    for query, hits in zip(queries, collection.search_batch(queries, select=[]), strict=True):
        alone = collection.search(query, select=[])
        assert (pairs(hits), hits.certificate) == (pairs(alone), alone.certificate)


def test_pages_and_counts_cover_every_match(collection, history):
    rng = random.Random(4)
    for _ in range(12):
        query = corpora.nested_query(rng, rng.choice([0, 1]))
        expected = history[3].top(query, 10_000)
        assert collection.count(query) == len(expected), query
        page = collection.search(query, k=40, select=[])
        if page.cursor:
            assert pairs(collection.search(query, k=40, after=page.cursor)) == expected[40:80]


@pytest.mark.parametrize(("k1", "b"), [(0, 0.75), (2.5, 0), (0.9, 1)])
def test_other_bm25_parameters(embedded_db, name, k1, b):
    rng = random.Random(5)
    rows = corpora.rows(rng, 1200)
    collection = corpora.load(embedded_db, name, [rows[:1000], rows[1000:]], k1=k1, b=b)
    check(collection, Oracle(rows, k1=k1, b=b), [corpora.word_query(rng) for _ in range(25)], rng)
