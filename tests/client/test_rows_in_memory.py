import weakref
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from certa_client import InvalidArgument, Match, Nearest, NotFound, TextIndex, VectorIndex

TEXTS, VECTORS = ["slate roof", "clay roof"], [[1.0, 0.0], [0.0, 1.0]]
COLUMNS = {"id": [1, 2], "text": TEXTS, "my vector": VECTORS}
DICTS = pa.table(COLUMNS).to_pylist()


def typed(text_type, vector_type):
    return pa.table(
        COLUMNS | {"text": pa.array(TEXTS, text_type), "my vector": pa.array(VECTORS, vector_type)}
    )


HOLDERS = {
    "dicts": lambda: DICTS,
    "generator of dicts": lambda: iter(DICTS),
    "dicts of numpy values": lambda: [
        DICTS[0] | {"id": np.int32(1), "my vector": np.float32([1, 0])},
        DICTS[1] | {"id": np.uint64(2), "my vector": np.float64([0, 1])},
    ],
    "columns": lambda: COLUMNS | {"my vector": np.eye(2)},
    "fixed-size lists": lambda: typed(pa.string(), pa.list_(pa.float32(), 2)),
    "large types": lambda: typed(pa.large_string(), pa.large_list(pa.float32())),
    "batch": lambda: pa.record_batch(COLUMNS),
    "generator of batches": lambda: iter(pa.table(COLUMNS).to_batches(1)),
    "pandas with a category": lambda: pd.DataFrame(COLUMNS).astype({"text": "category"}),
    "pandas indexed by the key": lambda: pd.DataFrame(COLUMNS).set_index("id"),
    "pandas reordered": lambda: pd.DataFrame(COLUMNS, index=[9, 4]),
    "generator of frames": lambda: (pd.DataFrame([row]) for row in DICTS),
    "polars": lambda: pl.DataFrame(COLUMNS),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_equivalent_holders_load_alike(db, name, holder):
    indexes = [TextIndex("text"), VectorIndex("my vector")]
    rows = db.create_collection(name, HOLDERS[holder](), "id", indexes)
    assert sorted(rows.describe().schema.names) == sorted(COLUMNS)
    assert rows.search(Match("clay", "text")).keys.tolist() == [2]
    assert rows.search(where="text = 'clay roof'").keys.tolist() == [2]
    assert rows.search(Nearest([0, 1], "my vector"), k=1).keys.tolist() == [2]


def test_dicts_keep_large_integers_nulls_and_late_names(db, name):
    given = [
        {"id": 2**53, "n": None},
        {"id": 2**53 + 1, "n": 2**53 + 1, "late": "here"},
        {"id": 2**63 + 1},
    ]
    rows = db.create_collection(name, given, "id")
    assert rows.scan().read_all().to_pylist() == [{"n": None, "late": None} | row for row in given]
    assert rows.search().to_pandas()["n"][1] == 2**53 + 1
    assert rows.get([2**63 + 1, 2**53])["id"].to_pylist() == [2**63 + 1, 2**53]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([{"id": 1, "n": 1}, {"id": 2, "n": "two"}], "column 'n'"),
        ([{"id": 1, "n": 0.5}, {"id": 2, "n": 2**53 + 1}], "column 'n'"),
        ({"id": [1, 2], "n": [date(2024, 1, 1), datetime(2024, 1, 1, 5)]}, "column 'n' mixes"),
        ([{"id": 1}, (2, 3)], "row 1"),
        ({"id": [1, 2], "n": [1]}, "differ in length"),
        (pd.DataFrame({"id": [1, 2], "n": [1, "two"]}), "column n"),
        (7, "expected a file"),
    ],
)
def test_rows_that_would_change_are_refused(embedded_db, name, data, message):
    with pytest.raises(InvalidArgument, match=message):
        embedded_db.create_collection(name, data, "id")


def test_an_iterator_of_dicts_is_never_held_whole_and_may_show_its_types_late(db, name):
    class Row(dict):
        pass

    held, most_held = weakref.WeakValueDictionary(), 0
    last = {"id": 2**63 + 1, "size": 0.5, "note": "late", "tags": ["a"]}

    def source():
        nonlocal most_held
        for key in range(20_000):
            held[key] = row = Row(id=key, size=key, tags=[])
            most_held = max(most_held, len(held))
            yield row
        yield last

    rows = db.create_collection(name, source(), "id")
    assert most_held < 5_000
    assert rows.count() == 20_001
    early = {"id": 7, "size": 7.0, "note": None, "tags": []}
    assert rows.get([7, last["id"]]).to_pylist() == [early, last]


