import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from certa_client import TextIndex
from certa_core.store.cache import Cache
from tests.store.support import do_chores, engine_of, found, passages, wait_for_threads

TEXT = [TextIndex("text")]
on_linux = pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads /proc")


def mapped(folder, suffix=""):
    lines = Path("/proc/self/maps").read_text().splitlines()
    return [line for line in lines if f"{folder}/collections" in line and suffix in line]


@on_linux
def test_the_cache_stays_within_its_budget_and_answers_stay_right(open_db, folder):
    def create(name, count):
        return loader.create_collection(name, passages(range(count)), key="id", indexes=TEXT)

    with open_db() as loader:
        found(create("c0", 2_000), "k1")
        one_index = engine_of(loader).figures()["cache_bytes"]
        for number in range(1, 20):
            create(f"c{number}", 2_000)
        create("huge", 40_000)
    assert one_index > 0
    db = open_db(cache_bytes=4 * one_index)
    engine = engine_of(db)
    for name in [*(f"c{number}" for number in range(20)), "huge", "huge", "c19", "c16"]:
        assert found(db.collection(name), "k7") == [7]
        assert engine.figures()["cache_bytes"] <= 4 * one_index
    figures = engine.figures()
    assert (figures["cache_bytes"], figures["cache_evictions"]) == (4 * one_index, 16)
    assert len(mapped(folder, ".index")) == 4
    found(db.collection("c0"), "k7")
    misses = engine.figures()["cache_misses"]
    for name in ("c0", "c16", "c18", "c19"):
        found(db.collection(name), "k7")
    assert engine.figures()["cache_misses"] == misses
    assert engine.figures()["cache_hits"] >= figures["cache_hits"] + 4


@on_linux
def test_dropped_collections_leave_no_descriptor_or_mapping(open_db, folder):
    db, other = open_db(background_merges=True), open_db()
    descriptors = []
    for round_ in range(300):
        docs = db.create_collection("docs", passages([round_]), key="id", indexes=TEXT)
        docs.upsert(passages([-1]))
        assert found(docs, f"k{round_}") == [round_]
        if round_ % 50 == 0:
            assert found(other.collection("docs"), f"k{round_}") == [round_]
        db.drop_collection("docs")
        wait_for_threads("certa-removal")
        descriptors.append(len(os.listdir("/proc/self/fd")))
    do_chores(other)
    assert descriptors[-1] <= descriptors[10] + 2
    assert mapped(folder) == []
    assert engine_of(db).figures()["cache_bytes"] == engine_of(other).figures()["cache_bytes"] == 0


def test_a_dropped_index_leaves_the_cache(open_db):
    db = open_db()
    docs = db.create_collection("docs", passages([1]), key="id", indexes=TEXT)
    engine_of(db).prewarm("docs")
    assert engine_of(db).figures()["cache_bytes"] > 0
    docs.drop_index("text")
    assert engine_of(db).figures()["cache_bytes"] == 0


def test_concurrent_misses_share_one_load():
    cache, loads, all_asking = Cache(100), [], threading.Barrier(4)

    def open_index(other):
        loads.append(other)
        threading.Event().wait(0.05)
        return SimpleNamespace(nbytes=10)

    def ask(_):
        all_asking.wait()
        return cache.load(cache.slot("index"), "token", 1, open_index)

    with ThreadPoolExecutor(4) as pool:
        opened = list(pool.map(ask, range(4)))
    assert (len(loads), len(set(map(id, opened))), cache.hits, cache.misses) == (1, 1, 3, 1)


def test_an_old_version_is_opened_from_the_newest_without_displacing_it():
    def open_index(other):
        return SimpleNamespace(nbytes=10, other=other)

    cache = Cache(100)
    newest = cache.load(cache.slot("index"), "new", 2, open_index)
    assert cache.load(cache.slot("index"), "old", 1, open_index).other is newest
    assert cache.load(cache.slot("index"), "new", 2, open_index) is newest
    assert cache.nbytes == 10
