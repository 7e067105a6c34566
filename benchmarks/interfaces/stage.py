"""The rows and queries of one size. No kernel or constant was tuned on these queries."""

import random
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.data import data_path
from benchmarks.features.catalogue import SIZES as PRICED
from benchmarks.text.corpora import Corpus, scifact_claims
from benchmarks.text.workloads import misspelt
from benchmarks.vectors.sets import SETS, Matrix
from certa_client import Database, TextIndex, VectorIndex

SIZES = {"small": 10_000, "middle": 103_030, "large": 1_030_304}
QUERIES = 40
COLUMNS = ["title", "body", "source", "price", "document", "sku"]
TEXT_INDEXES = [TextIndex("title"), TextIndex("body")]
VECTOR_INDEX = VectorIndex("embedding", "cosine")
_WORD = re.compile(r"[^\W_]+")


@dataclass(frozen=True)
class Stage:
    rows: int

    @property
    def shop(self) -> Corpus:
        return Corpus(f"shop-{self.rows}", partial(_derive_shop, self.rows))

    @property
    def foreign(self) -> Corpus:
        return Corpus(f"translations-{self.rows}", partial(_derive_foreign, self.rows))

    @cached_property
    def vectors(self) -> Matrix:
        return SETS["passages"].base[: self.rows]

    def with_vectors(self, columns: Sequence[str]) -> pa.Table:
        vectors = pa.FixedSizeListArray.from_arrays(self.vectors.ravel(), self.vectors.shape[1])
        return self.shop.table(columns).append_column("embedding", vectors)

    def fill(self, database: Database) -> None:
        """Create the collections that are searched, each as one segment."""
        contents: dict[str, Callable[[], tuple[Any, ...]]] = {
            "shop": lambda: (self.with_vectors(COLUMNS), "id", [*TEXT_INDEXES, VECTOR_INDEX]),
            "skus": lambda: (self.shop.table(["sku", "body"]), "sku", TEXT_INDEXES[1:]),
            "foreign": lambda: (self.foreign.table(["body"]), "id", TEXT_INDEXES[1:]),
        }
        for name in contents.keys() - database.list_collections():
            database.create_collection(name, *contents[name]()).optimize()

    @cached_property
    def inputs(self) -> dict[str, Sequence[Any]]:
        """The query sets, which are the same at every size."""
        rng = random.Random(7)
        sample = next(PRICED["large"].batches(["title", "body"])).slice(0, SIZES["small"])
        counts = Counter(_WORD.findall(" ".join(sample["body"].to_pylist()).lower()))
        common = [word for word, _ in counts.most_common(50)]
        titles = [text for text in _words_only(sample["title"].to_pylist()) if " " in text]
        foreign = next(Corpus("translations").batches(["title"]))["title"].to_pylist()
        claims = _words_only(list(scifact_claims().values()))[:QUERIES]
        long_words = [max(claim.split(), key=len) for claim in claims]
        return {
            "claims": claims,
            "titles": titles[:QUERIES],
            "unfinished": [text[: text.rindex(" ") + 4] for text in titles[:QUERIES]],
            "long titles": [text for text in titles if len(text.split()) > 3][:QUERIES],
            "common": [" ".join(rng.sample(common, 3)) for _ in range(QUERIES)],
            "misspelt": [misspelt(word, rng) for word in long_words],
            "foreign": [text for text in _words_only(foreign) if not text.isascii()][:QUERIES],
            "vectors": list(self._query_vectors),
            "both": list(zip(claims, self._query_vectors, strict=True)),
        }

    @property
    def _query_vectors(self) -> Matrix:
        return SETS["passages"].workload("report", 10, QUERIES).queries


def _words_only(texts: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(" ".join(_WORD.findall(text.lower())) for text in texts))


def _derive_shop(rows: int, target: Path) -> None:
    table = PRICED["large"].table(COLUMNS[:-1]).slice(0, rows)
    numbers = pa.array(np.random.default_rng(7).permutation(len(table)) + 10**9).cast("string")
    skus = pc.binary_join_element_wise("sku", numbers, "-")
    pq.write_table(table.append_column("sku", skus), target)


def _derive_foreign(rows: int, target: Path) -> None:
    pq.write_table(pq.read_table(data_path("translations.parquet")).slice(0, rows), target)
