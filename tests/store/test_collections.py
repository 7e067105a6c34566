import pyarrow as pa
import pytest

from certa_client import (
    AlreadyExists,
    FailedPrecondition,
    InvalidArgument,
    Nearest,
    NotFound,
    TextIndex,
    VectorIndex,
    connect,
)
from tests.store.support import contents, files_in, found, passages, wait_for_threads


def test_a_collection_is_listed_described_and_dropped(db, name):
    docs = db.create_collection(name, passages(range(5)), key="id", indexes=[TextIndex("text")])
    docs.delete(keys=[2])
    assert name in db.list_collections()
    described = docs.describe()
    assert (described.name, described.key, described.rows) == (name, "id", 4)
    assert (described.deleted_rows, described.segments, described.version) == (1, 1, 2)
    assert described.schema == pa.schema({"id": pa.int64(), "text": pa.large_string()})
    assert [index.index for index in described.indexes] == [TextIndex("text")]
    assert 0 < described.indexes[0].size_bytes < described.size_bytes
    with pytest.raises(AlreadyExists):
        db.create_collection(name, passages([1]), key="id")
    db.drop_collection(name)
    assert name not in db.list_collections()
    for call in (docs.describe, docs.count, lambda: db.drop_collection(name)):
        with pytest.raises(NotFound, match=name):
            call()


def test_everything_is_there_after_a_restart(open_db):
    indexes = [
        TextIndex("text", language="english", synonyms=[["w1", "w2"]]),
        VectorIndex("vector"),
    ]
    db = open_db()
    docs = db.create_collection(
        "docs", passages(range(50), dimensions=4), key="id", indexes=indexes
    )
    docs.upsert(passages([7, 70], seed=1, dimensions=4))
    docs.delete(keys=[3])
    db.set_alias("live", "docs")
    before = docs.describe(), contents(docs), found(docs, "w1")
    db.close()
    docs = open_db().collection("live")
    assert (docs.describe(), contents(docs), found(docs, "w1")) == before


def test_a_namesake_never_sees_the_dropped_collections_indexes(db, name):
    def create(text, vector):
        rows = [{"id": 1, "text": text, "vector": vector}]
        indexes = [TextIndex("text"), VectorIndex("vector")]
        return db.create_collection(name, rows, key="id", indexes=indexes)

    first = create("walnut", [1, 0])
    assert found(first, "walnut") == [1]
    assert first.search(Nearest([1, 0], "vector")).keys.tolist() == [1]
    db.drop_collection(name)
    second = create("hazel", [0, 1, 0])
    assert (found(second, "walnut"), found(second, "hazel")) == ([], [1])
    hits = second.search(Nearest([0, 1, 0], "vector"))
    assert (hits.keys.tolist(), hits.distances.tolist()) == ([1], [0])


@pytest.mark.parametrize(
    "bad", ["", ".", "..", "../up", "a/b", "/abs", "a b", "a\0", "a\n", "x" * 129]
)
def test_a_malformed_name_is_refused(db, bad):
    for call in (
        lambda: db.create_collection(bad, passages([1]), key="id"),
        lambda: db.collection(bad).count(),
        lambda: db.drop_collection(bad),
        lambda: db.set_alias(bad, "any"),
    ):
        with pytest.raises(InvalidArgument, match="name"):
            call()


@pytest.mark.parametrize("closes", [False, True])
def test_dropping_frees_the_disk_with_no_wait_for_the_chores(open_db, folder, closes):
    db = open_db()
    db.create_collection("docs", passages(range(100)), key="id", indexes=[TextIndex("text")])
    db.drop_collection("docs")
    db.close() if closes else wait_for_threads("certa-removal")
    assert files_in(folder / "collections") == []


def test_an_alias_switches_in_one_step(db, name):
    old = db.create_collection(f"{name}-old", passages([1]), key="id")
    db.create_collection(f"{name}-new", passages([1, 2]), key="id")
    db.set_alias(name, old.name)
    live = db.collection(name)
    live.upsert(passages([5, 6]))
    assert (live.count(), old.count(), old.describe().aliases) == (3, 3, [name])
    with pytest.raises(FailedPrecondition, match="alias"):
        db.drop_collection(old.name)
    with pytest.raises(InvalidArgument, match="alias"):
        db.drop_collection(name)
    with pytest.raises(AlreadyExists):
        db.create_collection(name, passages([1]), key="id")
    with pytest.raises(AlreadyExists):
        db.set_alias(old.name, f"{name}-new")
    with pytest.raises(NotFound):
        db.set_alias(name, "absent")
    db.set_alias(name, f"{name}-new")
    db.drop_collection(old.name)
    assert (live.count(), db.list_aliases()[name]) == (2, f"{name}-new")
    db.drop_alias(name)
    with pytest.raises(NotFound):
        live.count()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": "idd"}, "did you mean 'id'"),
        ({"key": "id", "indexes": [TextIndex("txt")]}, "txt"),
        ({"key": "id", "indexes": [TextIndex("id")]}, "id"),
        ({"key": "id", "indexes": [VectorIndex("text")]}, "text"),
        ({"key": "id", "indexes": [TextIndex("text"), TextIndex("text")]}, "only one index"),
    ],
)
def test_a_refused_creation_leaves_no_collection(db, name, options, message):
    with pytest.raises(InvalidArgument, match=message):
        db.create_collection(name, passages([1]), **options)
    assert name not in db.list_collections()


def test_an_empty_collection_takes_its_vector_length_from_the_first_rows(db, name):
    schema = pa.schema({"id": pa.int32(), "text": pa.string(), "vector": pa.list_(pa.float64())})
    indexes = [TextIndex("text"), VectorIndex("vector")]
    docs = db.create_collection(name, schema, key="id", indexes=indexes)
    assert (docs.describe().rows, found(docs, "any"), len(docs.get([1]))) == (0, [], 0)
    assert docs.search(Nearest([1, 2], "vector")).keys.tolist() == []
    docs.optimize()
    docs.upsert([{"id": 2**40, "text": "any", "vector": [1, 2]}])
    assert found(docs, "any") == docs.search(Nearest([1, 2], "vector")).keys.tolist() == [2**40]


def test_a_closed_database_says_so(open_db):
    db = open_db()
    docs = db.create_collection("docs", passages([1]), key="id")
    docs.count()
    db.close()
    with pytest.raises(FailedPrecondition, match="closed"):
        docs.count()


def test_a_file_is_not_a_data_folder(tmp_path):
    (tmp_path / "file").write_text("text")
    with pytest.raises(FailedPrecondition, match="must be a folder"):
        connect(tmp_path / "file")
