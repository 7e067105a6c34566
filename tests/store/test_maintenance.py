import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from certa_client import AlreadyExists, NotFound, TextIndex
from certa_core.store import draft, maintenance, staging
from certa_model.call import Call
from tests.store.support import (
    assert_sound,
    contents,
    do_chores,
    during,
    files_in,
    found,
    passages,
)

TEXT = [TextIndex("text")]


def test_a_backup_taken_during_writes_holds_whole_ones(open_db, folder, tmp_path):
    def generation(number):
        return [{"id": key, "text": f"g{number}"} for key in (-1, -2)]

    db = open_db(background_merges=True)
    docs = db.create_collection("docs", passages(range(3_000)), key="id", indexes=TEXT)
    docs.upsert(generation(0))
    done, acknowledged = threading.Event(), [0]

    def write():
        while not done.is_set():
            docs.upsert(generation(acknowledged[-1] + 1))
            acknowledged.append(acknowledged[-1] + 1)

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            for number in range(4):
                earliest = acknowledged[-1]
                maintenance.backup(folder, tmp_path / f"copy{number}")
                assert_sound(tmp_path / f"copy{number}")
                rows = contents(open_db(tmp_path / f"copy{number}").collection("docs"))
                assert (len(rows), rows[-1]) == (3_002, rows[-2])
                assert int(rows[-1]["text"][1:]) >= earliest
        finally:
            done.set()
        writer.result()


def test_a_backup_outlives_the_removal_of_the_files_it_copies(
    open_db, folder, tmp_path, expire_versions
):
    db = open_db()
    docs = db.create_collection("docs", passages(range(500)), key="id", indexes=TEXT)
    expected = contents(docs)
    expire_versions()
    meanwhile = during("copying", lambda: (docs.delete(keys=[1]), docs.optimize(), do_chores(db)))
    maintenance.backup(folder, tmp_path / "copy", call=Call(on_progress=meanwhile))
    assert contents(open_db(tmp_path / "copy").collection("docs")) == expected
    assert_sound(tmp_path / "copy")


def test_a_restore_brings_back_a_collection_while_the_folder_is_in_use(open_db, folder, tmp_path):
    db = open_db()
    docs = db.create_collection("docs", passages(range(500)), key="id", indexes=TEXT)
    db.create_collection("other", passages([1]), key="id")
    docs.delete(where="id >= 300")
    db.set_alias("live", "docs")
    expected = docs.describe(), contents(docs), found(docs, "w3")
    reports = maintenance.backup(folder, tmp_path / "copy")
    assert [(report.name, report.rows) for report in reports] == [("docs", 300), ("other", 1)]
    with pytest.raises(AlreadyExists, match="not empty"):
        maintenance.backup(folder, tmp_path / "copy")
    docs.delete(where="id >= 100")
    assert found(docs, "k200") == []
    db.drop_alias("live")
    db.drop_collection("docs")
    with pytest.raises(AlreadyExists, match="other"):
        maintenance.restore(tmp_path / "copy", folder)
    assert db.list_collections() == ["other"]
    maintenance.restore(tmp_path / "copy", folder, ["docs"])
    live = db.collection("live")
    assert (live.describe(), contents(live), found(live, "w3")) == expected
    live.upsert(passages([900]))
    assert found(live, "k900") == [900]


def test_checking_writes_nothing_and_needs_a_data_folder(open_db, folder, tmp_path):
    with open_db() as db:
        db.create_collection("docs", passages([1]), key="id", indexes=TEXT)
    before = [(path, path.read_bytes()) for path in files_in(folder)]
    assert_sound(folder)
    assert [(path, path.read_bytes()) for path in files_in(folder)] == before
    with pytest.raises(NotFound, match="no Certa data"):
        maintenance.check(tmp_path / "mistyped")
    assert not (tmp_path / "mistyped").exists()


def test_check_finds_faults_that_have_sound_checksums(open_db, folder, monkeypatch):
    db = open_db()
    twice = db.create_collection("twice", passages([1, 2]), key="id")
    monkeypatch.setattr(draft.Draft, "delete_keys", lambda *_: 0)
    twice.upsert(passages([2]))
    key_order = staging.key_order
    monkeypatch.setattr(staging, "key_order", lambda keys: key_order(keys)[::-1])
    db.create_collection("unsorted", passages([1, 2]), key="id")
    (twice_fault,), (unsorted_fault,) = (report.faults for report in maintenance.check(folder))
    assert "key 2 is also live" in twice_fault
    assert "not strictly ascending" in unsorted_fault
