"""Server CPU per query: Certa over gRPC beside OpenSearch over HTTP."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np

from benchmarks.report import print_table, print_target
from benchmarks.server import running_server
from benchmarks.serving.opensearch import OpenSearch, hit_counts
from benchmarks.serving.processes import cpu_seconds, family, resident_bytes
from benchmarks.text.embedded import queries
from benchmarks.text.workloads import Workload, six_sets
from benchmarks.timing import abba, one_core
from certa_client.remote import RemoteService
from certa_model.call import Call
from certa_model.options import SearchOptions
from certa_model.results import Results

COLLECTION = "corpus-body"
K = 10
BATCH_QUERIES = 100
_OPTIONS = SearchOptions(K, select=[])
# (what, Certa's way, the way it is compared with, the least ratio of their CPU per query)
_TARGETS = [
    ("unary calls", "unary", "_search", 1.5),
    ("the stream", "stream", "_search", 2.0),
    ("batches", "batch", "_msearch", 3.0),
]


class Way(NamedTuple):
    """One way to ask one server. `hits_per_query` reads what `ask` returns."""

    processes: list[int]
    ask: Callable[[Workload], Any]
    hits_per_query: Callable[[Any], list[int]]

    def cpu_seconds(self, workload: Workload, callers: int) -> float:
        shares = [replace(workload, texts=workload.texts[n::callers]) for n in range(callers)]
        before = cpu_seconds(self.processes)
        with ThreadPoolExecutor(callers) as pool:
            list(pool.map(self.ask, shares))
        return cpu_seconds(self.processes) - before


def warm_up(peer: OpenSearch, seconds: float) -> None:
    """Give the JIT compiler its time, on the queries that are not reported."""
    ends = time.monotonic() + seconds
    while time.monotonic() < ends:
        for workload in six_sets("tune"):
            peer.search(workload, K)
            peer.search_batches(workload, K, BATCH_QUERIES)


def compare(folder: Path, peer: OpenSearch, rounds: int) -> None:
    with ExitStack() as opened:
        one, two = (opened.enter_context(running_server(folder, "--workers", n)) for n in "12")
        remote, spread = (
            opened.enter_context(closing(RemoteService(s.target))) for s in (one, two)
        )
        batches = partial(peer.search_batches, k=K, size=BATCH_QUERIES)
        ways = {
            "unary": Way([one.pid], partial(_unary, remote), _hit_counts),
            "stream": Way([one.pid], partial(_stream, remote), _hit_counts),
            "batch": Way([one.pid], partial(_batches, remote), _hit_counts),
            "2 workers": Way(family(two.pid), partial(_unary, spread), _hit_counts),
            "_search": Way([peer.pid], partial(peer.search, k=K), hit_counts),
            "_msearch": Way([peer.pid], batches, hit_counts),
        }
        workloads = six_sets("report")
        for workload in workloads:
            _check_same_work(ways, workload)
        cores = os.sched_getaffinity(0)
        with one_core(one.pid, peer.pid, *family(two.pid)):
            os.sched_setaffinity(0, {min(cores)})
            for callers in (1, 8):
                _report("the server on one core", callers, ways, workloads, rounds)
        _report("no core assigned", 1, ways, workloads, rounds)
        ours, theirs = resident_bytes([one.pid]), resident_bytes([peer.pid])
        what = f"resident memory, {ours >> 20:,} MiB against {theirs >> 20:,} MiB"
        print_target(what, ours / theirs, at_most=0.25)


def _report(
    placement: str,
    callers: int,
    ways: Mapping[str, Way],
    workloads: Sequence[Workload],
    rounds: int,
) -> None:
    micros: dict[str, list[float]] = {name: [] for name in ways}
    for workload in workloads:
        passes = {name: partial(way.cpu_seconds, workload, callers) for name, way in ways.items()}
        for name, seconds in abba(passes, rounds=rounds).items():
            micros[name].append(seconds / len(workload.texts) * 1e6)
    means = {name: geometric_mean(column) for name, column in micros.items()}
    rows = [*zip((w.name for w in workloads), *micros.values(), strict=True)]
    title = f"Microseconds of server CPU per query at k={K}: {callers} calling, {placement}"
    print_table(title, ["Queries", *ways], [*rows, ("geometric mean", *means.values())])
    for what, ours, theirs, least in _TARGETS:
        print_target(f"{what} against {theirs}", means[theirs] / means[ours], at_least=least)
    print_target("two workers against one", means["2 workers"] / means["unary"], at_most=1.15)


def _check_same_work(ways: Mapping[str, Way], workload: Workload) -> None:
    """OpenSearch rounds lengths, so its order differs, but it must find as many hits."""
    counts = {name: way.hits_per_query(way.ask(workload)) for name, way in ways.items()}
    for name, found in counts.items():
        if (same := np.mean(np.equal(found, counts["unary"]))) < 0.95:
            raise SystemExit(f"{workload.name}: {name} has the hit count of only {same:.0%}")


def _unary(remote: RemoteService, workload: Workload) -> list[Results]:
    return [remote.search(COLLECTION, [query], _OPTIONS, Call()) for query in queries(workload)]


def _stream(remote: RemoteService, workload: Workload) -> list[Results]:
    return list(remote.search_stream(COLLECTION, queries(workload), _OPTIONS, Call()))


def _batches(remote: RemoteService, workload: Workload) -> list[Results]:
    asked = queries(workload)
    batches = (asked[at : at + BATCH_QUERIES] for at in range(0, len(asked), BATCH_QUERIES))
    return [remote.search(COLLECTION, batch, _OPTIONS, Call()) for batch in batches]


def _hit_counts(replies: list[Results]) -> list[int]:
    return [int(count) for results in replies for count in np.diff(results.offsets)]
