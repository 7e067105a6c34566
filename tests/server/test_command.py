"""`certa serve` as a process: workers, signals and start-up errors."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack

import grpc
import pyarrow as pa
import pytest
from click.testing import CliRunner

from certa.codec.arrow import write_ipc
from certa.v1 import service_pb2 as wire
from certa_client import Match, TextIndex, connect
from certa_model.call import Call
from certa_model.sizes import parse_size
from certa_server.command import serve
from tests.server.conftest import BIRDS
from tests.server.harness import (
    FREE_PORTS,
    SERVE,
    Scrape,
    ServerProcess,
    raw_stub,
    stub_for_each_worker,
    wait_until,
)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair") / "data"
    with ServerProcess(folder, "--workers", "2", "--cache-size", "64MiB") as server:
        with connect(server.target) as db:
            db.create_collection("birds", BIRDS, key="id", indexes=[TextIndex("title")])
        yield server


def test_every_worker_sees_each_write_at_once(pair, name):
    with connect(pair.target) as db, ExitStack() as opened:
        collection = db.create_collection(name, BIRDS, key="id", indexes=[TextIndex("title")])
        stubs = stub_for_each_worker(pair, opened)
        for key in range(10, 30):
            collection.upsert([{"id": key, "title": f"bird{key}"}])
            request = wire.SearchRequest(collection=name, query={"text": f"bird{key}"})
            for stub in stubs:
                assert [hit.key.int_value for hit in stub.Search(request).result.hits] == [key]


def test_the_client_spreads_its_calls_over_the_workers(pair):
    with connect(pair.target) as db:
        transport = db._service._transport
        asked = [transport.unary("GetServer", wire.GetServerRequest(), Call()) for _ in range(32)]
    assert {reply.worker for reply in asked} == {0, 1}


def test_a_killed_worker_is_replaced_and_no_search_or_count_is_lost(pair):
    def attempts():
        return Scrape(pair)("wand_exactness_certificate_attempts_total")

    with connect(pair.target) as db:
        birds, before = db.collection("birds"), attempts()
        for turn in range(100):
            if turn == 50:
                os.kill(pair.worker_process(0), signal.SIGKILL)
            assert birds.search(Match("kite", "title")).keys.tolist() == [1, 3]
    assert attempts() - before == 100
    wait_until(lambda: len(pair.events("worker serving")) == 3)
    wait_until(lambda: Scrape(pair)("certa_workers") == 2)
    scrape = Scrape(pair)
    assert scrape("certa_worker_restarts_total") == 1
    assert 0 < scrape("certa_cache_bytes") <= scrape("certa_cache_budget_bytes") == 64 << 20


def test_workers_do_not_join_the_port_of_another_server(pair, tmp_path):
    taken = ["--listen", pair.target.removeprefix("grpc://"), "--workers", "2"]
    run = subprocess.run([*SERVE, tmp_path, *FREE_PORTS, *taken], capture_output=True, text=True)
    assert run.returncode == 1
    assert "cannot listen on" in run.stderr


def test_workers_end_when_their_supervisor_is_killed(pair):
    pair.process.kill()
    with raw_stub(pair) as stub:
        wait_until(lambda: stub.GetServer.future(wire.GetServerRequest()).exception())


@pytest.mark.parametrize("workers", ["1", "2"])
def test_sigterm_finishes_a_load_and_does_not_wait_for_idle_streams(tmp_path, workers):
    resume, done = threading.Event(), threading.Event()

    def load():
        rows = {"arrow": write_ipc(pa.table({"id": [1, 2]}))}
        yield wire.CreateCollectionRequest(collection="late", rows=rows)
        resume.wait()
        yield wire.CreateCollectionRequest(commit=True)

    def idle():
        yield wire.StreamSearchRequest()
        done.wait()

    def is_refusing():
        with raw_stub(server) as fresh:
            return fresh.GetServer.future(wire.GetServerRequest()).exception()

    flags = "--workers", workers, "--drain-seconds", "3600"
    with ServerProcess(tmp_path / "data", *flags) as server, raw_stub(server) as stub:
        try:
            loading, streaming = stub.CreateCollection(load()), stub.StreamSearch(idle())
            next(streaming)
            wait_until(lambda: Scrape(server)("certa_requests_in_flight") == 2)
            server.process.terminate()
            wait_until(is_refusing)
            resume.set()
            assert [reply.row_count for reply in loading] == [2]
            wait_until(lambda: server.process.poll() is not None)
            assert (server.process.returncode, streaming.code()) == (0, grpc.StatusCode.UNAVAILABLE)
        finally:
            resume.set()
            done.set()
    assert all(json.loads(line)["event"] for line in server.log_text().splitlines())
    with connect(tmp_path / "data") as db:
        assert db.collection("late").count() == 2


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"CERTA_LISTEN": "50051"}, "expected host:port"),
        ({"CERTA_CACHE_SIZE": "plenty"}, "expected a size"),
        ({"CERTA_WORKERS": "0"}, "--workers"),
        ({"CERTA_TLS_CERT": __file__}, "needs both"),
    ],
)
def test_a_bad_setting_is_named_before_anything_starts(tmp_path, variables, cause):
    result = CliRunner().invoke(serve, [str(tmp_path / "data")], env=variables)
    assert result.exit_code != 0
    assert cause in result.stderr
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    ("text", "size"), [("4GiB", 4 << 30), ("1.5 mb", 1_500_000), ("512", 512), (64, 64)]
)
def test_sizes_are_read_as_people_write_them(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(
    ("module", "spared"),
    [
        ("certa_server.command", {"grpc", "numba", "numpy", "pyarrow"}),
        ("certa_server.embedded", {"grpc", "google.protobuf", "prometheus_client"}),
        ("certa_client.remote", {"numba", "pyarrow"}),
    ],
)
def test_an_import_loads_no_more_than_it_needs(module, spared):
    command = [sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"]
    assert not spared & set(subprocess.check_output(command, text=True).split())
