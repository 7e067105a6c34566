"""A build that is killed while it spills."""

import signal
import subprocess
import sys

from certa_client import connect

BUILD = """
import os, signal, sys
import numpy as np
from certa_client import VectorIndex, connect
from certa_core.vector import pipeline, spill

spill.MEMORY_BYTES, spill.RUN_BYTES = 0, 10_000
pipeline.write_partitions = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
rows = {"id": range(2000), "v": np.random.default_rng(0).random((2000, 64), np.float32)}
connect(sys.argv[1]).create_collection("docs", rows, "id", [VectorIndex("v")])
"""


def test_the_next_to_open_the_database_removes_what_it_left(tmp_path):
    def files():
        return {path for path in tmp_path.rglob("*") if path.is_file()}

    connect(tmp_path).close()
    before = files()
    build = subprocess.run([sys.executable, "-c", BUILD, tmp_path], check=False)
    assert build.returncode == -signal.SIGKILL
    assert len(list(tmp_path.rglob("spill-*"))) > 1
    with connect(tmp_path) as db:
        assert db.list_collections() == []
    assert files() == before
