"""Everything can be done with plain protobuf values."""

import grpc
import pytest
from grpc_status import rpc_status

from certa.v1 import query_pb2
from certa.v1 import service_pb2 as wire
from certa_client import Match
from certa_model import limits
from tests.server.harness import as_json, raw_channel, refused

KITE = {"match": {"text": "kite", "field": "title"}}


def row(**cells):
    return {"fields": cells}


def number(value):
    return {"int_value": value}


def create(stub, name, *rows, **header):
    request = wire.CreateCollectionRequest(
        collection=name, key="id", rows={"values": rows}, commit=True, **header
    )
    return [as_json(reply) for reply in stub.CreateCollection(iter([request]))]


def scan(stub, name, **fields):
    replies = stub.ScanRows(wire.ScanRowsRequest(collection=name, **fields))
    return [as_json(found)["fields"] for reply in replies for found in reply.rows.values]


def test_fields_left_out_mean_the_documented_defaults(stub, birds):
    result = stub.Search(wire.SearchRequest(collection=birds.name, query=KITE)).result
    expected = birds.search(Match("kite", "title"))
    assert [hit.key.int_value for hit in result.hits] == [1, 3]
    assert [hit.score for hit in result.hits] == expected.scores.tolist()
    assert as_json(result.hits[0])["fields"] == {
        "title": {"string_value": "red kite"},
        "year": {"int_value": "2019"},
    }
    assert (result.certificate.attempts, result.certificate.exhaustive) == (1, 1)
    assert not result.approximate


def test_a_batch_mixes_scores_and_distances(stub, birds):
    queries = [KITE, {"nearest": {"vector": [3, 4], "field": "spot"}}]
    options = {"k": 1, "select": {}}
    request = wire.BatchSearchRequest(collection=birds.name, queries=queries, options=options)
    text, vector = stub.BatchSearch(request).results
    assert text.hits[0].WhichOneof("rank") == "score"
    assert as_json(vector.hits[0]) == {"key": {"int_value": "2"}, "distance": 0.0}


def test_page_tokens_lead_through_every_hit_and_end(stub, birds):
    request = wire.SearchRequest(collection=birds.name, query={"text": "red kite"})
    request.options.k = 2
    keys = []
    for _ in range(3):
        page = stub.Search(request).result
        keys += [hit.key.int_value for hit in page.hits]
        request.options.page_token = page.next_page_token
        if not page.next_page_token:
            break
    assert (keys, page.next_page_token) == ([1, 3, 2], "")


def test_totals_facets_highlights_and_explanations_have_a_plain_form(stub, birds):
    options = {"total": True, "facets": ["year"], "highlight": ["title"], "explain": True, "k": 1}
    request = wire.SearchRequest(collection=birds.name, query=KITE, options=options)
    result = stub.Search(request).result
    assert result.total == 2
    assert [entry.value.int_value for entry in result.facets[0].counts] == [2019, 2022]
    [hit] = result.hits
    assert as_json(hit.highlights[0]) == {"column": "title", "words": [{"start": 4, "end": 8}]}
    assert hit.explanation.score == pytest.approx(hit.score)


def test_every_kind_of_value_comes_back_as_it_was_written(stub, name):
    cells = {
        "id": {"uint_value": 2**64 - 1},
        "big": number(2**53 + 1),
        "flag": {"bool_value": False},
        "share": {"double_value": 0.1},
        "blob": {"bytes_value": b"\xff"},
        "price": {"decimal_value": "19.90"},
        "day": {"date_value": "2024-03-10"},
        "at": {"timestamp_value": "2024-03-10T23:30:00.000000001Z"},
        "tags": {"list_value": {"values": [{"string_value": "a"}, {}]}},
        "size": {"struct_value": row(cm=number(3))},
        "spot": {"vector_value": {"values": [0.5, 2]}},
    }
    columns = [{"name": "at", "type": "timestamp[ns, tz=UTC]"}]
    assert create(stub, name, row(**cells), columns=columns) == [{"row_count": "1"}]
    sent = as_json(wire.UpsertRowsRequest(rows={"values": [row(**cells)]}))["rows"]["values"]
    assert scan(stub, name, select={"values": list(cells)}) == [sent[0]["fields"]]


