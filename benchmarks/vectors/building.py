"""The sections that measure building and keeping up the passages index, on every core."""

import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.data import DATA, Half
from benchmarks.report import print_table, print_target
from benchmarks.timing import abba, one_core, timed
from benchmarks.vectors.contender import batch, collection_of
from benchmarks.vectors.peers import FaissIvf, Scann
from benchmarks.vectors.sets import SETS, mean_recall
from certa_client import VectorIndex, connect
from certa_core import vector
from certa_model.call import Progress

_WAVES, _WAVE_ROWS, _SUBJECTS = 20, 10_000, 60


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


def history(half: Half) -> None:
    """Grow a collection with rows that drift, delete whole subjects, and compare a fresh build."""
    data, rng = SETS["passages"], np.random.default_rng(0)
    rows = np.sort(rng.choice(len(data.base), _WAVES * _WAVE_ROWS, replace=False))
    # A row's subject is the nearest of a few rows. Subjects arrive one after another.
    subjects = (data.base[rows] @ data.base[rng.choice(rows, _SUBJECTS)].T).argmax(axis=1)
    waves = np.split(rows[np.argsort(subjects, kind="stable")], _WAVES)
    deleted, index = subjects % 4 == 0, VectorIndex("vector", data.metric)
    queries = data.workload(half, 10).queries
    with tempfile.TemporaryDirectory(dir=DATA) as folder, connect(folder) as db:
        grown = db.create_collection("grown", data.table(waves[0]), key="id", indexes=[index])
        for wave in waves[1:]:
            grown.upsert(data.table(wave))
            grown.optimize()
        grown.delete(keys=rows[deleted].tolist())
        grown.optimize()
        fresh = db.create_collection("fresh", data.table(rows[~deleted]), key="id", indexes=[index])
        collections, exact = {"Grown": grown, "Fresh": fresh}, batch(fresh, 10, exact=True)(queries)
        searches = {name: partial(batch(each, 10), queries) for name, each in collections.items()}
        recalls = {name: mean_recall(search(), exact) for name, search in searches.items()}
        with one_core():
            seconds = abba({name: timed(search) for name, search in searches.items()}, rounds=3)
        table = []
        for name, collection in collections.items():
            figures = collection.describe().indexes[0].figures
            sizes = figures["partitions"], figures["largest_partition"]
            table.append([name, *sizes, f"{recalls[name]:.3f}", 1e6 * seconds[name] / len(queries)])
    header = ["", "Partitions", "Largest", "Recall@10", "Microseconds"]
    print_table(
        f"passages: {np.count_nonzero(~deleted):,} rows, with a history and without", header, table
    )
    print_target(
        "search time over a fresh build's", seconds["Grown"] / seconds["Fresh"], at_most=1.3
    )
    print_target("recall lost", recalls["Fresh"] - recalls["Grown"], at_most=0.02, unit="")


def size() -> None:
    sizes = {
        name: collection_of(data).describe().indexes[0].size_bytes for name, data in SETS.items()
    }
    shares = {name: sizes[name] / data.base.nbytes for name, data in SETS.items()}
    rows = [[name, sizes[name] / 1e6, shares[name]] for name in SETS]
    print_table("Index size", ["Set", "MB", "Share of the float32 vectors"], rows)
    print_target("largest share", max(shares.values()), at_most=0.25, unit="")
