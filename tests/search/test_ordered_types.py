"""Sorting and facets join segments by their stored keys, and turn those back into values."""

import datetime
import math
import random
from collections import Counter
from decimal import Decimal

import pyarrow as pa
import pytest

from certa_client import Match, TextIndex
from tests.search.shop import every_page

# Each type's values in ascending order.
ASCENDING = {
    pa.int64(): [-(2**63), -1, 0, 2**63 - 1],
    pa.uint64(): [0, 2**63 - 1, 2**63, 2**64 - 1],
    pa.bool_(): [False, True],
    pa.float32(): [-math.inf, -1.5, 0.0, 2.0**-149, math.inf, math.nan],
    pa.decimal128(38, 3): [Decimal(f"-{'9' * 35}.999"), Decimal("0.000"), Decimal("0.010")],
    pa.decimal256(50, 0): [Decimal(-7), Decimal(10**49 + 1)],
    pa.string(): ["", "\0", "a", "ab", "é", "😀"],
    pa.binary(): [b"", b"\0", b"\xff", b"\xff\xff"],
    pa.date32(): [datetime.date.min, datetime.date(2024, 2, 29)],
    pa.time32("s"): [datetime.time(0), datetime.time(23, 59, 59)],
}


@pytest.mark.parametrize("kind", ASCENDING, ids=str)
def test_every_type_is_sorted_and_counted_across_segments(embedded_db, name, kind):
    values, rng = [*ASCENDING[kind], None], random.Random(3)
    keys, places = rng.sample(range(900), 900), {}
    schema = pa.schema({"id": pa.int64(), "text": pa.string(), "value": kind})
    rows = embedded_db.create_collection(name, schema, "id", [TextIndex("text")])
    for start, end in (0, 700), (700, 895), (895, 900):
        # Each segment lacks a value, so that their codes differ.
        present = rng.sample(range(len(values)), len(values) - 1)
        places |= {key: rng.choice(present) for key in keys[start:end]}
        batch = [
            {"id": key, "text": "rare" if key % 50 == 0 else "common", "value": values[places[key]]}
            for key in keys[start:end]
        ]
        rows.upsert(pa.Table.from_pylist(batch, schema))
    for word, k in ("rare", 4), ("common", 400):
        query, null = Match(word, "text"), len(values) - 1
        scores = {row["id"]: row["_score"] for row in rows.search(query, 900, select=[])}
        for sign in (1, -1):
            order = sorted(scores, key=lambda n: (places[n] == null, sign * places[n], n))
            found = every_page(rows, query, k, select=[], sort="value", descending=sign < 0)
            assert found == [(key, scores[key]) for key in order]
        counts = Counter(places[key] for key in scores if places[key] != null)
        commonest = sorted(counts, key=lambda place: (-counts[place], place))
        facet = rows.search(query, facets=["value"]).facets["value"]
        assert repr(list(facet.items())) == repr([(values[at], counts[at]) for at in commonest])


def test_nanoseconds_are_counted_by_the_microsecond_on_both_sides_of_1970(embedded_db, name):
    def instants(*counts):
        return pa.table({"at": pa.array(counts, pa.timestamp("ns"))})

    moments = embedded_db.create_collection(name, instants(-1_000, -1, 0, 999, 1_000))
    moments.upsert(instants(-999, 1))
    microseconds = [
        (at.microsecond, n) for at, n in moments.search(facets="at").facets["at"].items()
    ]
    assert microseconds == [(999_999, 3), (0, 3), (1, 1)]


def test_the_commonest_of_many_values_come_first(embedded_db, name):
    numbers = random.Random(5).choices(range(2_000), range(1, 2_001), k=6_000)
    rows = embedded_db.create_collection(name, pa.table({"n": numbers[:5_000]}))
    rows.upsert(pa.table({"n": numbers[5_000:]}))
    expected = sorted(Counter(numbers).items(), key=lambda item: (-item[1], item[0]))
    for size in (1, 2, 77, 10_000):
        found = rows.search(facets="n", facet_size=size).facets["n"]
        assert list(found.items()) == expected[:size]
