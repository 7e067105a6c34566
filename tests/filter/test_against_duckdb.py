"""Random filters pass the same rows as in DuckDB, with indexes and without."""

import datetime
import random
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

from certa_core.filter import evaluation

ROWS = 1_500
START = datetime.datetime(2024, 3, 10, tzinfo=datetime.UTC)
WORDS = ["", "a", "ab", "abc", "A", "b%", "b_", "b\\", "é", "日本", "it's", "a\nb", "z, 1"]
FLOATS = [-float("inf"), -2.5, -0.0, 0.0, 0.1, 0.5, 1.0, 3.0, float("inf"), float("nan")]
SIGNS = ["=", "!=", "<>", "<", "<=", ">", ">="]


def quoted(text):
    return "'" + text.replace("'", "''") + "'"


def instant(rng):
    return START + datetime.timedelta(minutes=30 * rng.randrange(-60, 60))


def zoned_literal(rng):
    zone = datetime.timezone(datetime.timedelta(hours=rng.randrange(-5, 6)))
    moment = instant(rng) + datetime.timedelta(microseconds=rng.choice([0, 0, 1]))
    return f"TIMESTAMPTZ '{moment.astimezone(zone).isoformat()}'"


def small_literal(rng):
    return rng.choice([str(rng.randrange(-6, 7)), "2.5", "-0.5", "300", "1e0"])


def word_literal(rng):
    return quoted(rng.choice(WORDS))


# name: (type, a stored value, a literal)
COLUMNS = {
    "small": (pa.int8(), lambda r: r.randrange(-5, 6), small_literal),
    "wide": (pa.int32(), lambda r: r.randrange(2_000), lambda r: str(r.randrange(2_000))),
    "big": (
        pa.int64(),
        lambda r: r.choice([-(2**63), 2**53, 2**53 + 1, 2**63 - 1]),
        lambda r: str(r.choice([-(2**63), 2**53, 2**63 - 1]) + r.randrange(-1, 2)),
    ),
    "huge": (
        pa.uint64(),
        lambda r: r.choice([0, 1, 2**63, 2**64 - 1]),
        lambda r: str(r.choice([0, 2**63, 2**64 - 1]) + r.randrange(-1, 2)),
    ),
    "f32": (pa.float32(), lambda r: r.choice(FLOATS), lambda r: r.choice(["0.1", "0", "-2.5"])),
    "f64": (pa.float64(), lambda r: r.choice(FLOATS), lambda r: r.choice(["0.1", "0", "3", "1e9"])),
    "price": (
        pa.decimal128(9, 2),
        lambda r: Decimal(r.randrange(-20, 20)) / 4,
        lambda r: r.choice(["1.25", "-1.25", "0", "1.251", "-3.005", "100"]),
    ),
    "word": (pa.string(), lambda r: r.choice(WORDS), word_literal),
    "code": (pa.string(), lambda r: f"c{r.randrange(900)}", lambda r: f"'c{r.randrange(900)}'"),
    "flag": (pa.bool_(), lambda r: r.random() < 0.5, lambda r: r.choice(["TRUE", "FALSE"])),
    "day": (pa.date32(), lambda r: instant(r).date(), lambda r: f"DATE '{instant(r).date()}'"),
    "zoned": (pa.timestamp("ms", "Asia/Tokyo"), instant, zoned_literal),
    "naive": (
        pa.timestamp("us"),
        lambda r: instant(r).replace(tzinfo=None),
        lambda r: r.choice([f"'{instant(r):%F %T}'", f"DATE '{instant(r).date()}'"]),
    ),
    "clock": (pa.time64("us"), lambda r: instant(r).time(), lambda r: f"TIME '{instant(r):%T}'"),
}
LITERALS = {name: literal for name, (_, _, literal) in COLUMNS.items()}
LITERALS |= {"box.width": small_literal, "box.lid.colour": word_literal, "late": small_literal}
COMPARABLE = [
    ("small", "wide"),
    ("f32", "f64"),
    ("small", "f64"),
    ("word", "code"),
    ("big", "huge"),
]
COMPARABLE += [("price", "small"), ("day", "naive"), ("zoned", "naive"), ("late", "box.width")]


def make_table(rng):
    def column(kind, make):
        return pa.array([None if rng.random() < 0.15 else make(rng) for _ in range(ROWS)], kind)

    def box(rng):
        lid = rng.choice([None, {"colour": rng.choice([None, *WORDS])}])
        return {"width": rng.choice([None, 1, 2, 3]), "lid": lid}

    columns = {name: column(kind, make) for name, (kind, make, _) in COLUMNS.items()}
    return pa.table(
        {
            "id": range(ROWS),
            **columns,
            "box": column(None, box),
            "tags": column(None, lambda r: r.choices([None, *WORDS[:5]], k=r.randrange(4))),
            "late": [None if row % 3 else row % 5 for row in range(ROWS)],
        }
    )


