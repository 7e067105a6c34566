"""The sections that measure building and optimizing the passages index, on every core."""

import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.data import DATA
from benchmarks.report import print_table, print_target
from benchmarks.timing import timed
from benchmarks.vectors.contender import collection_of
from benchmarks.vectors.peers import FaissIvf, Scann
from benchmarks.vectors.sets import SETS
from certa_client import VectorIndex, connect
from certa_core import vector
from certa_model.call import Progress


def _private_bytes() -> int:
    found = re.search(r"RssAnon:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return 1024 * int(found[1])


@contextmanager
def _peak_memory() -> Iterator[list[int]]:
    """Yield a list that collects the memory in use, beyond mapped files and what was in use."""
    before, samples, done = _private_bytes(), [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            samples.append(_private_bytes() - before)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield samples
    finally:
        done.set()
        watcher.join()


def _with_index_seconds(work: Callable[..., object]) -> tuple[float, float]:
    """Return the seconds that a write takes, and those of them between its "indexing" reports."""
    marks = []

    def note(progress: Progress) -> None:
        if progress.stage.startswith("indexing"):
            marks.append(time.perf_counter())

    return timed(lambda: work(progress=note))(), marks[-1] - marks[0]


def certa_build() -> float:
    """Load all but 1% of the rows, then add those and optimize. Return the seconds of the load."""
    data = SETS["passages"]
    cut, index = len(data.base) * 100 // 101, VectorIndex("vector", data.metric)
    vector.warm_up()
    with tempfile.TemporaryDirectory(dir=DATA) as folder, connect(folder) as db:
        with _peak_memory() as memory:
            fresh = _with_index_seconds(
                lambda progress: db.create_collection(
                    "c", data.table(slice(cut)), key="id", indexes=[index], progress=progress
                )
            )
        collection, more = db.collection("c"), data.table(slice(cut, None))
        added = _with_index_seconds(lambda progress: collection.upsert(more, progress=progress))
        merged = _with_index_seconds(collection.optimize)
    rows = [[f"load {cut:,} rows", *fresh], ["upsert 1% more", *added], ["optimize", *merged]]
    print_table("passages: seconds", ["", "Whole call", "Index alone"], rows)
    print_target("optimize over a fresh build, whole call", merged[0] / fresh[0], at_most=0.1)
    print_target("the same, index alone", merged[1] / fresh[1], at_most=0.1)
    print_target("memory of the load", max(memory) / 2**30, at_most=1, unit=" GiB")
    return fresh[0]


def build() -> None:
    data, certa = SETS["passages"], certa_build()
    seconds = {}
    for kind in FaissIvf, Scann:
        with tempfile.TemporaryDirectory(dir=DATA) as folder:
            seconds[kind.name] = kind(data).build(Path(folder))
    print_table("passages: seconds to build", ["", "Seconds"], {"Certa": certa, **seconds}.items())
    print_target("speed beside ScaNN's", seconds["ScaNN"] / certa, at_least=2)


def size() -> None:
    sizes = {
        name: collection_of(data).describe().indexes[0].size_bytes for name, data in SETS.items()
    }
    shares = {name: sizes[name] / data.base.nbytes for name, data in SETS.items()}
    rows = [[name, sizes[name] / 1e6, shares[name]] for name in SETS]
    print_table("Index size", ["Set", "MB", "Share of the float32 vectors"], rows)
    print_target("largest share", max(shares.values()), at_most=0.25, unit="")
