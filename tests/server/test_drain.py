"""A drain waits for calls that are slow on the wire, as it does for those that are at work."""

import threading
import time

import pytest

from certa.v1 import service_pb2 as wire
from certa_server import worker
from certa_server.tally import SERVICE
from tests.server.harness import raw_channel, start_server, wait_until


@pytest.mark.parametrize("rpc", ["CountRows", "ScanRows"])
def test_a_request_that_is_still_arriving_is_answered(drone_folder, monkeypatch, rpc):
    monkeypatch.setattr(worker, "_QUIET_SECONDS", 0.05)
    with start_server(drone_folder) as server, raw_channel(server) as channel:
        gate = server._worker._gate

        def slowly():
            wait_until(lambda: gate.draining)
            time.sleep(0.5)
            yield getattr(wire, f"{rpc}Request")(collection="birds").SerializeToString()

        replies = channel.stream_stream(f"/{SERVICE.full_name}/{rpc}")(slowly())
        wait_until(lambda: gate.open_calls)
        drain = threading.Thread(target=server.close)
        drain.start()
        assert len(list(replies)) == 1
        drain.join()
        assert not gate.open_calls
