"""What is remembered of queries and filters is bounded by its size, not only by its count."""

import gc
import tracemalloc

import pytest

from certa_client import Bool, Match, TextIndex


def wide_filter(collection, clauses):
    where = " OR ".join(f"(n = {j} AND id = {j})" for j in range(clauses))
    return collection.count(where=where)


def wide_bool(collection, clauses):
    return collection.count(Bool(should=[Match(f"w{j}", "text") for j in range(clauses)]))


@pytest.mark.parametrize(("count", "clauses"), [(wide_filter, 300), (wide_bool, 900)])
def test_large_shapes_do_not_pile_up(embedded_db, name, count, clauses):
    rows = [{"id": n, "n": n, "text": f"w{n}"} for n in range(20)]
    collection = embedded_db.create_collection(name, rows, "id", [TextIndex("text")])
    assert count(collection, 30) == 20
    held = []
    tracemalloc.start()
    try:
        for more in range(16):
            assert count(collection, clauses + more) == 20
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert held[-1] < 8 * held[0]
