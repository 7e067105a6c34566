import datetime
import json
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from certa_client import InvalidArgument, Match, Nearest, TextIndex, VectorIndex
from certa_core.store import conform
from certa_model.call import Call
from tests.store.support import contents

TEXT_TYPES = [
    pa.string(),
    pa.large_string(),
    pa.string_view(),
    pa.dictionary(pa.int8(), pa.string()),
]
VIEW = pa.list_view(pa.int64())
VECTOR_TYPES = [
    pa.list_(pa.float32(), 2),
    pa.list_(pa.float64()),
    pa.large_list(pa.float32()),
    pa.list_(pa.float16(), 2),
    pa.list_view(pa.float32()),
    pa.fixed_shape_tensor(pa.float32(), [2]),
]


def vectors(values, type_):
    if isinstance(type_, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(type_, pa.array(values, type_.storage_type))
    return pa.array(values, type_)


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize("number", range(len(VECTOR_TYPES)))
def test_equivalent_types_load_and_mix(db, name, number, indexed):
    def row(key, text, vector, number):
        return pa.table(
            {
                "id": [key],
                "text": pa.array([text], TEXT_TYPES[number % len(TEXT_TYPES)]),
                "any name": vectors([vector], VECTOR_TYPES[number % len(VECTOR_TYPES)]),
            }
        )

    indexes = [TextIndex("text"), VectorIndex("any name")][: 1 + indexed]
    docs = db.create_collection(
        name, row(1, "slate roof", [1, 0], number), key="id", indexes=indexes
    )
    docs.upsert(row(2, "clay roof", [0, 1], number + 1))
    assert docs.search(Match("clay", "text")).keys.tolist() == [2]
    assert docs.scan(where="text = 'clay roof'").read_all()["id"].to_pylist() == [2]
    assert docs.search(Nearest([0, 1], "any name"), k=1).keys.tolist() == [2]


@pytest.mark.parametrize(
    "bad", [[np.nan, 0], [np.inf, 0], [1e300, 0], [None, 0], [1, 2, 3], []], ids=str
)
def test_a_bad_vector_is_refused_by_its_key(db, name, bad):
    indexes = [VectorIndex("v", metric="cosine")]
    rows = pa.table(
        {"id": [3, 4, 5, 6], "v": pa.array([None, [1, 1], bad, [2, 1]], pa.list_(pa.float64()))}
    )
    with pytest.raises(InvalidArgument, match="'v' of row 5"):
        db.create_collection(name, rows, key="id", indexes=indexes)
    docs = db.create_collection(name, [{"id": 1, "v": [1, 0]}], key="id", indexes=indexes)
    with pytest.raises(InvalidArgument, match="'v' of row 5"):
        docs.upsert(rows)
    assert list(contents(docs)) == [1]


def test_a_null_vector_is_kept_but_never_found(db, name):
    hidden = pa.array([1, 1, np.nan, np.nan, 2, 2], pa.float32())
    column = pa.FixedSizeListArray.from_arrays(hidden, 2, mask=pa.array([False, True, False]))
    docs = db.create_collection(name, pa.table({"id": [3, 2, 1], "v": column}), key="id")
    assert docs.search(Nearest([0, 0], "v")).keys.tolist() == [3, 1]
    assert contents(docs)[2] == {"v": None}


def test_other_values_come_back_as_they_went_in(db, name):
    columns = {
        "doubles": pa.array([[0.1, 0.2], None, [0.3, 0.4]]),
        "ragged": pa.array([[0.1], [], [np.inf, None]]),
        "tags": pa.array([["a", None], None, []], pa.list_(pa.dictionary(pa.int32(), pa.string()))),
        "views": pa.array([["a"], None, ["b" * 40]], pa.large_list(pa.string_view())),
        "nested": pa.array([{"a": 1, "b": ["x"]}, None, {"a": None, "b": None}]),
        "map": pa.array([[("k", 1)], None, []], pa.map_(pa.string(), pa.int8())),
        "bytes": pa.array([b"\xff", None, b""]),
        "money": pa.array([Decimal("1.10"), None, Decimal("-2.25")]),
        "when": pa.array([1, None, 2_000], pa.timestamp("us", "Asia/Tokyo")),
        "flag": pa.array([True, None, False]),
        "runs": pa.array(["x", "x", None], pa.run_end_encoded(pa.int32(), pa.string())),
        "inner views": pa.array([[[1, 2], [3]], None, [None, [4]]], pa.list_(VIEW)),
        "view field": pa.array([{"a": [1]}, None, {"a": [2, 3]}], pa.struct({"a": VIEW})),
        "view items": pa.array([[("k", [1])], None, [("j", [2, 3])]], pa.map_(pa.string(), VIEW)),
        "inner runs": pa.StructArray.from_arrays([pc.run_end_encode(["x", "x", None])], ["a"]),
        "nothing": pa.nulls(3),
    }
    table = pa.table({"id": [3, 1, 2], **columns})
    docs = db.create_collection(name, table.slice(1), key="id")
    docs.upsert(table.slice(0, 1))
    expected = {row.pop("id"): row for row in table.to_pylist()}
    assert contents(docs) == expected
    docs.optimize()
    assert contents(docs) == expected


UTC = datetime.UTC
NOON = datetime.datetime(2024, 3, 10, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("column", "given", "stored"),
    [
        (pa.int8(), 100, 100),
        (pa.int64(), 2.0, 2),
        (pa.float64(), 2, 2.0),
        (pa.float16(), 2048, 2048.0),
        (pa.float64(), Decimal("0.30"), 0.3),
        (pa.float32(), Decimal("19.99"), np.float32(19.99).item()),
        (pa.float32(), 0.1, np.float32(0.1).item()),
        (pa.decimal128(6, 2), 1.25, Decimal("1.25")),
        (pa.decimal128(6, 2), 3, Decimal("3")),
        (pa.timestamp("s", "UTC"), NOON, NOON),
        (pa.timestamp("ms", "UTC"), "2024-03-10T14:00:00+02:00", NOON),
        (pa.date32(), "2024-03-10", NOON.date()),
        (pa.list_(pa.int16()), [], []),
        (pa.struct({"a": pa.int8(), "b": pa.string()}), {"b": "x"}, {"a": None, "b": "x"}),
        (pa.string(), None, None),
    ],
    ids=str,
)
def test_a_value_that_fits_is_converted(embedded_db, name, column, given, stored):
    docs = embedded_db.create_collection(name, pa.schema({"id": pa.int64(), "c": column}), key="id")
    docs.upsert(pa.table({"id": [1], "c": [given]}))
    assert contents(docs) == {1: {"c": stored}}


@pytest.mark.parametrize(
    ("column", "given"),
    [
        (pa.int8(), 300),
        (pa.uint8(), -1),
        (pa.int64(), 1.5),
        (pa.int64(), "007"),
        (pa.int64(), True),
        (pa.string(), 7),
        (pa.float64(), 2**53 + 1),
        (pa.float16(), 2049),
        (pa.float64(), Decimal("12345678901234567891")),
        (pa.list_(pa.float64(), 2), [2**53 + 1, 1]),
        (pa.float32(), 1e300),
        (pa.decimal128(6, 2), 1.255),
        (pa.decimal128(6, 2), 10**6),
        (pa.timestamp("s", "UTC"), NOON.replace(microsecond=5)),
        (pa.timestamp("s", "UTC"), NOON.replace(tzinfo=None)),
        (pa.list_(pa.int64()), [0.5]),
        (pa.struct({"a": pa.int8()}), {"a": 1, "extra": 2}),
        (pa.list_(pa.float32(), 2), "text"),
    ],
    ids=str,
)
def test_a_value_that_would_change_is_refused(embedded_db, name, column, given):
    docs = embedded_db.create_collection(name, pa.schema({"id": pa.int64(), "c": column}), key="id")
    with pytest.raises(InvalidArgument, match="column 'c'"):
        docs.upsert(pa.table({"id": [1], "c": [given]}))
    assert docs.count() == 0


NOT_UTF8 = pa.array([b"\xff"]).view(pa.string())


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (pa.table({"id": [1, None]}), "null in row 1"),
        (pa.table({"id": [1.5]}), "id"),
        (pa.table({"id": [True]}), "id"),
        (pa.table({"other": [1]}), "key column 'id'"),
        (pa.table([[1], [2], [3]], names=["id", "n", "n"]), "named 'n'"),
        (pa.table({"id": [1], "_score": [1.0]}), "reserved"),
        (pa.table({"id": [1], "_row_id": [1]}), "reserved"),
        (pa.table({"id": [1], "": [1]}), "no name"),
        (
            pa.table({"id": [1], "c": pa.StructArray.from_arrays([[1], [2]], ["a", "a"])}),
            "one name",
        ),
        (pa.table({"id": [1], "c": [json.loads("[" * 61 + "1" + "]" * 61)]}), "60 levels"),
        (pa.table({"id": [1], "text": NOT_UTF8}), "UTF8"),
        (pa.table({"id": [1], "v": pa.array([[0] * 9000], pa.list_(pa.float32(), 9000))}), "8,192"),
    ],
)
def test_malformed_rows_are_refused(db, name, rows, message):
    with pytest.raises(InvalidArgument, match=message):
        db.create_collection(name, rows, key="id")
    docs = db.create_collection(name, [{"id": 0}], key="id")
    before = docs.describe()
    with pytest.raises(InvalidArgument, match=message):
        docs.upsert(rows)
    assert docs.describe() == before


@pytest.mark.parametrize(("type_", "absent"), [(pa.int64(), 2**63), (pa.uint64(), -1)])
def test_a_key_outside_the_type_is_merely_absent(db, name, type_, absent):
    docs = db.create_collection(name, pa.table({"id": pa.array([1, 2], type_)}), key="id")
    assert docs.get([absent, 2])["id"].to_pylist() == [2]
    assert docs.delete(keys=[absent, 1]) == 1


def test_repeated_values_are_decoded_a_piece_at_a_time():
    text = pa.DictionaryArray.from_arrays(np.zeros(2_000, np.int8), ["x" * 100_000])
    pieces = conform._pieces(pa.table({"text": text}).to_reader(), Call())
    lengths = [len(piece) for piece in pieces]
    assert sum(lengths) == 2_000
    assert max(lengths) * 100_000 <= conform._PIECE_BYTES
