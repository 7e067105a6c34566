"""Collections on S3, against a server on loopback: search times, and requests per operation."""

import os
import shutil
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from obstore.store import S3Store

from benchmarks.data import DATA
from benchmarks.minio import BUCKET, Minio
from benchmarks.report import hardware, print_table, print_target
from benchmarks.text.corpora import PASSAGES
from benchmarks.text.embedded import OneByOne
from benchmarks.text.workloads import six_sets
from benchmarks.timing import abba
from certa_client import Match, TextIndex, connect

URL = f"s3://{BUCKET}/bench"
STALENESS_SECONDS = 1.0
_REQUESTS = {
    "get": "GET",
    "head": "HEAD",
    "put": "PUT",
    "delete": "DELETE",
    "list": "LIST",
    "list_with_delimiter": "LIST",
}


def requests_of(name: str, work: Callable[[], object]) -> list[object]:
    """Count the calls that `work` makes to the store. A large PUT is several HTTP requests."""
    counts = Counter[str]()

    def counted(method: str) -> Callable[..., Any]:
        original = getattr(S3Store, method)

        def call(*arguments: Any, **options: Any) -> Any:
            counts[_REQUESTS[method]] += threading.current_thread().name != "certa-chores"
            return original(*arguments, **options)

        return call

    with ExitStack() as patches:
        for method in _REQUESTS:
            patches.enter_context(mock.patch.object(S3Store, method, counted(method)))
        start = time.perf_counter()
        work()
        milliseconds = (time.perf_counter() - start) * 1e3
    return [name, *(counts[kind] for kind in dict.fromkeys(_REQUESTS.values())), milliseconds]


def measure(scratch: Path) -> None:
    rows, query = PASSAGES.table(["body"]), Match("block max", "body")
    with (
        connect(scratch / "folder") as local,
        connect(URL, disk_cache=scratch / "a", staleness_seconds=STALENESS_SECONDS) as cached,
        connect(URL, disk_cache=scratch / "b") as fresh,
    ):
        in_folder, in_bucket = (
            OneByOne(db.create_collection("docs", rows, key="id", indexes=[TextIndex("body")]))
            for db in (local, cached)
        )
        table = []
        for workload in six_sets("report"):
            passes = {
                "folder": partial(in_folder.seconds, workload, 10),
                "bucket": partial(in_bucket.seconds, workload, 10),
            }
            for warm in passes.values():
                warm()
            folder, bucket = abba(passes, rounds=3).values()
            each = 1e6 / len(workload.texts)
            table.append((workload.name, folder * each, bucket * each, bucket / folder))
        print_table(
            f"Microseconds a search, with {STALENESS_SECONDS:g} s of staleness allowed",
            ["Queries", "Folder", "S3", "Ratio"],
            table,
        )
        print_target("worst ratio", max(row[3] for row in table), at_most=1.1)

        cold = requests_of(
            "open and search, empty disk cache",
            lambda: fresh.collection("docs").search(query, select=[]),
        )
        docs, row = fresh.collection("docs"), [{"id": 0, "body": "a new passage"}]
        warm_search = requests_of("search, no staleness", lambda: docs.search(query, select=[]))
        docs.upsert(row)
        commit = requests_of("single-row upsert", lambda: docs.upsert(row))
        header = ["Operation", *dict.fromkeys(_REQUESTS.values()), "ms"]
        print_table("Requests", header, [cold, warm_search, commit])


def main() -> None:
    print(hardware())
    if (program := shutil.which("minio")) is None:
        raise SystemExit("minio is not on PATH; .ci/install-programs installs it")
    with tempfile.TemporaryDirectory(dir=DATA) as scratch:
        server = Minio(program, Path(scratch, "minio"))
        kept = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        server.start()
        try:
            with mock.patch.dict(os.environ, kept | server.client_variables, clear=True):
                measure(Path(scratch))
        finally:
            server.kill()


if __name__ == "__main__":
    main()
