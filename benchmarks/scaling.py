"""What Ray adds to a search, a collection larger than one cache, and the pause when a node dies.

Both nodes run on this machine, so this shows the cluster's costs and none of its gains.
"""

import argparse
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.data import DATA, data_path
from benchmarks.ray_cluster import ray_cluster
from benchmarks.report import hardware, print_table
from benchmarks.text.corpora import PASSAGES
from benchmarks.text.embedded import queries
from benchmarks.text.workloads import fuzzy, multi_match, six_sets
from benchmarks.timing import abba, timed
from certa_client import Collection, Database, Nearest, TextIndex, VectorIndex
from certa_core.engine import Engine

SEGMENTS = 12
BATCH = 100
_MIB = 2**20
# A node's figures reach the server within this time.
_REPORT_SECONDS = 2.5


@contextmanager
def opened(folder: Path, address: str | None, **options: Any) -> Iterator[tuple[Engine, Database]]:
    from certa_core.cluster.engine import ClusterEngine

    kind = Engine if address is None else partial(ClusterEngine, address=address, replicas=2)
    engine = kind(folder, background_merges=False, **options)
    with Database(engine) as database:
        engine.warm_up()
        yield engine, database


def load(database: Database, row_count: int) -> None:
    rows = PASSAGES.table(["title", "body"]).slice(0, row_count)
    vectors = np.load(data_path("vectors/passages/base.npy"), mmap_mode="r")[:row_count]
    column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    rows, each = rows.append_column("vector", column), -(-len(rows) // SEGMENTS)
    indexes = TextIndex("title"), TextIndex("body"), VectorIndex("vector", metric="cosine")
    docs = database.create_collection("docs", rows[:each], key="id", indexes=indexes)
    for start in range(each, len(rows), each):
        docs.upsert(rows[start : start + each])
    description = docs.describe()
    sizes = {f"{each.index.column} index": each.size_bytes for each in description.indexes}
    sizes["rows"] = description.size_bytes - sum(sizes.values())
    table = [(name, size / _MIB, size / len(rows)) for name, size in sizes.items()]
    print_table(
        f"{len(rows):,} rows in {description.segments} segments", ["", "MiB", "A row"], table
    )


def singly(docs: Collection, batch: Sequence[Any]) -> None:
    for query in batch:
        docs.search(query, select=[])


def added_time(alone: Collection, on_ray: Collection, sets: dict[str, Sequence[Any]]) -> None:
    table = []
    for name, batch in sets.items():
        passes = {}
        for where, docs in ("alone", alone), ("on Ray", on_ray):
            passes[f"{where}, singly"] = timed(partial(singly, docs, batch))
            passes[f"{where}, batch"] = timed(partial(docs.search_batch, batch, select=[]))
        for warm in passes.values():
            warm()
        one, many, ray_one, ray_many = (1e3 * seconds for seconds in abba(passes).values())
        table.append((name, one / len(batch), ray_one / len(batch), many, ray_many))
    header = ["Queries", "Single, alone", "On Ray", f"Batch of {BATCH}, alone", "On Ray"]
    print_table("Milliseconds", header, table)


def beyond_one_cache(folder: Path, address: str, batch: Sequence[Any], cache_bytes: int) -> None:
    table = []
    for name, where in ("One process", None), ("Two nodes", address):
        with opened(folder, where, cache_bytes=cache_bytes) as (engine, database):
            search = timed(partial(singly, database.collection("docs"), batch))
            search()
            milliseconds = 1e3 * search() / len(batch)
            time.sleep(_REPORT_SECONDS if where else 0)
            figures = engine.figures()
        table.append((name, figures["cache_misses"], figures["cache_bytes"] / _MIB, milliseconds))
    header = ["", "Indexes opened", "MiB in the fullest cache", "ms a search"]
    title = f"{2 * len(batch)} MultiMatch searches with caches of {cache_bytes / _MIB:.0f} MiB"
    print_table(title, header, table)


def failover(cluster: Any, docs: Collection, query: Any) -> None:
    node = next(iter(cluster.worker_nodes))
    killer = threading.Thread(target=cluster.remove_node, args=(node, False))
    killer.start()
    search, seconds = timed(partial(singly, docs, [query])), [0.0]
    while killer.is_alive() or sum(seconds) < 4:
        seconds.append(search())
    print(f"- slowest of {len(seconds) - 1:,} searches as a node is killed: {max(seconds):.2f} s")


def measure(folder: Path, cluster: Any, row_count: int) -> None:
    workloads = six_sets("report")[3], six_sets("report")[1], multi_match("report")[1]
    sets: dict[str, Sequence[Any]] = {
        workload.name: queries(workload)[:BATCH] for workload in (*workloads, fuzzy("report")[1])
    }
    vectors = np.load(data_path("vectors/passages/queries.npy"))[1::2][:BATCH]
    sets["Nearest"] = [Nearest(vector, "vector") for vector in vectors]
    with opened(folder, None) as (_, alone):
        load(alone, row_count)
        docs = alone.collection("docs")
        text_bytes = sum(index.size_bytes for index in docs.describe().indexes[:2])
        beyond_one_cache(folder, cluster.address, sets["marco MultiMatch"], int(0.8 * text_bytes))
        with opened(folder, cluster.address) as (_, on_ray):
            spread = on_ray.collection("docs")
            added_time(docs, spread, sets)
            truth = docs.search_batch([Nearest(each, "vector", exact=True) for each in vectors])
            for name, searched in ("alone", docs), ("on Ray", spread):
                pairs = zip(searched.search_batch(sets["Nearest"]), truth, strict=True)
                recall = np.mean([np.isin(true.keys, hits.keys) for hits, true in pairs])
                print(f"- recall@10 {name}, with 0.95 asked: {recall:.3f}")
            failover(cluster, spread, sets["marco OR"][0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=PASSAGES.row_count)
    row_count = parser.parse_args().rows
    print(hardware())
    with tempfile.TemporaryDirectory(dir=DATA) as folder, ray_cluster(2) as cluster:
        measure(Path(folder), cluster, row_count)


if __name__ == "__main__":
    main()
