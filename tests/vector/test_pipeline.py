"""What each case of the pipeline shuffles, and what it leaves alone."""

import numpy as np
import pytest

from certa_core.vector import ivf, pipeline, spill
from certa_core.vector.centroids import centers_of
from certa_core.vector.model import from_stored
from certa_model.call import Call
from certa_model.errors import Cancelled
from certa_model.indexes import VectorIndex
from tests.vector.memory_store import Store
from tests.vector.samples import clustered

SIZE = 50


class Calls(list):
    """With `renumbered`, as the last update of the centroids gave it."""


@pytest.fixture
def shuffled(monkeypatch):
    """The row ids that each build has passed to the shuffle."""
    calls, shuffle, update = Calls(), pipeline.shuffle_and_quantize, pipeline.update_ivf

    def watched_shuffle(model, quantizer, column, row_ids, *rest):
        calls.append(row_ids)
        return shuffle(model, quantizer, column, row_ids, *rest)

    def watched_update(*arguments):
        result = update(*arguments)
        calls.renumbered = result.renumbered
        return result

    monkeypatch.setattr(pipeline, "shuffle_and_quantize", watched_shuffle)
    monkeypatch.setattr(pipeline, "update_ivf", watched_update)
    return calls


@pytest.fixture(params=[("rq", "flat"), ("sq", "flat"), ("pq", "hnsw")], ids="-".join)
def store(request):
    store = Store(VectorIndex("v", "l2", *request.param, SIZE))
    store.add(clustered(np.random.default_rng(0), 2200, 64, clusters=10), 2 * np.arange(2200))
    return store


