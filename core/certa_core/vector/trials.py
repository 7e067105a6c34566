"""Trial queries for an index being built, and the real search kernel to run them through."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from certa_core.masks import Allowed
from certa_core.native.memory import with_arena
from certa_core.ranking import SegmentKeys, empty_ranking
from certa_core.vector.batch import Request, Searchable, search_batch
from certa_core.vector.columns import Column
from certa_core.vector.distances import COSINE
from certa_core.vector.effort import Effort
from certa_core.vector.kept import NO_ROWS
from certa_core.vector.probing import Family
from certa_core.vector.space import Matrix, Rows, stored_vectors
from certa_core.vector.workers import Workers

_FEWEST_IN_SLICE = 24
_BLENDED_ROWS = 16
# A row's subject is the mean of its nearest few in the sample.
_SUBJECT_ROWS = 8


class Outcome(NamedTuple):
    # The distances of each query's hits; NaN for none.
    distances: Matrix
    works: NDArray[np.float64]
    # Each query's k-th distance, in the index's space.
    reached: NDArray[np.float64]


def _less_subjects(points: NDArray[np.float64], sample: NDArray[np.float64]) -> NDArray[np.float64]:
    distances = np.square(sample).sum(axis=1) - 2 * points @ sample.T
    # The nearest is the point itself.
    nearest = np.argsort(distances, axis=1)[:, 1 : 1 + _SUBJECT_ROWS]
    return np.asarray(points - sum(sample[each] for each in nearest.T) / _SUBJECT_ROWS)


class Trials:
    def __init__(self, column: Column, family: Family, workers: Workers) -> None:
        self.column, self.family, self.workers = column, family, workers
        self._data = Searchable(
            dimensions=column.dimensions,
            columns=Column.table([column]),
            keys=SegmentKeys.table([SegmentKeys(values=np.arange(column.row_count))]),
            families=Family.table([family]),
        )

    def queries(self, rows: Rows, count: int, rng: np.random.Generator) -> Matrix:
        """Return `count` queries of each of five kinds. Any kind can be the hardest for an index.

        They are stored rows; points halfway between two rows; details, which are what sets a row
        apart from its subject; blends of many rows, which vary as rows do but belong to no cluster;
        and last strays, as far out as rows but in no direction of theirs.
        """
        stored = stored_vectors(self.column, rng.choice(rows, 4 * count))
        points = stored.astype(np.float64)
        if self.family.space.metric == COSINE:
            points /= np.linalg.norm(points, axis=1, keepdims=True)
        middle = np.median(points, axis=0)
        offsets = points - middle
        pairs = (offsets[count : 2 * count] + offsets[-count:]) / 2
        details = _less_subjects(offsets[2 * count : 3 * count], offsets)
        blends = sum(rng.choice(offsets, count) for _ in range(_BLENDED_ROWS))
        spread = np.median(np.linalg.norm(offsets, axis=1)) / math.sqrt(len(middle))
        strays = (spread or 1) * rng.normal(size=(count, len(middle)))
        made = middle + np.stack([pairs, details, blends / math.sqrt(_BLENDED_ROWS), strays])
        made = made.clip(-1e38, 1e38).astype(np.float32)
        # Rows that cancel leave a vector with no cosine.
        made = np.where(made.any(axis=2, keepdims=True), made, stored[:count])
        return np.concatenate([stored[None, :count], made])

    def search(self, queries: Matrix, k: int, allowed: Allowed, effort: Effort | None) -> Outcome:
        """Search with an effort, or exactly."""
        found = np.full((len(queries), k), np.nan, np.float32)
        works, reached = np.zeros((2, len(queries)))
        table, call = Allowed.table([allowed]), self.workers.call

        def search(part: slice) -> None:
            request = Request(
                metric=self.family.space.metric,
                exact=effort is None,
                max_distance=math.inf,
                trial=Effort.table([effort]) if effort else None,
                works=works[part],
                reached=reached[part],
            )
            offsets, _, _, distances = arrays = empty_ranking(len(queries[part]), k)
            given = self._data, request, table, NO_ROWS, queries[part], k, call
            with_arena(search_batch, *given, *arrays)
            call.check()
            found[part][np.arange(k) < np.diff(offsets)[:, None]] = distances[: offsets[-1]]

        size = max(_FEWEST_IN_SLICE, -(-len(queries) // self.workers.count))
        self.workers.each(search, [slice(at, at + size) for at in range(0, len(queries), size)])
        return Outcome(found, works, reached)
