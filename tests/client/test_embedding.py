"""These download all-MiniLM-L6-v2 (90 MB) from Hugging Face the first time."""

import numpy as np
import pyarrow as pa
import pytest

from certa_client import (
    AlreadyExists,
    FailedPrecondition,
    Hybrid,
    InvalidArgument,
    Nearest,
    TextIndex,
    VectorIndex,
)
from certa_client.embedding import DEFAULT_MODEL
from certa_client.embedding.model import load_model

MEANING = VectorIndex("meaning", "cosine", model=DEFAULT_MODEL, source="text")
NOTES = [
    {"id": 1, "text": "The puppy chased a ball across the garden."},
    {"id": 2, "text": "Interest rates rose again this quarter."},
    {"id": 3, "text": None},
]


def closest(collection, text):
    return collection.search(Nearest(text, "meaning")).keys.tolist()


def test_rows_and_queries_are_embedded(db, name):
    notes = db.create_collection(name, NOTES, "id", [TextIndex("text"), MEANING])
    assert closest(notes, "dog") == [1, 2]
    notes.upsert([{"id": 4, "text": "Simmer the onions in butter."}])
    notes.update([{"id": 2, "text": "The rocket reached orbit."}])
    queries = [Nearest("cooking", "meaning"), Hybrid(["space", Nearest("space", "meaning")])]
    assert [hits.keys[0] for hits in notes.search_batch(queries)] == [4, 2]


def test_a_model_can_be_added_later_and_no_row_goes_without_its_vector(db, name):
    writer = db.create_collection(name, NOTES[:1], "id")
    writer.upsert(NOTES[1:])
    db.collection(name).create_index(MEANING)
    late = [{"id": 4, "text": "Simmer the onions in butter."}]
    assert closest(writer, "economy")[0] == 2
    writer.upsert(late)
    assert closest(writer, "cooking")[0] == 4


def assert_vectors_follow_texts(collection):
    rows = collection.scan(select=["text", "meaning"]).read_all().to_pylist()
    for row in rows:
        if row["text"] is None:
            assert row["meaning"] is None
        else:
            [expected] = load_model(DEFAULT_MODEL).embed([row["text"]])
            np.testing.assert_allclose(row["meaning"], expected, atol=1e-5)
    return [row["id"] for row in rows]


def test_rows_written_while_a_model_is_added_get_the_vectors_of_their_texts(db, name):
    notes = db.create_collection(name, [*NOTES, {"id": 4, "text": "gone soon"}], "id")

    def before_the_index():
        notes.upsert([{"id": 5, "text": "Simmer the onions."}])
        notes.update([{"id": 1, "text": "The rocket reached orbit."}, {"id": 2, "text": None}])
        notes.delete(4)

    def change(text):
        return lambda: notes.update([{"id": 5, "text": text}])

    writes = [before_the_index, change("A violin sonata."), change("Snow on the hills.")]

    def write(step):
        if step.stage == "embedding" and writes:
            writes.pop(0)()

    db.collection(name).create_index(MEANING, progress=write)
    assert not writes
    assert assert_vectors_follow_texts(notes) == [1, 2, 3, 5]


@pytest.mark.parametrize("step", ["create_index", "upsert"])
def test_a_client_that_stops_while_embedding_leaves_nothing(db, name, monkeypatch, step):
    monkeypatch.setattr("certa_client.embedding.stored._ROWS_AT_ONCE", 1)
    monkeypatch.setattr("certa_client.embedding.rows._ROWS_PER_STEP", 1)
    notes = db.create_collection(name, NOTES, "id", [MEANING] if step == "upsert" else [])
    version = notes.describe().version

    def interrupt(progress):
        if progress.stage == "embedding" and progress.done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        getattr(notes, step)(NOTES if step == "upsert" else MEANING, progress=interrupt)
    assert notes.describe().version == version


@pytest.mark.parametrize("padding", [0, 1 << 20])
@pytest.mark.parametrize("write", ["upsert", "update"])
def test_a_write_that_the_new_index_overtakes_is_refused(embedded_db, name, write, padding):
    notes = embedded_db.create_collection(name, NOTES, "id")
    batch = pa.record_batch({"id": [1], "text": ["A violin sonata."], "pad": [" " * padding]})

    def slowly():
        yield batch
        embedded_db.collection(name).create_index(MEANING)

    with pytest.raises(FailedPrecondition, match="must bring its vector"):
        getattr(notes, write)(slowly())
    assert assert_vectors_follow_texts(notes) == [1, 2, 3]


def test_an_index_made_again_covers_what_was_written_without_it(db, name):
    notes = db.create_collection(name, pa.table({"id": [1], "text": ["a"]}).schema, "id")
    notes.create_index(MEANING)
    notes.upsert(NOTES)
    with pytest.raises(AlreadyExists):
        notes.create_index(MEANING)
    notes.drop_index("meaning")
    notes.update([{"id": 1, "text": "The rocket reached orbit."}, {"id": 3, "text": "Onions."}])
    notes.create_index(MEANING)
    assert assert_vectors_follow_texts(notes) == [1, 2, 3]


def test_a_vector_does_not_depend_on_its_batch():
    model = load_model(DEFAULT_MODEL)
    texts = ["a dog", "word " * 2_000, "a cat", "a longer sentence about nothing"]
    alone = np.concatenate([model.embed([text]) for text in texts])
    np.testing.assert_allclose(model.embed(texts), alone, atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(alone, axis=1), 1, atol=1e-5)


def test_a_misspelt_source_is_named(embedded_db, name):
    with pytest.raises(InvalidArgument, match="unknown column 'text'; did you mean 'texts'"):
        embedded_db.create_collection(name, [{"texts": "a"}], indexes=[MEANING])


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(InvalidArgument, match=r"model\.onnx"):
        load_model(str(tmp_path))
