"""Collections on a real S3 server. `make test-cluster` runs these with only loopback to reach."""

import gc
import os
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pyarrow as pa
import pytest

from benchmarks.minio import BUCKET, Minio
from benchmarks.server import running_server
from certa_client import (
    AlreadyExists,
    Cancelled,
    DataLoss,
    DeadlineExceeded,
    FailedPrecondition,
    Match,
    Nearest,
    TextIndex,
    Unavailable,
    VectorIndex,
    connect,
)
from certa_core.store import bucket, database, maintenance
from certa_core.store.bucket import Bucket
from certa_core.store.diskcache import DiskCache
from certa_core.store.folder import Folder
from certa_model.call import Call
from tests.programs import program
from tests.store.conftest import expire_versions  # noqa: F401
from tests.store.support import (
    contents,
    do_chores,
    engine_of,
    files_in,
    found,
    passages,
    wait_for_threads,
)

TEXT = [TextIndex("text")]
_prefixes = count()


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    server = Minio(program("minio"), tmp_path_factory.mktemp("minio") / "data")
    server.start()
    yield server
    server.kill()


@pytest.fixture
def url(minio, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in minio.client_variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(os.path, "expanduser", lambda path: str(path).replace("~", str(tmp_path)))
    return f"s3://{BUCKET}/test/{next(_prefixes)}"


@pytest.fixture
def machine(url, tmp_path):
    """Open the bucket as a new machine would: with an empty disk cache of its own."""
    numbers = count()
    with ExitStack() as opened:

        def open_it(**options):
            cache = tmp_path / f"cache{next(numbers)}"
            return opened.enter_context(connect(url, **{"disk_cache": cache} | options))

        yield open_it


def storage_of(db):
    return engine_of(db)._database.storage


def assert_sound(url):
    reports = maintenance.check(url)
    assert reports
    assert [fault for report in reports for fault in report.faults] == []


def before_the_manifest(monkeypatch, db, action):
    """Have `action` happen once, between a commit's uploads and its manifest."""
    storage, pending = storage_of(db), [action]

    def create(name, content):
        if name.endswith(".manifest") and pending:
            pending.pop()()
        Bucket.create(storage, name, content)

    monkeypatch.setattr(storage, "create", create)


def test_an_empty_cache_gives_the_answers_that_a_folder_does(machine, url, tmp_path):
    def fill(db):
        rows, indexes = passages(range(6_000), dimensions=8), [*TEXT, VectorIndex("vector")]
        docs = db.create_collection("docs", rows, key="id", indexes=indexes)
        docs.upsert(passages([5, 7_000], seed=1, dimensions=8))
        docs.update([{"id": 6, "year": 2020}])
        docs.delete(where="id >= 5500 AND id < 6000")
        db.set_alias("live", "docs")

    def answers(db):
        docs, queries = db.collection("live"), [Match("w3 w9", "text"), Nearest([0] * 8, "vector")]
        return contents(docs), [hits.to_arrow() for hits in docs.search_batch(queries)]

    with machine() as first, connect(tmp_path / "folder") as local:
        fill(first)
        fill(local)
        expected = answers(local)
    assert answers(machine()) == expected
    assert_sound(url)
    maintenance.backup(url, tmp_path / "copy")
    maintenance.restore(tmp_path / "copy", f"{url}-restored")
    with connect(f"{url}-restored") as restored:
        assert answers(restored) == expected


def test_racing_writers_lose_nothing_and_see_each_other_at_once(machine, url):
    dbs = [machine() for _ in range(3)]

    def create(db):
        try:
            return bool(db.create_collection("docs", passages([0]), key="id", indexes=TEXT))
        except AlreadyExists:
            return False

    def write(number):
        docs, other = dbs[number].collection("docs"), dbs[number - 1].collection("docs")
        for step in range(1, 16):
            key = 100 * number + step
            docs.upsert(passages([key], words=600))
            assert found(other, f"k{key}") == [key]
            docs.update([{"id": 0, f"writer{number}": step}])
        docs.optimize()

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(create, dbs)) == 1
        list(pool.map(write, range(3)))
    rows = contents(machine().collection("docs"))
    assert len(rows) == 46
    assert [rows[0][f"writer{number}"] for number in range(3)] == [15] * 3
    assert_sound(url)


