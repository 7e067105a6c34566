import random
import shutil
import subprocess
import sys

import pyarrow as pa
import pytest

import certa_core.text
from certa_client import DataLoss, FailedPrecondition, Match, Nearest, TextIndex, VectorIndex
from certa_core.store import container, maintenance, rowfile
from tests.store.support import assert_sound, contents, do_chores, files_in, found, passages

TEXT = [TextIndex("text")]


def flip(path, position):
    content = bytearray(path.read_bytes())
    content[position] ^= 0x40
    path.write_bytes(content)


DAMAGES = {
    "first byte": lambda path: flip(path, 0),
    "last byte": lambda path: flip(path, -1),
    "middle": lambda path: flip(path, path.stat().st_size // 2),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "emptied": lambda path: path.write_bytes(b""),
    "removed": lambda path: path.unlink(),
}


def answers(docs):
    queries = [Match("w5 k7", "text"), Nearest([0] * 4, "vector", exact=True)]
    return [hits.to_arrow() for hits in docs.search_batch(queries)], docs.scan(
        select=["text", "vector"]
    ).read_all()


def faults(folder):
    return "\n".join(fault for report in maintenance.check(folder) for fault in report.faults)


@pytest.fixture
def tidy(open_db, tmp_path, expire_versions):
    """A folder with a file of each kind, all of them in use, and what its collection answers."""
    with open_db(tmp_path / "tidy") as db:
        rows = passages(range(4_000), dimensions=4)
        docs = db.create_collection("docs", rows, key="id", indexes=[*TEXT, VectorIndex("vector")])
        docs.delete(where="id >= 3500")
        docs.upsert(passages([7], seed=1, dimensions=4))
        expire_versions()
        do_chores(db)
        files = [
            path.relative_to(tmp_path / "tidy")
            for path in files_in(tmp_path / "tidy" / "collections")
        ]
        db.create_collection("other", passages([1]), key="id", indexes=TEXT)
        return tmp_path / "tidy", files, answers(docs)


@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_is_named_or_mended_and_harms_no_other_collection(open_db, folder, tidy, damage):
    template, files, expected = tidy
    assert {path.suffix for path in files} == {
        *(".manifest", ".definition", ".arrow", ".checksums", ".index", ".live")
    }
    for file in files:
        shutil.copytree(template, folder)
        DAMAGES[damage](folder / file)
        named = "manifests" if (damage, file.suffix) == ("removed", ".manifest") else file.name
        assert named in faults(folder)
        with open_db() as db:
            if file.suffix == ".index":
                assert answers(db.collection("docs")) == expected
                do_chores(db)
                assert_sound(folder)
            else:
                with pytest.raises(DataLoss, match=named):
                    answers(db.collection("docs"))
            assert found(db.collection("other"), "k1") == [1]
            db.drop_collection("docs")
        shutil.rmtree(folder)


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("copy", ["*.catalog", "*.spare"])
def test_the_catalog_outlives_damage_to_either_copy(open_db, folder, damage, copy):
    with open_db() as db:
        db.create_collection("docs", passages([1]), key="id")
    (path,) = files_in(folder, copy)
    DAMAGES[damage](path)
    assert (path.name in faults(folder)) == (damage != "removed")
    db = open_db()
    do_chores(db)
    assert db.collection("docs").count() == 1
    assert len(files_in(folder / "catalog")) == 2
    assert_sound(folder)


def test_a_lost_catalog_is_not_taken_for_an_empty_one(open_db, folder):
    with open_db() as db:
        db.create_collection("docs", passages([1]), key="id")
    files = files_in(folder / "collections")
    shutil.rmtree(folder / "catalog")
    with pytest.raises(DataLoss, match="catalog"):
        open_db()
    assert files_in(folder / "collections") == files


def test_damage_anywhere_in_the_rows_is_met_only_where_it_is_read(open_db, folder, monkeypatch):
    monkeypatch.setattr(rowfile, "BLOCK_BYTES", 512)
    monkeypatch.setattr(rowfile, "_MOST_BATCH_ROWS", 128)
    tags = pa.array([None if key % 3 else ["a", str(key)] for key in range(600)])
    with open_db() as db:
        rows = passages(range(600), dimensions=8).append_column("tags", tags)
        docs = db.create_collection("docs", rows, key="id")
        expected = {name: docs.scan(select=[name]).read_all() for name in rows.column_names}
    (path,) = files_in(folder, "*.arrow")
    rng, unharmed_reads = random.Random(0), 0
    for start in range(0, path.stat().st_size, 512):
        position = min(start + rng.randrange(512), path.stat().st_size - 1)
        flip(path, position)
        assert path.name in faults(folder)
        with open_db() as db:
            for name, table in expected.items():
                try:
                    assert db.collection("docs").scan(select=[name]).read_all() == table
                    unharmed_reads += 1
                except DataLoss as error:
                    assert path.name in str(error)
        flip(path, position)
    assert unharmed_reads > path.stat().st_size // 512


def test_damaged_rows_are_never_merged_or_backed_up(open_db, folder, tmp_path):
    with open_db() as db:
        db.create_collection("docs", passages(range(20_000)), key="id").delete(keys=[1])
    (path,) = files_in(folder, "*.arrow")
    flip(path, path.stat().st_size // 2)
    docs = open_db().collection("docs")
    assert docs.count() == 19_999
    for work in (docs.optimize, lambda: maintenance.backup(folder, tmp_path / "copy")):
        with pytest.raises(DataLoss, match=path.name):
            work()


def test_an_index_in_an_outdated_layout_is_rebuilt_once(open_db, folder, monkeypatch):
    build = certa_core.text.build

    def build_outdated(index, job):
        return build(index, job)._replace(meta={"outdated": True}, arrays={})

    with monkeypatch.context() as earlier, open_db() as db:
        earlier.setattr(certa_core.text, "build", build_outdated)
        db.create_collection("docs", passages(range(100)), key="id", indexes=TEXT)
    assert_sound(folder)
    with open_db() as db:
        assert found(db.collection("docs"), "k7") == [7]
        db.collection("docs").optimize()
    monkeypatch.setattr(certa_core.text, "build", None)
    assert found(open_db().collection("docs"), "k7") == [7]


def test_a_newer_format_is_refused_by_name(open_db, folder):
    with open_db() as db:
        db.create_collection("docs", passages([1]), key="id")
    (manifest,) = files_in(folder, "*.manifest")
    manifest.write_bytes(b"certa manifest 2 in a layout that nobody knows yet")
    files = files_in(folder)
    with open_db() as db:
        for call in (db.collection, lambda name: db.collection(name).upsert(passages([2]))):
            with pytest.raises(FailedPrecondition, match=f"{manifest.name} has format version 2"):
                contents(call("docs"))
        do_chores(db)
    assert files_in(folder) == files


def test_every_file_states_its_format_version(tidy):
    template, files, _ = tidy
    for path in [*(template / file for file in files), *files_in(template / "catalog")]:
        if path.suffix == ".arrow":
            version = pa.ipc.open_file(path).schema.metadata[b"certa.format"]
        else:
            version = path.read_bytes().split()[2]
        assert int(version) == container.FORMAT_VERSION


CUT_WHILE_OPEN = """
import os, pathlib, sys, time, certa_client
docs = certa_client.connect(sys.argv[1]).collection("docs")
print(docs.search("k2999").to_list())
os.truncate(next(pathlib.Path(sys.argv[1]).rglob(sys.argv[2])), 100)
time.sleep(0.2)
try:
    print(docs.search("k2999").to_list())
except certa_client.DataLoss as fault:
    print(fault)
"""


@pytest.mark.parametrize("suffix", [".arrow", ".index"])
def test_a_file_cut_short_between_calls_does_not_end_the_process(open_db, folder, suffix):
    open_db().create_collection("docs", passages(range(3_000)), key="id", indexes=TEXT)
    command = [sys.executable, "-c", CUT_WHILE_OPEN, folder, f"*{suffix}"]
    before, after = subprocess.check_output(command, text=True).splitlines()
    assert "k2999" in before
    assert after == before if suffix == ".index" else ".arrow is damaged" in after
