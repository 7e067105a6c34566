"""Deadlines, cancellation, overload and idle streams leave the server able to answer."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from certa.v1 import service_pb2 as wire
from certa_client import Cancelled, DeadlineExceeded, Phrase, ResourceExhausted, connect
from certa_client.calls import on_start
from certa_server import lanes
from certa_server.threads import ThreadPerCall
from tests.server.conftest import DRONE_PHRASE
from tests.server.harness import Scrape, raw_channel, raw_stub, refused, start_server, wait_until

# One call of a kernel, which reads two million positions for each query: many seconds in all.
LONG_SEARCH = wire.BatchSearchRequest(
    collection="drone", queries=[{"phrase": {"text": DRONE_PHRASE, "field": "text"}}] * 3_000
)
KITE = {"collection": "birds", "query": {"text": "kite"}}


def in_flight(server):
    return Scrape(server)("certa_requests_in_flight")


def fill(server, stub):
    calls = [stub.BatchSearch.future(LONG_SEARCH) for _ in range(2)]
    wait_until(lambda: in_flight(server) == 2)
    return calls


def assert_the_work_stops(server, stub, started_at_cpu):
    wait_until(lambda: in_flight(server) == 0)
    assert Scrape(server)("certa_queries_total", kind="phrase", code="OK") == 0
    assert time.process_time() - started_at_cpu < 2
    assert len(stub.Search(wire.SearchRequest(**KITE)).result.hits) == 2


@pytest.mark.parametrize("seconds", [0.05, 0.4])
def test_a_deadline_stops_the_work(small_server, seconds):
    with raw_stub(small_server) as stub:
        cpu = time.process_time()
        for call in [stub.BatchSearch.future(LONG_SEARCH, timeout=seconds) for _ in range(2)]:
            with refused("DEADLINE_EXCEEDED"):
                call.result()
        assert_the_work_stops(small_server, stub, cpu)


def test_cancelling_stops_the_work(small_server):
    with raw_stub(small_server) as stub:
        cpu = time.process_time()
        for call in fill(small_server, stub):
            call.cancel()
        assert_the_work_stops(small_server, stub, cpu)
    assert Scrape(small_server)("certa_requests_total", rpc="BatchSearch", code="CANCELLED") == 2


def test_the_client_passes_on_its_timeout_and_its_cancellation(small_server):
    queries = [Phrase(DRONE_PHRASE, "text")] * 3_000
    calls = SimpleQueue()

    def search():
        on_start.set(calls.put)
        drone.search_batch(queries)

    with connect(small_server.target) as db, ThreadPoolExecutor() as pool:
        drone = db.collection("drone")
        with pytest.raises(DeadlineExceeded):
            drone.search_batch(queries, timeout=0.3)
        wait_until(lambda: in_flight(small_server) == 0)
        outcome = pool.submit(search)
        wait_until(lambda: in_flight(small_server) == 1)
        calls.get().cancel()
        assert isinstance(outcome.exception(), Cancelled)
    wait_until(lambda: in_flight(small_server) == 0)
    assert Scrape(small_server)("certa_queries_total", kind="phrase", code="OK") == 0


def test_overload_is_refused_while_health_checks_and_writes_go_on(small_server, name):
    with raw_channel(small_server) as channel, raw_stub(small_server) as stub:
        calls = fill(small_server, stub)
        with refused("RESOURCE_EXHAUSTED", "limit of 2 searches"):
            stub.Search(wire.SearchRequest(**KITE))
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert health.status == health.SERVING
        with connect(small_server.target, retries=0) as db:
            collection = db.create_collection(name, [{"id": 1}], key="id")
            with pytest.raises(ResourceExhausted, match="overloaded"):
                collection.count()
        assert not any(call.done() for call in calls)


def test_the_client_repeats_a_call_that_was_refused_for_overload(small_server):
    def refusals():
        return Scrape(small_server)("certa_requests_total", code="RESOURCE_EXHAUSTED")

    with (
        raw_stub(small_server) as stub,
        connect(small_server.target, retries=30) as db,
        ThreadPoolExecutor() as pool,
    ):
        birds = db.collection("birds")
        calls = fill(small_server, stub)
        outcome = pool.submit(birds.search, "kite")
        wait_until(refusals)
        for call in calls:
            call.cancel()
        assert outcome.result().keys.tolist() == [1, 3]


def test_idle_streams_and_stalled_loads_starve_nothing(small_server):
    done = threading.Event()

    def then_silence(request):
        yield request
        done.wait()

    with raw_channel(small_server) as channel, raw_stub(small_server) as stub:
        try:
            search, load = wire.StreamSearchRequest(**KITE), wire.UpsertRowsRequest()
            streams = [stub.StreamSearch(then_silence(search)) for _ in range(150)]
            assert all(len(next(stream).result.hits) == 2 for stream in streams)
            streams += [stub.UpsertRows(then_silence(load)) for _ in range(50)]
            wait_until(lambda: in_flight(small_server) == 200)
            assert len(stub.Search(wire.SearchRequest(**KITE)).result.hits) == 2
            health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
            assert health.status == health.SERVING
        finally:
            done.set()
    wait_until(lambda: in_flight(small_server) == 0)


def test_a_quick_search_does_not_wait_for_long_ones(drone_folder):
    with start_server(drone_folder) as server, raw_stub(server) as stub:
        calls = [stub.BatchSearch.future(LONG_SEARCH) for _ in range(os.cpu_count() + 1)]
        wait_until(lambda: in_flight(server) == len(calls))
        assert len(stub.Search(wire.SearchRequest(**KITE)).result.hits) == 2
        assert not any(call.done() for call in calls)
        for call in calls:
            call.cancel()


def test_waiting_calls_run_in_order_of_arrival(monkeypatch):
    monkeypatch.setattr(lanes, "_STALL_SECONDS", 600)
    lane, order = lanes.Lane("calls", places=6, runners=1), []

    def call(number):
        lane.enter()
        order.append(number)
        lane.leave()

    lane.enter()
    with ThreadPoolExecutor(5) as pool:
        for number in range(5):
            pool.submit(call, number)
            wait_until(lambda waiting=number + 1: lane.in_use == 1 + waiting)
        with pytest.raises(ResourceExhausted):
            lane.enter()
        lane.leave()
    assert (order, lane.in_use) == ([0, 1, 2, 3, 4], 0)


def test_a_call_waits_for_a_thread_when_the_system_gives_no_more(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    threads, release = ThreadPerCall(), threading.Event()
    threads.submit(release.wait)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    ran = threading.Event()
    threads.submit(ran.set)
    assert not ran.is_set()
    release.set()
    wait_until(ran.is_set)
