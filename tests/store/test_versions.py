"""How long superseded versions stay, and that all else goes."""

import os
import time

import pytest

from certa_client import FailedPrecondition, InvalidArgument, Match, TextIndex
from certa_model import limits
from tests.store.support import assert_sound, contents, do_chores, files_in, found, passages

TEXT = [TextIndex("text")]
QUERY = Match("w0", "text")


def age(folder, seconds):
    for manifest in files_in(folder, "*.manifest"):
        os.utime(manifest, (time.time(), manifest.stat().st_mtime - seconds))


def test_a_cursor_reads_its_version_from_any_engine_after_any_write(open_db):
    db = open_db()
    docs = db.create_collection("docs", passages(range(2_000)), key="id", indexes=TEXT)
    docs.upsert(passages([3], seed=1))
    ranking, page = found(docs, "w0", k=20), docs.search(QUERY, k=10)
    docs.delete(keys=ranking)
    docs.optimize()
    docs.drop_index("text")
    do_chores(db)
    for reader in (docs, open_db().collection("docs")):
        assert reader.search(QUERY, k=10, after=page.cursor).keys.tolist() == ranking[10:]


def test_each_page_keeps_the_version_for_the_next(open_db, folder):
    db = open_db()
    docs = db.create_collection("docs", passages(range(200)), key="id", indexes=TEXT)
    page = docs.search(QUERY, k=5)
    docs.delete(where="id >= 0")
    for _ in range(3):
        age(folder, limits.CURSOR_SECONDS - 10)
        do_chores(db)
        page = docs.search(QUERY, k=5, after=page.cursor)
        assert len(page.keys) == 5
    age(folder, 2 * limits.CURSOR_SECONDS)
    for _ in range(2):
        with pytest.raises(FailedPrecondition, match="expired"):
            docs.search(QUERY, k=5, after=page.cursor)
        do_chores(db)


def test_a_cursor_of_a_dropped_namesake_is_refused(db, name):
    docs = db.create_collection(name, passages(range(50)), key="id", indexes=TEXT)
    cursor = docs.search(QUERY, k=2).cursor
    db.drop_collection(name)
    docs = db.create_collection(name, passages(range(50)), key="id", indexes=TEXT)
    with pytest.raises(InvalidArgument, match="another collection"):
        docs.search(QUERY, k=2, after=cursor)


def test_only_the_files_of_the_newest_version_stay(open_db, folder, expire_versions):
    db = open_db()
    docs = db.create_collection("docs", passages(range(6_000)), key="id", indexes=TEXT)
    idle = open_db().collection("docs")
    scan = idle.scan()
    for key in range(10):
        docs.upsert(passages([key], seed=1))
    docs.delete(where="id >= 3000")
    docs.optimize()
    expected = contents(docs)
    expire_versions()
    do_chores(db)
    assert len(files_in(folder, "*.manifest")) == 1
    assert (
        sum(path.stat().st_size for path in files_in(folder, "data/*-*"))
        == docs.describe().size_bytes
    )
    assert scan.read_all() == passages(range(6_000)).cast(scan.schema)
    # Its next manifest's number is free again on disk, and must not be taken.
    idle.upsert(passages([-1]))
    assert list(contents(docs)) == [-1, *expected]
    assert_sound(folder)


def test_a_small_write_costs_the_same_disk_in_a_large_collection(open_db, folder):
    def bytes_written(name, count):
        docs = db.create_collection(name, passages(range(count), words=0), key="id")
        before = sum(path.stat().st_size for path in files_in(folder))
        for key in range(40):
            docs.upsert(passages([key]))
        return sum(path.stat().st_size for path in files_in(folder)) - before

    db = open_db(background_merges=True)
    assert bytes_written("large", 100_000) < 1.1 * bytes_written("small", 1_000) < 250_000


def test_a_commit_that_was_never_announced_is_seen_once_anyone_writes(open_db, monkeypatch):
    docs = open_db().create_collection("docs", passages([1, 2]), key="id")
    reader = open_db().collection("docs")
    assert reader.count() == 2
    with monkeypatch.context() as killed:
        killed.setattr("certa_core.store.folder.Folder.announce", lambda *_: -1)
        docs.delete(keys=[1])
    assert open_db().collection("docs").delete(keys=[1]) == 0
    assert reader.count() == 1


def test_an_update_of_one_row_writes_only_that_row(open_db, folder):
    rows = [{"id": key, "tags": ["a", "b"] if key else []} for key in range(20_000)]
    docs = open_db().create_collection("docs", rows, key="id")
    docs.update([{"id": 0, "year": 2020}])
    (written,) = files_in(folder, "2-*.arrow")
    assert written.stat().st_size < 2_000
