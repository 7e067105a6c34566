"""The recall asked for is reached, whatever the index, the query, the mask and the history."""

import numpy as np
import pytest

from certa_core.vector import ivf
from certa_core.vector.model import from_stored
from certa_model.indexes import METRICS, VectorIndex
from tests.vector.memory_store import Store
from tests.vector.samples import clustered


@pytest.fixture(scope="module")
def large():
    store = Store(VectorIndex("v"))
    store.add(clustered(np.random.default_rng(0), 40_000, 64, clusters=400))
    return store


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("sub_index", ["flat", "hnsw"])
@pytest.mark.parametrize("quantizer", ["none", "sq", "pq", "rq"])
def test_every_combination_finds_rows_with_their_exact_distances(quantizer, sub_index, metric):
    rng, store = (
        np.random.default_rng(0),
        Store(VectorIndex("v", metric, quantizer, sub_index, 300)),
    )
    store.add(clustered(rng, 1200, 40) * rng.uniform(0.5, 2, (1200, 1)).astype(np.float32))
    queries = clustered(rng, 60, 40)
    # Measuring at most 50 rows shows that the estimates, and not a scan, find the hits.
    assert store.recall(queries, 10, nprobes=3, refine=5) > 0.8
    everything = store.search(queries[:5], 1200, exact=True)
    for found, (keys, distances) in zip(
        store.search(queries[:5], 10, nprobes=1), everything, strict=True
    ):
        chosen = np.isin(keys, found[0])
        assert (found[0].tolist(), found[1].tolist()) == (
            keys[chosen].tolist(),
            distances[chosen].tolist(),
        )


@pytest.mark.parametrize("asked", [0.8, 0.95, 0.99])
@pytest.mark.parametrize("k", [1, 10, 100])
@pytest.mark.parametrize("alike", [True, False])
def test_the_recall_asked_for_is_reached(large, asked, k, alike):
    rng, count = np.random.default_rng(1), 100 if k == 100 else 500
    queries = clustered(rng, count, 64, clusters=400) if alike else 2 * rng.normal(size=(count, 64))
    assert large.recall(queries, k, recall=asked) >= asked - 0.01


@pytest.mark.parametrize("clusters", [2, 3])
def test_recall_holds_between_clusters(large, clusters):
    rng = np.random.default_rng(1)
    queries = sum(clustered(rng, 500, 64, clusters=400) for _ in range(clusters)) / clusters
    assert large.recall(queries, 10) >= 0.94


def test_a_low_recall_is_not_met_by_scanning(large):
    assert large.recall(2 * np.random.default_rng(1).normal(size=(300, 64)), 10, recall=0.6) < 0.9


@pytest.mark.parametrize("share", [0.5, 0.1, 0.01, 0.0001])
def test_recall_holds_under_a_random_mask(large, share):
    rng = np.random.default_rng(1)
    allowed = rng.choice(40_000, int(share * 40_000), replace=False)
    assert large.recall(clustered(rng, 300, 64, clusters=400), 10, allowed) >= 0.94


@pytest.mark.parametrize("removed", [30, 300, 5000])
def test_recall_holds_when_the_mask_removes_the_neighbourhood(large, removed):
    queries = clustered(np.random.default_rng(1), 60, 64, clusters=400)
    near = large.search(queries, removed, exact=True)
    recalls = [
        large.recall([query], 10, np.delete(np.arange(40_000), keys))
        for query, (keys, _) in zip(queries, near, strict=True)
    ]
    assert np.mean(recalls) >= 0.94


@pytest.mark.parametrize("asked", [0.9, 0.95])
def test_recall_holds_deeper_than_calibration_went(large, asked):
    rng = np.random.default_rng(1)
    allowed, queries = (
        rng.choice(40_000, 20_000, replace=False),
        clustered(rng, 40, 64, clusters=400),
    )
    assert large.recall(queries, 1000, allowed, recall=asked) >= asked - 0.01


