"""What live data costs: small writes beside Lance's, and searches while writes arrive."""

import random
import shutil
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import click
import lance
import numpy as np
import pyarrow as pa

from benchmarks.data import DATA, size_on_disk
from benchmarks.report import hardware, print_table, print_target
from benchmarks.server import running_server
from benchmarks.text.corpora import PASSAGES
from benchmarks.text.embedded import queries
from benchmarks.text.workloads import Workload, six_sets
from benchmarks.timing import abba, timed
from certa_client import Collection, TextIndex, connect

FIELDS = ["title", "body"]
SMALL_ROWS = 10_000
_UPSERTS_A_PASS = 400
# Each of Lance's upserts adds a fragment and slows the next, so a short run is its best.
_LANCE_UPSERTS_A_PASS = 20
_WRITERS = 8
_DELETED_SHARE = 0.1
_ARRIVING_A_SECOND = 50
# As many upserts as arrive in a minute go first, so that the small segments are in a steady state.
_EARLIER_UPSERTS = 3_000
_SEARCH_SECONDS = 0.6

Row = dict[str, Any]


def load(folder: Path, name: str, rows: pa.Table) -> None:
    with connect(folder) as db:
        db.create_collection(name, rows, key="id", indexes=[TextIndex(field) for field in FIELDS])


def changes(rows: pa.Table, seed: int) -> Iterator[Row]:
    """Yield real passages, in turn under a random key that exists and under a new one."""
    rng = random.Random(seed)
    sample = rows.take(rng.sample(range(len(rows)), 5_000)).to_pylist()
    for number, row in enumerate(cycle(sample)):
        yield row | {"id": rng.randrange(len(rows)) if number % 2 else (seed + 1 << 32) + number}


def upserting(
    write: Callable[[list[Row]], object], rows: Iterator[Row], count: int
) -> Callable[[], float]:
    """Return a pass that gives the seconds per upsert."""
    return lambda: timed(lambda: [write([row]) for row in islice(rows, count)])() / count


def concurrently(passes: Sequence[Callable[[], float]], count: int) -> Callable[[], float]:
    def run() -> None:
        threads = [threading.Thread(target=one) for one in passes]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    return lambda: timed(run)() / (count * len(passes))


def lance_upsert(folder: Path, rows: pa.Table) -> Callable[[list[Row]], object]:
    """Lance gets an index on the key, and no text index to keep up."""
    dataset = lance.write_dataset(rows, folder)
    dataset.create_scalar_index("id", "BTREE")

    def upsert(changed: list[Row]) -> object:
        merge = dataset.merge_insert("id").when_matched_update_all().when_not_matched_insert_all()
        return merge.execute(pa.Table.from_pylist(changed, rows.schema))

    return upsert


def upserts(folder: Path, rows: pa.Table) -> None:
    small = rows.slice(0, SMALL_ROWS)
    for name, table in (("full", rows), ("small", small), ("served", rows)):
        load(folder / name, "docs", table)
    with (
        connect(folder / "full") as full_db,
        connect(folder / "small") as small_db,
        running_server(folder / "served") as server,
        connect(server.target) as remote_db,
    ):
        full, remote = full_db.collection("docs").upsert, remote_db.collection("docs").upsert
        share = _UPSERTS_A_PASS // 4
        contenders = {
            "Certa, embedded": upserting(full, changes(rows, 0), _UPSERTS_A_PASS),
            f"Certa, embedded, {SMALL_ROWS:,} rows": upserting(
                small_db.collection("docs").upsert, changes(small, 0), _UPSERTS_A_PASS
            ),
            f"Certa, embedded, {_WRITERS} writers": concurrently(
                [upserting(full, changes(rows, n + 1), share) for n in range(_WRITERS)], share
            ),
            "Certa, gRPC": upserting(remote, changes(rows, 0), _UPSERTS_A_PASS),
            f"Certa, gRPC, {_WRITERS} writers": concurrently(
                [upserting(remote, changes(rows, n + 1), share) for n in range(_WRITERS)], share
            ),
            "Lance merge_insert": upserting(
                lance_upsert(folder / "lance", rows), changes(rows, 0), _LANCE_UPSERTS_A_PASS
            ),
        }
        for warm in contenders.values():
            warm()
        seconds = abba(contenders)
    print_table(
        f"Single-row upserts into {len(rows):,} rows",
        ["Writer", "ms each", "A second"],
        [(name, each * 1e3, 1 / each) for name, each in seconds.items()],
    )
    embedded, embedded_small, _, served, _, peer = seconds.values()
    print_target("upserts over gRPC", 1 / served, at_least=200, unit="/s")
    print_target("embedded, against Lance", peer / embedded, at_least=2)
    print_target(
        "time in the large collection over the small", embedded / embedded_small, at_most=1.2
    )


