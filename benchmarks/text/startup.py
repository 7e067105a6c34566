"""How soon a server serves: the first time, when it compiles, and ever after."""

import os
import tempfile
from pathlib import Path

from benchmarks.report import print_target
from benchmarks.server import running_server
from benchmarks.text import workloads
from benchmarks.text.corpora import PASSAGES
from benchmarks.text.rivals import BODY
from benchmarks.text.run import Run
from benchmarks.timing import timed
from certa_client import Match, connect


def first_start(run: Run) -> None:
    """A server's first start, with no compiled kernel in its cache."""
    with tempfile.TemporaryDirectory() as empty:
        env = {**os.environ, "CERTA_KERNEL_CACHE": f"{empty}/kernels"}
        with running_server(Path(empty, "data"), env=env) as server:
            print()
            print_target("first start, compiling", server.start_seconds, at_most=60, unit=" s")


def restart(run: Run) -> None:
    """A later start, and the first query on a collection that the server has not opened."""
    name = run.collection(PASSAGES, BODY).name
    query = Match(workloads.six_sets(run.half)[0].texts[0], "body")
    with running_server(run.folder):
        pass  # fills the kernel cache
    with running_server(run.folder) as server, connect(server.target) as database:
        collection = database.collection(name)
        seconds = timed(lambda: collection.search(query, select=[]))()
    print()
    print_target("start with compiled kernels", server.start_seconds, at_most=3, unit=" s")
    print_target("first query on a cold collection", seconds * 1e3, at_most=100, unit=" ms")
