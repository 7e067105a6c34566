import numpy as np
import pytest

from certa_client import (
    Bool,
    DeadlineExceeded,
    Hybrid,
    InvalidArgument,
    Match,
    Nearest,
    NotFound,
    connect,
)

KETTLE = Match("kettle", "title")


def test_each_result_of_a_batch_equals_its_single_search(shop):
    queries = [KETTLE, Match("absent", "title"), Nearest(np.array([0, 1]), "place"), "tray"]
    batch = shop.search_batch(iter(queries), k=2)
    assert [hits.keys.tolist() for hits in batch] == [[3, 1], [], [2, 1], [4]]
    for query, hits in zip(queries, batch, strict=True):
        single = shop.search(query, k=2)
        assert hits.to_arrow() == single.to_arrow()
        assert hits.certificate == single.certificate
    assert list(map(list, shop.search_stream(iter(queries), k=2))) == list(map(list, batch))
    assert batch[2].distances.tolist() == [0, 2]
    assert not hasattr(batch[2], "scores")
    assert not hasattr(batch[0], "distances")


@pytest.mark.parametrize(
    ("select", "columns"),
    [
        (None, ["id", "title", "shop", "price", "_score"]),
        ([], ["id", "_score"]),
        ("price", ["id", "price", "_score"]),
        (("place", "id"), ["id", "place", "_score"]),
    ],
)
def test_every_view_has_the_same_rows(shop, select, columns):
    hits = shop.search(KETTLE, select=select)
    assert hits.to_arrow().column_names == list(hits.to_pandas()) == columns
    assert list(hits) == hits.to_arrow().to_pylist() == hits.to_polars().to_dicts()
    assert hits[-1] == list(hits)[-1]
    assert hits.scores.dtype == np.float32


def test_cursors_walk_the_whole_ranking(shop):
    options = {"where": "price > :least", "params": {"least": 1}, "k": 2}
    keys, page = [], shop.search(KETTLE, **options)
    while page:
        keys += page.keys.tolist()
        page = shop.search(KETTLE, after=page.cursor, **options)
    assert keys == [3, 1, 2]
    assert page.cursor is None


def test_optional_parts_arrive(shop):
    hits = shop.search(KETTLE, k=1, total=True, facets="shop", explain=True)
    assert (hits.total, hits.facets) == (3, {"shop": {"north": 2, "south": 1}})
    assert hits.explanations[0].score == hits.scores[0]
    assert shop.search(KETTLE, sort="price", descending=True).keys.tolist() == [1, 2, 3]
    assert shop.search(KETTLE, group_by="shop").keys.tolist() == [3, 2]
    fused = shop.search(Hybrid([KETTLE, Nearest([1, 0], "place")]), k=1)
    assert (fused.keys[0], [leg.rank for leg in fused.legs[0]]) == (1, [2, 1])


def test_a_wand_factor_marks_the_result_approximate(shop):
    assert not shop.search(KETTLE).approximate
    assert shop.search(Bool(should=[Match("kettle", "title", wand_factor=1.5)])).approximate


def test_stored_text_stays_text_wherever_it_is_shown(shop):
    hits = shop.search("electric tray", highlight=["title"], sort="price", descending=True)
    assert hits.snippets("title")[0].html() == "<mark>Electric</mark> kettle &lt;b&gt;&amp;"
    assert "<b>" not in hits._repr_html_()
    assert "<mark>tray</mark>" in hits._repr_html_()
    assert r"Tin tray \x1b[2J\x9b [red]" in repr(hits)
    with pytest.raises(InvalidArgument, match="select"):
        shop.search("tray", highlight=["title"], select=[]).snippets("title")


def test_a_narrow_terminal_gets_a_line_per_column(shop, monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    lines = repr(shop.search("copper")).splitlines()
    assert [line.split() for line in lines[:2]] == [["id", "1"], ["title", "Copper", "kettle"]]


def test_a_handle_follows_its_alias(db, shop, name):
    db.create_collection(f"{name}-new", [{"id": 1}], "id")
    db.set_alias(f"{name}-live", name)
    live = db.collection(f"{name}-live")
    assert live.count() == 4
    db.set_alias(live.name, f"{name}-new")
    assert (live.count(), db.list_aliases()[live.name]) == (1, f"{name}-new")
    db.drop_alias(live.name)
    with pytest.raises(NotFound):
        db.collection(live.name)


def test_mistaken_calls_say_what_is_wrong(shop):
    mistakes = {
        "either keys= or where=": lambda: shop.delete(),
        "list of queries": lambda: shop.search_batch("kettle"),
        "no where=": lambda: shop.search(KETTLE, params={"a": 1}),
        "SQL predicate": lambda: shop.count(where={"shop": "north"}),
        "timeout": lambda: shop.search(KETTLE, timeout="soon"),
        "names a model": lambda: shop.search(Nearest("kettle", "place")),
        "grpc://": lambda: connect("localhost:50051"),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(InvalidArgument, match=message):
            mistake()
    with pytest.raises(DeadlineExceeded):
        shop.upsert([{"id": 9}], timeout=0)
    assert shop.count() == 4
