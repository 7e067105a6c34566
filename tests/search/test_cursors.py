import datetime
import random
import time
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from certa_client import (
    FailedPrecondition,
    Hybrid,
    InvalidArgument,
    Match,
    MultiMatch,
    Nearest,
    TextIndex,
    VectorIndex,
    connect,
)
from certa_model import limits
from tests.search.shop import every_page, pairs

TILE, ORIGIN = Match("tile", "text"), Nearest([0, 0], "vector")
QUERIES = [TILE, ORIGIN, Hybrid([TILE, ORIGIN]), "tile", None]


def tiles(keys):
    return [{"id": key, "text": "plain tile", "vector": [1.0, 1.0]} for key in keys]


def tiled(db, name):
    keys = random.Random(3).sample(range(1, 101), 100)
    indexes = [TextIndex("text"), VectorIndex("vector")]
    floor = db.create_collection(name, tiles(keys[:50]), "id", indexes)
    floor.upsert(tiles(keys[50:80]))
    floor.upsert(tiles(keys[80:]))
    return floor


@pytest.fixture(scope="module")
def floor(db):
    return tiled(db, "tiles")


@pytest.mark.parametrize("query", QUERIES)
def test_tied_hits_neither_repeat_nor_vanish(floor, query):
    assert [key for key, _ in every_page(floor, query, 7)] == list(range(1, 101))


@pytest.mark.parametrize("query", QUERIES)
def test_pages_can_be_read_again_in_any_order_and_size(floor, query):
    rng, cursors = random.Random(8), {0: None}
    for _ in range(60):
        seen, k = rng.choice(list(cursors)), rng.choice([1, 2, 7, 30])
        page = floor.search(query, k, select=[], after=cursors[seen])
        assert page.keys.tolist() == list(range(seen + 1, min(seen + k, 100) + 1))
        cursors[seen + len(page)] = page.cursor or cursors[seen]
        if page.keys.flags.writeable:
            page.keys[:] = 0


@pytest.mark.parametrize("query", QUERIES)
def test_pages_stay_on_their_snapshot_in_any_engine(tmp_path, query):
    with connect(tmp_path) as first, connect(tmp_path) as second:
        workers = [tiled(first, "tiles"), second.collection("tiles")]
        page, found = workers[0].search(query, 30), []
        while len(page):
            found += page.keys.tolist()
            workers.reverse()
            workers[1].delete([len(found) + 1, 100])
            workers[1].upsert(tiles([-len(found), 100 + len(found), len(found) + 2]))
            workers[1].optimize()
            page = workers[0].search(query, 30, after=page.cursor)
    assert found == list(range(1, 101))


def test_pages_of_an_approximate_search_are_one_ordered_ranking(embedded_db, name):
    points = np.random.default_rng(5).normal(size=(20_000, 24)).astype(np.float32)
    rows = pa.table(
        {"id": range(20_000), "v": pa.FixedSizeListArray.from_arrays(points.ravel(), 24)}
    )
    cloud = embedded_db.create_collection(name, rows, "id", [VectorIndex("v")])
    query = Nearest(np.ones(24), "v", recall=0.5)
    first, deep = (pairs(cloud.search(query, k, select=[])) for k in (50, 1_000))
    later = [hit for hit in deep if hit[::-1] > first[-1][::-1]]
    ranking = (first + later)[:1_000]
    assert first != deep[:50], "the search must be approximate"
    assert ranking == sorted(set(ranking), key=lambda hit: hit[::-1])
    assert every_page(cloud, query, 50, select=[]) == ranking
    assert every_page(cloud, query, 50, select=[], total=True) == ranking
    rest = cloud.search(query, 2_000, select=[], total=True, after=cloud.search(query, 50).cursor)
    assert (pairs(rest), rest.total) == (ranking[50:], len(ranking))
    sliced = every_page(cloud, query, 30, select=[], depth=200)
    assert [key for key, _ in sliced] == cloud.search(query, 200, select=[]).keys.tolist()


def test_a_cursor_accepts_the_same_search_written_another_way(floor):
    moment = datetime.datetime(
        2024, 1, 1, 12, tzinfo=datetime.timezone(datetime.timedelta(hours=2))
    )
    params = {"t": moment, "d": Decimal("1.50"), "n": np.array([-1, -2]), "f": 0.1}
    where = ":t IS NOT NULL AND id > :d AND id NOT IN :n AND id > :f"
    legs = [MultiMatch("tile", ["text"], boost=0.1), Nearest(np.zeros(2), "vector", recall=0.9)]
    first = floor.search(Hybrid(legs, weights=[1, 0.3]), 5, where, params=params)
    legs = (MultiMatch("tile", {"text": 1}, boost=0.1), Nearest([0, 0], "vector", recall=0.9))
    params |= {"t": moment.astimezone(datetime.UTC), "n": [-1, -2]}
    again = Hybrid(legs, weights=(1.0, 0.3))
    second = floor.search(again, 2, where, ["text"], params=params, after=first.cursor)
    assert second.keys.tolist() == [7, 8]


@pytest.mark.parametrize(
    "change",
    [
        {"query": Match("plain", "text")},
        {"query": Match("tile", "text", boost=2)},
        {"query": ORIGIN},
        {"where": "id >= :n"},
        {"params": {"n": 2}},
        {"sort": "id"},
        {"group_by": "id"},
        {"depth": 5},
    ],
    ids=str,
)
def test_a_cursor_refuses_another_search(floor, change):
    search = {"query": TILE, "where": "id > :n", "params": {"n": 1}}
    cursor = floor.search(**search).cursor
    with pytest.raises(InvalidArgument, match="another search"):
        floor.search(**search | change, after=cursor)


def test_damaged_misplaced_and_expired_cursors_are_refused(db, floor, name, monkeypatch):
    cursor = floor.search(TILE).cursor
    flipped = cursor[:20] + ("0" if cursor[20] != "0" else "1") + cursor[21:]
    for damaged in (cursor[:-3], flipped, "page two", "é"):
        with pytest.raises(InvalidArgument, match="damaged"):
            floor.search(TILE, after=damaged)
    with pytest.raises(InvalidArgument, match="one query"):
        floor.search_batch([TILE, TILE], after=cursor)
    with pytest.raises(InvalidArgument, match="collection"):
        tiled(db, name).search(TILE, after=cursor)
    written = tiled(db, f"{name}-written")
    cursor = written.search(TILE).cursor
    written.delete([1])
    monkeypatch.setattr(limits, "CURSOR_SECONDS", -100)
    with pytest.raises(FailedPrecondition, match="expired"):
        written.search(TILE, after=cursor)


def test_the_clock_of_a_client_plays_no_part(floor, monkeypatch):
    page = floor.search(TILE, 2)
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: 0.0)
        cursor = page.cursor
    assert floor.search(TILE, 2, after=cursor).keys.tolist() == [3, 4]


def test_pages_go_on_after_a_very_long_key(db, name):
    keys = ["a" * 60_000, "b"]
    rows = db.create_collection(name, [{"id": key} for key in keys], "id")
    assert [key for key, _ in every_page(rows, None, 1)] == keys
