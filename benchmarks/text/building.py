"""The time to build the body index, with positions and on every core, and its size."""

import json
import os
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import lance
import pyarrow as pa
import tantivy

from benchmarks.data import size_on_disk
from benchmarks.report import print_table, print_target
from benchmarks.text.corpora import PASSAGES, SMALL
from benchmarks.text.lance_peer import add_text_index, lance_index
from benchmarks.text.lucene import lucene_index
from benchmarks.text.rivals import BODY
from benchmarks.text.run import Run
from benchmarks.timing import abba, timed
from certa_client import Database, TextIndex

# Enough for each of Tantivy's threads to write a single segment, so that it never merges.
_TANTIVY_HEAP_BYTES = 2_000_000_000


def build(run: Run) -> None:
    """Building the body index against Tantivy and Lance, and its size against Lucene's."""
    rows = PASSAGES.table(BODY)
    # JSON is the quickest way through Tantivy's binding, and making it is left out of the time.
    documents = [json.dumps({"body": body}) for body in rows["body"].to_pylist()]
    sizes = {
        "Lucene": size_on_disk(lucene_index(PASSAGES, BODY)),
        "Lance": size_on_disk(lance_index(PASSAGES, BODY) / "_indices"),
    }
    _build_certa(run.database, SMALL.table(BODY), sizes)  # loads the kernels
    builders = {
        "Certa": partial(_build_certa, run.database, rows, sizes),
        "Tantivy": partial(_build_tantivy, documents, sizes),
    }
    if run.with_lance:
        builders["Lance"] = partial(_build_lance, rows)
    seconds = abba(builders, rounds=run.rounds)
    engines = "Certa", "Tantivy", "Lance", "Lucene"
    table = [[name, seconds.get(name, "not timed"), sizes[name] / 1e6] for name in engines]
    print_table("The body index, with positions", ["Engine", "Build, s", "Size, MB"], table)
    print_target("build speed over Tantivy", seconds["Tantivy"] / seconds["Certa"], at_least=1)
    print_target("size over Lucene's", sizes["Certa"] / sizes["Lucene"], at_most=2)


def _build_certa(database: Database, rows: pa.Table, sizes: dict[str, int]) -> float:
    """As for the peers, storing the rows is not part of the time."""
    collection = database.create_collection("building", rows, "id")
    try:
        seconds = timed(lambda: collection.create_index(TextIndex("body")))()
        sizes["Certa"] = collection.describe().indexes[0].size_bytes
    finally:
        database.drop_collection("building")
    return seconds


def _build_tantivy(documents: Sequence[str], sizes: dict[str, int]) -> float:
    def write(index: tantivy.Index) -> None:
        writer = index.writer(_TANTIVY_HEAP_BYTES, num_threads=len(os.sched_getaffinity(0)))
        for document in documents:
            writer.add_json(document)
        writer.commit()
        writer.wait_merging_threads()

    schema = tantivy.SchemaBuilder().add_text_field("body", index_option="position").build()
    with tempfile.TemporaryDirectory() as folder:
        seconds = timed(partial(write, tantivy.Index(schema, folder)))()
        sizes["Tantivy"] = size_on_disk(Path(folder))
    return seconds


def _build_lance(rows: pa.Table) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return timed(partial(add_text_index, lance.write_dataset(rows, folder), "body"))()
