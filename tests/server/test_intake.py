"""Many large messages at once take bounded memory, and a flood is refused with the right status."""

import os
import re
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pytest

from certa.codec.arrow import write_ipc
from certa.codec.errors import Overloaded
from certa.v1 import service_pb2 as wire
from certa_client import connect
from certa_server import intake
from certa_server.tally import SERVICE
from tests.server.harness import (
    ServerProcess,
    raw_channel,
    raw_stub,
    refused,
    start_server,
    wait_until,
)

MIB = 1 << 20
KITE = {"collection": "birds", "query": {"text": "kite"}}
linux_only = pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads /proc")


def peak_bytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return 1_024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])


def rows_of(size):
    return {"arrow": write_ipc(pa.table({"text": ["x" * size]}))}


@linux_only
def test_large_requests_arrive_a_few_at_a_time(tmp_path):
    request = wire.BatchSearchRequest(collection="none", queries=[{"text": "x" * 32 * MIB}])
    data = request.SerializeToString()
    with ServerProcess(tmp_path / "data") as server, raw_channel(server) as channel:
        before = peak_bytes(server)
        search = channel.unary_unary(f"/{SERVICE.full_name}/BatchSearch")
        calls = [search.future(data) for _ in range(48)]
        assert {call.code().name for call in calls} == {"NOT_FOUND"}
        assert peak_bytes(server) - before < 48 * len(data) * 0.6


def test_large_messages_past_the_budget_are_refused_until_it_is_free(tmp_path, monkeypatch):
    monkeypatch.setattr(intake, "MAX_HELD_BYTES", 12 * MIB)
    resume = threading.Event()

    def load():
        yield wire.CreateCollectionRequest(collection="held", rows=rows_of(1))
        for size in (5, 7, 6):
            yield wire.CreateCollectionRequest(rows=rows_of(size * MIB))
        resume.wait()
        yield wire.CreateCollectionRequest(commit=True)

    other = wire.CreateCollectionRequest(collection="other", rows=rows_of(6 * MIB), commit=True)
    wordy = wire.StreamSearchRequest(collection="x" * 6 * MIB)
    with start_server(tmp_path) as server, raw_stub(server) as stub:
        room = server._worker._gate._room
        try:
            loading = stub.CreateCollection(load())
            wait_until(lambda: room._held_bytes > 7 * MIB)
            with refused("RESOURCE_EXHAUSTED", "12 MiB of large messages"):
                list(stub.CreateCollection(iter([other])))
            replies = stub.StreamSearch(iter([wordy, wire.StreamSearchRequest(**KITE)]))
            assert [reply.error.code for reply in replies] == ["RESOURCE_EXHAUSTED", "NOT_FOUND"]
            with connect(server.target, retries=0) as db:
                assert db.create_collection("small", [{"id": 1}]).count() == 1
        finally:
            resume.set()
        assert [reply.row_count for reply in loading] == [4]
        wait_until(lambda: room._held_bytes == 0)
        assert [reply.row_count for reply in stub.CreateCollection(iter([other]))] == [1]
        assert next(stub.StreamSearch(iter([wordy]))).error.code == "INVALID_ARGUMENT"
        wait_until(lambda: room._held_bytes == 0)


def test_silent_senders_hold_up_no_search_and_lose_their_turns(drone_folder, monkeypatch):
    monkeypatch.setattr(intake, "_TURN_SECONDS", 0.1)
    done = threading.Event()

    def silence():
        done.wait()
        yield b""

    with start_server(drone_folder) as server, raw_channel(server) as channel:
        try:
            start = channel.stream_unary(f"/{SERVICE.full_name}/BatchSearch")
            silent = [start.future(silence()) for _ in range(2 * intake.MAX_ARRIVING)]
            wait_until(lambda: len(server._worker._gate.open_calls) == len(silent))
            with connect(server.target) as db:
                results = db.collection("birds").search_batch(["kite", "owl"])
            assert [hits.keys.tolist() for hits in results] == [[1, 3], [2]]
        finally:
            done.set()


def test_readers_past_the_turns_wait_and_then_are_refused(monkeypatch):
    monkeypatch.setattr(intake, "_TURN_SECONDS", 600)
    monkeypatch.setattr(intake, "MAX_WAITING", 3)
    turns, asked, arrived = intake.Turns(), [], threading.Event()

    def message():
        asked.append(None)
        arrived.wait()
        yield b"rows"

    with ThreadPoolExecutor(intake.MAX_ARRIVING + 3) as pool:
        try:
            reads = [pool.submit(turns.read, message()) for _ in range(intake.MAX_ARRIVING + 3)]
            wait_until(lambda: (len(asked), turns._waiting) == (intake.MAX_ARRIVING, 3))
            with pytest.raises(Overloaded, match="waiting to be read"):
                turns.read(message())
        finally:
            arrived.set()
    assert {read.result() for read in reads} == {b"rows"}


def test_every_call_of_a_flood_is_answered_or_refused(tmp_path):
    with ServerProcess(tmp_path / "data") as server, raw_stub(server) as stub:
        stub.GetServer(wire.GetServerRequest())
        # They pile up while the server stands still, and so all reach it at once.
        os.kill(server.process.pid, signal.SIGSTOP)
        try:
            calls = [stub.Search.future(wire.SearchRequest(**KITE)) for _ in range(4_000)]
        finally:
            os.kill(server.process.pid, signal.SIGCONT)
        codes = Counter(call.code().name for call in calls)
    assert codes.keys() <= {"NOT_FOUND", "RESOURCE_EXHAUSTED"}, codes
