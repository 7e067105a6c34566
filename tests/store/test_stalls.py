"""Work that outlasts the version it began with, and what such work leaves."""

import gc
import shutil

import pytest

from certa_client import TextIndex, VectorIndex
from certa_core.store import maintenance, rowfile, sweep
from certa_core.store.folder import Folder
from certa_model.call import Call
from tests.store.support import (
    assert_sound,
    contents,
    do_chores,
    during,
    engine_of,
    files_in,
    passages,
    stream,
)


def test_a_manifest_that_was_never_in_force_frees_no_file(
    open_db, folder, expire_versions, monkeypatch
):
    db = open_db()
    docs = db.create_collection("docs", passages([1, 2]), key="id")
    # What a writer that stalled on a bucket leaves: another version 2, long after that expired.
    other = open_db(shutil.copytree(folder, folder.with_name("other")))
    other.collection("docs").delete(keys=[1, 2])
    stray = files_in(folder.with_name("other"), "*2.manifest")[0]
    for key in (3, 4, 5):
        docs.upsert(passages([key]))
    expire_versions()
    do_chores(db)
    (newest,) = files_in(folder, "*.manifest")
    shutil.copy(stray, newest.parent)
    monkeypatch.undo()
    do_chores(db)
    assert list(contents(open_db().collection("docs"))) == [1, 2, 3, 4, 5]
    expire_versions()
    do_chores(db)
    assert files_in(folder, "*.manifest") == [newest]


def test_a_load_outlasts_the_segments_that_it_began_beside(open_db, folder, expire_versions):
    def rows(start):
        return passages(range(start, start + 3_000), dimensions=32, seed=start)

    db, indexes = open_db(), [VectorIndex("vector", partition_size=500)]
    docs = db.create_collection("docs", rows(0), key="id", indexes=indexes)
    (index_file,) = files_in(folder, "*.index")

    def replace_them():
        docs.delete(keys=[0])
        docs.optimize()
        expire_versions()
        do_chores(db)
        gc.collect()
        assert not index_file.exists()

    more = stream(rows(3_000), replace_them, rows(6_000))
    assert engine_of(db).upsert("docs", more, Call()) == 6_000
    assert_sound(folder)


def test_a_backup_does_not_mistake_a_namesake(open_db, folder, tmp_path, monkeypatch):
    db = open_db()
    db.create_collection("docs", passages([1]), key="id")
    map_file = maintenance.map_file

    def replace_first(*arguments):
        monkeypatch.undo()
        db.drop_collection("docs")
        db.create_collection("docs", passages([2]), key="id")
        return map_file(*arguments)

    monkeypatch.setattr(maintenance, "map_file", replace_first)
    maintenance.backup(folder, tmp_path / "copy")
    assert list(contents(open_db(tmp_path / "copy").collection("docs"))) == [2]


@pytest.fixture
def overtake(open_db, expire_versions):
    """Return a function that replaces every file of a collection, and sweeps the old ones away."""
    db = open_db()
    docs = db.create_collection("docs", passages(range(500)), "id", [TextIndex("text")])
    docs.delete(keys=range(200))

    def replace_the_files():
        docs.optimize()
        expire_versions()
        do_chores(db)

    return replace_the_files


@pytest.mark.parametrize("work", ["open", "check", "backup"])
def test_a_version_that_expires_as_it_is_opened_is_not_taken_for_a_damaged_one(
    open_db, folder, tmp_path, monkeypatch, overtake, work
):
    def map_late(storage, name):
        if name.endswith(".live"):
            monkeypatch.undo()
            overtake()
        return plain_map(storage, name)

    plain_map = Folder.map
    monkeypatch.setattr(Folder, "map", map_late)
    if work == "check":
        assert_sound(folder)
    elif work == "backup":
        maintenance.backup(folder, folder := tmp_path / "copy")
    assert open_db(folder).collection("docs").count() == 300
    assert Folder.map is plain_map


def test_a_backup_never_leaves_out_a_file_that_expired_before_it_was_held(
    open_db, folder, tmp_path, monkeypatch, overtake
):
    def map_late(*arguments):
        monkeypatch.undo()
        overtake()
        return maintenance.map_file(*arguments)

    monkeypatch.setattr(maintenance, "map_file", map_late)
    maintenance.backup(folder, tmp_path / "copy")
    assert_sound(tmp_path / "copy")
    assert list(contents(open_db(tmp_path / "copy").collection("docs"))) == list(range(200, 500))


def test_a_check_that_outlasts_its_version_finds_no_fault(folder, overtake):
    meanwhile = during("checking", overtake)
    (report,) = maintenance.check(folder, call=Call(on_progress=meanwhile))
    assert (report.faults, meanwhile.pending) == ([], [])


def test_small_rows_that_outlive_a_huge_one_take_writes(open_db, monkeypatch):
    monkeypatch.setattr(rowfile, "_TARGET_BATCH_BYTES", 100_000)
    rows = [{"id": key, "text": "x" * (300_000 if key == 0 else 1)} for key in range(4)]
    docs = open_db().create_collection("docs", rows, key="id")
    docs.delete(keys=[0])
    docs.optimize()
    open_db(background_merges=True).collection("docs").upsert([{"id": 4, "text": "y"}])
    assert list(contents(docs)) == [1, 2, 3, 4]


def test_a_sweep_finishes_what_another_began(open_db, folder, monkeypatch):
    db = open_db()
    docs = db.create_collection("docs", passages([1]), key="id")
    for _ in range(4):
        docs.upsert(passages([1]))
    overtaken = files_in(folder, "*.manifest")[:3]

    def has_expired(*_):
        for path in overtaken:
            path.unlink(missing_ok=True)
        return True

    monkeypatch.setattr(sweep, "has_expired", has_expired)
    do_chores(db)
    assert len(files_in(folder, "*.arrow")) == 1
