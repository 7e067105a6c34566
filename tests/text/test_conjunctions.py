"""Bulk conjunctions against the classic loop, on a segment too large for 16-bit doc numbers."""

import random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from certa_client import Match, Phrase, TextIndex
from certa_core.text.settings import settings
from tests.oracle import Oracle, pairs
from tests.text import corpora


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(3)
    ends = np.cumsum(rng.integers(1, 9, 70_000), dtype=np.int32)
    shares = np.array(corpora.WEIGHTS) / sum(corpora.WEIGHTS)
    picked = pa.array(rng.choice(corpora.VOCABULARY, ends[-1], p=shares))
    bodies = pc.binary_join(pa.ListArray.from_arrays(np.append(0, ends), picked), " ")
    return pa.table({"id": rng.permutation(len(ends)), "body": bodies})


@pytest.fixture(scope="module")
def collection(embedded_db, rows):
    return embedded_db.create_collection("conjunctions", rows, "id", [TextIndex("body")])


@pytest.mark.parametrize("clauses", [2, 3, 4])
@pytest.mark.parametrize("k", [1, 10, 100, 5000])
def test_bulk_equals_classic(collection, monkeypatch, clauses, k):
    rng = random.Random(clauses * k)
    texts = [corpora.text(rng, clauses) for _ in range(40)]
    queries = [Match(text, "body", operator="and") for text in texts]
    queries += [Phrase(text, "body", slop=slop) for slop in (0, 2) for text in texts]
    bulk = collection.search_batch(queries, k=k, select=[])
    monkeypatch.setattr(settings, "bulk_and", False)
    classic = collection.search_batch(queries, k=k, select=[])
    assert sum(len(hits.keys) > 0 for hits in bulk) > len(queries) / 4
    assert list(map(pairs, bulk)) == list(map(pairs, classic))


def test_docs_past_sixteen_bits_equal_the_oracle(embedded_db, name, rows):
    collection = embedded_db.create_collection(name, rows, "id", [TextIndex("body")])
    collection.delete(keys=rows["id"][:7000])
    oracle = Oracle(rows[7000:].to_pylist())
    rare, middling, common = (corpora.VOCABULARY[i] for i in (299, 60, 9))
    for query in (
        Match(f"{rare} {middling}", "body"),
        Phrase(f"{common} {middling}", "body", slop=3),
    ):
        assert pairs(collection.search(query, k=5000, select=[])) == oracle.top(query, 5000)
