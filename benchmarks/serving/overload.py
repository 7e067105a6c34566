"""Latency when more calls arrive than the server can answer."""

import os
import time
from collections.abc import Sequence
from functools import partial
from itertools import cycle
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import grpc
import numpy as np

from benchmarks.data import query_texts
from benchmarks.report import print_table
from benchmarks.server import running_server
from benchmarks.serving.cost import COLLECTION
from benchmarks.timing import one_core
from certa.v1.service_pb2 import BatchSearchRequest

# Calls heavy enough that one Python client can offer three times what a core can answer.
_QUERIES_PER_CALL = 40
_SECONDS = 8


def measure(folder: Path) -> None:
    texts = query_texts("marco-or", "report")
    matches = [{"match": {"text": text, "field": "body"}} for text in texts]
    shared: Any = {
        "collection": COLLECTION,
        "options": {"select": {}},
        "format": "ROW_FORMAT_ARROW",
    }
    starts = range(0, len(matches) - _QUERIES_PER_CALL, _QUERIES_PER_CALL)
    parts: Any = (matches[start : start + _QUERIES_PER_CALL] for start in starts)
    requests = [BatchSearchRequest(queries=part, **shared).SerializeToString() for part in parts]
    cores = os.sched_getaffinity(0)
    with running_server(folder) as server, one_core(server.pid):
        os.sched_setaffinity(0, {min(cores)})
        with grpc.insecure_channel(server.target.removeprefix("grpc://")) as channel:
            search: Any = channel.unary_unary("/certa.v1.CertaService/BatchSearch")
            _capacity(search, requests)  # warms the caches
            capacity = _capacity(search, requests)
            rows = [[f"{load:g}x", *_offer(search, requests, load * capacity)] for load in (0.5, 3)]
    header = ["Load", "offered/s", "answered/s", "refused/s", "p50", "p99", "p99, last quarter"]
    title = f"Batches of {_QUERIES_PER_CALL} on one core; milliseconds from when a call was due"
    print_table(title, [*header, "p99 of refusals"], rows)


def _capacity(search: Any, requests: Sequence[bytes]) -> float:
    """Return the calls a second that a few callers get when they never pause."""
    start = time.perf_counter()
    for _ in range(10):
        for call in [search.future(request) for request in requests]:
            call.result()
    return 10 * len(requests) / (time.perf_counter() - start)


def _offer(search: Any, requests: Sequence[bytes], rate: float) -> list[float | str]:
    outcomes: SimpleQueue[tuple[float, float, str]] = SimpleQueue()

    def note(due: float, call: Any) -> None:
        outcomes.put((due, (time.perf_counter() - due) * 1e3, call.code().name))

    timetable = time.perf_counter() + np.arange(0, _SECONDS, 1 / rate)
    for due, request in zip(timetable.tolist(), cycle(requests)):
        time.sleep(max(0, due - time.perf_counter()))
        search.future(request).add_done_callback(partial(note, due))
    ended = sorted(outcomes.get() for _ in timetable)
    answered = [millis for _, millis, code in ended if code == "OK"]
    refused = [millis for _, millis, code in ended if code == "RESOURCE_EXHAUSTED"]
    if len(answered) + len(refused) < len(ended):
        raise SystemExit(f"calls ended with {sorted({code for *_, code in ended})}")
    return [
        *(len(calls) / _SECONDS for calls in (ended, answered, refused)),
        *np.percentile(answered, [50, 99]).tolist(),
        float(np.percentile(answered[-len(answered) // 4 :], 99)),
        float(np.percentile(refused, 99)) if refused else "",
    ]
