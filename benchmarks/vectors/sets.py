"""The three vector sets, their queries and their exact answers."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from benchmarks.data import DATA, Half, data_path, half_of
from certa_model.indexes import Metric

Matrix = NDArray[np.float32]
# From a matrix of queries to the rows found for each.
Search = Callable[[Matrix], Any]
# Each row gets a random `lot` below this, for filters of any selectivity.
LOTS = 10_000


class Run(NamedTuple):
    found: Any
    seconds: float
    processor_seconds: float


@dataclass(frozen=True)
class SelfTimed:
    """A search in another process, which says how long it took there."""

    run: Callable[[Matrix], Run]

    def __call__(self, queries: Matrix) -> Any:
        return self.run(queries).found


def run(search: Search, queries: Matrix) -> Run:
    if isinstance(search, SelfTimed):
        return search.run(queries)
    start, used = time.perf_counter(), time.process_time()
    return Run(search(queries), time.perf_counter() - start, time.process_time() - used)


@dataclass(frozen=True)
class VectorSet:
    name: str
    metric: Metric

    @property
    def base_file(self) -> Path:
        return data_path(f"vectors/{self.name}/base.npy")

    @cached_property
    def base(self) -> Matrix:
        return np.asarray(np.load(self.base_file, mmap_mode="r"))

    @property
    def indexes(self) -> Path:
        """The folder that keeps every contender's built index between runs."""
        return DATA / "indexes" / "vectors" / self.name

    def table(self, rows: slice | NDArray[np.int64] = slice(None)) -> pa.Table:
        part = self.base[rows]
        vectors = pa.FixedSizeListArray.from_arrays(part.ravel(), part.shape[1])
        ids = np.arange(len(self.base))
        lots = np.random.default_rng(0).integers(LOTS, size=len(ids))
        return pa.table({"id": ids[rows], "lot": lots[rows], "vector": vectors})

    def workload(self, half: Half, k: int, count: int | None = None) -> Workload:
        queries, exact = (
            np.array(half_of(np.load(data_path(f"vectors/{self.name}/{name}.npy")), half)[:count])
            for name in ("queries", "neighbors")
        )
        return Workload(f"{half}-{len(queries)}-k{k}", queries, exact[:, :k], k)


@dataclass(frozen=True)
class Workload:
    name: str
    queries: Matrix
    exact: NDArray[np.int32]
    k: int

    def recall(self, search: Search) -> float:
        return mean_recall(search(self.queries), self.exact)


def mean_recall(found: Iterable[ArrayLike], exact: Iterable[ArrayLike]) -> float:
    pairs = zip(found, exact, strict=True)
    shares = [np.isin(right, hits).mean() for hits, right in pairs if np.size(right)]
    return float(np.mean(shares))


SETS = {
    each.name: each
    for each in (
        VectorSet("fashion-mnist", "l2"),
        VectorSet("word-vectors", "cosine"),
        VectorSet("passages", "cosine"),
    )
}
