"""Takes a fresh collection through every action, once for each interface."""

import asyncio
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from benchmarks.data import DATA
from benchmarks.interfaces.actions import Action
from benchmarks.interfaces.commands import command_for
from benchmarks.interfaces.lance_peer import LancePeer
from benchmarks.interfaces.search_table import Times
from benchmarks.server import CERTA, running_server
from benchmarks.timing import Pass, timed
from certa_client import aio, connect

# From a method and its arguments to a pass that calls it, or None if the interface lacks it.
Caller = Callable[[str, dict[str, Any]], Pass | None]


def time_actions(actions: Sequence[Action], interfaces: Sequence[str]) -> Times:
    times: Times = {action.name: {} for action in actions}
    for way in filter(_CALLERS.__contains__, interfaces):
        with (
            tempfile.TemporaryDirectory(dir=DATA) as scratch,
            _CALLERS[way](Path(scratch)) as caller,
        ):
            for action in actions:
                # A command takes too long to repeat.
                calls = action.calls[:1] if way == "Command" else action.calls
                passes = (caller(action.method, call) for call in calls)
                if seconds := [one_pass() for one_pass in passes if one_pass]:
                    times[action.name][way] = statistics.median(seconds)
    return times


def _blocking(database: Any, collection: Callable[[], Any]) -> Caller:
    def caller(method: str, call: dict[str, Any]) -> Pass | None:
        if not (function := getattr(database, method, None) or getattr(collection(), method, None)):
            return None

        def run() -> object:
            answer = function(**call)
            return answer.read_all() if isinstance(answer, pa.RecordBatchReader) else answer

        return timed(run)

    return caller


@contextmanager
def _embedded(scratch: Path) -> Iterator[Caller]:
    with connect(scratch) as database:
        yield _blocking(database, lambda: database.collection("shop"))


@contextmanager
def _remote(scratch: Path) -> Iterator[Caller]:
    with running_server(scratch) as server, connect(server.target) as database:
        yield _blocking(database, lambda: database.collection("shop"))


@contextmanager
def _lance(scratch: Path) -> Iterator[Caller]:
    yield _blocking(LancePeer(scratch / "lance"), lambda: None)


@contextmanager
def _awaited(scratch: Path) -> Iterator[Caller]:
    def caller(method: str, call: dict[str, Any]) -> Pass | None:
        owner = database if hasattr(database, method) else loop.run(database.collection("shop"))
        if not hasattr(owner, method):
            return None

        async def run() -> object:
            answer = await getattr(owner, method)(**call)
            return await answer.read_all() if isinstance(answer, aio.AsyncBatches) else answer

        return timed(lambda: loop.run(run()))

    with running_server(scratch) as server, asyncio.Runner() as loop:
        database = loop.run(aio.connect(server.target))
        yield caller
        loop.run(database.close())


@contextmanager
def _command(scratch: Path) -> Iterator[Caller]:
    def caller(method: str, call: dict[str, Any]) -> Pass:
        command = [*CERTA, *command_for(method, call, server.target, scratch)]
        return timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))

    with running_server(scratch / "data") as server:
        yield caller


_CALLERS = {
    "Embedded": _embedded,
    "gRPC": _remote,
    "Async": _awaited,
    "Command": _command,
    "Peer": _lance,
}
