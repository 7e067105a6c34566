"""Rows in bulk: large ones arrive whole, and a load that does not finish writes nothing."""

import sqlite3
import threading

import numpy as np
import pyarrow as pa
import pytest

from certa.codec.arrow import PART_BYTES, split_rows, write_ipc
from certa.v1 import service_pb2 as wire
from certa_client import Match, ResourceExhausted, TextIndex
from certa_model import limits
from tests.server.harness import Scrape, refused, wait_until


def part(*keys, **fields):
    return wire.UpsertRowsRequest(rows={"arrow": write_ipc(pa.table({"id": keys}))}, **fields)


def is_idle(server):
    return Scrape(server)("certa_requests_in_flight") == 0


@pytest.fixture(scope="module")
def tomes(remote_db):
    texts = [f"tome {number} ".ljust(10 * 1024, "x") for number in range(1_000)]
    rows = pa.table({"id": range(1_000), "text": texts})
    return remote_db.create_collection("tomes", rows, "id", [TextIndex("text")]), texts


def test_ten_mebibytes_go_in_and_come_out_with_default_settings(tomes):
    collection, texts = tomes
    assert collection.search(Match("tome", "text"), k=1_000).to_arrow()["text"].to_pylist() == texts
    assert collection.get(range(1_000))["text"].to_pylist() == texts
    assert collection.scan().read_all()["text"].to_pylist() == texts


@pytest.mark.parametrize("form", ["ROW_FORMAT_UNSPECIFIED", "ROW_FORMAT_ARROW"])
def test_a_scan_fits_the_default_message_size_of_any_client(stub, tomes, form):
    replies = list(stub.ScanRows(wire.ScanRowsRequest(collection="tomes", format=form)))
    assert sum(reply.ByteSize() for reply in replies) > 10_000_000


def test_past_the_message_limit_the_error_names_it(tomes, monkeypatch):
    collection, _ = tomes
    monkeypatch.setattr(limits, "MAX_MESSAGE_BYTES", 2_000_000)
    with pytest.raises(ResourceExhausted, match=r"reply has .* limit is 2,000,000"):
        collection.search(Match("tome", "text"), k=1_000)
    with pytest.raises(ResourceExhausted, match=r"request has .* limit is 2,000,000"):
        collection.upsert([{"id": 0, "text": "x" * 3_000_000}])


@pytest.mark.parametrize("kind", [pa.string_view(), pa.dictionary(pa.int32(), pa.string())])
def test_a_part_does_not_repeat_what_its_column_shares(kind):
    texts = pa.array([f"{number:0100}" for number in range(50_000)], kind)
    batch = pa.record_batch(
        {"text": texts, "nested": pa.ListArray.from_arrays(range(50_001), texts)}
    )
    parts = list(split_rows(batch.schema, [batch]))
    assert max(len(write_ipc(rows)) for rows in parts) < 1.1 * PART_BYTES
    assert pa.concat_tables(parts).to_pylist() == batch.to_pylist()


def test_a_stream_that_ends_without_commit_writes_nothing(stub, birds):
    with refused("INVALID_ARGUMENT", "did not set `commit`"):
        list(stub.UpsertRows(iter([part(7, collection=birds.name), part(8)])))
    assert birds.count() == 3


@pytest.mark.parametrize("report_progress", [False, True])
def test_a_cancelled_load_writes_nothing(server, stub, birds, report_progress):
    cancelled = threading.Event()

    def requests():
        yield part(7, collection=birds.name, report_progress=report_progress)
        cancelled.wait()

    wait_until(lambda: is_idle(server))
    load = stub.UpsertRows(requests())
    wait_until(lambda: not is_idle(server))
    assert birds.search("kite").keys.tolist() == [1, 3]
    load.cancel()
    cancelled.set()
    wait_until(lambda: is_idle(server))
    assert birds.count() == 3


def test_a_source_that_fails_midway_writes_nothing(server, birds):
    def batches():
        for start in range(0, 600_000, 200_000):
            yield pa.record_batch({"id": np.arange(start, start + 200_000)})
        raise ZeroDivisionError("the source broke")

    rows = pa.RecordBatchReader.from_batches(pa.schema({"id": pa.int64()}), batches())
    with pytest.raises(ZeroDivisionError, match="the source broke"):
        birds.upsert(rows)
    wait_until(lambda: is_idle(server))
    assert birds.count() == 3


def test_rows_are_read_and_progress_is_reported_on_the_callers_thread(remote_db, name):
    source = sqlite3.connect(":memory:")
    threads = set()

    def batches():
        for number in range(4):
            [(text,)] = source.execute("SELECT hex(zeroblob(400000))")
            yield pa.record_batch({"id": [number], "text": [text]})

    schema = pa.schema({"id": pa.int64(), "text": pa.string()})
    rows = pa.RecordBatchReader.from_batches(schema, batches())
    collection = remote_db.create_collection(
        name, rows, "id", progress=lambda _: threads.add(threading.current_thread())
    )
    source.close()
    assert (collection.count(), threads) == (4, {threading.current_thread()})


def damaged(table, before, after):
    data = write_ipc(table)
    assert data.count(before) == 1
    return data.replace(before, after)


TITLES = pa.table({"id": [7, 8], "title": ["wren", "robin"]})


@pytest.mark.parametrize(
    "data",
    [
        b"not Arrow",
        write_ipc(TITLES)[:-20],
        damaged(TITLES, b"wren", b"w\xffen"),
        damaged(TITLES, b"title", b"t\xfftle"),
        damaged(TITLES, np.int32([0, 4, 9]).tobytes(), np.int32([0, 1 << 30, 9]).tobytes()),
    ],
    ids=["garbage", "cut short", "text", "name", "offset"],
)
def test_malformed_arrow_never_reaches_the_engine(stub, birds, data):
    request = wire.UpsertRowsRequest(collection=birds.name, rows={"arrow": data}, commit=True)
    with refused("INVALID_ARGUMENT", "Arrow data is malformed"):
        list(stub.UpsertRows(iter([request])))
    assert birds.count() == 3


def test_a_load_cannot_change_its_collection_midway(stub, birds):
    requests = part(7, collection=birds.name), part(8, collection="other", commit=True)
    with refused("INVALID_ARGUMENT", "one collection"):
        list(stub.UpsertRows(iter(requests)))
    assert birds.count() == 3


def test_a_load_cannot_change_its_schema_midway(stub, birds):
    with refused("INVALID_ARGUMENT", "schema of the first"):
        list(stub.UpsertRows(iter([part(7, collection=birds.name), part("8", commit=True)])))
    assert birds.count() == 3


@pytest.mark.parametrize(
    "rows",
    [
        {"arrow": write_ipc(pa.table({"empty": pa.nulls(limits.MAX_MESSAGE_ROWS + 1)}))},
        {"values": [{"fields": {f"column {number}": {}}} for number in range(2_000)]},
    ],
    ids=["null rows", "sparse rows"],
)
def test_a_small_message_cannot_stand_for_a_huge_table(stub, name, rows):
    request = wire.CreateCollectionRequest(collection=name, rows=rows, commit=True)
    with refused("RESOURCE_EXHAUSTED", "the limit is"):
        list(stub.CreateCollection(iter([request])))
