"""Times each search through each interface, after checking that all give the same hits."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import faiss
import numpy as np

from benchmarks.interfaces import searching
from benchmarks.interfaces.search_peers import open_peers
from benchmarks.interfaces.searches import Search
from benchmarks.interfaces.stage import QUERIES, Stage
from benchmarks.server import running_server
from benchmarks.timing import abba, one_core, timed
from certa_client import aio, connect

# Per call and interface, the seconds that it takes.
Times = dict[str, dict[str, float]]
_IN_PROCESS = ["Embedded", "Batch", "Peer"]
_TURN_SECONDS = 0.03
# Some searches take tens of milliseconds, so that one pass over all queries is plenty.
_SLOW_PASS_SECONDS = 0.3


def time_searches(
    stage: Stage, searches: Sequence[Search], interfaces: Sequence[str], folder: Path
) -> Times:
    times: Times = {}
    with ExitStack() as stack:
        embedded = stack.enter_context(connect(folder))
        stage.fill(embedded)
        server = stack.enter_context(running_server(folder))
        remote = stack.enter_context(connect(server.target))
        loop = stack.enter_context(asyncio.Runner())
        awaited = loop.run(aio.connect(server.target))
        stack.callback(lambda: loop.run(awaited.close()))
        if peers := "Peer" in interfaces and stack.enter_context(open_peers(stage)):
            peers.warm_up(searches)

        for search in searches:
            name, inputs = search.collection, stage.inputs[search.inputs]
            local, served = embedded.collection(name), remote.collection(name)
            ways: dict[str, Callable[..., searching.Answers]] = {
                "Embedded": partial(searching.singly, local),
                "gRPC": partial(searching.singly, served),
                "Async": partial(searching.awaited, loop, loop.run(awaited.collection(name))),
            }
            if search.is_batchable:
                ways["Batch"] = partial(searching.batched, local)
                ways["Stream"] = partial(searching.streamed, served)
                ways["gRPC batch"] = partial(searching.batched, served)
            runs = {way: partial(ways[way], search, inputs) for way in interfaces if way in ways}

            ours = searching.singly(local, search, inputs)
            for way, run in runs.items():
                _check(search, way, [keys for keys, _ in run()], ours)
            passes = {way: timed(run) for way, run in runs.items()}
            if peers and search.peer:
                passes["Peer"] = peers.rival(search, ours)
                passes["Peer"]()

            alone = {way: passes.pop(way) for way in _IN_PROCESS if way in passes}
            faiss.omp_set_num_threads(1)
            with one_core(*(peers.pids if peers else ())):
                seconds = abba(alone, turn_seconds=_TURN_SECONDS)
            if max(seconds.values(), default=0) < _SLOW_PASS_SECONDS:
                seconds |= abba(passes, turn_seconds=_TURN_SECONDS)
            else:
                seconds |= {way: one_pass() for way, one_pass in passes.items()}
            times[search.name] = {way: taken / QUERIES for way, taken in seconds.items()}
            if "Command" in interfaces and search.pages == 1:
                times[search.name]["Command"] = _time_command(server.target, search, inputs, ours)
    return times


def _time_command(
    target: str, search: Search, inputs: Sequence[object], ours: searching.Answers
) -> float:
    found: list[object] = []
    seconds = timed(lambda: found.extend(searching.by_command(target, search, inputs[0])))()
    _check(search, "Command", [found], ours[:1])
    return seconds


def _check(search: Search, way: str, found: Sequence[object], ours: searching.Answers) -> None:
    """A new filter differs from call to call, and neighbours may differ in a batch."""
    is_fixed = search.share is None and search.inputs not in ("vectors", "both")
    for keys, (expected, _) in zip(map(np.asarray, found), ours, strict=True):
        if is_fixed and not np.array_equal(keys, expected):
            raise SystemExit(f"{search.name}: {way} differs from the embedded client")