def test_rows_can_be_upserted_updated_read_and_deleted(stub, birds):
    name = birds.name
    parts = [
        wire.UpsertRowsRequest(collection=name, rows={"values": [row(id=number(4))]}),
        wire.UpsertRowsRequest(rows={"values": [row(id=number(5), year=number(1))]}, commit=True),
    ]
    assert [reply.row_count for reply in stub.UpsertRows(iter(parts))] == [2]
    change = {"values": [row(id=number(1), year=number(1999))]}
    list(stub.UpdateRows(iter([wire.UpdateRowsRequest(collection=name, rows=change, commit=True)])))
    where = {"sql": "year > :y", "params": {"y": number(2000)}}
    assert stub.DeleteRows(wire.DeleteRowsRequest(collection=name, where=where)).row_count == 2
    assert stub.CountRows(wire.CountRowsRequest(collection=name)).row_count == 3
    [reply] = stub.GetRows(wire.GetRowsRequest(collection=name, keys={"integers": [5, 2, 1]}))
    assert [as_json(found)["fields"] for found in reply.rows.values] == [
        {"id": number("5"), "title": {}, "year": number("1")},
        {"id": number("1"), "title": {"string_value": "red kite"}, "year": number("1999")},
    ]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([row(id=number(1), year={"double_value": 1.5})], "'year'"),
        ([row(id=number(1), year=number(1)), row(id=number(2))], "lacks the column 'year'"),
        ([row(id=number(1), day={"date_value": "10 March"})], "not a valid date_value"),
    ],
)
def test_an_update_that_would_lose_a_value_is_refused(stub, birds, rows, cause):
    request = wire.UpdateRowsRequest(collection=birds.name, rows={"values": rows}, commit=True)
    with refused("INVALID_ARGUMENT", cause):
        list(stub.UpdateRows(iter([request])))
    assert birds.get([1, 2])["year"].to_pylist() == [2019, 2021]


def test_an_empty_collection_is_made_from_declared_columns(stub, name):
    types = {"id": "string", "tags": "list<string>", "spot": "fixed_size_list<float>[4]"}
    columns = [{"name": column, "type": kind} for column, kind in types.items()]
    create(stub, name, columns=columns, indexes=[{"text": {"column": "tags"}}])
    described = stub.GetCollection(wire.GetCollectionRequest(collection=name)).collection
    assert [column.name for column in described.columns] == list(types)
    # What is described can be declared again.
    create(stub, f"{name}-copy", columns=described.columns)
    copy = stub.GetCollection(wire.GetCollectionRequest(collection=f"{name}-copy")).collection
    assert copy.columns == described.columns


def test_a_stream_goes_on_after_a_refused_search(stub, birds):
    requests = [
        wire.StreamSearchRequest(collection=name, query=KITE)
        for name in (birds.name, "no-such", birds.name)
    ]
    first, second, third = stub.StreamSearch(iter(requests))
    assert len(first.result.hits) == len(third.result.hits) == 2
    assert second.error.code == "NOT_FOUND"


def test_an_error_carries_a_reason(stub):
    with refused("NOT_FOUND", "no-such") as caught:
        stub.Search(wire.SearchRequest(collection="no-such", query=KITE))
    [detail] = rpc_status.from_call(caught.value).details
    assert detail.TypeName() == "google.rpc.ErrorInfo"


def test_bytes_that_are_no_request_are_an_invalid_argument(server):
    with raw_channel(server) as channel, refused("INVALID_ARGUMENT", "no valid SearchRequest"):
        channel.unary_unary("/certa.v1.CertaService/Search")(b"\xff\xff")


def nested(depth):
    query = query_pb2.Query(text="kite")
    for _ in range(depth):
        query = query_pb2.Query(bool={"must": [query]})
    return query


@pytest.mark.parametrize(
    ("fields", "limit"),
    [
        ({"options": {"k": limits.MAX_K + 1}}, limits.MAX_K),
        ({"queries": [KITE] * (limits.MAX_BATCH_QUERIES + 1)}, limits.MAX_BATCH_QUERIES),
        ({"queries": [KITE] * 1_000, "options": {"k": 10_000}}, limits.MAX_BATCH_HITS),
        ({"queries": [{"text": "a" * 20_000}]}, limits.MAX_QUERY_CHARACTERS),
        ({"queries": [nested(30)]}, limits.MAX_NESTING),
        ({"queries": [{"bool": {"should": [{"text": "a"}] * 20_000}}]}, limits.MAX_CLAUSES),
        ({"queries": [{"match": {"max_expansions": 5_000}}]}, limits.MAX_EXPANSIONS),
        ({"options": {"where": {"sql": " " * 70_000}}}, limits.MAX_FILTER_CHARACTERS),
    ],
)
def test_a_request_past_a_limit_is_refused_by_name(stub, birds, fields, limit):
    request = wire.BatchSearchRequest(collection=birds.name, **{"queries": [KITE]} | fields)
    with refused("INVALID_ARGUMENT", f"{limit:,}"):
        stub.BatchSearch(request)


@pytest.mark.parametrize("name", ["../outside", "/tmp/outside", "a/b", "..", "a\0b", "", "x" * 300])
def test_a_name_cannot_reach_outside_the_data_folder(stub, name):
    with refused("INVALID_ARGUMENT"):
        create(stub, name, row(id=number(1)))
    with pytest.raises(grpc.RpcError) as caught:
        stub.DeleteCollection(wire.DeleteCollectionRequest(collection=name))
    assert caught.value.code().name in ("INVALID_ARGUMENT", "NOT_FOUND")
