"""Lists of numbers that nobody declared to be vectors."""

import pyarrow as pa
import pytest

from certa_client import InvalidArgument, Nearest, TextIndex, VectorIndex
from tests.store.support import assert_sound, contents, during, found, passages


def nearest(docs, vector):
    hits = docs.search(Nearest(vector, "v"))
    return list(zip(hits.keys.tolist(), hits.distances.tolist(), strict=True))


@pytest.mark.parametrize("length", [2, 16, 384])
def test_lists_of_floats_stay_lists(db, name, length):
    rows = [{"id": 1, "prices": [1.5] * length}, {"id": 2, "prices": [float("inf")]}]
    docs = db.create_collection(name, rows[:1], key="id")
    docs.upsert(rows[1:])
    assert docs.get([1, 2]).to_pylist() == rows


@pytest.mark.parametrize(
    "type_", [pa.list_(pa.int64()), pa.list_(pa.uint8(), 2), pa.list_(pa.float32())], ids=str
)
def test_lists_are_searched_with_or_without_an_index(db, name, type_):
    values = pa.array([[1, 0], None, [0, 3], [9, 9]], type_)
    rows = passages([1, 2, 3, 4]).append_column("v", values)
    docs = db.create_collection(name, rows, key="id", indexes=[TextIndex("text")])
    docs.upsert([{"id": 5, "text": "k5"}])
    docs.upsert([{"id": 6, "v": [0, 0]}])
    docs.delete(keys=[4])
    before = contents(docs)
    assert nearest(docs, [0, 0]) == [(6, 0), (1, 1), (3, 9)]
    docs.create_index(VectorIndex("v"))
    assert nearest(docs, [0, 0]) == [(6, 0), (1, 1), (3, 9)]
    assert (contents(docs), found(docs, "k3 k4")) == (before, [3])
    docs.upsert([{"id": 7, "v": [0.5, 0]}])
    docs.optimize()
    assert nearest(docs, [0, 0]) == [(6, 0), (7, 0.25), (1, 1), (3, 9)]


def test_only_live_lists_need_be_of_one_length(db, name):
    rows = [{"id": 1, "v": [7]}, {"id": 2, "v": [1, 0]}, {"id": 3, "v": [2, 0]}]
    docs = db.create_collection(name, rows, key="id")
    before = docs.describe()
    for use in (lambda: nearest(docs, [0, 0]), lambda: docs.create_index(VectorIndex("v"))):
        with pytest.raises(InvalidArgument, match="'v' of row 1 has 1 values"):
            use()
    assert docs.describe() == before
    docs.delete(keys=[1])
    assert nearest(docs, [0, 0]) == [(2, 1), (3, 4)]
    docs.delete(keys=[2, 3])
    assert nearest(docs, [0, 0]) == []


def test_writes_go_on_while_lists_become_vectors(open_db, folder):
    rows = [{"id": key, "v": [key, 0]} for key in (1, 2, 3)]
    docs = open_db().create_collection("docs", rows, key="id")

    def write():
        docs.delete(keys=[1])
        docs.upsert([{"id": 2, "v": [5, 0]}])

    docs.create_index(VectorIndex("v"), progress=during("indexing", write))
    assert nearest(docs, [0, 0]) == [(3, 9), (2, 25)]
    assert_sound(folder)


def test_a_merge_does_not_bring_the_lists_back(open_db, folder):
    docs = open_db().create_collection("docs", [{"id": 1}], key="id")
    docs.upsert([{"id": 2, "v": [1, 0]}])
    docs.optimize(progress=during("writing rows", lambda: docs.create_index(VectorIndex("v"))))
    assert contents(docs) == {1: {"v": None}, 2: {"v": [1, 0]}}
    assert_sound(folder)
