"""The collections that are searched. Each is a Parquet file whose `id` is the row number."""

import csv
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet as pq

from benchmarks.data import DATA, atomic, data_path

_SYNTHETIC_ROWS = 10_000_000
# The share of a repeated passage's words that are replaced, so that copies do not simply tie.
_SUBSTITUTED = 0.2


@dataclass(frozen=True)
class Corpus:
    name: str
    # Writes the file, for a corpus that is derived from other data.
    derive: Callable[[Path], None] | None = None

    @property
    def path(self) -> Path:
        file = f"{self.name}.parquet"
        if self.derive and not (DATA / file).exists():
            with atomic(DATA / file) as target:
                self.derive(target)
        return data_path(file)

    @property
    def row_count(self) -> int:
        return int(pq.read_metadata(self.path).num_rows)

    def table(self, fields: Sequence[str]) -> pa.Table:
        return pq.read_table(self.path, columns=["id", *fields])

    def batches(self, fields: Sequence[str]) -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(self.path, pre_buffer=False) as file:
            yield from file.iter_batches(columns=["id", *fields])

    def index_folder(self, engine: str, fields: Sequence[str]) -> Path:
        """Where a peer keeps its index between runs."""
        return DATA / "indexes" / "-".join([engine, self.name, *fields])


def _derive_small(target: Path) -> None:
    pq.write_table(PASSAGES.table(["title", "body"]).slice(0, 10_000), target)


def _derive_synthetic(target: Path) -> None:
    """Repeat the bodies. After the first copy, some words become others drawn from the corpus."""
    bodies = PASSAGES.table(["body"])["body"].combine_chunks()
    split = pc.split_pattern(bodies, " ")
    schema = pa.schema({"id": pa.int64(), "body": pa.string()})
    rng = np.random.default_rng(42)
    with pq.ParquetWriter(target, schema, compression="zstd") as writer:
        for first in range(0, _SYNTHETIC_ROWS, len(bodies)):
            picks = np.arange(len(split.values))
            if first:
                replaced = rng.random(len(picks)) < _SUBSTITUTED
                picks[replaced] = rng.integers(len(picks), size=replaced.sum())
            words = pa.ListArray.from_arrays(split.offsets, split.values.take(picks))
            copy = pc.binary_join(words, " ")[: _SYNTHETIC_ROWS - first]
            table = pa.table([np.arange(first, first + len(copy)), copy], schema=schema)
            writer.write_table(table, row_group_size=65_536)


def _derive_scifact(target: Path) -> None:
    """Title and abstract share one field, as in the published BM25 baseline."""
    papers = pyarrow.json.read_json(data_path("sources/scifact/corpus.jsonl.gz"))
    bodies = pc.binary_join_element_wise(papers["title"], papers["text"], " ")
    rows = {"id": np.arange(len(papers)), "paper": papers["_id"], "body": bodies}
    pq.write_table(pa.table(rows), target)


PASSAGES = Corpus("corpus")
SMALL = Corpus("corpus-10k", _derive_small)
SYNTHETIC = Corpus("synthetic-10m", _derive_synthetic)
SCIFACT = Corpus("scifact", _derive_scifact)


def scifact_claims() -> dict[str, str]:
    lines = data_path("sources/scifact/queries.jsonl").read_text("utf-8").splitlines()
    return {claim["_id"]: claim["text"] for claim in map(json.loads, lines)}


def scifact_judgements() -> dict[str, dict[str, int]]:
    """Per test claim, the relevance of each judged paper."""
    judgements: dict[str, dict[str, int]] = defaultdict(dict)
    with data_path("sources/scifact/qrels/test.tsv").open(newline="") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            judgements[row["query-id"]][row["corpus-id"]] = int(row["score"])
    return judgements
