"""Merges, and long work of every kind that other writes overtake."""

import random

import pyarrow as pa
import pytest

from certa_client import InvalidArgument, Match, Nearest, NotFound, Phrase, TextIndex, VectorIndex
from certa_core.store import maintenance, rowfile
from certa_core.store.upkeep import Upkeep
from certa_core.vector import pipeline
from tests.store.support import (
    assert_sound,
    contents,
    do_chores,
    during,
    engine_of,
    files_in,
    found,
    passages,
    wait_for_merges,
)

TEXT = [TextIndex("text")]


def test_a_merge_never_brings_back_what_was_deleted_during_it(open_db, folder):
    def rows(keys, text="old row"):
        return [{"id": key, "text": text, "vector": [key, 0]} for key in keys]

    db = open_db()
    indexes = [*TEXT, VectorIndex("vector")]
    docs = db.create_collection("docs", rows(range(1, 26)), key="id", indexes=indexes)
    for first in (26, 51, 76):
        docs.upsert(rows(range(first, first + 25)))
    docs.delete(keys=[10])
    meanwhile = during(
        "indexing", lambda: (docs.delete(keys=[20]), docs.upsert(rows([30], "new row")))
    )
    docs.optimize(progress=meanwhile)
    assert not meanwhile.pending
    live = [key for key in range(1, 101) if key not in (10, 20)]
    for _ in range(2):
        assert (list(contents(docs)), docs.describe().segments) == (live, 2)
        for query in (
            Match("row", "text"),
            Nearest([0, 0], "vector"),
            Match("rov", "text", fuzziness=1),
        ):
            assert docs.search(query, k=200).keys.tolist() == live
        assert docs.search(Phrase("old row", "text"), k=200).keys.tolist() == sorted({*live} - {30})
        assert found(docs, "new") == [30]
        assert_sound(folder)
        db.close()
        db = open_db()
        docs = db.collection("docs")


def test_a_merge_whose_segments_were_merged_or_emptied_meanwhile_adds_no_copy(open_db, folder):
    docs = open_db().create_collection("docs", passages(range(2_000)), key="id", indexes=TEXT)
    docs.upsert(passages(range(2_000, 4_000)))
    docs.upsert(passages([5_000]))
    absorbing = open_db(background_merges=True).collection("docs")
    docs.optimize(
        progress=during(
            "indexing",
            lambda: (absorbing.upsert(passages([5_001])), docs.delete(where="id < 2000")),
        )
    )
    wait_for_merges()
    assert list(contents(docs)) == [*range(2_000, 4_000), 5_000, 5_001]
    assert_sound(folder)


def test_optimize_rewrites_a_lone_segment_only_if_it_has_deleted_rows(db, name):
    docs = db.create_collection(name, passages(range(100)), key="id", indexes=TEXT)
    docs.optimize()
    assert docs.describe().version == 1
    docs.delete(keys=[4])
    docs.optimize()
    assert (docs.describe().rows, docs.describe().deleted_rows) == (99, 0)


def test_small_writes_stay_in_few_segments_with_nobody_asking(open_db, folder):
    db = open_db(background_merges=True)
    docs = db.create_collection("docs", passages([0]), key="id", indexes=TEXT)
    for key in range(1, 300):
        docs.upsert(passages([key], words=200, seed=key))
    wait_for_merges()
    assert docs.describe().segments <= 8
    assert engine_of(db).figures()["merges"] > 0
    assert list(contents(docs)) == list(range(300))
    assert_sound(folder)


def test_deleted_rows_are_merged_away_with_nobody_asking(open_db):
    db = open_db(background_merges=True)
    docs = db.create_collection("docs", passages(range(2_000)), key="id", indexes=TEXT)
    docs.delete(where="id < 200")
    wait_for_merges()
    assert docs.describe().deleted_rows == 200
    docs.delete(where="id < 1000")
    wait_for_merges()
    assert (docs.describe().rows, docs.describe().deleted_rows) == (1_000, 0)


