"""What filters mean, and how they are refused, through the client."""

import datetime
import gc
import time
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from certa_client import InvalidArgument, Match, TextIndex, connect
from certa_core.filter import masking
from certa_core.filter.cache import BoundedCache

UTC = datetime.UTC


def keys(collection, where, **params):
    return collection.search(where=where, params=params or None, k=100).keys.tolist()


def numbered(db, name, /, **columns):
    count = len(next(iter(columns.values())))
    return db.create_collection(name, pa.table({"id": range(1, count + 1), **columns}), key="id")


@pytest.fixture(scope="module")
def shop(db):
    return numbered(
        db,
        "filter-shop",
        n=[1, 2, None],
        name=["a' OR 1=1 --", "b", ":n"],
        price=[Decimal("0.10"), Decimal("2.50"), None],
        ratio=pa.array([0.1, 0.2, 0.3], pa.float32()),
        day=[datetime.date(2024, 1, day) for day in (1, 2, 3)],
        blob=[b"\x00", b"\xff", None],
        tags=[["x", "y"], ["y", None], None],
        size=[{"cm": 1}, {"cm": 2}, None],
        vector=pa.array([[0, 1], [1, 0], [1, 1]], pa.list_(pa.float32(), 2)),
        unset=pa.nulls(3),
    )


def test_negation_never_lets_nulls_through(db, name):
    rows = numbered(db, name, n=[1, 2, None])
    for where in ("n != 1", "NOT (n = 1)", "n NOT IN (1)"):
        assert keys(rows, where) == [2]
    assert keys(rows, "n != 9 OR n < 5") == [1, 2]
    assert keys(rows, "n NOT IN (1, NULL)") == []
    assert rows.delete(where="n != 1") == 1
    assert rows.scan().read_all()["id"].to_pylist() == [1, 3]


def test_large_integers_are_exact(db, name):
    big = 2**53
    rows = numbered(db, name, n=[big, big + 1, None])
    assert keys(rows, f"n = {big + 1}") == keys(rows, f"n > {big}") == [2]
    assert keys(rows, "n = :n", n=big + 1) == keys(rows, f"n > {big}.5") == [2]
    assert rows.search(where=f"n > {big}").to_list()[0]["n"] == big + 1
    keyed = db.create_collection(f"{name}-keyed", [{"n": big}, {"n": big + 1}], key="n")
    assert keyed.search().keys.tolist() == [big, big + 1]


@pytest.fixture
def far_from_utc(monkeypatch):
    monkeypatch.setenv("TZ", "FAR-14")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


def test_instants_compare_alike_in_any_unit_and_zone(db, name, far_from_utc):
    first = datetime.datetime(2024, 3, 10, 23, 30, tzinfo=UTC)
    instants = [first, first + datetime.timedelta(hours=1)]
    columns = {
        f"{unit}{number}": pa.array(instants, pa.timestamp(unit, zone))
        for unit in ("s", "ms", "us", "ns")
        for number, zone in enumerate(("UTC", "America/New_York", "+09:00"))
    }
    rows = numbered(db, name, **columns)
    start = "2024-03-11T02:00:00+02:00"
    for column in columns:
        for literal in (f"'{start}'", f"TIMESTAMP '{start}'", "DATE '2024-03-11'", "'2024-03-11'"):
            assert keys(rows, f"{column} >= {literal}") == [2]
        assert keys(rows, f"{column} >= :t", t=datetime.datetime.fromisoformat(start)) == [2]
        assert keys(rows, f"{column} >= :t", t=datetime.datetime(2024, 3, 11)) == [2]
        assert keys(rows, f"{column} >= '2024-03-10T23:30:00.000000001Z'") == [2]


def test_quoted_names_keep_spaces_dots_and_capitals(db, name):
    names = ["unit price", "size.cm", "shelfId", "it's 5", 'say "a"']
    rows = numbered(db, name, **dict.fromkeys(names, (1, 2)))
    for column in names:
        for quoted in ('"' + column.replace('"', '""') + '"', f"`{column}`"):
            hits = rows.search(where=f"{quoted} = 2")
            assert hits.to_list() == [{"id": 2, **dict.fromkeys(names, 2), "_score": 0}]
    assert keys(rows, "shelfId = 2") == [2]
    for where in ("shelfid = 2", '"shelfid" = 2', "TRUE OR shelfid = 2"):
        with pytest.raises(InvalidArgument, match=r"'shelfid'.*'shelfId'"):
            rows.count(where=where)