def random_test(rng):
    name = rng.choice(list(LITERALS))
    maybe_not = rng.choice(["", "NOT "])

    def value():
        return "NULL" if rng.random() < 0.06 else LITERALS[name](rng)

    def words():
        return ", ".join(word_literal(rng) for _ in range(rng.choice([1, 2, 8])))

    pattern = quoted("".join(rng.choices("ab%%_\\é", k=rng.randrange(4))))
    left, right = rng.choice(COMPARABLE)
    return rng.choice(
        [
            f"{name} {rng.choice(SIGNS)} {value()}",
            f"{name} {rng.choice(SIGNS)} {value()}",
            f"{value()} {rng.choice(SIGNS)} {name}",
            f"({name} > {value()} {rng.choice(['AND', 'OR'])} {name} <= {value()})",
            f"{name} {maybe_not}IN ({', '.join(value() for _ in range(rng.randrange(1, 5)))})",
            f"{name} {maybe_not}BETWEEN {value()} AND {value()}",
            f"{rng.choice([name, 'tags', 'box', 'box.lid'])} IS {maybe_not}NULL",
            f"({name} IS {maybe_not}DISTINCT FROM {value()})",
            f"word {maybe_not}{rng.choice(['LIKE', 'ILIKE'])} {pattern}",
            f"word {maybe_not}LIKE {quoted(rng.choice(['b!%', 'b!_', '%!%', 'a%']))} ESCAPE '!'",
            f"{left} {rng.choice(SIGNS)} {right}",
            f"list_contains(tags, {word_literal(rng)})",
            f"list_has_{rng.choice(['any', 'all'])}(tags, [{words()}])",
            f"(tags IS NOT NULL AND {word_literal(rng)} = ANY(tags))",
            rng.choice(["flag", "TRUE", "NULL", "1 = 1", "2 < 1.5"]),
        ]
    )


def random_filter(rng, depth):
    if depth == 0:
        return random_test(rng)
    parts = [random_filter(rng, rng.randrange(depth)) for _ in range(rng.randrange(1, 4))]
    joined = rng.choice([" AND ", " OR "]).join(parts)
    return rng.choice(["({})", "NOT ({})", "({})", "(({}) IS NOT TRUE)", "(({}) IS FALSE)"]).format(
        joined
    )


@pytest.fixture(scope="module")
def tables(embedded_db):
    """The same live rows in DuckDB and in three segments, two of which lack a column."""
    rows = make_table(random.Random(1))
    parts = [rows.take(list(range(start, ROWS, 3))) for start in range(3)]
    collection = embedded_db.create_collection("filtered", parts[1].drop_columns("late"), key="id")
    collection.upsert(parts[2].drop_columns("late"))
    collection.upsert(parts[0])
    collection.delete(list(range(1, ROWS, 21)))
    oracle = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    oracle.execute("SET TimeZone = 'UTC'")
    oracle.execute("CREATE TABLE t AS SELECT * FROM rows WHERE id % 21 != 1")
    return collection, oracle


@pytest.mark.parametrize(("seed", "indexed"), [(1, True), (2, True), (3, False)])
def test_random_filters_pass_the_same_rows(tables, monkeypatch, seed, indexed):
    collection, oracle = tables
    if not indexed:
        monkeypatch.setattr(evaluation.ColumnIndexes, "worthwhile_index", lambda *_: None)
    rng, selective = random.Random(seed), 0
    for _ in range(400):
        where = random_filter(rng, rng.randrange(4))
        expected = [row[0] for row in oracle.sql(f"SELECT id FROM t WHERE {where}").fetchall()]
        hits = collection.search(where=where, k=ROWS, select=[])
        assert hits.keys.tolist() == sorted(expected), where
        assert collection.count(where=where) == len(expected), where
        selective += 0 < len(expected) < collection.count()
    assert selective > 250


def test_stored_rows_come_back_unchanged(tables):
    collection, _ = tables
    rows = make_table(random.Random(1))
    keys = [key for key in random.Random(4).sample(range(ROWS), 300) if key % 21 != 1]
    assert repr(collection.get(keys).to_pylist()) == repr(rows.take(keys).to_pylist())


@pytest.mark.parametrize(
    "form",
    [
        "c1 > #",
        "c# > 2",
        "c1 >= -# AND c1 < ##",
        '"c#" IN (#, ##, #.#)',
        "c2 < #e-# /* # */",
        "c2 < #.#e# OR c1 = #",
        "s = '#''#' OR s > 'é#' AND c1 != #",
        "s LIKE '#%' AND c3 BETWEEN # AND ####################",
    ],
)
def test_filters_that_differ_only_in_their_digits_are_each_read_right(embedded_db, name, form):
    rng = random.Random(form)
    numbers = {f"c{digit}": rng.choices(range(-4, 36), k=200) for digit in "123"}
    table = pa.table({**numbers, "s": rng.choices(["1'2", "2'2", "é2", "é", "3"], k=200)})
    rows, reference = embedded_db.create_collection(name, table), duckdb.from_arrow(table)
    for _ in range(25):
        where = "".join(rng.choice("123") if each == "#" else each for each in form)
        assert rows.count(where=where) == len(reference.filter(where)), where