def test_short_lived_writers_merge_too(open_db):
    open_db().create_collection("docs", passages([0]), key="id", indexes=TEXT)
    for first in range(0, 3_200, 200):
        with open_db(background_merges=True) as db:
            db.collection("docs").upsert(passages(range(first, first + 200)))
    assert open_db().collection("docs").describe().segments <= 4


def test_a_merge_carries_the_vector_codes_over(open_db, monkeypatch):
    rows, indexes = passages(range(6_000), words=1, dimensions=16), [VectorIndex("vector")]
    docs = open_db().create_collection("docs", rows[:5_000], key="id", indexes=indexes)
    docs.upsert(rows[5_000:5_990])
    docs.upsert(rows[5_990:])
    docs.delete(where="id < 600")
    figures = docs.describe().indexes[0].figures
    assert (figures["models"], figures["deltas"], figures["scanned_rows"]) == (1, 1, 10)
    encoded, shuffle = [], pipeline.shuffle_and_quantize

    def watched_shuffle(ivf, quantizer, column, row_ids, *others):
        encoded.extend(row_ids)
        return shuffle(ivf, quantizer, column, row_ids, *others)

    monkeypatch.setattr(pipeline, "shuffle_and_quantize", watched_shuffle)
    docs.optimize()
    figures = docs.describe().indexes[0].figures
    assert (figures["models"], figures["deltas"], figures["scanned_rows"]) == (1, 0, 0)
    assert 10 <= len(encoded) < 1_000
    queries = [Nearest(rows["vector"][key].as_py(), "vector") for key in range(0, 6_000, 60)]
    nearest = [hits.keys[0] for hits in docs.search_batch(queries, k=1)]
    assert min(nearest) >= 600
    assert nearest[10:] == list(range(600, 6_000, 60))


def test_a_long_update_keeps_what_was_written_during_it(open_db, folder):
    docs = open_db().create_collection("docs", passages(range(6_000)), key="id", indexes=TEXT)
    meanwhile = during(
        "indexing", lambda: (docs.update([{"id": 1, "text": "fresh"}]), docs.delete(keys=[2]))
    )
    docs.update(pa.table({"id": range(6_000), "year": range(6_000)}), progress=meanwhile)
    rows = contents(docs)
    assert (rows[1], found(docs, "fresh")) == ({"text": "fresh", "year": 1}, [1])
    assert [row["year"] for row in rows.values()] == [0, 1, *range(3, 6_000)]
    assert_sound(folder)


def test_an_index_covers_what_was_written_while_it_was_built(open_db, folder):
    docs = open_db().create_collection("docs", passages(range(3_000)), key="id")
    written = iter(range(10_000, 90_000, 10_000))

    def write_more(progress):
        if progress.done == 0 and (first := next(written, None)):
            docs.upsert(passages(range(first, first + 2_000)))

    # The last pass holds the lock, and a write from this same thread would wait for it.
    docs.create_index(TextIndex("text"), progress=lambda p: docs.count() < 9_000 and write_more(p))
    assert sorted(found(docs, "k5 k10000 k20000 k30000")) == [5, 10_000, 20_000, 30_000]
    assert_sound(folder)


def test_a_load_gets_the_indexes_that_were_made_or_dropped_during_it(open_db, folder):
    docs = open_db().create_collection("docs", passages([0]), key="id", indexes=TEXT)
    stemmed = TextIndex("text", language="english")
    rows = pa.concat_tables([passages(range(6_000)), pa.table({"id": [-1], "text": ["running"]})])
    meanwhile = during("indexing", lambda: (docs.drop_index("text"), docs.create_index(stemmed)))
    docs.upsert(rows, progress=meanwhile)
    assert found(docs, "run") == [-1]
    assert_sound(folder)