def test_a_connection_that_the_store_closed_after_a_refusal_fails_no_request(machine):
    storage = storage_of(machine())

    def ask(number):
        with storage.try_lock("any") as taken:
            assert not taken
        # One refusal straight after another meets the connection as it is being closed.
        for _ in range(10):
            assert storage._put("taken", b"second", "create") is None
        storage.create(f"new-{number}", b"content")

    storage.create("taken", b"first")
    with storage.lock("any", Call()), ThreadPoolExecutor(3) as pool:
        list(pool.map(ask, range(30)))


def test_a_request_that_is_never_answered_is_sent_again(url, tmp_path, monkeypatch):
    requests = count()

    class LosingTheFirst(BaseHTTPRequestHandler):
        def do_GET(self):
            if next(requests) == 0:
                self.rfile.read()
            else:
                self.send_error(404)

    monkeypatch.setattr(bucket, "_SILENCE_SECONDS", 9)
    with ThreadingHTTPServer(("127.0.0.1", 0), LosingTheFirst) as store:
        threading.Thread(target=store.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{store.server_port}")
        with pytest.raises(FileNotFoundError):
            Bucket(url, tmp_path, 0, 0).read("any")
        store.shutdown()


def test_with_no_leases_at_all_every_acknowledged_write_still_counts(machine, url, monkeypatch):
    machine().create_collection("docs", passages([0]), key="id", indexes=TEXT)
    monkeypatch.setattr(Bucket, "lock", lambda *_: nullcontext())

    def write(number):
        docs, acknowledged, refused = machine().collection("docs"), set(), set()
        for key in range(100 * number, 100 * number + 30):
            try:
                docs.upsert(passages([key]))
                acknowledged.add(key)
            except Unavailable as error:
                if "may or may not" not in str(error):
                    refused.add(key)
        return acknowledged, refused

    with ThreadPoolExecutor(3) as pool:
        acknowledged, refused = (
            set().union(*sets) for sets in zip(*pool.map(write, [1, 2, 3]), strict=True)
        )
    stored = contents(machine().collection("docs")).keys()
    assert acknowledged
    assert refused
    assert acknowledged <= stored
    assert not refused & stored


def test_a_stalled_writer_cannot_commit_under_a_freed_number(
    machine,
    url,
    monkeypatch,
    expire_versions,  # noqa: F811
):
    stalled, other, idle = machine(), machine(), machine()
    docs = stalled.create_collection("docs", passages([0]), key="id")
    assert idle.collection("docs").count() == 1

    def overtake():
        monkeypatch.setattr(bucket, "_LEASE_SECONDS", 0.5)
        for key in (2, 3, 4):
            other.collection("docs").upsert(passages([key]))
        expire_versions()
        do_chores(other)

    monkeypatch.setattr(storage_of(stalled), "_keep_lease", lambda *_: None)
    before_the_manifest(monkeypatch, stalled, overtake)
    with pytest.raises(Unavailable, match="overtook"):
        docs.upsert(passages([1]))
    idle.collection("docs").upsert(passages([5]))
    for db in (stalled, other, idle, machine()):
        assert list(contents(db.collection("docs"))) == [0, 2, 3, 4, 5]


def test_a_slow_holder_keeps_its_lease(machine, monkeypatch):
    monkeypatch.setattr(bucket, "_LEASE_SECONDS", 1.0)
    one, other = storage_of(machine()), storage_of(machine())
    with one.lock("any", Call()):
        taken_at, patience = other.modified("leases/any.lease"), Call(300)
        while (renewed_at := other.modified("leases/any.lease")) <= taken_at + 1:
            patience.check()
            time.sleep(0.05)
        # The rival's clock stands still, so that no pause of this machine can age the lease.
        clock = SimpleNamespace(**vars(time) | {"time": lambda: renewed_at + 0.5})
        with mock.patch.object(bucket, "time", clock), other.try_lock("any") as taken:
            assert not taken
    with other.try_lock("any") as taken:
        assert taken


def test_the_store_going_away_in_a_commit_loses_nothing(machine, minio, url, monkeypatch):
    monkeypatch.setattr(bucket, "_LEASE_SECONDS", 1.0)
    db = machine()
    docs = db.create_collection("docs", passages([1, 2]), key="id", indexes=TEXT)
    before_the_manifest(monkeypatch, db, minio.kill)
    try:
        with pytest.raises(Unavailable, match="may or may not"):
            docs.upsert(passages([3, 4]))
        with pytest.raises(Unavailable, match=url):
            found(docs, "k1")
    finally:
        minio.start()
    assert list(contents(docs)) == [1, 2]
    docs.upsert(passages([5]))
    assert list(contents(machine().collection("docs"))) == [1, 2, 5]
    assert_sound(url)


def test_a_lease_or_commit_whose_answer_was_lost_is_not_taken_for_anothers(machine, monkeypatch):
    db = machine()
    docs, storage = db.create_collection("docs", passages([1]), key="id"), storage_of(db)
    monkeypatch.setattr(bucket, "_LEASE_SECONDS", 3_600)
    monkeypatch.setattr(storage, "_put", lambda *put: [Bucket._put(storage, *put) for _ in "12"][1])
    assert (docs.upsert(passages([2]), timeout=300), docs.count()) == (1, 2)


def test_staleness_is_bounded_and_never_hides_a_servers_own_writes(machine):
    docs = machine().create_collection("docs", passages(range(50)), key="id", indexes=TEXT)
    patient, hasty = (machine(staleness_seconds=s).collection("docs") for s in (60, 0.2))
    assert patient.count() == hasty.count() == 50
    docs.upsert(passages([50]))
    cursor, second = docs.search("w0", k=1).cursor, docs.search("w0", k=2).keys[1]
    time.sleep(0.2)
    assert hasty.count() == 51
    assert patient.search("w0", k=1, after=cursor).keys.tolist() == [second]
    patient.upsert(passages([51]))
    assert patient.count() == 52
    docs.delete(keys=[second])
    assert docs.search("w0", k=1, after=cursor).keys.tolist() == [second]


def test_staleness_never_sends_a_write_to_what_a_name_used_to_mean(machine):
    db, patient = machine(), machine(staleness_seconds=60)
    old, new = (db.create_collection(name, passages([0]), key="id") for name in ("old", "new"))
    db.set_alias("live", "old")
    patient.create_collection("gone", passages([0]), key="id")
    live = patient.collection("live")
    assert live.count() == 1
    db.set_alias("live", "new")
    live.upsert(passages([1]))
    assert (old.count(), new.count(), live.count()) == (1, 2, 2)
    db.drop_collection("gone")
    assert patient.create_collection("gone", passages([1, 2]), key="id").count() == 2


def disk_use(cache):
    """Count a copy that was removed but is still mapped, too."""
    assert not re.search(rf"{cache}/copies/\w+ \(deleted\)", Path("/proc/self/maps").read_text())
    return sum(path.stat().st_size for path in files_in(cache / "copies"))


def test_processes_that_share_a_disk_cache_never_pass_its_budget(tmp_path):
    budget, size = 16 << 20, 600_000
    caches = [DiskCache(Folder(tmp_path), budget) for _ in range(8)]

    def pieces():
        yield bytes(size)
        assert disk_use(tmp_path) <= budget

    held = caches[0].map("held", lambda: (size, pieces()))
    for number in range(100):
        assert caches[number % 8].map(str(number), lambda: (size, pieces())).size == size
    assert disk_use(tmp_path) > 0.85 * budget
    for name in ("held", "99"):
        assert caches[1].map(name, lambda: pytest.fail("fetched twice")).equals(held)


def test_idle_collections_give_way_when_the_disk_cache_is_full(machine, tmp_path, monkeypatch):
    writer = machine()
    for number in range(6):
        writer.create_collection(f"c{number}", passages(range(15_000)), key="id", indexes=TEXT)
    cache, budget = tmp_path / "small", 5 << 20
    db = machine(disk_cache=cache, disk_cache_bytes=budget)
    for number in range(6):
        assert found(db.collection(f"c{number}"), "k7") == [7]
    assert disk_use(cache) > budget
    monkeypatch.setattr(database, "_IDLE_SECONDS", 0)
    do_chores(db)
    gc.collect()
    do_chores(db)
    assert 0 < disk_use(cache) <= budget
    assert found(db.collection("c0"), "k7") == [7]
    copies = {path: path.stat().st_ino for path in files_in(cache / "copies")}
    assert found(machine(disk_cache=cache).collection("c0"), "k7") == [7]
    assert {path: path.stat().st_ino for path in files_in(cache / "copies")} == copies


@pytest.mark.parametrize("staleness", [0, 60])
def test_timeouts_end_calls_to_a_silent_store(machine, minio, monkeypatch, staleness):
    # Were a timeout ignored or a lease left behind, the test would wait this long.
    monkeypatch.setattr(bucket, "_SILENCE_SECONDS", 3_600)
    monkeypatch.setattr(bucket, "_LEASE_SECONDS", 3_600)
    machine().create_collection("docs", passages(range(3_000)), key="id", indexes=TEXT)
    docs = machine(staleness_seconds=staleness).collection("docs")
    assert docs.count() == 3_000
    calls = [
        lambda: docs.search("k7", timeout=0.1),
        lambda: docs.upsert(passages([3_000]), timeout=0.1),
        lambda: docs.delete(where="id < 9", timeout=0.1),
        lambda: docs.optimize(timeout=0.1),
    ]
    with minio.silent():
        for call in calls * 2:
            with pytest.raises(DeadlineExceeded):
                call()
    docs.upsert(passages([3_001]))
    assert (found(docs, "k7"), docs.count()) == ([7], 3_001)


def test_a_cancelled_upload_stops_and_leaves_nothing(machine, monkeypatch):
    db, call, reads = machine(), Call(), []
    docs = db.create_collection("docs", passages([0]), key="id")
    before, read = storage_of(db)._store.list("collections").collect(), bucket._Upload.read

    def read_and_cancel(file, size):
        content = read(file, size)
        if len(content) > 1 << 20:
            reads.append(len(content))
            call.cancel()
        return content

    monkeypatch.setattr(bucket._Upload, "read", read_and_cancel)
    rows = pa.table({"id": range(40), "text": ["x" * 1_000_000] * 40})
    with pytest.raises(Cancelled):
        engine_of(db).upsert("docs", rows.to_reader(), call)
    wait_for_threads("certa-errand")
    assert len(reads) == docs.count() == 1
    after = storage_of(db)._store.list("collections").collect()
    assert [one for one in after if one["path"].endswith(".arrow")] == [
        one for one in before if one["path"].endswith(".arrow")
    ]


def test_a_damaged_copy_is_fetched_again(machine, tmp_path):
    cache = tmp_path / "damaged"
    with machine(disk_cache=cache) as db:
        db.create_collection("docs", passages([1]), key="id")
    max(files_in(cache / "copies"), key=lambda path: path.stat().st_size).write_bytes(b"cut")
    db = machine(disk_cache=cache)
    with pytest.raises(DataLoss):
        db.collection("docs").count()
    assert db.collection("docs").count() == 1


def test_a_copy_found_damaged_while_in_use_is_fetched_again(machine, tmp_path):
    rows, cache = passages(range(20_000)), tmp_path / "damaged"
    with machine(disk_cache=cache) as db:
        db.create_collection("docs", rows, key="id")
    copy = max(files_in(cache / "copies"), key=lambda path: path.stat().st_size)
    copy.write_bytes(copy.read_bytes().replace(b" k10000", b" x10000"))
    db = machine(disk_cache=cache)
    docs = db.collection("docs")
    assert docs.count() == 20_000
    with pytest.raises(DataLoss):
        docs.get([10_000])
    do_chores(db)
    assert docs.get([10_000]).to_pylist() == rows[10_000:10_001].to_pylist()


def test_what_a_stalled_writer_uploaded_is_removed_and_never_committed(
    machine,
    url,
    monkeypatch,
    expire_versions,  # noqa: F811
):
    stalled, other = machine(), machine()
    docs = stalled.create_collection("docs", passages([0]), key="id")
    data = f"collections/{storage_of(other).list('collections')[0]}/data"
    before = storage_of(other).list(data)

    def sweep():
        assert storage_of(other).list(data) != before
        monkeypatch.setattr(bucket, "_LEASE_SECONDS", 0.5)
        expire_versions()
        for _ in range(2):
            do_chores(other)
        assert storage_of(other).list(data) == before

    monkeypatch.setattr(storage_of(stalled), "_keep_lease", lambda *_: None)
    before_the_manifest(monkeypatch, stalled, sweep)
    with pytest.raises(Unavailable, match="came first"):
        docs.upsert(passages(range(9_000)))
    assert list(contents(machine().collection("docs"))) == [0]
    assert_sound(url)


def test_a_commit_that_may_yet_land_is_not_called_refused(machine, monkeypatch):
    storage = storage_of(machine())
    monkeypatch.setattr(storage, "_put", lambda *_: None)
    with pytest.raises(OSError, match="may or may not"):
        storage.create("under-way", b"content")


def test_expired_and_dropped_objects_are_removed(machine, expire_versions):  # noqa: F811
    db = machine()
    docs = db.create_collection("docs", passages(range(2_000)), key="id", indexes=TEXT)
    docs.upsert(passages([1]))
    docs.optimize()
    expire_versions()
    do_chores(db)
    store = storage_of(db)._store
    sizes = [one["size"] for one in store.list("collections").collect() if "/data/" in one["path"]]
    assert sum(sizes) == docs.describe().size_bytes
    db.drop_collection("docs")
    db.close()
    assert {one["path"].partition("/")[0] for one in store.list().collect()} == {"catalog"}


def test_wrong_keys_and_a_missing_bucket_are_named(url, monkeypatch):
    with pytest.raises((FailedPrecondition, Unavailable), match="NoSuchBucket"):
        connect("s3://absent/prefix")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    with pytest.raises((FailedPrecondition, Unavailable), match="SignatureDoesNotMatch") as refusal:
        connect(url)
    assert "<" not in str(refusal.value)


def test_two_servers_share_a_bucket(url, tmp_path):
    with (
        running_server(url, "--disk-cache", str(tmp_path / "a")) as one,
        running_server(url, "--disk-cache", str(tmp_path / "b")) as other,
        connect(one.target) as writer,
        connect(other.target) as reader,
    ):
        docs = writer.create_collection("docs", passages([1]), key="id", indexes=TEXT)
        for key in range(2, 6):
            docs.upsert(passages([key]))
            assert found(reader.collection("docs"), f"k{key}") == [key]


def test_a_folder_imports_neither_extra(tmp_path):
    code = (
        "import sys, certa_client, certa_server.server; certa_client.connect(sys.argv[1]); "
        "assert not {'obstore', 'ray'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