def stored_entries(segment):
    """Return {(key, its centroid's bytes): the entry's code and factors}, read by the format."""
    index = from_stored(segment.data)
    entries, (rows, _, partitions) = index.partitions.entries, index.pairs()
    size, unit = entries.code_bytes, entries.unit
    blocks = entries.blocks.reshape(-1, 16 * (size + 8))
    codes = blocks[:, : 16 * size].reshape(-1, size // unit, 16, unit).transpose(0, 2, 1, 3)
    factors = blocks[:, 16 * size : 16 * size + 64].reshape(-1, 4)
    centers, keys = centers_of(index.ivf.centroids), segment.keys.values[rows]
    parts = zip(keys, partitions, codes.reshape(-1, size), factors, strict=False)
    found = {(key, centers[p].tobytes()): c.tobytes() + f.tobytes() for key, p, c, f in parts}
    assert len(found) == len(rows) == segment.row_count * index.ivf.copies
    assert set(keys) == set(segment.keys.values)
    return found


def quantizer_of(segment):
    parts = {**segment.data.meta, **segment.data.arrays}.items()
    return {n: np.asarray(v).tobytes() for n, v in parts if n.startswith(("quantizer", "space"))}


def merge_and_check(store, shuffled):
    """Merge, and return the keys that were shuffled and the centroids that went and came."""
    indexed = [each for each in store.segments if each.data]
    before = {pair: entry for each in indexed for pair, entry in stored_entries(each).items()}
    live = {key for each in store.segments for key in each.keys.values[each.live]}
    merged = store.merge()
    after = stored_entries(merged)
    assert quantizer_of(merged) == quantizer_of(indexed[0])
    assert {key for key, _ in after} == live
    old, new = (
        {c.tobytes() for c in centers_of(from_stored(s.data).ivf.centroids)}
        for s in (indexed[0], merged)
    )
    keys = set(merged.keys.values[shuffled[-1]])
    # A neighbour of a split is stale even if its centroid settles where it was.
    old_centers = centers_of(from_stored(indexed[0].data).ivf.centroids)
    stale = {center.tobytes() for center in old_centers[shuffled.renumbered < 0]}
    assert old - new <= stale
    in_stale = {key for key, center in before if center in stale}
    assert keys == live & in_stale | live - {key for key, _ in before}
    for (key, center), entry in before.items():
        assert key not in live or center in stale or after[key, center] == entry
    return keys, old - new, new - old


def test_a_fresh_build_shuffles_every_row(shuffled, store):
    assert shuffled[0].tolist() == list(range(2200))
    assert stored_entries(store.segments[0])


def settle(store):
    """Let a first merge join any partition that training left too small."""
    store.merge()
    return np.random.default_rng(1)


def test_optimizing_shuffles_only_the_new_rows(shuffled, store):
    rng, new_keys = settle(store), 1 + 60 * np.arange(30)
    assert store.add(clustered(rng, 30, 64, clusters=10), new_keys).data is None
    store.delete(np.arange(0, 3000, 70))
    assert merge_and_check(store, shuffled) == (set(new_keys), set(), set())


def test_deltas_share_the_model_and_merge_without_a_shuffle(shuffled, store):
    rng = settle(store)
    for _ in range(2):
        store.add(clustered(rng, 200, 64, clusters=10))
    assert (store.opened().figures()["deltas"], store.opened().figures()["models"]) == (2, 1)
    assert store.recall(clustered(rng, 100, 64, clusters=10), 10, nprobes=8) > 0.95
    last = store.add(clustered(rng, 5, 64, clusters=10))
    store.delete([4, 4401, 4700])
    assert merge_and_check(store, shuffled) == (set(last.keys.values), set(), set())


def test_an_oversized_partition_is_split(shuffled, store):
    rng, center = settle(store), store.segments[0].vectors[0]
    for _ in range(2):
        store.add((center + 0.3 * rng.normal(size=(150, 64))).astype(np.float32))
    keys, went, came = merge_and_check(store, shuffled)
    assert 0 < len(went) < len(came) and len(keys) < 1500
    assert store.opened().figures()["largest_partition"] <= ivf.SPLIT_ABOVE * SIZE


def test_an_undersized_partition_is_joined(shuffled, store):
    settle(store)
    rows, copies, partitions = from_stored(store.segments[0].data).pairs()
    store.delete(2 * rows[(partitions == 3) & (copies == 0)][2:])
    keys, went, came = merge_and_check(store, shuffled)
    assert (len(went), len(came)) == (1, 0) and 2 <= len(keys) < 400


def test_rows_under_another_model_go_through_the_shuffle(shuffled, store):
    strange = store.add(clustered(np.random.default_rng(1), 300, 64, drift=5))
    assert store.opened().figures()["models"] == 2
    quantizer, merged = quantizer_of(store.segments[0]), store.merge()
    assert set(strange.keys.values) <= set(merged.keys.values[shuffled[-1]])
    assert quantizer_of(merged) == quantizer and stored_entries(merged)


@pytest.mark.parametrize("sub_index", ["flat", "hnsw"])
def test_spilling_gives_the_same_index(monkeypatch, sub_index):
    rows, index = (
        clustered(np.random.default_rng(0), 1100, 64),
        VectorIndex("v", "l2", "sq", sub_index),
    )
    in_memory = Store(index).add(rows).data
    monkeypatch.setattr(spill, "MEMORY_BYTES", 30_000)
    monkeypatch.setattr(spill, "RUN_BYTES", 10_000)
    spilled = Store(index).add(rows).data
    assert not spilled.arrays["entries.blocks"].flags.writeable  # it is a mapped file
    for name, array in in_memory.arrays.items():
        np.testing.assert_array_equal(spilled.arrays[name], array)


@pytest.mark.parametrize("stage", ["training", "encoding", "writing", "linking", "calibrating"])
def test_a_build_can_be_cancelled_at_each_stage(stage):
    call = Call(on_progress=lambda progress: progress.stage.startswith(stage) and call.cancel())
    with pytest.raises(Cancelled):
        store = Store(VectorIndex("v", sub_index="hnsw"))
        store.add(clustered(np.random.default_rng(0), 1100), call=call)