def test_a_batch_gives_what_single_searches_do(large):
    queries = clustered(np.random.default_rng(1), 21, 64, clusters=400) * 1.3
    for query, (keys, _) in zip(queries, large.search(queries, 10, recall=0.7), strict=True):
        assert keys.tolist() == large.search([query], 10, recall=0.7)[0][0].tolist()


def test_max_distance_cuts_the_list(large):
    queries = clustered(np.random.default_rng(1), 100, 64, clusters=400)
    found, exact = (
        large.search(queries, 50, max_distance=95, exact=flag) for flag in (False, True)
    )
    assert all((distances <= 95).all() for _, distances in found)
    counts = [sum(len(keys) for keys, _ in each) for each in (found, exact)]
    assert 0.94 * counts[1] <= counts[0] <= counts[1] < 4000


def test_a_short_radius_ends_a_search_for_many_hits_early(large):
    queries = clustered(np.random.default_rng(1), 50, 64, clusters=400)
    few, many = (large.search(queries, k, max_distance=80) for k in (10, 5000))
    pairs = [(a.tolist(), b.tolist()) for (a, _), (b, _) in zip(few, many, strict=True)]
    assert any(a for a, _ in pairs) and all(a == b for a, b in pairs if len(a) < 10)


@pytest.mark.parametrize("dimensions", [1, 33, 4096, 8192])
def test_any_width_works(dimensions):
    rng, store = np.random.default_rng(0), Store(VectorIndex("v", "l2", "pq", partition_size=16))
    rows = clustered(rng, 64, dimensions, clusters=4)
    store.add(rows)
    assert [keys[0] for keys, _ in store.search(rows, 1, nprobes=1, refine=2)] == list(range(64))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("scale", "wild"), [(1e-18, 1), (1e15, 1), (1, 1e30)])
def test_extreme_values_do_not_spoil_an_index(metric, scale, wild):
    rng, store = np.random.default_rng(0), Store(VectorIndex("v", metric, "rq"))
    rows = clustered(rng, 2000, 64) * np.float32(scale)
    rows[5] *= np.float32(wild)
    store.add(rows)
    queries = np.vstack([clustered(rng, 100, 64) * scale, rows[5:6]])
    found, exact = (store.search(queries, 10, exact=flag) for flag in (False, True))
    assert np.mean([a[1] <= b[1][-1] for a, b in zip(found, exact, strict=True)]) >= 0.94


def test_growth_drift_and_deletes_leave_an_index_as_good_as_a_fresh_one():
    rng, index = np.random.default_rng(0), VectorIndex("v", partition_size=64)
    store, counts = Store(index), []
    for wave in range(20):
        store.add(clustered(rng, 1000, 64, drift=0.1 * wave))
        if wave % 3 == 1:
            first = store.merge()
            counts.append(store.opened().figures()["partitions"])
    assert counts == sorted(counts) and counts[-1] > 200
    store.delete(first.keys.values[first.vectors[:, 0] > 1.5])
    last, fresh = store.merge(), Store(index)
    fresh.add(last.vectors)
    figures = store.opened().figures()
    assert figures["partitions"] < counts[-1]
    assert figures["largest_partition"] <= ivf.SPLIT_ABOVE * 64
    assert np.quantile(from_stored(last.data).sizes, 0.02) >= ivf.JOIN_BELOW * 64
    queries = rng.choice(last.vectors, 400) + 0.5 * rng.normal(size=(400, 64))
    assert store.recall(queries, 10) >= max(0.94, fresh.recall(queries, 10) - 0.02)


def embedded(rng, count):
    """Vectors that vary in 24 directions of their 128, with no clusters."""
    directions = np.random.default_rng(24).normal(size=(24, 128))
    return (rng.normal(size=(count, 24)) @ directions).astype(np.float32)


def recall_with_ties(store, queries, k, keys=None, **settings):
    found, exact = (
        store.search(queries, k, keys, exact=each, **settings) for each in (False, True)
    )
    pairs = [(a, b) for (_, a), (_, b) in zip(found, exact, strict=True) if len(b)]
    return np.mean([(a <= b[-1]).sum() / len(b) for a, b in pairs])


