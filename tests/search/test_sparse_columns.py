"""Page features on columns that are empty, missing from some segments, or of rarer types."""

import datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from certa_client import Hybrid, Nearest, TextIndex

SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "text": pa.string(),
        "word": pa.string(),
        "count": pa.int32(),
        "price": pa.decimal128(5, 2),
        "unset": pa.null(),
        "tags": pa.list_(pa.string()),
        "vector": pa.list_(pa.float32(), 2),
    }
)
SCALARS = ["word", "count", "price", "unset"]
NOON = datetime.datetime(2024, 5, 1, 12, tzinfo=datetime.UTC)
# Each type's lower value, then its higher one.
VALUES = {
    pa.uint64(): (1, 2**64 - 1),
    pa.int64(): (-(2**63), 2**63 - 1),
    pa.float16(): (-0.5, 1.5),
    pa.float64(): (float("-inf"), float("inf")),
    pa.decimal256(50, 1): (Decimal("-1e45"), Decimal("0.5")),
    pa.binary(): (b"", b"\xff"),
    pa.binary(2): (b"\0\xff", b"\1\0"),
    pa.date64(): (datetime.date(1960, 1, 1), NOON.date()),
    pa.time32("s"): (datetime.time(0), NOON.time()),
    pa.time64("ns"): (datetime.time(0), NOON.time()),
    pa.timestamp("ns", "Europe/Paris"): (NOON, NOON.replace(hour=13)),
    pa.timestamp("s"): (NOON.replace(year=1900, tzinfo=None), NOON.replace(tzinfo=None)),
}


@pytest.mark.parametrize("row_count", [0, 3])
def test_columns_with_no_values(db, name, row_count):
    rows = [{"id": n, "text": "kite", "tags": [], "vector": [0, 1]} for n in range(row_count)]
    indexes = [TextIndex("text"), TextIndex("word"), TextIndex("tags")]
    kites = db.create_collection(name, pa.Table.from_pylist(rows, SCHEMA), "id", indexes)
    near = Nearest([0, 0], "vector")
    options = {"facets": [*SCALARS, "tags"], "total": True, "highlight": ["word", "tags"]}
    for query in (None, "kite", near, Hybrid(["kite", near])):
        for column in SCALARS:
            hits = kites.search(query, sort=column, descending=True, explain=True, **options)
            assert hits.keys.tolist() == list(range(row_count))
            assert (hits.total, any(hits.facets.values())) == (row_count, False)
            assert list(hits.highlights) == [{"word": [], "tags": []}] * row_count
            assert len(kites.search(query, group_by=column)) == min(row_count, 1)
    where = "word > '' OR count != 1 OR price < 3 OR list_contains(tags, '') OR word LIKE '%a'"
    assert kites.scan(where=where).read_all().num_rows == 0


def test_every_ordered_type_sorts_groups_and_counts(db, name):
    stored = db.create_collection(name, [{"id": key} for key in range(10, 60)], "id")
    columns = {
        str(number): pa.array([high, low, *[high] * 8], kind)
        for number, (kind, (low, high)) in enumerate(VALUES.items())
    }
    stored.upsert(pa.table({"id": range(10), **columns}))
    for column, (low, high) in zip(columns, VALUES.values(), strict=True):
        first = stored.search(k=2, select=[], sort=column, facets=[column])
        assert first.keys.tolist() == [1, 0], column
        assert first.facets[column] == {high: 9, low: 1}, column
        assert stored.search(k=9, sort=column, after=first.cursor).keys.tolist() == [*range(2, 11)]
        assert stored.search(k=4, select=[], group_by=column).keys.tolist() == [0, 1, 10], column


def test_facets_of_times_lose_no_count(db, name):
    fine = pa.array([1, 2, 1_000], pa.timestamp("ns"))
    endless = pa.array([0, 0, 2**31 - 1], pa.date32())
    rows = db.create_collection(name, pa.table({"fine": fine, "endless": endless}))
    counts = rows.search(facets=["fine"], select=[]).facets["fine"]
    assert [(moment.microsecond, count) for moment, count in counts.items()] == [(0, 2), (1, 1)]
    counts = rows.search(facets=["endless"], select=[]).facets["endless"]
    assert counts == {datetime.date(1970, 1, 1): 2, "+5881580-07-11": 1}
