"""Ten million synthetic rows, loaded as a stream of writes and left as the merges leave them."""

import multiprocessing
import re
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from benchmarks.report import print_table, print_target
from benchmarks.text import workloads
from benchmarks.text.corpora import PASSAGES, SMALL, SYNTHETIC, Corpus
from benchmarks.text.embedded import Batched
from benchmarks.text.lucene import open_lucene
from benchmarks.text.rivals import BODY, check_as_many_hits, print_lead_over_lucene
from benchmarks.text.run import Run
from benchmarks.text.workloads import Searcher, Workload
from certa_client import Collection, TextIndex, connect

_NAME = f"{SYNTHETIC.name}-body"
# 16 batches of 65,536 rows: a write is about as large as the real corpus.
_BATCHES_PER_WRITE = 16
# Queries take ten times as long here, so fewer give as steady a mean.
_QUERIES_PER_SET = 150


class Load(NamedTuple):
    write_seconds: float
    # Until the merges that the writes set off have ended too.
    settled_seconds: float
    peak_private_bytes: int
    segments: int


def scale_build(run: Run) -> None:
    """Loading 10M synthetic rows: time, and memory beyond mapped files."""
    loads = {}
    for corpus in (PASSAGES, SYNTHETIC):
        rows = corpus.row_count
        # A new process, so that its memory is the load's alone.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            loads[rows] = process.submit(_load, run.folder, corpus).result()
    table = [
        [f"{rows:,}", *load[:2], load.peak_private_bytes / 2**20, load.segments]
        for rows, load in loads.items()
    ]
    header = ["Rows", "Writes, s", "With merges, s", "Peak memory, MiB", "Segments"]
    print_table("Storing and indexing the bodies (the larger set is synthetic)", header, table)
    small, large = (load.settled_seconds / rows for rows, load in loads.items())
    print(f"- time per row at 10M rows, merges included, over that at 1M: {large / small:.2f}x")
    peak_gib = loads[SYNTHETIC.row_count].peak_private_bytes / 2**30
    print_target("memory beyond mapped files", peak_gib, at_most=2, unit=" GiB")


def scale(run: Run) -> None:
    """The six query sets on 10M synthetic rows, against Lucene."""
    if _NAME not in run.database.list_collections():
        scale_build(run)
    collection = run.database.collection(_NAME)
    certa = Batched(collection)
    every = workloads.six_sets(run.half)
    queries = [Workload(w.name, w.kind, w.texts[:_QUERIES_PER_SET]) for w in every]
    title = f"10M synthetic rows, in {collection.describe().segments} segments (Lucene: one)"
    with open_lucene(SYNTHETIC, BODY) as lucene:
        for workload in run.chosen(queries):
            check_as_many_hits(certa, lucene, workload)
        engines: dict[str, Searcher] = {"Certa": certa, "Lucene": lucene}
        print_lead_over_lucene(run.compare(title, engines, queries)["Lucene"])


def _load(folder: Path, corpus: Corpus) -> Load:
    name, indexes = f"{corpus.name}-body", [TextIndex("body")]
    schema = SMALL.table(BODY).schema
    with connect(folder) as database:
        if name in database.list_collections():
            database.drop_collection(name)
        database.create_collection(name, SMALL.table(BODY), "id", indexes)  # loads the kernels
        database.drop_collection(name)
        memory = _MemoryWatch()
        start = time.perf_counter()
        collection = database.create_collection(name, schema, "id", indexes)
        batches = corpus.batches(BODY)
        while write := list(islice(batches, _BATCHES_PER_WRITE)):
            collection.upsert(pa.Table.from_batches(write))
        written = time.perf_counter()
        settled = _wait_for_merges(collection)
        return Load(written - start, settled - start, memory.peak, collection.describe().segments)


def _wait_for_merges(collection: Collection) -> float:
    """Return when the last merge ended: the next two seconds are idle and commit nothing."""
    while True:
        since, used, version = (
            time.perf_counter(),
            time.process_time(),
            collection.describe().version,
        )
        time.sleep(2)
        if time.process_time() - used < 0.1 and collection.describe().version == version:
            return since


class _MemoryWatch:
    """Samples the memory that no file backs, for as long as the process lives."""

    def __init__(self) -> None:
        self.peak = 0
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        while found := re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text()):
            self.peak = max(self.peak, int(found[1]) * 1024)
            time.sleep(0.02)