@pytest.mark.parametrize(
    ("pieces", "message"),
    [
        ([{"id": 1, "n": 1}] * 4_096 + [{"id": 2, "n": "two"}], "from 4,096 on.* n "),
        ([{"id": 1, "n": 2**53 + 1}] * 4_096 + [{"id": 2, "n": 0.5}], "column 'n'"),
        ([{"id": 1}] * 4_096 + [7], "row 4096"),
        ([pa.record_batch({"id": [1]}), pa.record_batch({"id": ["a"]})], "the same columns"),
    ],
)
def test_an_iterator_that_goes_wrong_late_stores_nothing(db, name, pieces, message):
    with pytest.raises(InvalidArgument, match=message):
        db.create_collection(name, iter(pieces), "id")
    assert name not in db.list_collections()


def test_the_records_of_a_frame_with_missing_text_load(embedded_db, name):
    records = [{"id": 1, "text": "a"}, {"id": 2, "text": float("nan")}]
    rows = embedded_db.create_collection(name, records, "id")
    assert rows.get([1, 2])["text"].to_pylist() == ["a", None]


@pytest.mark.parametrize("holder", [list, iter, pd.DataFrame])
def test_names_in_another_case_or_padding_land_in_their_columns(shop, holder):
    names = shop.describe().schema.names
    shop.upsert(holder([{"ID": 3, " Title ": "Pot"}]))
    shop.update(holder([{"id": 3, "PRICE": 7}]))
    assert shop.get(3).to_pylist() == [{"id": 3, "title": "Pot", "shop": None, "price": 7}]
    assert shop.describe().schema.names == names


@pytest.mark.parametrize(
    ("first", "later"),
    [(1, 1.5), ([], [1]), ([1], [1.5]), ({"a": None}, {"a": 1}), (Decimal("1.5"), Decimal("1.25"))],
)
def test_a_value_too_wide_for_its_column_is_refused_with_a_way_out(db, name, first, later):
    rows = db.create_collection(name, [{"id": 1, "v": first}], "id")
    with pytest.raises(InvalidArgument, match=r"column 'v' holds .*first values.*a schema"):
        rows.upsert([{"id": 1, "v": None}, {"id": 2, "v": later}])
    assert rows.scan().read_all().to_pylist() == [{"id": 1, "v": first}]


def test_later_decimals_may_be_larger(db, name):
    rows = db.create_collection(name, [{"id": 1, "price": Decimal("1.50")}], "id")
    rows.upsert([{"id": 2, "price": Decimal("1200.5")}])
    assert rows.search(where="price > 1.5").to_list()[0]["price"] == Decimal("1200.5")


@pytest.mark.parametrize("holder", [list, iter])
def test_an_empty_dict_is_a_row(db, shop, name, holder):
    with pytest.raises(InvalidArgument, match="need the key column 'id'"):
        shop.upsert(holder([{}]))
    numbered = db.create_collection(f"{name}-numbered", [{"n": 1}])
    assert numbered.upsert(holder([{}, {}])) == 2
    assert numbered.scan().read_all()["n"].to_pylist() == [1, None, None]


def test_an_unknown_search_option_is_named(shop):
    with pytest.raises(TypeError, match="did you mean 'facets'"):
        shop.search("kettle", facet=["shop"])


def test_a_schema_makes_an_empty_collection_that_takes_rows(db, name):
    schema = pa.schema([("id", pa.string()), ("text", pa.string())])
    rows = db.create_collection(name, schema, "id", [TextIndex("text")])
    assert (rows.upsert([]), rows.update([]), rows.delete([]), len(rows.get([]))) == (0, 0, 0, 0)
    assert rows.search_batch([]) == []
    assert rows.search("roof").to_arrow().column_names == ["id", "text", "_score"]
    assert rows.upsert({"id": "a", "text": "roof"}) == 1
    assert rows.get("a").to_pylist() == [{"id": "a", "text": "roof"}]
    db.drop_collection(name)
    with pytest.raises(NotFound):
        rows.upsert([])


@pytest.mark.parametrize("holder", [list, set, iter, np.array, pa.array, pd.Series, pl.Series])
def test_keys_come_in_any_holder(embedded_db, name, holder):
    rows = embedded_db.create_collection(name, {"id": ["a", "b", "c"]}, "id")
    assert rows.delete(holder(["a", "c", "z"])) == 2
    assert rows.search().keys.tolist() == ["b"]
