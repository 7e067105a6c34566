"""What the server's tests share: servers on free ports, raw stubs and scrapes."""

import json
import os
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import grpc
import pytest
from google.protobuf.json_format import MessageToDict
from prometheus_client.parser import text_string_to_metric_families

from certa.v1 import service_pb2 as wire
from certa.v1.service_pb2_grpc import CertaServiceStub
from certa_server.server import Server
from certa_server.settings import Settings

ROOT = Path(__file__).parents[2]
SERVE = [sys.executable, "-m", "certa_client", "serve"]
FREE_PORTS = ["--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0"]


def start_server(folder, **choices):
    usual = {"listen": "127.0.0.1:0", "metrics": "127.0.0.1:0", "warm_up": False}
    return Server(Settings(folder, **usual | choices))


class ServerProcess:
    """`certa serve`, with its log in a file beside the data."""

    def __init__(self, folder, *flags):
        self._log = Path(f"{folder}.log")
        with self._log.open("w") as log:
            self.process = subprocess.Popen([*SERVE, str(folder), *FREE_PORTS, *flags], stderr=log)

    def __enter__(self):
        wait_until(lambda: self.events("serving") or self.process.poll() is not None, 600)
        assert self.process.poll() is None, self._log.read_text()
        [serving] = self.events("serving")
        self.target, self.metrics_url = serving["target"], serving["metrics"]
        return self

    def __exit__(self, *exception):
        self.process.terminate()
        self.process.wait()

    def log_text(self):
        return self._log.read_text()

    def events(self, name):
        lines = (line for line in self.log_text().splitlines() if line[:1] + line[-1:] == "{}")
        return [event for event in map(json.loads, lines) if event["event"] == name]

    def worker_process(self, number):
        events = self.events("worker serving")
        return [event["process"] for event in events if event["worker"] == number][-1]


@contextmanager
def raw_channel(server):
    address = server.target.partition("://")[2]
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    with grpc.insecure_channel(address, options) as channel:
        yield channel


@contextmanager
def raw_stub(server):
    """A client with gRPC's default settings and none of Certa's code."""
    with raw_channel(server) as channel:
        yield CertaServiceStub(channel)


def stub_for_each_worker(server, opened):
    stubs = {}
    while len(stubs) < 2:
        stub = opened.enter_context(raw_stub(server))
        stubs[stub.GetServer(wire.GetServerRequest()).worker] = stub
    return stubs.values()


@contextmanager
def refused(code, text=""):
    with pytest.raises(grpc.RpcError) as caught:
        yield caught
    assert caught.value.code().name == code, caught.value.details()
    assert text in caught.value.details()


def as_json(message):
    return MessageToDict(message, preserving_proto_field_name=True)


def fetch(url):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url, timeout=60) as response:
        return response.read().decode()


class Scrape:
    def __init__(self, server):
        families = text_string_to_metric_families(fetch(server.metrics_url))
        self._samples = [sample for family in families for sample in family.samples]

    def __call__(self, name, **labels):
        """Add up the series of `name` that have these labels."""
        found = [s for s in self._samples if s.name == name and labels.items() <= s.labels.items()]
        assert found, f"no series {name} {labels}"
        return sum(sample.value for sample in found)


def wait_until(condition, seconds=60):
    """Poll for so many seconds of this process's own waiting, however long it is suspended."""
    for _ in range(int(seconds / 0.02)):
        if condition():
            return
        time.sleep(0.02)
    raise AssertionError(f"still not so after {seconds} seconds")


def open_descriptors():
    return len(os.listdir("/dev/fd"))
