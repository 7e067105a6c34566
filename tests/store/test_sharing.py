"""Threads and processes that use one folder at once."""

import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from certa_client import AlreadyExists, InvalidArgument, NotFound, TextIndex, connect
from certa_model.call import Call
from tests.store.support import assert_sound, contents, engine_of, found, passages

TEXT = [TextIndex("text")]


def test_waiting_writes_share_a_commit_and_fail_alone(open_db):
    db = open_db()
    docs = db.create_collection("docs", passages(range(3)), key="id", indexes=TEXT)
    collection = engine_of(db)._database.collection("docs")
    waiting = engine_of(db)._database.writer("docs")._small._waiting
    writes = [
        lambda: docs.upsert([{"id": 10, "text": "ten"}]),
        lambda: docs.update([{"id": 10, "a": 1}]),
        lambda: docs.update([{"id": 99, "lost": 1}]),
        lambda: docs.update([{"id": 10, "b": 2}]),
        lambda: docs.upsert([{"id": 11, "a": "clashes"}]),
        lambda: docs.upsert([{"id": 12, "text": "twelve"}]),
        lambda: docs.delete(keys=[12, 0]),
    ]
    with ThreadPoolExecutor(len(writes)) as pool:
        with collection.storage.lock(collection.log.folder, Call()):
            futures = []
            for write in writes:
                futures.append(pool.submit(write))
                while len(waiting) < len(futures) and not futures[-1].done():
                    time.sleep(0.001)
        outcomes = [type(f.exception()) if f.exception() else f.result() for f in futures]
    assert outcomes == [1, 1, NotFound, 1, InvalidArgument, 1, 2]
    assert docs.describe().version == 2
    assert list(contents(docs)) == [1, 2, 10]
    assert contents(docs)[10] == {"text": "ten", "a": 1, "b": 2}


def test_each_engine_sees_the_others_changes_at_once(open_db):
    one, other = open_db(), open_db()
    docs = one.create_collection("docs", passages([0]), key="id", indexes=TEXT)
    seen = other.collection("docs")
    for key in range(1, 40):
        docs.upsert(passages([key]))
        if key % 13 < 2:
            assert found(seen, f"k{key}") == [key]
    with pytest.raises(AlreadyExists):
        other.create_collection("docs", passages([0]), key="id")
    one.drop_collection("docs")
    one.create_collection("docs", passages([77]), key="id", indexes=TEXT)
    assert found(seen, "k77 k1") == [77]


def write_a_share(folder, number, barrier):
    with connect(folder) as db:
        docs, log = db.collection("docs"), db.collection("log")
        barrier.wait()
        for step in range(60):
            docs.upsert(passages([1_000 * number + step], words=100))
            docs.update([{"id": 0, f"writer{number}": step}])
            log.upsert([{"writer": number}] * (20_000 if step == 30 else 1))
            if step % 25 == 24:
                docs.optimize()


def test_processes_never_lose_each_others_writes(open_db, folder):
    db = open_db()
    docs = db.create_collection("docs", passages([0]), key="id", indexes=TEXT)
    log = db.create_collection("log", [{"writer": 0}])
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(2)
    writers = [context.Process(target=write_a_share, args=(folder, n, barrier)) for n in (1, 2)]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        assert found(docs, "k0") == [0]
        time.sleep(0.02)
    assert [writer.exitcode for writer in writers] == [0, 0]
    rows = contents(docs)
    assert list(rows) == [0, *range(1_000, 1_060), *range(2_000, 2_060)]
    assert (rows[0]["writer1"], rows[0]["writer2"]) == (59, 59)
    assert log.count() == 1 + 2 * 20_059
    assert_sound(folder)


def test_searches_see_whole_writes_while_indexes_change(open_db, folder):
    db = open_db(background_merges=True)
    rows = passages(range(2_000)).append_column("other", passages(range(2_000))["text"])
    docs = db.create_collection("docs", rows, key="id", indexes=TEXT)
    docs.upsert([{"id": key, "text": "pair"} for key in (-1, -2)])

    def write():
        for step in range(60):
            docs.upsert([{"id": key, "text": f"pair s{step}"} for key in (-1, -2)])
            assert found(docs, f"s{step}") == [-2, -1]

    def reindex():
        for _ in range(5):
            docs.create_index(TextIndex("other"))
            docs.optimize()
            docs.drop_index("other")

    with ThreadPoolExecutor(2) as pool:
        work = [pool.submit(write), pool.submit(reindex)]
        while not all(future.done() for future in work):
            assert found(docs, "pair") == [-2, -1]
        for future in work:
            future.result()
    assert_sound(folder)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_use_its_parents_database(open_db):
    db = open_db()
    docs = db.create_collection("docs", passages([0]), key="id")

    def write_and_close():
        docs.upsert(passages([1]))
        db.close()

    child = multiprocessing.get_context("fork").Process(target=write_and_close)
    with engine_of(db)._database._guard:
        child.start()
    child.join(30)
    child.kill()
    docs.upsert(passages([2]))
    assert list(contents(docs)) == [0, 1, 2]