@pytest.mark.parametrize(
    ("where", "params", "expected"),
    [
        ("name = :v", {"v": "a' OR 1=1 --"}, [1]),
        ("name = ':n'", {"n": 1}, [3]),
        ("n IN :v", {"v": [2, 7]}, [2]),
        ("n IN (:v, 1)", {"v": np.array([2])}, [1, 2]),
        ("n = ANY(:v)", {"v": []}, []),
        ("n NOT IN (:v)", {"v": []}, [1, 2, 3]),
        (":v IS NULL OR n = :v", {"v": None}, [1, 2, 3]),
        (":v IS NULL OR n = :v", {"v": np.int16(2)}, [2]),
        ("price = :v", {"v": 0.1}, [1]),
        ("price > :v", {"v": Decimal("1e-999999")}, [1, 2]),
        ("ratio = :v", {"v": 0.2}, [2]),
        ("n < :v", {"v": float("inf")}, [1, 2]),
        ("day > :v", {"v": datetime.date(2024, 1, 2)}, [3]),
        ("blob >= :v", {"v": b"\xff"}, [2]),
        ("name LIKE :v", {"v": "%1=1%"}, [1]),
        ("list_has_all(tags, :v)", {"v": ["x", "y"]}, [1]),
        pytest.param("name ILIKE :v", {"v": "%_" * 512}, [], id="longest pattern"),
        ("'y' IN tags", {}, [1, 2]),
        ("NOT 'z' = ANY(tags)", {}, [1]),
        ("NOT array_contains(tags, 'z')", {}, [1, 2]),
        ("size.cm = 2 -- it's 1", {}, [2]),
        ("/* 'a' */ n=-1 or n=1", {}, [1]),
        ("day IN ('2024-01-01', '2024-01-02'::date)", {}, [1, 2]),
        ("unset = 1 OR unset LIKE 'a' OR list_contains(unset, 1)", {}, []),
        ("unset IS NULL AND vector IS NOT NULL", {}, [1, 2, 3]),
        pytest.param(" OR ".join(f"n = {n}" for n in range(2, 2_002)), {}, [2], id="long chain"),
        ("n < 1e999 AND n > -" + "9" * 50, {}, [1, 2]),
    ],
)
def test_values_and_parameters(shop, where, params, expected):
    assert keys(shop, where, **params) == expected


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("lower(name) = 'b'", "function 'lower'"),
        ("day > now()", "function 'now'"),
        ("n + 1 = 2", r"arithmetic \(\+\)"),
        ("n IN (SELECT 1)", "subquery"),
        ("CASE WHEN n = 1 THEN TRUE END", "CASE"),
        ("CAST(n AS TEXT) = '1'", "CAST"),
        ("name RLIKE 'b'", "REGEXP"),
        ("n = 1; DROP TABLE shop", "not valid SQL"),
        ("n = 1; n = 2", "one condition"),
        ("", "one condition"),
        pytest.param(f"name LIKE '{'%a' * 600}'", "limit is 1,024", id="long pattern"),
        ("n NOT IN", "at least one value"),
        pytest.param("DATE(" * 40 + "day" + ")" * 40, "function 'DATE'", id="nested calls"),
        pytest.param("ARRAY[" * 40 + "n" + "]" * 40, "list within a list", id="nested lists"),
        ("n = ", "not valid SQL"),
        ("n = 1 name", "near 'name'"),
        ("name = 'a'1", "not supported|not valid SQL"),
        ("n = 1'a'", "not supported|not valid SQL"),
        ("name = 'a' 'b'", "not supported"),
        ("n >= 1 AND n < 'two'", r"'n' \(int64\) with 'two'"),
        ("name = 'b", "quote"),
        ("n = 1 /* open", "comment"),
        ("n = ?", "without a name"),
        ("n = :missing", "parameter 'missing'"),
        ("n = 'one'", r"'n' \(int64\) with 'one'"),
        ("n = (1, 2)", "cannot compare"),
        ("name = 1", "takes a string"),
        ("n", "takes a number"),
        ("n = name", "cannot compare"),
        ("day > 'yesterday'", "ISO 8601"),
        ("day > DATE '2024-13-01'", "ISO 8601"),
        ("tags = 'x'", "list_contains"),
        ("list_contains(name, 'x')", "column of lists"),
        ("n LIKE '1'", "column of strings"),
        ("size.mm = 1", "'mm'"),
        ("n.x = 1", "not a struct"),
        ("vector = 1", "cannot be compared"),
        pytest.param("(" * 500 + "n = 1" + ")" * 500, "nested too deeply", id="deep"),
        pytest.param("n = 1" + " " * 70_000, "limit", id="long"),
    ],
)
def test_anything_else_is_refused_by_name(shop, where, cause):
    with pytest.raises(InvalidArgument, match=cause):
        shop.delete(where=where)
    assert shop.count() == 3


