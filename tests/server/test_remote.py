"""The remote client: streams, retries, addresses and forks."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from queue import SimpleQueue

import grpc
import pyarrow as pa
import pytest

from certa.v1 import service_pb2 as wire
from certa_client import FailedPrecondition, InvalidArgument, Match, Unavailable, connect
from certa_client.remote import RemoteService
from certa_model.call import Call
from certa_model.options import SearchOptions
from tests.server.harness import start_server


@pytest.fixture
def remote(server):
    with closing(RemoteService(server.target)) as service:
        yield service


def test_a_stream_answers_each_query_before_it_needs_the_next(remote, birds):
    queries = SimpleQueue()
    answers = remote.search_stream(birds.name, iter(queries.get, None), SearchOptions(), Call())
    for text, keys in (("kite", [1, 3]), ("owl", [2])):
        queries.put(text)
        assert next(answers).keys.tolist() == keys
    queries.put(None)
    assert list(answers) == []


@pytest.mark.parametrize("faulty", [Match("kite", "no-such"), Match(None, "title")])
def test_a_stream_raises_at_the_query_that_is_at_fault(remote, birds, faulty):
    answers = remote.search_stream(birds.name, ["owl", faulty, "kite"], SearchOptions(), Call())
    assert next(answers).keys.tolist() == [2]
    with pytest.raises(InvalidArgument):
        next(answers)


def test_reads_are_repeated_after_a_lost_connection_and_writes_are_not():
    attempts = []

    def fail(request, context):
        attempts.append(request)
        context.abort(grpc.StatusCode.UNAVAILABLE, "going away")

    about = wire.GetServerResponse(worker_count=1).SerializeToString()
    behaviours = {"GetServer": lambda *_: about, "CountRows": fail, "DeleteRows": fail}
    mock = grpc.server(ThreadPoolExecutor())
    mock.add_registered_method_handlers(
        "certa.v1.CertaService",
        {rpc: grpc.unary_unary_rpc_method_handler(answer) for rpc, answer in behaviours.items()},
    )
    port = mock.add_insecure_port("127.0.0.1:0")
    mock.start()
    with closing(RemoteService(f"grpc://127.0.0.1:{port}", retries=2)) as remote:
        with pytest.raises(Unavailable):
            remote.count("a", None, None, Call())
        assert len(attempts) == 3
        with pytest.raises(Unavailable):
            remote.delete("a", pa.array([1]), Call())
        assert len(attempts) == 4
    mock.stop(None)


def test_a_client_outlives_a_restart_of_its_server(tmp_path):
    with start_server(tmp_path) as first:
        db = connect(first.target)
        collection = db.create_collection("kept", [{"id": 1}], key="id")
    with start_server(tmp_path, listen=first.target.removeprefix("grpc://")), db:
        assert collection.count() == 1


def test_an_absent_server_is_named():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        with connect(f"grpc://{address}") as db, pytest.raises(Unavailable, match=address):
            db.list_collections()


@pytest.mark.parametrize("target", ["grpc://", "grpc://a:b", "grpc://a:1/b", "grpc://unix:/a"])
def test_a_malformed_address_is_refused(target):
    with pytest.raises(InvalidArgument, match="host:port"):
        connect(target)


def test_a_closed_client_says_so(server):
    with connect(server.target) as db:
        db.list_collections()
    with pytest.raises(FailedPrecondition, match="closed"):
        db.list_collections()


FORKS = """
import os, sys
from certa_client import CertaError, connect
from certa_client.collection import Collection

db = connect(sys.argv[1])
birds = Collection(db._service, sys.argv[2])

def search(who):
    try:
        print(who, birds.search("kite", timeout=2).keys.tolist(), flush=True)
    except CertaError as error:
        print(who, error, flush=True)

for child in ("early child", "late child"):
    if os.fork() == 0:
        search(child)
        db.close()
        sys.exit()
    assert os.wait()[1] == 0
    search("parent")
assert "numba" not in sys.modules
"""


def test_a_forked_child_gets_its_answer_or_a_clear_error(server, birds):
    birds.search("kite")
    command = [sys.executable, "-c", FORKS, server.target, birds.name]
    run = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert run.returncode == 0, run.stderr
    early, parent, late, parent_again = run.stdout.splitlines()
    assert (early, parent, parent_again) == ("early child [1, 3]", "parent [1, 3]", "parent [1, 3]")
    assert late.startswith("late child this process was forked")
