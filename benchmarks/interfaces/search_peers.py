"""Lucene and FAISS doing the job of a search."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import faiss
import numpy as np

from benchmarks.interfaces.searches import Search
from benchmarks.interfaces.searching import Answers
from benchmarks.interfaces.stage import SIZES, Stage
from benchmarks.text import workloads
from benchmarks.text.lucene import Lucene, open_lucene
from benchmarks.text.run import warm_up
from benchmarks.timing import Pass, timed
from benchmarks.vectors import sets
from benchmarks.vectors.peers import FaissIvf
from benchmarks.vectors.sweep import Sweep

# Lucene folds fewer accents, and counts a phrase's slop in moves, so a few queries may differ.
_LEAST_AGREEMENT = 0.85


@dataclass(frozen=True)
class _FirstPassages(sets.VectorSet):
    rows: int

    @cached_property
    def base(self) -> sets.Matrix:
        return sets.SETS["passages"].base[: self.rows]

    @property
    def indexes(self) -> Path:
        whole = super().indexes
        return whole if self.rows == SIZES["large"] else whole.with_name(f"passages-{self.rows}")


class Peers:
    def __init__(self, stage: Stage, shop: Lucene, foreign: Lucene) -> None:
        self._stage = stage
        self._lucenes = {"shop": shop, "skus": shop, "foreign": foreign}
        self._ivf = FaissIvf(_FirstPassages("passages", "cosine", stage.rows))
        self.pids = shop.pid, foreign.pid

    def warm_up(self, searches: Sequence[Search]) -> None:
        cells: dict[Lucene, list[tuple[workloads.Workload, int]]] = {}
        for search in searches:
            if peer_name(search) == "Lucene":
                cell = self._workload(search), search.k
                cells.setdefault(self._lucenes[search.collection], []).append(cell)
        for lucene, its_cells in cells.items():
            warm_up(lucene, its_cells)

    def rival(self, search: Search, ours: Answers) -> Pass:
        """Return a pass of the peer, which finds as many hits as `ours` or as good ones."""
        if peer_name(search) == "FAISS":
            return self._faiss(search, ours)
        lucene = self._lucenes[search.collection]
        theirs = lucene.search(self._workload(search), search.k)
        same = np.mean([len(a[0]) == len(b.keys) for a, b in zip(ours, theirs, strict=True)])
        if search.share is None and same < _LEAST_AGREEMENT:
            raise SystemExit(f"{search.name}: only {same:.0%} of queries have Lucene's hit count")
        return lambda: lucene.seconds(self._workload(search), search.k)

    def _workload(self, search: Search) -> workloads.Workload:
        texts = self._stage.inputs[search.inputs]
        if search.share:
            texts = ["{}\t{}\t{}".format(text, *search.new_prices()) for text in texts]
        return workloads.Workload(search.name, cast(Any, search.peer), texts)

    def _faiss(self, search: Search, ours: Answers) -> Pass:
        queries, k = np.array(self._stage.inputs["vectors"]), search.k
        if search.peer == "FAISS flat":
            flat = self._flat
            return timed(lambda: [flat.search(query, k) for query in queries[:, None]])
        exact = self._flat.search(queries, k)[1]
        recall = sets.mean_recall((keys for keys, _ in ours), exact)
        sweep = Sweep(self._ivf, sets.Workload(f"interfaces-k{k}", queries, exact, k))
        if (best := sweep.best(recall)) is None:
            raise SystemExit(f"{search.name}: FAISS does not reach a recall of {recall:.3f}")
        single = self._ivf.single(k, best.width, best.rerank)
        return timed(lambda: single(queries))

    @cached_property
    def _flat(self) -> Any:
        index = faiss.IndexFlatIP(self._stage.vectors.shape[1])
        index.add(self._stage.vectors)
        return index


def peer_name(search: Search) -> str | None:
    return search.peer and ("FAISS" if search.peer.startswith("FAISS") else "Lucene")


@contextmanager
def open_peers(stage: Stage) -> Iterator[Peers]:
    fields = ["title", "body", "source", "price", "sku"]
    with (
        open_lucene(stage.shop, fields, stored=True) as shop,
        open_lucene(stage.foreign, ["body"]) as foreign,
    ):
        yield Peers(stage, shop, foreign)
