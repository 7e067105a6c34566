"""Runs two workers under searches, writes, cache pressure and kills, and checks every answer.

`make soak` runs it for ten minutes. It fails on a wrong result, a lost write, or memory or
descriptors that grow at any time after warm-up.
"""

import argparse
import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from functools import cache
from itertools import repeat
from pathlib import Path

import numpy as np

from certa_client import Match, Nearest, Phrase, TextIndex, Unavailable, connect
from tests.server.footprint import History
from tests.server.harness import Scrape, ServerProcess

SHELVES, SHELF_ROWS, LEDGER_ROWS = 12, 20_000, 500
WORDS = [f"w{number}" for number in range(5_000)]
# Less than the shelves' indexes need, so that they keep evicting one another.
CACHE_SIZE = "8MiB"
# Both workers have been killed and replaced by then.
WARM_UP_PERCENT = 20
# A new worker gets calls only over new connections, and grows to its working size with the first.
CALLS_PER_CONNECTION = 100


def signature(hits):
    return hits.to_arrow().to_pydict()


def fill_shelves(folder):
    """Make collections that never change, and return searches with their embedded answers."""
    rng, cases = random.Random(0), []
    weights = np.cumsum(1 / np.arange(1, len(WORDS) + 1)).tolist()

    def text(words):
        return " ".join(rng.choices(WORDS, cum_weights=weights, k=words))

    with connect(folder) as db:
        for name in (f"shelf-{number}" for number in range(SHELVES)):
            rows = [
                {"id": key, "text": text(20), "spot": [rng.random(), rng.random()]}
                for key in range(SHELF_ROWS)
            ]
            shelf = db.create_collection(name, rows, "id", [TextIndex("text")])
            for _ in range(10):
                spot = Nearest([rng.random(), rng.random()], "spot")
                for query in (Match(text(3), "text"), Phrase(text(2), "text"), text(2), spot):
                    where = rng.choice([None, f"id > {rng.randrange(SHELF_ROWS)}"])
                    cases.append((name, query, where, signature(shelf.search(query, where=where))))
        db.create_collection("ledger", [{"id": 0, "text": "v0"}], "id", [TextIndex("text")])
    return cases


class Soak:
    def __init__(self, target, cases):
        self.target, self.cases = target, cases
        self.stop = threading.Event()
        self.done = Counter()

    def connections(self):
        """Yield a way to open collections for each call, connecting afresh now and then."""
        while not self.stop.is_set():
            with connect(self.target) as db:
                self.until_done(db.collection, "ledger")
                yield from repeat(cache(db.collection), CALLS_PER_CONNECTION)

    def search(self, seed):
        rng = random.Random(seed)
        for collection in self.connections():
            name, query, where, expected = rng.choice(self.cases)
            assert signature(collection(name).search(query, where=where)) == expected, (name, query)
            self.done[f"searches of client {seed}"] += 1

    def write(self):
        """Change rows, and find each change at once through whichever worker comes next."""
        rng, stored = random.Random(0), {0: "v0"}
        for version, collection in enumerate(self.connections(), 1):
            ledger = collection("ledger")
            key, text = rng.randrange(LEDGER_ROWS), f"v{version}"
            before = stored.pop(key, text)
            if rng.random() < 0.2:
                self.until_done(ledger.delete, [key])
            else:
                self.until_done(ledger.upsert, [{"id": key, "text": text}])
                stored[key] = text
            hits = ledger.search(Match(f"{before} {text}", "text")).to_list()
            assert [(hit["id"], hit["text"]) for hit in hits] == [(key, text)] * (key in stored)
            self.done["writes"] += 1
        with connect(self.target) as db:
            rows = db.collection("ledger").scan().read_all().to_pylist()
        assert {row["id"]: row["text"] for row in rows} == stored

    def until_done(self, call, argument):
        """These calls can be repeated, which is for the caller to know, not for the client."""
        while True:
            try:
                return call(argument)
            except Unavailable:
                self.done["calls repeated"] += 1
                time.sleep(0.05)


def run(server, soak, seconds):
    """Return the history of memory and descriptors. Each worker is killed early on, in turn."""
    kills = [(3, 0), (9, 1)]
    history, started = History(), time.monotonic()
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(soak.write), *(pool.submit(soak.search, seed) for seed in range(3))]
        try:
            for percent in range(100):
                if wait(jobs, seconds / 100, FIRST_EXCEPTION).done:
                    break
                scrape = Scrape(server)
                assert scrape("certa_cache_bytes") <= scrape("certa_cache_budget_bytes")
                if scrape("certa_workers") < 2:
                    continue
                processes = {f"worker {number}": server.worker_process(number) for number in (0, 1)}
                history.add(
                    time.monotonic() - started,
                    {"supervisor": server.process.pid} | processes,
                    {"merges": scrape("certa_merges_total"), "writes": soak.done["writes"]},
                    is_warm=percent >= WARM_UP_PERCENT and not kills,
                )
                if kills and percent >= kills[0][0]:
                    victim = f"worker {kills.pop(0)[1]}"
                    os.kill(processes[victim], signal.SIGKILL)
                    print(f"{time.monotonic() - started:4.0f} | killed {victim}")
        finally:
            soak.stop.set()
        for job in jobs:
            job.result()
    return history


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "data")
        cases = fill_shelves(folder)
        flags = "--workers", "2", "--cache-size", CACHE_SIZE
        with ServerProcess(folder, *flags) as server:
            soak = Soak(server.target, cases)
            history = run(server, soak, seconds)
            scrape = Scrape(server)
    evictions = scrape("certa_cache_evictions_total")
    print(dict(sorted(soak.done.items())), f"all right; {evictions:,.0f} evictions")
    checks = {
        "the cache was under no pressure": evictions > 0,
        "a worker died unasked, or was not replaced": scrape("certa_worker_restarts_total") == 2,
        "there were internal errors": scrape("certa_requests_total", code="INTERNAL") == 0,
    }
    faults = [fault for fault, holds in checks.items() if not holds] + history.growth()
    sys.exit("; ".join(faults) or None)


if __name__ == "__main__":
    main()