@contextmanager
def arriving(collection: Collection, rows: Iterator[Row], counts: list[int]) -> Iterator[None]:
    """Upsert at a steady rate from a thread, adding to `counts` those made and those due."""
    done = threading.Event()

    def write() -> None:
        while not done.wait(start + len(made) / _ARRIVING_A_SECOND - time.perf_counter()):
            made.append(collection.upsert([next(rows)]))

    made: list[int] = []
    start, writer = time.perf_counter(), threading.Thread(target=write)
    writer.start()
    yield
    done.set()
    counts[0] += len(made)
    counts[1] += int((time.perf_counter() - start) * _ARRIVING_A_SECOND) + 1
    writer.join()


def search_times(collection: Collection, workload: Workload) -> list[float]:
    """Time whole passes of single searches, so that every query counts alike."""
    times: list[float] = []
    prepared, end = queries(workload), time.perf_counter() + _SEARCH_SECONDS
    while time.perf_counter() < end:
        for query in prepared:
            start = time.perf_counter()
            collection.search(query, select=[])
            times.append(time.perf_counter() - start)
    return times


def searches(folder: Path, rows: pa.Table) -> None:
    for name in ("idle", "live"):
        load(folder, name, rows)
    table, ratios, counts = [], [], [0, 0]
    with connect(folder) as db:
        idle, live, written = db.collection("idle"), db.collection("live"), changes(rows, 0)
        rng = np.random.default_rng(0)
        live.delete(keys=rng.choice(len(rows), int(len(rows) * _DELETED_SHARE), replace=False))
        before = size_on_disk(folder)
        upserting(live.upsert, written, _EARLIER_UPSERTS)()
        kept_bytes = (size_on_disk(folder) - before) // _EARLIER_UPSERTS
        for workload in six_sets("report"):
            for collection in (idle, live):
                collection.search_batch(queries(workload), select=[])
            quiet = search_times(idle, workload)
            with arriving(live, written, counts):
                busy = search_times(live, workload) + search_times(live, workload)
            quiet += search_times(idle, workload)
            ratios.append(statistics.median(busy) / statistics.median(quiet))
            figures = [
                float(np.percentile(times, place)) * 1e6
                for place in (50, 99)
                for times in (quiet, busy)
            ]
            table.append((workload.name, *figures, ratios[-1], live.describe().segments))
    print_table(
        f"Microseconds a search, with {_DELETED_SHARE:.0%} of the rows deleted and "
        f"{_ARRIVING_A_SECOND} upserts a second in the same process",
        ["Queries", "Idle p50", "Live p50", "Idle p99", "Live p99", "p50 ratio", "Segments"],
        table,
    )
    print(f"- {counts[0]:,} of the {counts[1]:,} upserts that were due were made")
    print(f"- each upsert keeps {kept_bytes:,} bytes on disk until its version expires")
    print_target("geometric mean of the ratios", statistics.geometric_mean(ratios), at_most=1.5)
    print_target("worst ratio", max(ratios), at_most=1.5)


SECTIONS = {"upserts": upserts, "searches": searches}


@click.command(help=__doc__)
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
def main(sections: Sequence[str]) -> None:
    print(hardware())
    rows = PASSAGES.table(FIELDS)
    for section in sections or SECTIONS:
        # Beside the data, since a temporary folder may be in memory, where fsync is free.
        folder = Path(tempfile.mkdtemp(dir=DATA))
        try:
            SECTIONS[section](folder, rows)
        finally:
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
