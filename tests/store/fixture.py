"""Makes a folder in today's format, to be committed when that format is fixed.

    python -m tests.store.fixture FOLDER

The rows come from arithmetic alone, so that any later release can work out what they must be.
"""

import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pyarrow as pa

from certa_client import TextIndex, VectorIndex, connect
from certa_core.store import maintenance, rowfile

WORDS = [
    "copper",
    "kettles",
    "running",
    "the",
    "café",
    "图书馆",
    "tin",
    "tray",
    "of",
    "moss",
    "fern",
]
INDEXES = [
    TextIndex("text", language="english"),
    TextIndex("tags", positions=False),
    VectorIndex("vector", partition_size=64),
]
SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "text": pa.string(),
        "tags": pa.list_(pa.string()),
        "vector": pa.list_(pa.float32(), 4),
    }
)
LOADED_ROWS = 5_000
NOTES = [{"name": "alpha", "text": "first note"}, {"name": "βeta", "text": "second note"}]
LOG = [{"id": key, "line": f"{key:120}"} for key in range(2_200)]


def row(key, variant=0):
    mixed = (key + 1) * 2_654_435_761 + variant
    return {
        "id": key,
        "text": " ".join(WORDS[(mixed >> 3 * place) % len(WORDS)] for place in range(1 + key % 4)),
        "tags": None if key % 5 else [WORDS[key % 3], "tagged"],
        "vector": [float(mixed % prime) for prime in (101, 103, 107, 109)],
    }


def live_rows():
    rows = [
        row(key, key == 7) for key in range(LOADED_ROWS + 1) if key != 3 and not 200 <= key < 400
    ]
    return [one | {"year": 2020 if one["id"] == 9 else None} for one in rows]


def make_log(folder):
    """Its one large segment keeps an earlier file, and its last row is in the manifest."""
    with connect(folder) as db, mock.patch.object(rowfile, "_MOST_BATCH_ROWS", 256):
        log = db.create_collection("log", LOG[:2_100], key="id")
        log.upsert(LOG[2_100:-1])
        log.optimize()
        log.upsert(LOG[-1:])


def make(folder):
    with tempfile.TemporaryDirectory() as scratch:
        with connect(scratch, background_merges=False) as db:
            rows = pa.Table.from_pylist([row(key) for key in range(LOADED_ROWS)], SCHEMA)
            docs = db.create_collection("docs", rows, key="id", indexes=INDEXES)
            docs.delete(keys=list(range(200, 400)))
            docs.delete(keys=[3])
            docs.upsert([row(7, 1), row(LOADED_ROWS)])
            docs.update([{"id": 9, "year": 2020}])
            db.set_alias("live", "docs")
            db.create_collection("notes", NOTES, key="name", indexes=[TextIndex("text")])
        make_log(scratch)
        maintenance.backup(scratch, folder)
    shutil.rmtree(folder / "staging")
    (folder / "changes").unlink()


if __name__ == "__main__":
    make(Path(sys.argv[1]))
