"""OpenSearch as a peer: one node on loopback, set up to do no more work than Certa does."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from benchmarks.server import answers, free_addresses
from benchmarks.text.corpora import Corpus
from benchmarks.text.workloads import Workload
from benchmarks.tools import conda_package

_INDEX = {
    "settings": {
        "number_of_replicas": 0,
        "refresh_interval": -1,
        "translog.durability": "async",
        "requests.cache.enable": False,
        "queries.cache.enabled": False,
        "search.concurrent_segment_search.mode": "none",
        "analysis": {
            "tokenizer": {
                "words": {
                    "type": "char_group",
                    "tokenize_on_chars": ["whitespace", "punctuation", "symbol"],
                }
            },
            "analyzer": {"words": {"tokenizer": "words", "filter": ["lowercase", "asciifolding"]}},
        },
    },
    "mappings": {
        "_source": {"enabled": False},
        "properties": {
            "id": {"type": "long", "index": False},
            "body": {"type": "text", "analyzer": "words"},
        },
    },
}
# Doc values are its quickest way to return a key: `_id` would decompress stored fields.
_KEYS_AND_SCORES = {"stored_fields": "_none_", "docvalue_fields": ["id"], "track_total_hits": False}


class OpenSearch:
    def __init__(self, address: str, pid: int) -> None:
        self.pid = pid
        self._address = address
        self._idle: list[HTTPConnection] = []

    def close(self) -> None:
        for connection in self._idle:
            connection.close()

    def search(self, workload: Workload, k: int) -> list[bytes]:
        return [self._send("POST", "/corpus/_search", body) for body in _bodies(workload, k)]

    def search_batches(self, workload: Workload, k: int, size: int) -> list[bytes]:
        bodies = _bodies(workload, k)
        batches = (bodies[start : start + size] for start in range(0, len(bodies), size))
        lines = ("".join(f"{{}}\n{body}\n" for body in batch) for batch in batches)
        return [self._send("POST", "/corpus/_msearch", text) for text in lines]

    def load(self, corpus: Corpus) -> None:
        """Index the corpus into one segment."""
        self._send("DELETE", "/corpus?ignore_unavailable=true")
        self._send("PUT", "/corpus", json.dumps(_INDEX))
        for batch in corpus.batches(["body"]):
            lines = "".join(f'{{"index":{{}}}}\n{json.dumps(row)}\n' for row in batch.to_pylist())
            if json.loads(self._send("POST", "/corpus/_bulk?filter_path=errors", lines))["errors"]:
                raise SystemExit("OpenSearch refused some rows")
        for step in ("_refresh", "_forcemerge?max_num_segments=1", "_refresh", "_flush"):
            self._send("POST", f"/corpus/{step}")

    def _send(self, method: str, path: str, body: str = "") -> bytes:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = HTTPConnection(self._address)
        connection.request(method, path, body.encode(), {"Content-Type": "application/json"})
        response = connection.getresponse()
        data = response.read()
        self._idle.append(connection)
        if response.status != 200:
            raise SystemExit(f"OpenSearch answered {method} {path} with {data[:500]!r}")
        return data


@contextmanager
def running_opensearch(corpus: Corpus) -> Iterator[OpenSearch]:
    """Start a node that holds the corpus. One that has just indexed it is restarted first."""
    folder = corpus.index_folder("opensearch", ["body"])
    if not (folder / "loaded").exists():
        with _node(folder) as node:
            node.load(corpus)
        (folder / "loaded").touch()
    with _node(folder) as node:
        yield node


@contextmanager
def _node(folder: Path) -> Iterator[OpenSearch]:
    prefix = conda_package("opensearch", "3.5")
    home = prefix / "libexec/opensearch"
    (home / "plugins").mkdir(exist_ok=True)
    shutil.copytree(home / "config", folder / "config", dirs_exist_ok=True)
    http, transport = free_addresses(2)
    settings = {
        "network.host": "127.0.0.1",
        "discovery.type": "single-node",
        "http.port": http.partition(":")[2],
        "transport.port": transport.partition(":")[2],
        "path.data": folder / "data",
        "path.logs": folder / "logs",
        "cluster.routing.allocation.disk.threshold_enabled": "false",
    }
    # OpenSearch refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    if user:
        for path in (folder, *folder.rglob("*"), home / "logs"):
            shutil.chown(path, user)
    environment = {
        "PATH": os.defpath,
        "OPENSEARCH_JAVA_HOME": str(prefix / "lib/jvm"),
        "OPENSEARCH_PATH_CONF": str(folder / "config"),
    }
    command = [
        str(home / "bin/opensearch"),
        "--quiet",
        *(f"-E{k}={v}" for k, v in settings.items()),
    ]
    with subprocess.Popen(command, env=environment, user=user, cwd=home) as process:
        try:
            while not answers(f"http://{http}/_cluster/health?wait_for_status=green&timeout=1s"):
                if process.poll() is not None:
                    raise SystemExit(f"OpenSearch did not start; see {folder / 'logs'}")
                time.sleep(0.2)
            with closing(OpenSearch(http, process.pid)) as node:
                yield node
        finally:
            process.terminate()


def hit_counts(replies: Sequence[bytes]) -> list[int]:
    """Count the hits of each query in replies to `_search` or `_msearch`."""
    parsed = map(json.loads, replies)
    results = (result for reply in parsed for result in reply.get("responses", [reply]))
    return [len(result["hits"]["hits"]) for result in results]


def _bodies(workload: Workload, k: int) -> list[str]:
    def query(text: str) -> dict[str, Any]:
        if workload.kind == "phrase":
            return {"match_phrase": {"body": text}}
        return {"match": {"body": {"query": text, "operator": workload.kind}}}

    return [json.dumps({"query": query(t), "size": k, **_KEYS_AND_SCORES}) for t in workload.texts]