@pytest.mark.parametrize(("metric", "noise"), [("cosine", 0), ("cosine", 0.5), ("dot", 0.5)])
def test_recall_holds_when_rows_have_many_copies(metric, noise):
    rng, store = np.random.default_rng(0), Store(VectorIndex("v", metric))
    rows = np.repeat(embedded(rng, 1200), 20, axis=0)
    store.add(rows + noise * rng.normal(size=rows.shape).astype(np.float32))
    assert recall_with_ties(store, embedded(rng, 1000), 10) >= 0.94


def test_recall_holds_when_rows_come_in_loose_groups():
    rng, store = np.random.default_rng(0), Store(VectorIndex("v"))
    centers = rng.normal(size=(600, 96))
    store.add(np.float32(np.repeat(centers, 20, axis=0) + 0.7 * rng.normal(size=(12_000, 96))))
    for queries in centers + 0.7 * rng.normal(size=centers.shape), rng.normal(size=centers.shape):
        assert store.recall(queries, 10) >= 0.94


@pytest.mark.parametrize("quantizer", ["none", "sq"])
def test_recall_holds_with_fine_codes(quantizer):
    rng, store = np.random.default_rng(0), Store(VectorIndex("v", quantizer=quantizer))
    store.add(clustered(rng, 12_000, 32, clusters=100))
    pairs = clustered(rng, 1000, 32, clusters=100).reshape(2, 500, 32)
    for queries in pairs[0], pairs.mean(axis=0):
        assert store.recall(queries, 10) >= 0.94
    assert store.recall(pairs.mean(axis=0), 10, recall=0.6) < 0.9  # so the index was used


def test_recall_holds_when_deltas_outgrow_their_calibration():
    rng, store = np.random.default_rng(0), Store(VectorIndex("v", "cosine"))
    for _ in range(12):
        store.add(embedded(rng, 1100))
    assert store.opened().figures()["models"] == 1
    assert store.recall(embedded(rng, 500), 10) >= 0.94


@pytest.fixture(scope="module", params=["flat", "hnsw"])
def islands(request):
    """A store of 20 separate clusters, in which a row's cluster is its key modulo 20."""
    rng, store = (
        np.random.default_rng(0),
        Store(VectorIndex("v", "cosine", sub_index=request.param)),
    )
    centers = 1.5 * embedded(rng, 20)
    store.add(np.tile(centers, (1000, 1)) + embedded(rng, 20_000))
    return store, centers[0] + embedded(rng, 200)


def test_recall_holds_between_separate_clusters(islands):
    store, rng = islands[0], np.random.default_rng(1)
    queries = rng.choice(store.segments[0].vectors, (2, 500)).mean(axis=0)
    assert store.recall(queries + 0.7 * embedded(rng, 500), 10) >= 0.94


def test_recall_holds_when_the_mask_removes_the_cluster(islands):
    store, keys = islands[0], np.arange(20_000)
    rows = store.segments[0].vectors
    recalls = [store.recall(rows[n:800:20], 10, keys[keys % 20 != n]) for n in range(10)]
    assert np.mean(recalls) >= 0.94


def test_max_distance_finds_hits_beyond_a_cluster_that_the_mask_removes(islands):
    store, queries = islands
    others = np.flatnonzero(np.arange(20_000) % 20)
    within, plain = (store.search(queries, 10, others, max_distance=each) for each in (2.0, None))
    assert all(len(keys) == 10 for keys, _ in within)
    assert np.array_equal(within, plain)


@pytest.mark.parametrize("k", [30, 1000])
def test_recall_holds_within_a_radius(islands, k):
    store, queries = islands
    assert recall_with_ties(store, queries, k, max_distance=0.13) >= 0.94


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("wild", [1e30, 3e38])
def test_one_huge_coordinate_does_not_overflow_a_dot_index(wild):
    rng, store = np.random.default_rng(0), Store(VectorIndex("v", "dot"))
    rows = rng.normal(size=(3000, 33)).astype(np.float32)
    rows[5, 0] = wild
    store.add(rows)
    assert recall_with_ties(store, rng.uniform(-1, 1, (50, 33)), 10) >= 0.94
