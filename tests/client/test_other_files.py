"""JSON Lines, Parquet, Arrow and .npy files, alone and together."""

import gzip
import json
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from certa_client import Files, InvalidArgument, Nearest, VectorIndex

ROWS = [{"id": key, "name": f"row {key}"} for key in range(10)]
TABLE = pa.Table.from_pylist(ROWS)


def stored(collection):
    return collection.scan().read_all().to_pylist()


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write(table)


def write_gzipped_parquet(table, path):
    with gzip.open(path, "wb") as file:
        pq.write_table(table, file)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("certa_client.loading.json_lines._BLOCK_CHARACTERS", 10)


@pytest.mark.parametrize(
    ("file_name", "write"),
    [
        ("rows.parquet", pq.write_table),
        ("rows.parquet.gz", write_gzipped_parquet),
        ("rows.feather", pyarrow.feather.write_feather),
        ("rows.arrow", write_stream),
        ("rows.jsonl", lambda _, path: path.write_text(json_lines(ROWS))),
        (
            "rows.ndjson",
            lambda _, path: path.write_text(f"\ufeff\n{json_lines(ROWS)} \n", newline="\r\n"),
        ),
    ],
)
def test_each_format_gives_the_same_rows(db, name, tmp_path, file_name, write):
    write(TABLE, tmp_path / file_name)
    assert stored(db.create_collection(name, str(tmp_path / file_name), "id")) == ROWS


def test_json_types_come_from_the_whole_file(embedded_db, name, tmp_path, small_blocks):
    path = tmp_path / "rows.jsonl"
    first = {"id": 1, "size": 1, "note": "2024-03-10", "day": "2024-03-10", "tags": []}
    last = {
        "id": 2**63 + 1,
        "size": 0.5,
        "note": "soon",
        "tags": ["a"],
        "late": {"on": "2024-03-10"},
    }
    path.write_text(json_lines([first, last]))
    assert stored(embedded_db.create_collection(name, path, "id")) == [
        first | {"day": date(2024, 3, 10), "late": None},
        last | {"day": None},
    ]


@pytest.mark.parametrize("blocks", ["one", "many"])
@pytest.mark.parametrize(
    ("bad_line", "message"),
    [
        ('{"id": 4, "size": ', "line 5: the JSON is broken or cut short"),
        ('{"id": 4, "size": "large"}', "line 5: .*size"),
        ('{"id": 4, "size": NaN}', "line 5: NaN is not JSON"),
        ('[{"id": 4}]', "line 5: this is a JSON array"),
        ("[4, 5]", "line 5: each line must hold one JSON object"),
        ('{"id": 4, "size": 123456789012345678901}', "line 5: "),
    ],
)
def test_a_bad_json_line_is_named(embedded_db, name, tmp_path, request, blocks, bad_line, message):
    if blocks == "many":
        request.getfixturevalue("small_blocks")
    good = json_lines({"id": key, "size": key} for key in range(3))
    path = tmp_path / "rows.jsonl"
    path.write_text(f"{good}\n{bad_line}\n{good}")
    with pytest.raises(InvalidArgument, match=f"rows.jsonl, {message}"):
        embedded_db.create_collection(name, path, "id")
    assert name not in embedded_db.list_collections()


@pytest.mark.parametrize("column", ["day", "sold"])
def test_a_json_number_is_not_taken_for_a_date_or_a_truth(embedded_db, name, tmp_path, column):
    first = {"id": 1, "day": date(2024, 3, 1), "sold": False, "code": "A7"}
    rows = embedded_db.create_collection(name, [first], "id")
    path = tmp_path / "more.jsonl"
    path.write_text(json_lines([{"id": 2, column: 5}]))
    with pytest.raises(InvalidArgument, match=f"column '{column}' holds"):
        rows.upsert(path)
    path.write_text(json_lines([{"id": 2, "day": "2024-03-02", "sold": True, "code": 12}]))
    rows.upsert(path)
    assert stored(rows) == [first, {"id": 2, "day": date(2024, 3, 2), "sold": True, "code": "12"}]


