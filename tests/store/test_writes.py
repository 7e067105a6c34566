import pyarrow as pa
import pytest

from certa_client import (
    AlreadyExists,
    InvalidArgument,
    Match,
    Nearest,
    NotFound,
    TextIndex,
    VectorIndex,
)
from tests.store.support import assert_sound, contents, files_in, found, passages, wait_for_merges

TEXT = [TextIndex("text")]
# One is made under the lock with other small writes, and one apart from it.
SIZES = pytest.mark.parametrize("size", [6, 6_000], ids=["small", "large"])


@pytest.mark.parametrize("stored", [[], [7]], ids=["new", "stored"])
def test_the_last_of_a_repeated_key_wins(db, name, stored):
    docs = db.create_collection(name, passages([8, *stored]), key="id", indexes=TEXT)
    assert docs.upsert(pa.table({"id": [7, 8, 7], "text": ["early", "other", "late"]})) == 2
    assert (docs.count(), found(docs, "late"), found(docs, "early")) == (2, [7], [])


@pytest.mark.parametrize(
    "keys",
    [
        pa.array([-(2**63), -1, 0, 2**53, 2**53 + 1, 2**63 - 1]),
        pa.array([0, 1, 2**63 - 1, 2**63, 2**63 + 1, 2**64 - 1], pa.uint64()),
        pa.array(["", "A", "a", "a\0", "é", "語"]),
        pa.array([-128, -1, 0, 1, 2, 127], pa.int8()),
    ],
    ids=lambda keys: str(keys.type),
)
def test_keys_keep_their_order_and_identity(db, name, keys):
    def rows(places):
        return pa.table({"id": keys.take(places), "text": ["same"] * len(places)})

    expected = keys.to_pylist()
    docs = db.create_collection(name, rows([4, 0, 3]), key="id", indexes=TEXT)
    docs.upsert(rows([5, 3, 1, 2]))
    assert found(docs, "same") == list(contents(docs)) == expected
    assert docs.delete(keys=[expected[4], expected[4]]) == 1
    assert docs.get(expected[::-1])["id"].to_pylist() == [expected[i] for i in (5, 3, 2, 1, 0)]
    docs.optimize()
    assert found(docs, "same") == [*expected[:4], expected[5]]


@SIZES
def test_an_upsert_replaces_the_whole_row(db, name, size):
    first = passages(range(size)).append_column("year", pa.array(range(size)))
    docs = db.create_collection(name, first, key="id", indexes=TEXT)
    second = passages(range(2, size + 2), seed=1)
    assert docs.upsert(second) == size
    rows = contents(docs)
    assert [row["year"] for row in rows.values()] == [0, 1] + [None] * size
    assert [row["text"] for row in rows.values()][2:] == second["text"].to_pylist()


@SIZES
def test_an_update_keeps_the_other_columns_and_can_add_one(db, name, size):
    indexes = [*TEXT, VectorIndex("vector")]
    docs = db.create_collection(
        name, passages(range(size), dimensions=4), key="id", indexes=indexes
    )
    docs.upsert(passages([1, size], seed=1))
    expected = {key: row | {"year": key or None} for key, row in contents(docs).items()}
    keys = list(range(size, 0, -1))
    assert docs.update(pa.table({"id": keys, "year": keys})) == size
    assert contents(docs) == expected
    assert found(docs, "k3") == [3]
    assert docs.search(Nearest(expected[3]["vector"], "vector"), k=1).keys.tolist() == [3]
    docs.update([{"id": 3, "text": "renewed", "year": None}])
    assert contents(docs)[3] == expected[3] | {"text": "renewed", "year": None}
    assert (found(docs, "k3"), found(docs, "renewed")) == ([], [3])


@SIZES
def test_an_update_of_a_missing_key_changes_nothing(db, name, size):
    docs = db.create_collection(name, passages(range(size)), key="id")
    before = docs.describe()
    with pytest.raises(NotFound, match=f"key {size}"):
        docs.update(pa.table({"id": range(size + 1), "year": range(size + 1)}))
    with pytest.raises(InvalidArgument, match="key column 'id'"):
        docs.update([{"text": "whose?"}])
    assert docs.describe() == before


