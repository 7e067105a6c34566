"""The passages as a shop would hold them: with a price, a source, a document and a vector."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.data import data_path
from benchmarks.text.corpora import PASSAGES, Corpus
from benchmarks.text.run import Run
from certa_client import Collection, TextIndex, VectorIndex
from certa_model.indexes import Index

# Prices are uniform below this, in no relation to the order of rows, and hardly any two are equal.
PRICES = 10**9
SHARES = 0.5, 0.01, 0.0001
_PASSAGES_PER_DOCUMENT = 10


def _derive(count: int | None, target: Path) -> None:
    rows = PASSAGES.table(["title", "body", "source"]).slice(0, count)
    prices = np.random.default_rng(42).integers(PRICES, size=len(rows))
    documents = np.arange(len(rows)) // _PASSAGES_PER_DOCUMENT
    pq.write_table(
        rows.append_column("price", [prices]).append_column("document", [documents]), target
    )


SIZES = {
    "small": Corpus("priced-10k", partial(_derive, 10_000)),
    "large": Corpus("priced", partial(_derive, None)),
}


def text_collection(run: Run, corpus: Corpus) -> Collection:
    if corpus.name not in run.database.list_collections():
        indexes = [TextIndex("title"), TextIndex("body")]
        run.database.create_collection(corpus.name, corpus.path, "id", indexes).optimize()
    return run.database.collection(corpus.name)


def vector_collection(run: Run, corpus: Corpus) -> Collection:
    name = f"{corpus.name}-vectors"
    if name not in run.database.list_collections():
        rows = corpus.table(["body", "price"])
        base = np.load(data_path("vectors/passages/base.npy"), mmap_mode="r")[: len(rows)]
        vectors = pa.FixedSizeListArray.from_arrays(base.ravel(), base.shape[1])
        indexes: list[Index] = [TextIndex("body"), VectorIndex("embedding", metric="cosine")]
        rows = rows.append_column("embedding", vectors)
        run.database.create_collection(name, rows, "id", indexes).optimize()
    return run.database.collection(name)


def price_filter(lowest: object, highest: object) -> str:
    return f"price >= {lowest} AND price <= {highest}"