def test_a_json_column_of_numbers_and_strings_can_be_kept_as_text(embedded_db, name, tmp_path):
    path = tmp_path / "rows.jsonl"
    path.write_text(json_lines([{"size": 38}, {"size": "XL"}]))
    rows = embedded_db.create_collection(name, Files(path, types={"size": "string"}))
    assert [row["size"] for row in stored(rows)] == ["38", "XL"]


def test_a_long_integer_inside_a_json_value_is_not_rounded(embedded_db, name, tmp_path):
    path = tmp_path / "rows.jsonl"
    path.write_text(json_lines([{"user": {"ids": [1]}}, {"user": {"ids": [2**63 + 1]}}]))
    with pytest.raises(InvalidArgument, match=r"line 2: .*'user'"):
        embedded_db.create_collection(name, path)


def test_a_folder_of_unlike_files_becomes_one_table(db, name, tmp_path):
    (tmp_path / "a.csv").write_text("id,code,size\n1,100,1\n")
    (tmp_path / "b.csv").write_text("Code;ID\n007;2\n")
    (tmp_path / "c.jsonl").write_text('{"id": 3, "size": 0.5, "new": true}\n')
    (tmp_path / "_SUCCESS").touch()
    assert stored(db.create_collection(name, tmp_path, "id")) == [
        {"id": 1, "code": "100", "size": 1.0, "new": None},
        {"id": 2, "code": "007", "size": None, "new": None},
        {"id": 3, "code": None, "size": 0.5, "new": True},
    ]


def test_a_file_that_fails_late_stores_nothing(db, name, tmp_path):
    rows = db.create_collection(name, ROWS[:1], "id")
    pq.write_table(TABLE, tmp_path / "a.parquet")
    pq.write_table(TABLE, damaged := tmp_path / "b.parquet")
    damaged.write_bytes(b"PAR1" + b"\xff" * 40 + damaged.read_bytes()[44:])
    with pytest.raises(InvalidArgument, match=r"cannot read .*b\.parquet"):
        rows.upsert(tmp_path)
    assert rows.count() == 1


def test_vectors_in_npy_files_join_the_rows_in_order(db, name, tmp_path, monkeypatch):
    monkeypatch.setattr("certa_client.loading.file_rows.BATCH_BYTES", 48)
    vectors = np.arange(40, dtype=np.float32).reshape(10, 4)
    pq.write_table(TABLE, tmp_path / "rows.parquet")
    np.save(tmp_path / "a.npy", np.asfortranarray(vectors[:4]))
    np.save(tmp_path / "b.npy", vectors[4:].astype(">f4"))
    paths = [tmp_path / file for file in ("rows.parquet", "a.npy", "b.npy")]
    rows = db.create_collection(name, paths, "id", [VectorIndex("place")])
    assert rows.get(range(10), ["place"])["place"].to_pylist() == vectors.tolist()
    with pytest.raises(InvalidArgument, match="10 rows but 4 vectors"):
        rows.upsert(paths[:2])


def test_a_npy_file_alone_numbers_its_vectors(db, name, tmp_path):
    np.save(tmp_path / "vectors.npy", np.eye(3))
    rows = db.create_collection(name, tmp_path / "vectors.npy")
    assert rows.search(Nearest([0, 1, 0], "embedding"), k=1).keys.tolist() == [1]


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
    [
        ("rows.xlsx", b"PK", "--format"),
        ("rows.parquet", b"id\n1\n", "cannot read"),
        ("rows.arrow", b"id,name\n1,a\n", "cannot read"),
        ("rows.npy", b"id\n1\n", "cannot read"),
        ("rows.csv", None, "there is no file"),
    ],
)
def test_an_unreadable_file_is_named(embedded_db, name, tmp_path, file_name, content, message):
    if content is not None:
        (tmp_path / file_name).write_bytes(content)
    with pytest.raises(InvalidArgument, match=message) as refusal:
        embedded_db.create_collection(name, Files(tmp_path / file_name))
    assert file_name in str(refusal.value)
