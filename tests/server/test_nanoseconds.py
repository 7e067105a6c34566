"""Nanoseconds are kept or refused by name, whether or not the server has pandas."""

import pandas as pd
import pyarrow as pa
import pytest

from certa.v1 import service_pb2 as wire
from certa_client import connect
from tests.server.harness import ServerProcess, raw_stub, refused

MOMENTS = [f"2024-03-10T23:30:00.{digits}Z" for digits in ("000000000", "000000001", "000000020")]


@pytest.fixture(scope="module")
def bare_server(tmp_path_factory):
    """`certa serve` shuts pandas out."""
    with ServerProcess(tmp_path_factory.mktemp("no-pandas") / "data") as process:
        yield process


@pytest.fixture(params=["server", "bare_server"])
def either(request):
    return request.getfixturevalue(request.param)


def create(stub, name, kind, texts):
    rows = {"values": [{"fields": {"moment": {kind: text}}} for text in texts]}
    request = wire.CreateCollectionRequest(collection=name, rows=rows, commit=True)
    list(stub.CreateCollection(iter([request])))


def scan(stub, name, **fields):
    replies = stub.ScanRows(wire.ScanRowsRequest(collection=name, **fields))
    return [row.fields["moment"].timestamp_value for part in replies for row in part.rows.values]


def test_plain_timestamps_and_parameters_keep_nanoseconds(either, name):
    with raw_stub(either) as stub, connect(either.target) as db:
        create(stub, name, "timestamp_value", MOMENTS)
        assert scan(stub, name) == MOMENTS
        for moment in MOMENTS:
            where = {"sql": "moment = :at", "params": {"at": {"timestamp_value": moment}}}
            assert scan(stub, name, where=where) == [moment]
        later = {"where": "moment >= :at", "params": {"at": pd.Timestamp(MOMENTS[1])}, "k": 1}
        first = db.collection(name).search(**later)
        second = db.collection(name).search(**later, after=first.cursor)
        found = [hits.to_arrow()["moment"][0].value % 1_000 for hits in (first, second)]
        assert found == [1, 20]


def test_digits_that_would_be_lost_are_refused(either, name):
    with raw_stub(either) as stub:
        with refused("INVALID_ARGUMENT", "finer than a nanosecond"):
            create(stub, name, "timestamp_value", ["2024-03-10T23:30:00.0000000001"])
        with refused("INVALID_ARGUMENT", "finer than a microsecond"):
            create(stub, name, "time_value", ["23:30:00.000000001"])


@pytest.mark.parametrize("kind", [pa.time64("ns"), pa.duration("ns")], ids=str)
def test_a_stored_value_is_never_cut_to_fit_the_plain_form(either, name, kind):
    with raw_stub(either) as stub, connect(either.target) as db:
        db.create_collection(name, pa.table({"moment": pa.array([1_001], kind)}))
        with refused("FAILED_PRECONDITION", "no plain form"):
            scan(stub, name)


@pytest.mark.parametrize(
    ("kind", "count", "text"),
    [
        (pa.timestamp("us", "UTC"), 2**63 - 1, "+294247-01-10T04:00:54.775807Z"),
        (pa.timestamp("ms", "Asia/Tokyo"), 1_500, "1970-01-01T00:00:01.500Z"),
        (pa.timestamp("s"), -(10**11), "-1199-02-15T14:13:20"),
        (pa.date32(), 2**31 - 1, "+5881580-07-11"),
    ],
    ids=str,
)
def test_a_moment_of_any_year_has_its_text(either, name, kind, count, text):
    with raw_stub(either) as stub, connect(either.target) as db:
        db.create_collection(name, pa.table({"moment": pa.array([count, None], kind)}))
        [reply] = stub.ScanRows(wire.ScanRowsRequest(collection=name))
    moment, null = (row.fields["moment"] for row in reply.rows.values)
    assert (moment.timestamp_value or moment.date_value, null.WhichOneof("kind")) == (text, None)
