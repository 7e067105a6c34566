"""Small tools that the store's tests share."""

import threading
import time

import numpy as np
import pyarrow as pa

from certa_client import Match
from certa_core.store import maintenance
from certa_model.call import Call

WORDS = [f"w{number}" for number in range(300)]


def passages(keys, words=12, seed=0, dimensions=0):
    """Make rows whose text ends in a word of their own, `k<key>`."""
    keys = list(keys)
    rng = np.random.default_rng(seed)
    picks = (rng.random((len(keys), words)) ** 3 * len(WORDS)).astype(int).tolist()
    texts = [
        " ".join([*(WORDS[pick] for pick in row), f"k{key}"])
        for key, row in zip(keys, picks, strict=True)
    ]
    columns = {"id": keys, "text": texts}
    if dimensions:
        values = rng.standard_normal(len(keys) * dimensions, np.float32)
        columns["vector"] = pa.FixedSizeListArray.from_arrays(values, dimensions)
    return pa.table(columns)


def found(collection, text, k=1000):
    return collection.search(Match(text, "text"), k=k, select=[]).keys.tolist()


def contents(collection):
    """Return every row, with every column, by key."""
    description = collection.describe()
    rows = collection.scan(select=description.schema.names).read_all().to_pylist()
    by_key = {row.pop(description.key): row for row in rows}
    assert len(by_key) == len(rows) == description.rows
    return by_key


def stream(*parts):
    """Make a stream of tables. A part that is a function is called when the stream gets there."""

    def batches():
        for part in parts:
            yield from part() or () if callable(part) else part.to_batches()

    return pa.RecordBatchReader.from_batches(parts[0].schema, batches())


def during(stage, action):
    """Make a progress callback that acts once, when long work reaches the stage."""
    pending = [action]

    def on_progress(progress):
        if progress.stage.startswith(stage) and pending:
            pending.pop()()

    on_progress.pending = pending
    return on_progress


def engine_of(db):
    return db._service


def do_chores(db):
    engine_of(db)._database.do_chores(Call())


def files_in(folder, pattern="*"):
    """List the files that hold data."""
    paths = folder.rglob(pattern)
    return sorted(path for path in paths if path.is_file() and path.name != "reserve")


def assert_sound(folder):
    assert [fault for report in maintenance.check(folder) for fault in report.faults] == []


def wait_for_threads(name):
    deadline = time.monotonic() + 300
    while any(thread.name == name for thread in threading.enumerate()):
        assert time.monotonic() < deadline
        # Unlike `join`, this is safe for a thread that is still starting.
        time.sleep(0.001)


def wait_for_merges():
    wait_for_threads("certa-merges")
