"""What /metrics, /healthz and the logs say."""

import json
import logging
import subprocess
import sys
import threading
import urllib.error
from concurrent.futures import ThreadPoolExecutor

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from benchmarks.server import free_addresses
from certa_client import Internal, InvalidArgument, Match, Nearest, Unavailable, connect
from certa_core.engine import Engine
from certa_model.results import Certificate
from tests.programs import program
from tests.server.harness import Scrape, fetch, raw_channel, start_server, wait_until


def test_counters_move_by_what_the_results_report(server, birds):
    before = Scrape(server)
    batch = [Match("kite", "title"), Match("owl", "title"), Nearest([0, 0], "spot")]
    results = [birds.search(Match("red kite", "title"), k=1), *birds.search_batch(batch, k=1)]
    with pytest.raises(InvalidArgument):
        birds.search(Match("kite", "no-such"))
    after = Scrape(server)

    def moved(name, **labels):
        return after(name, **labels) - before(name, **labels)

    counted = [moved(f"wand_exactness_certificate_{name}_total") for name in Certificate._fields]
    assert counted == list(map(sum, zip(*(hits.certificate for hits in results), strict=True)))
    assert counted[:4] == [3, 1, 1, 1]
    assert moved("certa_requests_total", rpc="Search", code="OK") == 1
    assert moved("certa_requests_total", rpc="Search", code="INVALID_ARGUMENT") == 1
    assert moved("certa_request_duration_seconds_count", rpc="BatchSearch") == 1
    assert moved("certa_queries_total", kind="match", code="OK") == 3
    assert moved("certa_query_duration_seconds_count", kind="nearest") == 1
    assert moved("certa_query_duration_seconds_sum", kind="nearest") > 0
    assert after("certa_resident_memory_bytes") > 10_000_000


def test_promtool_accepts_the_metrics(server):
    command = [program("promtool"), "check", "metrics"]
    subprocess.run(command, input=fetch(server.metrics_url), text=True, check=True)


def test_serving_is_reported_only_after_a_warm_up_that_moves_no_metric(tmp_path, monkeypatch):
    listen, metrics = free_addresses(2)
    warming, may_finish, warm_up = threading.Event(), threading.Event(), Engine.warm_up

    def slow_warm_up(engine):
        warming.set()
        may_finish.wait()
        warm_up(engine)

    class Starting:
        target = f"grpc://{listen}"

    monkeypatch.setattr(Engine, "warm_up", slow_warm_up)
    with ThreadPoolExecutor() as pool, raw_channel(Starting) as channel:
        started = pool.submit(start_server, tmp_path, listen=listen, metrics=metrics, warm_up=True)
        wait_until(warming.is_set)
        check, request = health_pb2_grpc.HealthStub(channel).Check, health_pb2.HealthCheckRequest()
        try:
            assert check(request).status == health_pb2.HealthCheckResponse.NOT_SERVING
            with pytest.raises(urllib.error.HTTPError, match="503"):
                fetch(f"http://{metrics}/healthz")
        finally:
            may_finish.set()
        with started.result() as server:
            assert check(request).status == health_pb2.HealthCheckResponse.SERVING
            assert fetch(f"http://{metrics}/healthz") == "200 OK\n"
            scrape = Scrape(server)
    names = "certa_queries", "certa_cache_misses", "wand_exactness_certificate_attempts"
    assert [scrape(f"{name}_total") for name in names] == [0, 0, 0]


def test_prewarming_opens_the_indexes(drone_folder):
    with start_server(drone_folder, prewarm=["birds"]) as server:
        assert Scrape(server)("certa_cache_bytes") > 0


def test_a_second_server_cannot_take_a_share_of_a_port(server, tmp_path):
    with pytest.raises(Unavailable, match="--listen"):
        start_server(tmp_path, listen=server.target.removeprefix("grpc://"))
    with pytest.raises(Unavailable, match="--metrics"):
        start_server(tmp_path, metrics=server.metrics_url.split("/")[2])


def test_logs_tell_of_slow_queries_and_faults_but_not_of_contents(
    drone_folder, caplog, monkeypatch
):
    def fault(*_):
        raise KeyError("a confidential row")

    with start_server(drone_folder, slow_query_seconds=0) as server, connect(server.target) as db:
        birds = db.collection("birds")
        birds.search("confidential", where="title != 'confidential'")
        monkeypatch.setattr(Engine, "count", fault)
        with pytest.raises(Internal):
            birds.count()
    slow, failed = (record for record in caplog.records if record.name == "certa.server")
    assert (slow.message, slow.facts["collection"]) == ("slow query", "birds")
    assert (failed.levelno, failed.facts["error"]) == (logging.ERROR, "KeyError")
    assert "confidential" not in json.dumps([slow.facts, failed.facts])


BACKGROUND_FAILURES = """
import logging, threading, warnings
from certa_core.store.upkeep import logging_failure
from certa_model.errors import InvalidArgument
from certa_server.logs import log_json_to_stderr

log_json_to_stderr()
row = "confi" + "dential"
for error in InvalidArgument(row), KeyError(row), OSError(28, "No space left", "segment-7"):
    with logging_failure("a merge"):
        raise error
thread = threading.Thread(target=int, args=[row])
thread.start()
thread.join()
type("Litter", (), {"__del__": lambda _: int(row)})()
warnings.warn(row)
logging.getLogger("grpc._server").error(f"Exception calling application: {row}")
"""


def test_background_failures_are_logged_as_json_with_no_contents():
    command = [sys.executable, "-c", BACKGROUND_FAILURES]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    lines = list(map(json.loads, text.splitlines()))
    assert "confidential" not in text
    assert lines[0]["event"] == "a merge failed: InvalidArgument"
    assert "No space left: 'segment-7'" in lines[2]["event"]
    errors = [line.get("error") for line in lines]
    assert errors == [None, "KeyError", None, "ValueError", "ValueError", None, None]


def test_metrics_are_served_while_the_storage_fails(drone_folder, monkeypatch):
    def fail(_):
        raise OSError("the bucket is away")

    with start_server(drone_folder) as server:
        monkeypatch.setattr(Engine, "figures", fail)
        assert Scrape(server)("certa_collections") >= 2
