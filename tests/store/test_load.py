import numpy as np
import pyarrow as pa
import pytest

from certa_client import Cancelled, DeadlineExceeded, InvalidArgument, TextIndex
from certa_core import snapshot
from certa_core.store import conform, load, rowfile
from certa_model import limits
from certa_model.call import Call
from tests.store.support import (
    assert_sound,
    contents,
    during,
    engine_of,
    files_in,
    found,
    passages,
    stream,
)

TEXT = [TextIndex("text")]


@pytest.fixture
def small_memory(monkeypatch):
    """Shrink every bound, so that a few thousand rows spill and cross each kind of edge."""
    monkeypatch.setattr(conform, "_PIECE_BYTES", 16 << 10)
    monkeypatch.setattr(load, "_MOST_HELD_BYTES", 48 << 10)
    monkeypatch.setattr(rowfile, "_TARGET_BATCH_BYTES", 32 << 10)


@pytest.mark.parametrize("bound", ["MAX_SEGMENT_ROWS", "MAX_SEGMENT_TEXT_BYTES"])
def test_a_long_stream_is_cut_into_segments_and_its_last_rows_win(
    open_db, folder, small_memory, monkeypatch, bound
):
    monkeypatch.setattr(snapshot, bound, {"MAX_SEGMENT_ROWS": 2_500}.get(bound, 150_000))
    keys = np.random.default_rng(0).integers(6_000, size=9_000).tolist()
    rows = passages(keys, dimensions=3)
    expected = {row.pop("id"): row for row in rows.to_pylist()}
    db = open_db()
    docs = db.create_collection("docs", rows.schema, key="id", indexes=TEXT)
    assert docs.upsert(rows.to_reader(700)) == len(expected)
    assert docs.describe().segments == 4
    for _ in range(2):
        assert contents(docs) == expected
        assert found(docs, f"k{keys[0]}") == [keys[0]]
        for segment in engine_of(db)._database.collection("docs").snapshot().segments:
            assert segment.row_count <= snapshot.MAX_SEGMENT_ROWS
            assert segment.column("text").nbytes <= snapshot.MAX_SEGMENT_TEXT_BYTES
        assert_sound(folder)
        docs.optimize()
    assert docs.describe().deleted_rows == 0


def test_a_column_may_first_have_values_late_in_a_stream(open_db, small_memory):
    vectors = pa.array([None] * 5_000 + [[1.0, 2.0]], pa.list_(pa.float64()))
    rows = passages(range(5_001)).append_column("vector", vectors)
    docs = open_db().create_collection("docs", rows, key="id")
    assert contents(docs) == {row.pop("id"): row for row in rows.to_pylist()}


def test_memory_stays_bounded_while_a_stream_is_loaded(open_db, monkeypatch):
    monkeypatch.setattr(conform, "_PIECE_BYTES", 1 << 20)
    monkeypatch.setattr(load, "_MOST_HELD_BYTES", 4 << 20)
    monkeypatch.setattr(rowfile, "_TARGET_BATCH_BYTES", 1 << 20)
    held, before = [], pa.total_allocated_bytes()

    def megabyte(number):
        keys = pa.array(range(number, 64_000, 64))
        return pa.record_batch({"id": keys, "blob": pa.repeat(b"x" * 1_000, 1_000)})

    rows = pa.RecordBatchReader.from_batches(megabyte(0).schema, map(megabyte, range(64)))
    docs = open_db().create_collection(
        "docs", rows, key="id", progress=lambda _: held.append(pa.total_allocated_bytes())
    )
    assert (docs.count(), docs.describe().segments) == (64_000, 1)
    assert max(held) - before < 12 << 20


def test_a_stream_that_breaks_stores_nothing(open_db, folder, small_memory, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_SEGMENT_ROWS", 2_000)
    db = open_db()
    docs = db.create_collection("docs", passages([1]), key="id", indexes=TEXT)
    before = docs.describe(), files_in(folder)
    good, bad = passages(range(5_000)), passages([1, None])
    with pytest.raises(InvalidArgument, match="null in row 5001"):
        docs.upsert(stream(good, bad))
    with pytest.raises(InvalidArgument, match="null in row 5001"):
        db.create_collection("other", stream(good, bad), key="id", indexes=TEXT)
    assert (docs.describe(), files_in(folder)) == before


@pytest.mark.parametrize("stage", ["reading rows", "writing rows", "indexing text"])
def test_cancelled_work_leaves_nothing(open_db, folder, stage):
    db = open_db()
    docs = db.create_collection("docs", passages([1]), key="id", indexes=TEXT)
    before = docs.describe(), files_in(folder)
    call = Call(on_progress=during(stage, lambda: call.cancel()))
    with pytest.raises(Cancelled):
        engine_of(db).upsert("docs", passages(range(6_000)).to_reader(), call)
    assert (docs.describe(), files_in(folder)) == before


def test_a_write_that_waits_for_another_keeps_its_deadline(open_db):
    db = open_db()
    docs = db.create_collection("docs", passages([1]), key="id")
    collection = engine_of(db)._database.collection("docs")
    with collection.storage.lock(collection.log.folder, Call()), pytest.raises(DeadlineExceeded):
        docs.upsert(passages([2]), timeout=0.05)
    docs.upsert(passages([3]))
    assert list(contents(docs)) == [1, 3]


def test_a_row_past_the_limit_is_refused(open_db, monkeypatch, small_memory):
    monkeypatch.setattr(limits, "MAX_ROW_BYTES", 100_000)
    rows = pa.table({"id": [1, 2], "text": ["short", "x" * 200_000]})
    with pytest.raises(InvalidArgument, match="limit is 100,000"):
        open_db().create_collection("docs", rows, key="id")