def test_a_load_is_refused_if_its_new_column_got_another_type_meanwhile(open_db):
    docs = open_db().create_collection("docs", passages([0]), key="id")
    rows = passages(range(6_000)).append_column("extra", pa.array(range(6_000)))
    meanwhile = during("writing", lambda: docs.upsert([{"id": 1, "extra": "text"}]))
    with pytest.raises(InvalidArgument, match="another write"):
        docs.upsert(rows, progress=meanwhile)
    assert docs.count() == 2


def test_a_load_into_a_dropped_collection_never_reaches_its_namesake(open_db, monkeypatch):
    # As if the removal of its files had not yet begun.
    monkeypatch.setattr(Upkeep, "remove", lambda *_: None)
    db = open_db()
    docs = db.create_collection("docs", passages([0]), key="id")

    def replace():
        db.drop_collection("docs")
        db.create_collection("docs", passages([-1]), key="id")

    with pytest.raises(NotFound, match="dropped"):
        docs.upsert(passages(range(6_000)), progress=during("writing", replace))
    assert list(contents(docs)) == [-1]


@pytest.fixture
def short_batches(monkeypatch):
    monkeypatch.setattr(rowfile, "_MOST_BATCH_ROWS", 64)
    monkeypatch.setattr(rowfile, "BLOCK_BYTES", 1_024)


def earlier_files(db):
    (segment,) = engine_of(db)._database.collection("docs").snapshot().segments
    return segment.rows.entry.earlier


def test_merges_that_keep_files_give_the_rows_of_a_fresh_load(
    open_db, folder, tmp_path, short_batches, expire_versions
):
    rng, db, indexes = random.Random(0), open_db(), [TextIndex("text")]
    rows = {row["id"]: row for row in passages(range(0, 2_000, 2)).to_pylist()}
    docs = db.create_collection("docs", list(rows.values()), key="id", indexes=indexes)
    expire_versions()
    counts = set()
    for step in range(40):
        # Mostly past the last key, sometimes among the last few, and seldom over an existing one.
        first = max(rows) + rng.choice([2, 2, 2, 2, 2, -21, -301, -2])
        more = passages(range(first, first + rng.choice([2, 128, 256, 1_100]), 2), seed=step)
        rows |= {row["id"]: row for row in more.to_pylist()}
        docs.upsert(more)
        docs.optimize()
        do_chores(db)
        counts.add(len(earlier_files(db)))
        assert docs.scan().read_all().to_pylist() == [rows[key] for key in sorted(rows)]
    assert {0, 1, 2} <= counts
    assert_sound(folder)
    maintenance.backup(folder, tmp_path / "copy")
    fresh = db.create_collection("fresh", list(rows.values()), key="id", indexes=indexes)
    copy = open_db(tmp_path / "copy").collection("docs")
    assert copy.search("w1 w9", k=500).to_arrow() == fresh.search("w1 w9", k=500).to_arrow()
    assert copy.describe().size_bytes < 1.2 * fresh.describe().size_bytes


def test_a_deleted_row_leaves_the_disk_with_a_kept_file(
    open_db, folder, short_batches, expire_versions
):
    db = open_db()
    docs = db.create_collection("docs", passages(range(1_000)), key="id")
    docs.upsert(passages([1_000]))
    docs.optimize()
    assert earlier_files(db)
    docs.delete(keys=[999])
    docs.optimize()
    expire_versions()
    do_chores(db)
    assert not any(b"k999" in path.read_bytes() for path in files_in(folder))


def test_a_merge_never_brings_back_a_file_that_has_left(
    open_db, folder, short_batches, expire_versions
):
    db = open_db()
    docs = db.create_collection("docs", passages(range(1_000)), key="id")
    docs.upsert(passages([1_000]))

    def sweep_the_first_segment():
        docs.delete(where="id < 1000")
        expire_versions()
        do_chores(db)

    docs.optimize(progress=during("writing rows", sweep_the_first_segment))
    assert list(contents(open_db().collection("docs"))) == [1_000]
    assert_sound(folder)
