import numpy as np
import pytest

from certa_core import vector
from certa_core.vector import kept
from certa_model.call import Call
from certa_model.errors import Cancelled, InvalidArgument
from certa_model.indexes import METRICS, VectorIndex
from certa_model.queries import Nearest
from tests.vector.memory_store import Store


def assert_same(found, expected):
    for (keys, distances), (right_keys, right_distances) in zip(found, expected, strict=True):
        assert keys.tolist() == right_keys.tolist()
        np.testing.assert_allclose(distances, right_distances, rtol=2e-7, atol=1e-12)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("dimensions", [1, 5, 16, 45])
def test_a_scan_equals_brute_force_with_ties_nulls_and_a_mask(metric, dtype, dimensions):
    rng, store = np.random.default_rng(dimensions), Store()
    keys = rng.permutation(6000)
    for part in keys[:5000], keys[5000:5999], keys[5999:]:
        rows = rng.integers(-2, 3, (len(part), dimensions)).astype(dtype)
        store.add(rows, np.sort(part), nulls=rng.random(len(part)) < 0.1)
    queries = rng.choice([-2, -1, 1, 3], (9, dimensions))
    for allowed, count, k in (None, 9, 10), (keys[::3], 9, 70), (keys[::3], 2, 3), (keys[:4], 1, 9):
        found = store.search(queries[:count], k, allowed, metric=metric)
        assert_same(found, store.brute_force(queries[:count], k, allowed, metric))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("scale", "offset"), [(1, 0), (0.01, 3e4), (1e-22, 0), (1e-40, 0), (1e18, 0), (1e37, 0)]
)
def test_bounds_never_lose_a_row(metric, scale, offset):
    rng, store = np.random.default_rng(0), Store()
    rows = rng.normal(size=(1570, 40)) * rng.lognormal(size=(1570, 1)).clip(0, 5) * scale + offset
    store.add(rows[70:].astype(np.float32))
    together = store.search(rows[:70], 5, metric=metric)
    unbounded = store.search(rows[:70], 1500, metric=metric)
    for query, (keys, distances), every in zip(rows[:70], together, unbounded, strict=True):
        assert keys.tolist() == every[0][:5].tolist()
        [(alone_keys, alone_distances)] = store.search([query], 5, metric=metric)
        assert keys.tolist() == alone_keys.tolist()
        assert distances.tobytes() == alone_distances.tobytes()


def is_kept(mask):
    return any(len(each.rows) for each in mask.derived.values())


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("dimensions", "dtype"), [(1, np.float32), (45, np.float16), (700, float)])
def test_kept_rows_give_what_a_scan_does(metric, dimensions, dtype):
    rng, store = np.random.default_rng(0), Store()
    for count in 2500, 400, 1:
        rows = rng.integers(-2, 3, (count, dimensions)).astype(dtype)
        store.add(rows, nulls=rng.random(count) < 0.1)
    queries = rng.choice([-2, -1, 1, 3], (7, dimensions))
    for allowed in None, np.arange(0, 2901, 10):
        mask = store.mask(allowed)
        for query in queries:
            found = store.search([query], 10, mask=mask, metric=metric)
            assert_same(found, store.brute_force([query], 10, allowed, metric))
        assert is_kept(mask)
        found = store.search(queries, 300, mask=mask, metric=metric)
        assert_same(found, store.brute_force(queries, 300, allowed, metric))


def test_rows_are_kept_for_only_so_many_masks():
    store = Store()
    store.add(np.ones((300, 2), np.float32))
    masks = [store.mask() for _ in range(kept._MOST_MASKS + 2)]
    for mask in masks:
        for _ in range(kept._SCANS_BEFORE_KEEPING):
            store.search([[1, 1]], 1, mask=mask)
    assert list(map(is_kept, masks)) == [False] * 2 + [True] * kept._MOST_MASKS


def test_a_search_that_gives_up_on_the_index_is_exact():
    rng, store = np.random.default_rng(0), Store(VectorIndex("v", quantizer="none"))
    store.add(rng.integers(-2, 3, (3000, 32)).astype(np.float32))
    # A line of effort that promises to be cheap, and then never has enough.
    store.segments[0].data.arrays["efforts"].reshape(-1, 5)[:] = 3, 60, 0, 60, 0
    queries, mask = rng.integers(-2, 3, (40, 32)), store.mask()
    assert_same(store.search(queries, 10, mask=mask), store.brute_force(queries, 10))
    assert mask.derived  # so it did scan


def test_every_float16_value_is_read_exactly():
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    store = Store()
    store.add(values[np.isfinite(values)][:, None])
    queries = [[2.0**24], [-(2.0**24)]]
    assert_same(
        store.search(queries, 70_000, metric="dot"),
        store.brute_force(queries, 70_000, metric="dot"),
    )


def test_unlike_queries_in_one_batch_keep_their_order():
    rng, store = np.random.default_rng(0), Store()
    store.add(rng.normal(size=(50, 3)).astype(np.float32))
    settings = [{"metric": "dot"}, {"max_distance": 0.5}, {"max_distance": -1}, {"metric": "dot"}]
    queries = [Nearest(rng.normal(size=3), "v", **each) for each in settings]
    batch = vector.search_vectors(store, queries, 7, store.mask(), Call())
    for i, query in enumerate(queries):
        alone = vector.search_vectors(store, [query], 7, store.mask(), Call())
        assert batch.keys[batch.offsets[i] : batch.offsets[i + 1]].tolist() == alone.keys.tolist()
    assert batch.offsets[2] == batch.offsets[3]


def test_max_distance_includes_its_boundary():
    store = Store()
    store.add(np.arange(10, dtype=np.float32)[:, None])
    assert store.search([[0]], 9, max_distance=9)[0][0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        (Nearest([1, 2, 3], "v"), "2 numbers, not 3"),
        (Nearest([[1, 2]], "v"), "flat list"),
        (Nearest([1, [2]], "v"), "flat list"),
        (Nearest(["1", "2"], "v"), "flat list"),
        (Nearest(None, "v"), "not None"),
        (Nearest([1, float("nan")], "v"), "NaN"),
        (Nearest([1, 1e300], "v"), "not finite"),
        (Nearest([0, 0], "v"), "all zeros"),
        (Nearest([1, 2], "w"), "unknown vector column 'w'"),
        (Nearest([1, 2], "id"), "not vectors"),
        (Nearest([1, 2], "v", metric="l2"), "measures cosine"),
        (Nearest([1, 2], "v", recall=2), "recall"),
        (Nearest([1, 2], "v", nprobes=[1]), "nprobes"),
    ],
)
def test_a_bad_query_is_refused_alone_or_in_a_batch(query, cause):
    store = Store(VectorIndex("v", "cosine"))
    store.add(np.ones((3, 2), np.float32))
    for queries in [query], [Nearest([1, 1], "v"), query]:
        with pytest.raises(InvalidArgument, match=cause):
            vector.search_vectors(store, queries, 1, store.mask(), Call())


def test_a_cancelled_search_raises():
    store, call = Store(), Call()
    store.add(np.ones((3, 2), np.float32))
    call.cancel()
    with pytest.raises(Cancelled):
        store.search([[1, 1]], 1, call=call)
