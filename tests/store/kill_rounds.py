"""Kills a writer at random moments of its writes, merges and sweeps, and checks what is left.

    python -m tests.store.kill_rounds ROUNDS [SEED]

The writes follow from the seed, so the rows after any number of them are known. After a kill the
collection must hold exactly the acknowledged ones, or those and the one that was under way.
"""

import os
import random
import select
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from pathlib import Path

import pyarrow as pa

from certa_client import Match, TextIndex, VectorIndex, connect
from certa_core.store import collection, rowfile, sweep, upkeep
from certa_model import limits
from tests.store.support import assert_sound, contents, do_chores, engine_of, files_in

KEYS = range(3_000)
STRETCH = 40
SCHEMA = pa.schema({"id": pa.int64(), "text": pa.string(), "vector": pa.list_(pa.float32(), 2)})


def planned(seed, number, rows):
    """Return write `number` as a method, its argument, and the rows after it."""
    rng = random.Random(f"{seed}/{number}")
    keys = rng.sample(KEYS, rng.choice([1, 1, 1, 3, 20, 200, 1_500]))
    method = rng.choice(["upsert", "upsert", "update", "delete"])
    # Every other stretch of writes only appends, so that merges keep files.
    if number // STRETCH % 2:
        first = max([len(KEYS), *rows]) + 1
        method, keys = "upsert", range(first, first + min(len(keys), 50))
    elif method == "delete":
        keys += [key for key in rows if key not in KEYS]
    text = f"all write{number} " + "padding " * 25
    if method == "delete":
        gone = set(keys)
        return method, keys, {key: row for key, row in rows.items() if key not in gone}
    if method == "upsert":
        changed = {key: {"text": text, "vector": [key, number]} for key in keys}
        return method, [{"id": key} | row for key, row in changed.items()], rows | changed
    changed = {key: rows[key] | {"text": text} for key in keys if key in rows}
    return method, [{"id": key, "text": text} for key in changed], rows | changed


def write_until_killed(folder, seed, number, rows, acknowledgements):
    db = connect(folder)
    docs = db.collection("docs")

    def optimize():
        while True:
            time.sleep(0.03)
            docs.optimize()

    threading.excepthook = lambda failure: fail(failure.exc_value)
    threading.Thread(target=optimize).start()
    while True:
        method, argument, rows = planned(seed, number, rows)
        docs.delete(keys=argument) if method == "delete" else getattr(docs, method)(argument)
        os.write(acknowledgements, b".")
        number += 1


def fail(error):
    traceback.print_exception(error)
    os._exit(1)


def kill_a_writer(folder, seed, number, rows, seconds):
    """Return how many writes it acknowledged. A fork starts with its kernels loaded."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            write_until_killed(folder, seed, number, rows, writing)
        except BaseException as error:
            fail(error)
    os.close(writing)
    # The time counts from its first write, however slow the machine is.
    is_writing = select.select([reading], [], [], 600)[0]
    time.sleep(seconds)
    os.kill(child, signal.SIGKILL)
    assert is_writing
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    with open(reading, "rb") as acknowledgements:
        return len(acknowledgements.read())


def run(folder, rounds, seed):
    # Sweeps then run often and have something to remove, so that kills fall on them too.
    limits.CURSOR_SECONDS, upkeep._CHORES_SECONDS = 1, 0.02
    collection._RETENTION_MARGIN_SECONDS = sweep._MARGIN_SECONDS = 0
    rowfile._MOST_BATCH_ROWS, rowfile.BLOCK_BYTES = 64, 4_096
    with connect(folder) as db:
        engine_of(db).warm_up()
        indexes = [TextIndex("text"), VectorIndex("vector")]
        docs = db.create_collection("docs", SCHEMA, key="id", indexes=indexes)
        # Loads all that a first write does, once for all the forks.
        docs.upsert([{"id": 0, "text": "first", "vector": [0, 0]}])
        docs.optimize()
        docs.delete(keys=[0])
    rng, number, rows, tally = random.Random(seed), 0, {}, Counter()
    for _ in range(rounds):
        for _ in range(kill_a_writer(folder, seed, number, rows, rng.uniform(0, 0.25))):
            rows, number = planned(seed, number, rows)[2], number + 1
        tally["left files half made"] += bool(files_in(folder / "staging"))
        assert_sound(folder)
        with connect(folder, background_merges=False) as db:
            docs = db.collection("docs")
            if (stored := contents(docs)) != rows:
                rows, number = planned(seed, number, rows)[2], number + 1
                assert stored == rows, f"write {number - 1} of seed {seed} is lost or half there"
                tally["fell between a commit and its answer"] += 1
            segments = engine_of(db)._database.collection("docs").snapshot().manifest.segments
            tally["left a kept file"] += any(segment.rows.earlier for segment in segments)
            tally["left inline rows"] += any(segment.rows.inline for segment in segments)
            assert docs.search(Match("all", "text"), k=10_000).keys.tolist() == sorted(rows)
    limits.CURSOR_SECONDS = -1
    with connect(folder, background_merges=False) as db:
        do_chores(db)
        needed_bytes = db.collection("docs").describe().size_bytes
    assert sum(path.stat().st_size for path in files_in(folder, "data/*-*")) == needed_bytes
    assert files_in(folder / "staging") == []
    print(f"{rounds} kills, {number} writes, none lost or half there; kills that {dict(tally)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run(Path(scratch), int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0)
