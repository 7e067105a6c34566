"""ScaNN, FAISS and Lance behind one interface. Each index is built once and kept."""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import faiss
import lance

from benchmarks.data import atomic
from benchmarks.timing import timed
from benchmarks.vectors.scann_process import ask_scann
from benchmarks.vectors.sets import Matrix, Run, Search, SelfTimed, VectorSet


class Peer:
    """An index with two settings: how widely it looks, and how many rows it re-ranks per hit."""

    name: str
    rerank_factors: Sequence[int] = (1, 2, 3, 4, 6, 9, 14, 20, 32)

    widest = 4096
    # Some indexes take many minutes to build. Without this, those not built yet are left out.
    builds_missing = True

    def __init__(self, data: VectorSet) -> None:
        self.data = data

    @property
    def folder(self) -> Path:
        return self.data.indexes / self.name

    @property
    def is_left_out(self) -> bool:
        return not (self.builds_missing or self.folder.exists())

    @cached_property
    def index(self) -> Any:
        if not self.folder.exists():
            with atomic(self.folder) as partial:
                partial.mkdir()
                self.build(partial)
        return self.load(self.folder)

    def build(self, folder: Path) -> float:
        """Save a new index, and return the seconds that making it took."""
        raise NotImplementedError

    def load(self, folder: Path) -> Any:
        raise NotImplementedError

    def batch(self, k: int, width: int, rerank: int) -> Search:
        raise NotImplementedError

    def single(self, k: int, width: int, rerank: int) -> Search:
        """Like `batch`, with a call for each query."""
        search = self.batch(k, width, rerank)
        return lambda queries: [search(query)[0] for query in queries[:, None]]

    @property
    def partitions(self) -> int:
        return 1 << round(math.log2(2 * math.sqrt(len(self.data.base))))


class Scann(Peer):
    name = "ScaNN"

    def build(self, folder: Path) -> float:
        settings = str(self.data.base_file), self.data.metric == "cosine", self.partitions
        return float(ask_scann("build", *settings, str(folder)))

    def load(self, folder: Path) -> Any:
        return str(folder)

    def batch(self, k: int, width: int, rerank: int, singly: bool = False) -> Search:
        call = "search", self.index, singly, (k, k * rerank, width)
        return SelfTimed(lambda queries: Run(*ask_scann(*call, queries)))

    def single(self, k: int, width: int, rerank: int) -> Search:
        return self.batch(k, width, rerank, singly=True)


class Faiss(Peer):
    def empty(self) -> Any:
        raise NotImplementedError

    def described(self, description: str) -> Any:
        metric = faiss.METRIC_INNER_PRODUCT if self.data.metric == "cosine" else faiss.METRIC_L2
        return faiss.index_factory(self.data.base.shape[1], description, metric)

    def build(self, folder: Path) -> float:
        index, base = self.empty(), self.data.base
        seconds = timed(lambda: (index.train(base), index.add(base)))()
        faiss.write_index(index, str(folder / "index"))
        return seconds

    def load(self, folder: Path) -> Any:
        return faiss.read_index(str(folder / "index"))


class FaissHnsw(Faiss):
    name = "FAISS HNSW"
    rerank_factors = (1, 2)

    def empty(self) -> Any:
        index = self.described("HNSW24,SQ8")
        index.hnsw.efConstruction = 100
        return index

    def batch(self, k: int, width: int, rerank: int) -> Search:
        index = self.index
        settings = faiss.SearchParametersHNSW(efSearch=width)
        if rerank > 1:
            index = faiss.IndexRefineFlat(index, faiss.swig_ptr(self.data.base))
            settings = faiss.IndexRefineSearchParameters(
                k_factor=rerank, base_index_params=settings
            )
        return lambda queries: index.search(queries, k, params=settings)[1]


class FaissIvf(Faiss):
    name = "FAISS IVF"

    def empty(self) -> Any:
        subspaces = self.data.base.shape[1] // 2
        return self.described(f"IVF{self.partitions},PQ{subspaces}x4fs,RFlat")

    def batch(self, k: int, width: int, rerank: int) -> Search:
        index, probes = self.index, faiss.SearchParametersIVF(nprobe=width)
        settings = faiss.IndexRefineSearchParameters(k_factor=rerank, base_index_params=probes)
        return lambda queries: index.search(queries, k, params=settings)[1]


class Lance(Peer):
    def __init__(self, data: VectorSet, kind: str) -> None:
        super().__init__(data)
        self.kind, self.name = kind, f"Lance {kind}"
        self.rerank_factors = (1,) if kind.endswith("FLAT") else (1, 2, 4, 10)

    def build(self, folder: Path) -> float:
        rows, dimensions = self.data.base.shape
        options: dict[str, Any] = {"metric": self.data.metric}
        if self.kind.endswith("PQ"):
            options["num_sub_vectors"] = dimensions // 4
        dataset = lance.write_dataset(self.data.table(), folder, max_rows_per_file=rows)
        return timed(lambda: dataset.create_index("vector", self.kind, "index", **options))()

    def load(self, folder: Path) -> Any:
        dataset = lance.dataset(folder)
        dataset.prewarm_index("index")
        return dataset

    def batch(self, k: int, width: int, rerank: int) -> Search:
        settings = {"column": "vector", "k": k, "refine_factor": rerank if rerank > 1 else None}
        if "HNSW" in self.kind:
            settings |= {"ef": max(width, k * rerank), "nprobes": 1_000}
        else:
            settings |= {"nprobes": width}

        def search(query: Matrix) -> Any:
            nearest = {"q": query, **settings}
            # In a dataset of one file, a row's id is its number.
            hits = self.index.to_table(nearest=nearest, columns=["_distance"], with_row_id=True)
            return hits["_rowid"].to_numpy()

        return lambda queries: [search(query) for query in queries]
