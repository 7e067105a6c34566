"""What is sent is what arrives, and what cannot be sent is refused as the engine would."""

import dataclasses
import datetime as dt
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from certa.codec.collections import decode_index, encode_index
from certa.codec.options import OPTIONS
from certa.codec.queries import decode_query, encode_query
from certa.codec.results import pack_results, unpack_results
from certa.codec.values import decode_value, encode_value
from certa.v1 import collection_pb2, query_pb2, rows_pb2, search_pb2
from certa_client import InvalidArgument
from certa_model.indexes import METRICS, TextIndex, VectorIndex
from certa_model.options import Filter, SearchOptions
from certa_model.queries import Bool, Boost, Hybrid, Match, MultiMatch, Nearest, Phrase
from certa_model.results import Details, Explanation, Highlight, Leg, Results
from tests.server.conftest import BIRDS

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
TEXT, FLAG, BOOST = st.text(max_size=5), st.booleans(), st.floats(0, 1e9)
WORDS = {
    "boost": BOOST,
    "fuzziness": st.sampled_from([0, 1, 2, "auto"]),
    "prefix_length": st.integers(0, 3),
    "max_expansions": st.integers(1, 60),
    "expansion": st.sampled_from(["closest", "lexicographic"]),
    "prefix": FLAG,
}
BAG = WORDS | {
    "operator": st.sampled_from(["or", "and"]),
    "wand_factor": st.floats(1, 100),
    "minimum_should_match": st.integers(1, 3),
}


def records(kind, *required, **optional):
    chosen = st.fixed_dictionaries({}, optional=optional)
    return st.builds(lambda given, rest: kind(*given, **rest), st.tuples(*required), chosen)


def some(items):
    return st.lists(items, min_size=1, max_size=3)


TEXT_QUERIES = st.recursive(
    TEXT
    | records(Match, TEXT, TEXT, **BAG)
    | records(Phrase, TEXT, TEXT, slop=st.integers(0, 9), **WORDS)
    | records(MultiMatch, TEXT, st.dictionaries(TEXT, BOOST, min_size=1), combined=FLAG, **BAG),
    lambda inner: (
        records(Bool, must=some(inner), should=some(inner), must_not=some(inner))
        | records(Boost, inner, inner, negative_boost=BOOST)
    ),
    max_leaves=4,
)
VALUES = st.recursive(
    st.one_of(
        st.none(),
        FLAG,
        st.integers(-(2**63), 2**64 - 1),
        st.floats(allow_nan=False),
        TEXT,
        st.binary(max_size=4),
        st.decimals(allow_nan=False),
        st.dates(),
        st.times(),
        st.datetimes(timezones=st.sampled_from([None, dt.timezone(dt.timedelta(hours=2))])),
    ),
    some,
    max_leaves=3,
)


def over_the_wire(kind, fields):
    return kind.FromString(kind(**fields).SerializeToString())


@seeded
@given(TEXT_QUERIES | st.none() | records(Hybrid, some(TEXT_QUERIES), fusion=st.just("weighted")))
def test_a_text_query_arrives_unchanged(query):
    assert decode_query(over_the_wire(query_pb2.Query, encode_query(query))) == query


@pytest.mark.parametrize("metric", [None, *METRICS])
def test_a_vector_query_arrives_unchanged(metric):
    query = Nearest([0.1, -2], "v", 0.5, True, 0.0, metric, 3, 4)
    arrived = decode_query(over_the_wire(query_pb2.Query, encode_query(query)))
    assert arrived.vector.tolist() == np.float32([0.1, -2]).tolist()
    assert dataclasses.replace(arrived, vector=query.vector) == query


@seeded
@given(VALUES)
def test_a_value_keeps_its_type_and_every_digit(value):
    arrived = decode_value(over_the_wire(rows_pb2.Value, encode_value(value)))
    # `fold` picks one of two offsets in a zone with summer time, and the offset itself is sent.
    assert repr(arrived) == repr(value).replace(", fold=1", "")


