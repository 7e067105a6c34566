"""Every write, sync, rename and link of every kind of change fails in turn."""

import builtins
import errno
import io
import os
import shutil
import subprocess
import sys
import threading
from itertools import count
from pathlib import Path

import pyarrow as pa
import pytest

from certa_client import CertaError, ResourceExhausted, TextIndex, Unavailable
from certa_core.store import folder as folder_module
from certa_core.store import load, maintenance, workspace
from tests.store.support import assert_sound, contents, do_chores, files_in, found, passages

TEXT = [TextIndex("text")]
CHANGES = {
    "create": lambda db: db.create_collection("new", passages(range(9)), key="id", indexes=TEXT),
    "small upsert": lambda db: db.collection("docs").upsert([{"id": 1, "text": "k5", "new": 1}]),
    "large upsert": lambda db: db.collection("docs").upsert(passages(range(100, 300), words=2_000)),
    "update": lambda db: db.collection("docs").update([{"id": 1, "text": "k5"}]),
    "delete": lambda db: db.collection("docs").delete(where="id < 150"),
    "create index": lambda db: db.collection("plain").create_index(TextIndex("text")),
    "drop index": lambda db: db.collection("docs").drop_index("text"),
    "optimize": lambda db: db.collection("docs").optimize(),
    "alias": lambda db: db.set_alias("live", "docs"),
    "drop": lambda db: db.drop_collection("plain"),
}


class Disk:
    """Records the operations that change the disk, and fails those that `fails` picks."""

    def __init__(self, monkeypatch):
        self.operations = []
        self.fails = lambda number: None
        for name in ("fsync", "rename", "link", "mkdir"):
            monkeypatch.setattr(os, name, self._watched(name, getattr(os, name)))
        for module in (folder_module, workspace, load):
            monkeypatch.setattr(module, "open", self._open, raising=False)

    def _watched(self, name, operation):
        def run(*arguments, **options):
            if threading.current_thread().name not in ("certa-chores", "certa-removal"):
                subject = os.fstat(arguments[0]).st_ino if name == "fsync" else arguments
                self.operations.append((name, subject))
                if code := self.fails(len(self.operations) - 1):
                    raise OSError(code, os.strerror(code))
            return operation(*arguments, **options)

        return run

    def _open(self, path, mode, *arguments, **options):
        if mode != "xb":
            return builtins.open(path, mode, *arguments, **options)

        class File(io.FileIO):
            write = self._watched("write", io.FileIO.write)

        return io.BufferedWriter(File(path, "x"), 1 << 18)


@pytest.fixture
def template(open_db, tmp_path):
    with open_db(tmp_path / "template") as db:
        docs = db.create_collection("docs", passages(range(200)), key="id", indexes=TEXT)
        docs.upsert(passages([7, 500], seed=1))
        db.create_collection("plain", passages(range(9)), key="id")
    return tmp_path / "template"


def state(db):
    collections = {name: db.collection(name) for name in db.list_collections()}
    return db.list_aliases(), {
        name: (described.version, contents(docs), described.indexes and found(docs, "k5 k7 w9"))
        for name, docs in collections.items()
        for described in [docs.describe()]
    }


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("full", [False, True], ids=["one error", "full disk"])
def test_a_failed_change_is_refused_whole_and_can_be_repeated(
    open_db, folder, template, tmp_path, monkeypatch, change, full
):
    monkeypatch.setattr(load, "_MOST_HELD_BYTES", 1 << 20)
    with open_db(shutil.copytree(template, tmp_path / "unharmed")) as db:
        CHANGES[change](db)
        after = state(db)
    db = open_db(shutil.copytree(template, folder))
    before, files = state(db), files_in(folder)
    disk = Disk(monkeypatch)
    for failing in count():
        disk.operations.clear()
        disk.fails = lambda n, f=failing: (
            (n >= f and errno.ENOSPC) if full else (n == f and errno.EIO)
        )
        try:
            CHANGES[change](db)
            break
        except CertaError as error:
            assert isinstance(error, ResourceExhausted if full else Unavailable)
            assert str(folder) in str(error)
        assert (state(db), files_in(folder)) == (before, files)
    disk.fails = lambda number: None
    assert failing >= 4
    assert state(db) == state(open_db()) == after
    assert_sound(folder)