def test_parameters_of_other_types_are_refused(shop):
    assert keys(shop, "n = :v", v=1) == keys(shop, "n = :v", v=1) == [1]
    for value in (True, {"a": 1}, [[1]], object()):
        with pytest.raises(InvalidArgument):
            keys(shop, "n = :v", v=value)


def test_a_kept_mask_follows_writes_and_spares_old_segments(embedded_db, name, monkeypatch):
    rows = numbered(embedded_db, name, n=[0, 1] * 50_000)
    assert [rows.count(where="n = 1") for _ in range(2)] == [50_000] * 2
    evaluated, evaluate = [], masking.evaluate

    def recording(predicate, segment, *others):
        evaluated.append(segment.row_count)
        return evaluate(predicate, segment, *others)

    monkeypatch.setattr(masking, "evaluate", recording)
    rows.upsert([{"id": 1, "n": 1}, {"id": 2, "n": 0}, {"id": 0, "n": 1}])
    rows.delete([4])
    assert rows.search(where="n = 1", k=3).keys.tolist() == [0, 1, 6]
    assert evaluated == [3]


def test_the_cache_keeps_to_its_budget():
    cache = BoundedCache(10)
    cache.put("a", "A", 4)
    cache.put("b", "B", 4)
    cache.get("a")
    cache.put("c", "C", 4)
    cache.put("too large", "D", 11)
    assert [cache.get(key) for key in ("a", "b", "c", "too large")] == ["A", None, "C", None]
    assert not cache.has_room(4, idle_seconds=60)
    assert cache.has_room(4, idle_seconds=-1)


def test_the_indexes_of_replaced_segments_are_freed(embedded_db, name):
    rows = numbered(embedded_db, name, n=range(20_000))
    sizes = []
    for _ in range(6):
        rows.upsert(pa.table({"id": range(1, 20_001), "n": range(20_000)}))
        gc.collect()
        assert rows.count(where=f"n < {len(sizes)}") == len(sizes)
        sizes.append(embedded_db._service.figures()["cache_bytes"])
    assert sizes[-1] <= sizes[1]


def test_column_indexes_share_the_budget_of_the_cache(tmp_path):
    budget, columns = 1 << 20, {f"n{i}": range(10_000) for i in range(12)}
    with connect(tmp_path, cache_bytes=budget) as db:
        rows = numbered(db, "rows", **columns, text=[f"w{i}" for i in range(10_000)])
        rows.create_index(TextIndex("text"))
        sizes = []
        for column in columns:
            assert keys(rows, f"{column} < 2") == [1, 2]
            sizes.append(db._service.figures()["cache_bytes"])
            assert rows.search(sort=column, descending=True, k=1).keys.tolist() == [10_000]
            assert rows.search(Match("w7", "text")).keys.tolist() == [8]
        assert sizes[0] >= 10_000 * 12
        assert max(sizes) <= budget


def test_a_column_of_nulls_can_be_sorted_before_and_after_it_gets_a_type(db, name):
    rows = numbered(db, name, n=[None, None])
    assert rows.search(sort="n").keys.tolist() == [1, 2]
    rows.upsert([{"id": 3, "n": 5}])
    assert keys(rows, "n > 1") == [3]
    assert rows.search(sort="n").keys.tolist() == [3, 1, 2]


@pytest.mark.parametrize("kind", [pa.timestamp("s", "Asia/Tokyo"), pa.date32(), pa.date64()])
def test_columns_of_unlike_units_compare_exactly_in_any_year(db, name, kind):
    days = [datetime.date(*day) for day in [(9999, 1, 1), (1, 1, 2), *[(1970, 1, 1)] * 3]]
    seconds = pa.array(days).cast(pa.timestamp("s"))
    fine = pa.array([0, 0, -1, 0, 1], pa.timestamp("ns"))
    rows = numbered(db, name, coarse=seconds.cast(kind), fine=fine)
    assert keys(rows, "coarse > fine") == keys(rows, "fine < coarse") == [1, 3]
    assert keys(rows, "coarse < fine") == keys(rows, "fine > coarse") == [2, 5]
    assert keys(rows, "coarse = fine") == [4]
