"""Each verdict of the exactness certificate, as callers and Prometheus see it."""

from urllib.request import urlopen

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from certa_client import Bool, Match, MultiMatch, Phrase, TextIndex
from certa_model.results import Certificate

INDEXES = [TextIndex("title"), TextIndex("body")]
# Bodies score less as they get longer. Titles all tie.
ROWS = [{"id": i, "title": "oak", "body": "oak" + " pad" * (9 - i)} for i in range(10)]

STRICT = Certificate(attempts=1, strict=1, candidates=4)
FALLBACK = Certificate(attempts=1, fallbacks=1, candidates=4)
CASES = {
    "strict": (Match("oak", "body"), 3, [9, 8, 7], STRICT),
    "one row to spare": (Match("oak", "body"), 9, [*range(9, 0, -1)], Certificate(1, 1, 0, 0, 10)),
    "exactly k rows": (Match("oak", "body"), 10, [*range(9, -1, -1)], Certificate(1, 0, 1, 0, 10)),
    "no row": (Match("elm", "body"), 3, [], Certificate(attempts=1, exhaustive=1)),
    "tie at the boundary": (Match("oak", "title"), 3, [0, 1, 2], FALLBACK),
    "one field certified, one not": (
        MultiMatch("oak", {"title": 0.1, "body": 1}),
        3,
        [9, 8, 7],
        Certificate(attempts=2, strict=1, fallbacks=1, candidates=8),
    ),
    "zero boost": (Match("oak", "body", boost=0), 3, [0, 1, 2], Certificate()),
    "one zero boost": (MultiMatch("oak", {"title": 0, "body": 1}), 3, [9, 8, 7], STRICT),
    "approximate": (Match("oak", "body", wand_factor=2), 3, [9, 8, 7], Certificate()),
    "nested": (Bool(must=[Match("oak", "body")]), 3, [9, 8, 7], Certificate()),
    "combined": (MultiMatch("oak", ["body"], combined=True), 3, [9, 8, 7], Certificate()),
    "phrase": (Phrase("oak pad", "title"), 3, [], Certificate()),
}


def load(db, name):
    """The later segment has the smaller keys."""
    collection = db.create_collection(name, ROWS[4:], key="id", indexes=INDEXES)
    collection.upsert(ROWS[:4])
    return collection


@pytest.mark.parametrize("case", CASES)
def test_verdicts(db, name, case):
    query, k, keys, certificate = CASES[case]
    hits = load(db, name).search(query, k=k)
    assert (hits.keys.tolist(), hits.certificate) == (keys, certificate)
    assert hits.approximate == (case == "approximate")


def test_the_counters_move_by_what_the_queries_report(remote_db, server, name):
    def counters():
        with urlopen(server.metrics_url) as page:
            families = text_string_to_metric_families(page.read().decode())
            values = {sample.name: sample.value for f in families for sample in f.samples}
        names = [f"wand_exactness_certificate_{field}_total" for field in Certificate._fields]
        return np.array([values[name] for name in names])

    collection = load(remote_db, name)
    for query, k, _, certificate in CASES.values():
        before = counters()
        collection.search(query, k=k)
        collection.search_batch([query, query], k=k)
        assert (counters() - before).tolist() == [3 * count for count in certificate]


def test_a_later_page_makes_no_attempt(db, name):
    collection, query = load(db, name), Match("oak", "title")
    page = collection.search(query, k=3, after=collection.search(query, k=3).cursor)
    assert (page.keys.tolist(), page.certificate) == ([3, 4, 5], Certificate())


def test_scores_that_boosting_makes_equal_are_a_tie(db, name):
    collection = load(db, name)
    assert len(set(collection.search(Match("oak", "body")).scores)) == 10
    # So small that every product rounds to one of the two least float32 values.
    hits = collection.search(Match("oak", "body", boost=3e-44), k=10)
    best = sorted(hits.keys[hits.scores == hits.scores[0]].tolist())
    assert len(best) > 3
    hits = collection.search(Match("oak", "body", boost=3e-44), k=3)
    assert (hits.keys.tolist(), hits.certificate) == (best[:3], FALLBACK)


def test_a_field_that_only_some_segments_have(db, name):
    collection = db.create_collection(name, [{"id": 1, "body": "oak"}], "id", [TextIndex("body")])
    collection.upsert([{"id": 2, "body": "elm", "title": "oak"}, {"id": 3, "body": "oak ash"}])
    collection.create_index(TextIndex("title"))
    hits = collection.search(MultiMatch("oak", {"title": 9, "body": 1}), k=1)
    assert hits.keys.tolist() == [2]
    assert hits.certificate == Certificate(attempts=2, strict=1, exhaustive=1, candidates=3)


@pytest.mark.parametrize("k", [1, 10, 300])
def test_more_ties_than_the_probe_can_hold(db, name, k):
    rows = [
        {"id": i, "title": "oak", "body": "oak oak" if i % 2000 == 1999 else "oak elm"}
        for i in range(12_000)
    ]
    collection = db.create_collection(name, rows[5000:], key="id", indexes=INDEXES)
    collection.upsert(rows[:5000])
    hits = collection.search(Match("oak", "body"), k=k)
    ranking = sorted(range(12_000), key=lambda i: i % 2000 != 1999)
    assert hits.keys.tolist() == ranking[:k]
    assert hits.certificate == Certificate(attempts=1, fallbacks=1, candidates=k + 1)
    assert collection.search(Match("oak", "body"), k=6).certificate.strict == 1