@pytest.mark.parametrize("change", ["create", "small upsert", "large upsert", "delete", "optimize"])
def test_all_that_a_manifest_needs_is_synced_before_it_appears(
    open_db, template, monkeypatch, change
):
    db, old_files = open_db(template), set(files_in(template))
    disk = Disk(monkeypatch)
    CHANGES[change](db)
    operations = disk.operations
    new_files = set(files_in(template / "collections")) - old_files

    def moments(kind, path):
        subject = path.stat().st_ino if kind == "fsync" else str(path)
        return [
            number
            for number, (name, seen) in enumerate(operations)
            if name == kind and subject == (seen if kind == "fsync" else seen[1])
        ]

    (manifest,) = (path for path in new_files if path.suffix == ".manifest")
    (appears,) = moments("link", manifest)
    assert moments("fsync", manifest)[0] < appears < moments("fsync", manifest.parent)[-1]
    assert len(new_files) > 1
    for path in new_files - {manifest}:
        (named,) = moments("rename", path)
        assert moments("fsync", path)[-1] < named < moments("fsync", path.parent)[-1] < appears


def test_a_file_that_the_system_cuts_short_is_refused(open_db, folder):
    resource = pytest.importorskip("resource")
    docs = open_db().create_collection("docs", passages([1]), key="id")
    rows = pa.table({"id": range(100), "text": ["x" * 1_000_000] * 100})
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000_000, limit[1]))
    try:
        with pytest.raises(ResourceExhausted, match="no room"):
            docs.upsert(rows)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    assert (docs.upsert(passages([2])), list(contents(docs))) == (1, [1, 2])
    assert files_in(folder / "staging") == []


def test_a_failed_backup_can_be_repeated(template, tmp_path, monkeypatch, open_db):
    disk = Disk(monkeypatch)
    for failing in count():
        disk.operations.clear()
        disk.fails = lambda n, f=failing: n == f and errno.EIO
        try:
            maintenance.backup(template, tmp_path / "copy")
            break
        except Unavailable:
            continue
    disk.fails = lambda number: None
    assert state(open_db(tmp_path / "copy")) == state(open_db(template))


DYING_WRITER = """
import os, sys, certa_client
docs = certa_client.connect(sys.argv[1]).collection("docs")
def die_with_a_short_manifest(temporary, path):
    os.truncate(temporary, int(sys.argv[2]))
    os.kill(os.getpid(), 9)
os.link = die_with_a_short_manifest
docs.upsert([{"id": key, "text": "lost"} for key in (4, 5, 6)])
"""


def test_a_writer_killed_with_half_a_manifest_blocks_nothing(open_db, folder):
    with open_db() as db:
        db.create_collection("docs", passages([1, 2, 3]), key="id", indexes=TEXT)
    files = files_in(folder)
    for length in ("0", "60"):
        command = [sys.executable, "-c", DYING_WRITER, folder, length]
        assert subprocess.run(command, check=False).returncode == -9
    assert files_in(folder) != files
    db = open_db()
    docs = db.collection("docs")
    assert list(contents(docs)) == [1, 2, 3]
    do_chores(db)
    db.close()
    assert files_in(folder) == files
    docs = open_db().collection("docs")
    docs.upsert(passages([7]))
    assert (list(contents(docs)), found(docs, "lost")) == ([1, 2, 3, 7], [])


def test_no_acknowledged_write_is_lost_to_a_kill():
    command = [sys.executable, "-m", "tests.store.kill_rounds", "10"]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])


@pytest.mark.parametrize("change", ["alias", "collection"])
def test_a_name_can_be_removed_from_a_full_disk(open_db, template, monkeypatch, change):
    db, reserve = open_db(template), template / "catalog" / "reserve"
    db.set_alias("live", "docs")
    Disk(monkeypatch).fails = lambda number: reserve.exists() and errno.ENOSPC
    with pytest.raises(ResourceExhausted):
        db.collection("plain").upsert(passages([99]))
    if change == "alias":
        db.set_alias("live", None)
        assert not db.list_aliases()
    else:
        db.drop_collection("plain")
        assert db.list_collections() == ["docs"]
        assert len(list((template / "collections").iterdir())) == 1
    monkeypatch.undo()
    do_chores(db)
    assert reserve.exists()
