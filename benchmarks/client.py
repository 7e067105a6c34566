"""What the Python client and the command line cost: python -m benchmarks.client [SECTION...]"""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import duckdb
import grpc
import numpy as np

from benchmarks.data import DATA, atomic, data_path
from benchmarks.report import hardware, print_table, print_target
from benchmarks.server import CERTA, running_server
from benchmarks.timing import abba, one_core, timed
from certa.v1.service_pb2 import SearchRequest
from certa_client import Collection, Match, Nearest, aio, connect
from certa_client.remote.requests import search_request
from certa_model.options import SearchOptions
from certa_model.results import Results
from certa_model.service import Service

BATCH = 1_000
EXAMPLE = Path(__file__).parents[1] / "examples" / "products.csv"
TEXT_FLAGS = ["--key", "id", "--text", "title", "--text", "body"]


class InstantService:
    """Answers with results made beforehand, so that only the client is timed."""

    def __init__(self) -> None:
        offsets = list(range(0, 10 * BATCH + 1, 10))
        keys, scores = np.arange(10 * BATCH), np.zeros(10 * BATCH, np.float32)
        self.results = Results("", "id", offsets, keys, scores)

    def search(self, name: str, queries: Any, options: Any, call: Any) -> Results:
        return self.results


def overhead() -> None:
    docs = Collection(cast(Service, InstantService()), "docs")
    words, vectors = [Match("fox", "body")] * BATCH, [Nearest([1.0], "embedding")] * BATCH
    hits = docs.search_batch(words, select=[])
    work = {
        "search": lambda: [query for query in words if docs.search(query, select=[]) is None],
        "search_batch of Match": lambda: docs.search_batch(words, select=[]),
        "search_batch of Nearest": lambda: docs.search_batch(vectors, select=[]),
        "reading keys and scores": lambda: [one for one in hits if one.keys is one.scores],
    }
    with one_core():
        seconds = abba({name: timed(run) for name, run in work.items()})
    rows = [(name, 1e6 * total / BATCH) for name, total in seconds.items()]
    print_table("The client's own time", ["", "us per query"], rows)


def remote() -> None:
    """Time this process's CPU, on all its threads, beside a bare gRPC call of the same bytes."""
    query = Match("kettle", "title")
    request = search_request(SearchRequest, "shop", [query], SearchOptions(select=[]))
    data = request.SerializeToString()
    with (
        serving_shop() as target,
        grpc.insecure_channel(target.removeprefix("grpc://")) as channel,
        connect(target) as db,
        asyncio.Runner() as loop,
    ):
        bare: Any = channel.unary_unary("/certa.v1.CertaService/Search")
        shop, awaited_db = db.collection("shop"), loop.run(aio.connect(target))
        awaited_shop = loop.run(awaited_db.collection("shop"))

        async def in_turn() -> None:
            for _ in range(BATCH):
                await awaited_shop.search(query, select=[])

        work: dict[str, Callable[[], object]] = {
            "grpcio alone": lambda: [bare(data) for _ in range(BATCH)],
            "search": lambda: [shop.search(query, select=[]) for _ in range(BATCH)],
            "search, with all columns": lambda: [shop.search(query) for _ in range(BATCH)],
            "search, awaited": lambda: loop.run(in_turn()),
            "search_stream": lambda: list(shop.search_stream([query] * BATCH, select=[])),
            "search_batch": lambda: shop.search_batch([query] * BATCH, select=[]),
        }
        seconds = abba({name: partial(cpu_seconds, run) for name, run in work.items()})
        loop.run(awaited_db.close())
    rows = [(name, 1e6 * total / BATCH) for name, total in seconds.items()]
    print_table("The client's CPU, against a server", ["", "us per query"], rows)


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def start_up() -> None:
    commands: dict[str, list[object]] = {
        "list": [],
        "count": ["shop"],
        "describe": ["shop"],
        "get": ["shop", 0],
        "delete": ["shop", 1],
        "scan": ["shop"],
        "search": ["shop", "kettle"],
        "search --json": ["shop", "kettle"],
        "load": ["shop", EXAMPLE],
    }
    with serving_shop() as target:
        work = {
            name: timed(partial(run, *name.split(), *arguments, "--target", target))
            for name, arguments in commands.items()
        }
        for warm_up in work.values():
            warm_up()
        seconds = abba(work)
    print_table("A whole command, against a server", ["certa", "seconds"], seconds.items())
    print_target("the slowest", max(seconds.values()), at_most=0.5, unit=" s")


@contextmanager
def serving_shop() -> Iterator[str]:
    with TemporaryDirectory() as scratch, running_server(Path(scratch) / "data") as server:
        run("load", "shop", EXAMPLE, "--target", server.target)
        yield server.target


def loading() -> None:
    files = {
        "Parquet": data_path("corpus.parquet"),
        "CSV": copy("csv"),
        "JSON Lines": copy("jsonl"),
    }
    with (
        TemporaryDirectory(dir=DATA) as scratch,
        running_server(Path(scratch) / "served") as server,
    ):
        folder = Path(scratch) / "embedded"
        loads: dict[str, tuple[Path, object]] = {
            name: (path, folder) for name, path in files.items()
        }
        loads["Parquet over gRPC"] = files["Parquet"], server.target
        run("load", "warm", EXAMPLE, "--target", folder)
        runs: dict[str, list[tuple[float, int]]] = {name: [] for name in loads}
        for number, name in enumerate([*loads, *reversed(loads)]):
            path, target = loads[name]
            runs[name].append(run("load", f"docs{number}", path, *TEXT_FLAGS, "--target", target))
    seconds = {name: float(np.mean([taken for taken, _ in pair])) for name, pair in runs.items()}
    print_table(
        "certa load of the corpus, with title and body indexed",
        ["From", "seconds", "command's peak MiB"],
        [(name, seconds[name], max(peak for _, peak in pair)) for name, pair in runs.items()],
    )
    for name, limit in (("CSV", 2), ("JSON Lines", 2), ("Parquet over gRPC", 1.3)):
        print_target(f"{name} / Parquet", seconds[name] / seconds["Parquet"], at_most=limit)


def copy(ending: str) -> Path:
    """Return the corpus in another format."""
    path = DATA / f"corpus.{ending}"
    if not path.exists():
        with atomic(path) as unfinished:
            given = {"source": str(data_path("corpus.parquet")), "target": str(unfinished)}
            kind = "csv" if ending == "csv" else "json"
            duckdb.execute(f"COPY (FROM read_parquet($source)) TO $target (FORMAT {kind})", given)
    return path


def run(*arguments: object) -> tuple[float, int]:
    """Run `certa`, and return its seconds and peak memory in MiB."""
    start = time.perf_counter()
    with subprocess.Popen([*CERTA, *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"certa {arguments[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss >> 10


def main(names: Sequence[str]) -> None:
    sections = {"overhead": overhead, "remote": remote, "start-up": start_up, "loading": loading}
    if not set(names) <= sections.keys():
        raise SystemExit(f"the sections are {', '.join(sections)}")
    print(hardware())
    # pip compiles what it installs, and without that every command would compile its imports.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(DATA / "bytecode")
    for name in names or sections:
        sections[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
