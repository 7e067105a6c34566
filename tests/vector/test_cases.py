"""Faults that other engines have had, for every quantizer and sub-index."""

import numpy as np
import pyarrow as pa
import pytest

from certa_client import InvalidArgument, Nearest, VectorIndex
from tests.vector.memory_store import Store
from tests.vector.samples import clustered

KINDS = [(q, s) for q in ("none", "sq", "pq", "rq") for s in ("flat", "hnsw")]
every_kind = pytest.mark.parametrize("kind", KINDS, ids="-".join)
# A collection this small is scanned exactly unless `nprobes` insists on its index.
BOTH_PATHS = {}, {"nprobes": 4}


def table(vectors, dtype=np.float32):
    values = np.asarray(vectors, dtype)
    listed = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    return pa.table({"id": np.arange(1, len(values) + 1), "v": listed})


def nearest(collection, vector, k, **settings):
    hits = collection.search(Nearest(vector, "v", **settings), k=k)
    return list(zip(hits.keys.tolist(), hits.distances.tolist(), strict=True))


@every_kind
def test_zero_vectors_are_kept_but_never_found_and_bad_ones_are_refused(db, name, kind):
    rows = table([[1, 0], [0, 0], [0, 1]])
    docs = db.create_collection(name, rows, key="id", indexes=[VectorIndex("v", "cosine", *kind)])
    assert nearest(docs, [1, 0], 3) == [(1, 0), (3, 1)]
    with pytest.raises(InvalidArgument, match="zeros"):
        nearest(docs, [0, 0], 3)
    for bad in [np.nan, 0.0], [np.inf, 0.0], [1.0, 2.0, 3.0]:
        with pytest.raises(InvalidArgument, match="5"):
            docs.upsert([{"id": 4, "v": [1.0, 1.0]}, {"id": 5, "v": bad}])
    assert docs.count() == 3


@every_kind
def test_an_index_leaves_out_zero_and_null_vectors(kind):
    rows, store = (
        clustered(np.random.default_rng(0), 300),
        Store(VectorIndex("v", "cosine", *kind, 32)),
    )
    rows[::3] = 0
    store.add(rows, nulls=np.arange(300) % 3 == 1)
    assert store.opened().figures()["partitions"] == 0  # 100 rows are too few
    store = Store(VectorIndex("v", "cosine", *kind, 16))
    store.add(rows, nulls=np.arange(300) % 3 == 1)
    assert store.opened().figures()["partitions"] > 1
    assert sorted(store.search(rows[2:3], 300, nprobes=1)[0][0]) == list(range(2, 300, 3))


@every_kind
def test_too_few_rows_to_train_on(embedded_db, name, kind):
    rows = table([[i, 0, 0, 0] for i in range(1, 21)])
    index = VectorIndex("v", "l2", *kind)
    docs = embedded_db.create_collection(name, rows.schema, key="id", indexes=[index])
    assert nearest(docs, [0, 0, 0, 0], 5) == []
    docs.upsert(rows[:1])
    assert nearest(docs, [0, 0, 0, 0], 5) == [(1, 1)]
    docs.upsert(rows[1:])
    assert nearest(docs, [0, 0, 0, 0], 5) == [(i, i * i) for i in range(1, 6)]


@every_kind
def test_float16_does_not_overflow(kind):
    store = Store(VectorIndex("v", "l2", *kind, 100))
    store.add(np.arange(1, 601, dtype=np.float16).repeat(4).reshape(-1, 4), np.arange(1, 601))
    for settings in BOTH_PATHS:
        [(keys, distances)] = store.search([[1000] * 4], 2, **settings)
        assert (keys.tolist(), distances.tolist()) == ([600, 599], [640_000, 643_204])


@every_kind
def test_a_large_offset_does_not_spoil_l2(kind):
    store = Store(VectorIndex("v", "l2", *kind, 16))
    rows = [[30_000, 0.5], [30_000, 1], *([30_000, 2 + i / 2] for i in range(98))]
    store.add(np.array(rows, np.float32), np.arange(1, 101))
    for settings in BOTH_PATHS:
        [(keys, distances)] = store.search([[30_000, 1]], 2, **settings)
        assert (keys.tolist(), distances.tolist()) == ([2, 1], [0, 0.25])


@every_kind
def test_many_duplicates_hide_no_row(kind):
    rng, store = np.random.default_rng(0), Store(VectorIndex("v", "l2", *kind))
    copied, others = rng.normal(size=(1, 16)), rng.normal(size=(200, 16))
    store.add(np.vstack([copied.repeat(2000, axis=0), others]).astype(np.float32))
    for settings in BOTH_PATHS:
        found = store.search(others, 1, **settings)
        assert [keys[0] for keys, _ in found] == list(range(2000, 2200))
        assert store.search(copied, 10, **settings)[0][1].tolist() == [0] * 10


@every_kind
def test_churn_keeps_recall(kind):
    rng, index = np.random.default_rng(0), VectorIndex("v", "l2", *kind)
    store, rows = Store(index), rng.normal(size=(10_500, 16)).astype(np.float32)
    store.add(rows[:3000])
    live = np.arange(3000)
    for start in range(3000, len(rows), 1500):
        rng.shuffle(live)
        store.delete(live[:1500])
        live[:1500] = np.arange(start, start + 1500)
        store.add(rows[start : start + 1500])
        if start == 6000:
            store.merge()
    fresh, queries = Store(index), rng.normal(size=(300, 16))
    fresh.add(rows[np.sort(live)])
    assert all(np.isin(keys, live).all() for keys, _ in store.search(queries, 10))
    assert store.recall(queries, 10) >= fresh.recall(queries, 10) - 0.02


@every_kind
def test_a_filter_that_allows_only_the_farthest_rows_still_fills_the_list(kind):
    rng, store = np.random.default_rng(0), Store(VectorIndex("v", "l2", *kind, 500))
    store.add(rng.normal(size=(2000, 8)).astype(np.float32))
    query = rng.normal(size=(1, 8))
    farthest = store.brute_force(query, 2000)[0][0][-12:].tolist()
    for settings in BOTH_PATHS:
        assert store.search(query, 50, farthest, **settings)[0][0].tolist() == farthest
        assert len(store.search(query, 10, farthest, **settings)[0][0]) == 10
    assert store.search(query, 10, farthest)[0][0].tolist() == farthest[:10]


def test_a_collection_gains_its_index_as_it_grows(db, name):
    rng = np.random.default_rng(0)
    rows = table(clustered(rng, 1500)).append_column("w", table(clustered(rng, 1500, 70))["v"])
    indexes = [VectorIndex("v"), VectorIndex("w", "dot")]
    docs, stages = db.create_collection(name, rows[:500], key="id", indexes=indexes), set()
    assert [each.figures["partitions"] for each in docs.describe().indexes] == [0, 0]
    docs.upsert(rows[500:1000])
    docs.upsert(rows[1000:])
    docs.optimize(progress=lambda progress: stages.add(progress.stage))
    figures = [each.figures for each in docs.describe().indexes]
    assert [each["quantizer"] for each in figures] == ["sq", "rq"]
    assert all(each["partitions"] > 8 and each["calibrated_recall"] > 0.95 for each in figures)
    assert "training centroids" in stages
    assert nearest(docs, rows["v"][7].as_py(), 1, nprobes=1) == [(8, 0)]