def test_deleting_counts_the_rows_that_were_there(db, name):
    docs = db.create_collection(name, passages(range(400)), key="id", indexes=TEXT)
    assert docs.delete(keys=[]) == docs.delete(keys=[999]) == 0
    assert docs.describe().version == 1
    # Enough single deletions that they outgrow the manifest's list.
    assert [docs.delete(keys=[key, 0]) for key in range(1, 140)] == [2] + [1] * 138
    assert docs.delete(where="id >= 200") == 200
    assert list(contents(docs)) == list(range(140, 200))
    assert docs.count(query=Match("k150 k50 k250", "text")) == 1
    assert docs.delete(where="id >= 0") == 60
    assert (docs.describe().segments, found(docs, "k150")) == (0, [])


def test_get_answers_in_the_order_asked(db, name):
    docs = db.create_collection(name, passages(range(5), dimensions=2), key="id")
    docs.upsert(passages([9]))
    assert docs.get([9, 77, 1, 9])["id"].to_pylist() == [9, 1, 9]
    assert docs.get([1]).column_names == ["id", "text"]
    assert docs.get([9], select=["vector"]).to_pylist() == [{"id": 9, "vector": None}]
    with pytest.raises(InvalidArgument, match="holds integers"):
        docs.get(["1"])


@SIZES
def test_rows_without_a_key_are_numbered_and_numbers_never_return(db, name, size):
    def texts(count):
        return passages(range(count)).select(["text"])

    docs = db.create_collection(name, texts(size), indexes=TEXT)
    docs.delete(keys=[size - 1])
    docs.upsert(texts(size))
    assert found(docs, "k0") == [0, size]
    docs.upsert([{"_row_id": 50_000, "text": "placed"}])
    docs.upsert([{"text": "after"}])
    assert found(docs, "placed after") == [50_000, 50_001]
    assert docs.count() == 2 * size + 1


def test_indexes_come_and_go(db, name):
    docs = db.create_collection(name, passages(range(2_000)), key="id")
    docs.upsert([{"id": 5, "text": "running"}])
    docs.create_index(TextIndex("text"))
    assert (found(docs, "running k7"), found(docs, "run k5")) == ([5, 7], [])
    with pytest.raises(AlreadyExists, match="drop it"):
        docs.create_index(TextIndex("text"))
    with pytest.raises(InvalidArgument, match="unknown column"):
        docs.create_index(TextIndex("absent"))
    docs.drop_index("text")
    with pytest.raises(InvalidArgument, match="index"):
        found(docs, "running")
    with pytest.raises(NotFound):
        docs.drop_index("text")
    docs.create_index(TextIndex("text", language="english"))
    assert found(docs, "run") == [5]


def test_a_column_that_only_later_rows_have_can_be_indexed(db, name):
    docs = db.create_collection(name, [{"id": 1, "text": None}], key="id", indexes=TEXT)
    docs.upsert([{"id": 2, "text": "late", "vector": [1.0, 2.0]}])
    docs.create_index(VectorIndex("vector"))
    for _ in range(2):
        assert found(docs, "late") == docs.search(Nearest([0, 0], "vector")).keys.tolist() == [2]
        docs.optimize()
    assert contents(docs)[1] == {"text": None, "vector": None}


def test_most_small_writes_store_only_a_manifest_which_stays_small(open_db, folder):
    docs = open_db(background_merges=True).create_collection("docs", passages([0]), key="id")
    expected = contents(docs)
    for key in range(1, 200):
        (row,) = passages([key % 150], words=40 * (key % 7), seed=key).to_pylist()
        docs.upsert([row])
        expected[row.pop("id")] = row
    wait_for_merges()
    assert len(files_in(folder, "*.arrow")) < 30
    assert max(path.stat().st_size for path in files_in(folder, "*.manifest")) < 48 << 10
    assert contents(docs) == contents(open_db().collection("docs")) == expected
    assert_sound(folder)
