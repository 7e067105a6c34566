"""Trial queries for an index being built, and the real search kernel to run them through."""

import math

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from certa_core.masks import Allowed
from certa_core.native.memory import with_arena
from certa_core.ranking import SegmentKeys, empty_ranking
from certa_core.vector.batch import Request, Searchable, search_batch
from certa_core.vector.centroids import nearest_centroids
from certa_core.vector.columns import Column, open_column
from certa_core.vector.distances import COSINE, DOT
from certa_core.vector.probing import Family
from certa_core.vector.space import Matrix, Rows, stored_vectors
from certa_core.vector.workers import Workers

_SAMPLED_ROWS = 4096
# The first bands are stored rows, up to these shares of them in order of remoteness.
_BAND_ENDS = (0.55, 0.9, 1.0)
_BAND_QUERIES, _ALIENS = 512, 64
_FEWEST_IN_SLICE = 24


class Trials:
    def __init__(self, column: Column, family: Family, workers: Workers) -> None:
        self.column, self.family, self.workers = column, family, workers
        self._data = Searchable(
            dimensions=column.dimensions,
            columns=Column.table([column]),
            keys=SegmentKeys.table([SegmentKeys(values=np.arange(column.row_count))]),
            families=Family.table([family]),
        )

    def bands(self, rows: Rows, rng: np.random.Generator) -> tuple[list[Matrix], Matrix]:
        """Return queries for each band, and its remoteness. The last band is random directions."""
        sample = stored_vectors(self.column, rng.choice(rows, min(_SAMPLED_ROWS, len(rows))))
        aliens = self._aliens(sample[:_BAND_QUERIES], rng)
        remoteness, far = self._remoteness(sample), self._remoteness(aliens)
        ends = [int(end * len(sample)) for end in _BAND_ENDS]
        groups = np.split(np.argsort(remoteness), ends)[:-1]
        queries = [sample[np.sort(group)[:_BAND_QUERIES]] for group in groups]
        middles = [np.median(each) for each in (*(remoteness[group] for group in groups), far)]
        if middles[-1] <= middles[-2]:
            aliens, middles[-1] = queries[-1], middles[-2]
        return [*queries, aliens], np.array(middles, np.float32)

    def _remoteness(self, queries: Matrix) -> Matrix:
        space, centroids = self.family.space, self.family.centroids
        if space.metric == DOT:
            # A row as long as the ceiling has the point that it would have as a query.
            lengths = np.linalg.norm(queries.astype(np.float64), axis=1, keepdims=True)
            stretch = min(space.ceiling, 1e38) / np.maximum(lengths, 1e-50)
            queries = (queries * stretch).astype(np.float32)
        listed = pa.FixedSizeListArray.from_arrays(queries.ravel(), self.column.dimensions)
        column, rows = (
            open_column(pa.chunked_array([listed])),
            np.arange(len(queries), dtype=np.int32),
        )
        _, errors = nearest_centroids(space, centroids, column, rows, self.workers)
        return np.asarray(np.log(errors + np.float32(1e-30)))

    def _aliens(self, vectors: Matrix, rng: np.random.Generator) -> Matrix:
        """Return vectors as far from the middle as rows are, but in no direction of theirs."""
        points = vectors.astype(np.float64)
        if self.family.space.metric == COSINE:
            points /= np.linalg.norm(points, axis=1, keepdims=True)
        middle = np.median(points, axis=0)
        spread = np.median(np.linalg.norm(points - middle, axis=1)) / math.sqrt(len(middle))
        aliens = middle + (spread or 1) * rng.normal(size=(_ALIENS, len(middle)))
        return np.asarray(aliens.clip(-1e38, 1e38), np.float32)

    def search(
        self, queries: Matrix, k: int, allowed: Allowed, line: list[float] | None
    ) -> tuple[Matrix, NDArray[np.float64]]:
        """Search with a line of effort, or exactly. Return distances (NaN for none) and works."""
        found, works = np.full((len(queries), k), np.nan, np.float32), np.zeros(len(queries))
        table, call = Allowed.table([allowed]), self.workers.call

        def search(part: slice) -> None:
            request = Request(
                metric=self.family.space.metric,
                exact=line is None,
                max_distance=math.inf,
                trial=np.array(line or [], np.float32),
                works=works[part],
            )
            offsets, *_, distances = arrays = empty_ranking(len(queries[part]), k)
            with_arena(search_batch, self._data, request, table, queries[part], k, call, *arrays)
            call.check()
            found[part][np.arange(k) < np.diff(offsets)[:, None]] = distances[: offsets[-1]]

        size = max(_FEWEST_IN_SLICE, -(-len(queries) // self.workers.count))
        self.workers.each(search, [slice(at, at + size) for at in range(0, len(queries), size)])
        return found, works