@pytest.mark.parametrize("select", [None, [], ["a"]])
def test_options_arrive_unchanged(select):
    where = Filter("a IN :b", {"b": [Decimal("1.10"), None]})
    options = SearchOptions(0, where, select, "c", 0, ["d"], ["e"], 0, True, "", True, "f", 2, True)
    for sent in (options, SearchOptions(select=select)):
        assert OPTIONS.decode(over_the_wire(search_pb2.SearchOptions, OPTIONS.encode(sent))) == sent


@pytest.mark.parametrize(
    "index",
    [
        TextIndex("a"),
        TextIndex("a", "english", False, [], [["tv", "television"]], 0.0, 0.0),
        VectorIndex("a"),
        VectorIndex("a", "dot", "pq", "hnsw", 64, "model", "text"),
    ],
)
def test_an_index_arrives_unchanged(index):
    assert decode_index(over_the_wire(collection_pb2.Index, encode_index(index))) == index


def test_the_optional_parts_of_results_arrive_unchanged():
    full = Details(
        total=0,
        facets={"b": [(dt.date(2024, 3, 10), 2), (None, 1)], "a": []},
        highlights=[{"z": [Highlight(0, 3, 1)], "y": []}],
        legs=[[None, Leg(1, 0.0)]],
        explanations=[Explanation(1.5, "sum", [Explanation(1.5, "word")])],
    )
    details = [full, Details(), Details(highlights=[])]
    keys, scores = np.array(["ké"], object), np.float32([1.5])
    packed = search_pb2.PackedResults()
    pack_results(Results("v", "id", [0, 1, 1, 1], keys, scores, details=details), packed)
    arrived = unpack_results(packed)
    assert (arrived.keys.tolist(), arrived.offsets) == (["ké"], [0, 1, 1, 1])
    assert arrived.details == details


@pytest.fixture(scope="module")
def twins(embedded_db, remote_db):
    return [
        db.create_collection("twin", BIRDS, key="id", indexes=[TextIndex("title")])
        for db in (embedded_db, remote_db)
    ]


def nested(depth):
    return Bool(must=[nested(depth - 1)]) if depth else Match("kite", "title")


@pytest.mark.parametrize(
    ("query", "options"),
    [
        (Match(b"kite", "title"), {}),
        (Match(None, "title"), {}),
        (Match("kite", 7), {}),
        (Match("\ud800", "title"), {}),
        (Match("kite " * 9_000, "title"), {}),
        (Match("kite", "title", operator="xor"), {}),
        (Match("kite", "title", boost=None), {}),
        (Match("kite", "title", boost=float("nan")), {}),
        (Match("kite", "title", max_expansions=2**40), {}),
        (Phrase("kite", "title", slop=1.0), {}),
        (MultiMatch("kite", "title"), {}),
        (Bool(must="kite"), {}),
        (nested(200), {}),
        (Hybrid(["kite"], weights=[]), {}),
        (Nearest("north", "spot"), {}),
        (Nearest([[1, 2]], "spot"), {}),
        (Nearest([1, 2, 3], "spot"), {}),
        (Nearest([1e300, 2], "spot"), {}),
        (42, {}),
        ("kite", {"k": "3"}),
        ("kite", {"k": 3.0}),
        ("kite", {"k": None}),
        ("kite", {"k": 2**40}),
        ("kite", {"select": [1]}),
        ("kite", {"after": ""}),
        ("kite", {"after": 5}),
        ("kite", {"total": "yes"}),
        ("kite", {"where": "year = :y", "params": {"y": object()}}),
        ("kite", {"where": "year = :y", "params": {"y": {"a": 1}}}),
    ],
)
def test_a_malformed_search_gets_the_same_error_in_both_modes(twins, query, options):
    messages = []
    for collection in twins:
        with pytest.raises(InvalidArgument) as caught:
            collection.search(query, **options)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]
