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
from certa_core.vector.effort import BANDS
from certa_core.vector.probing import Family
from certa_core.vector.space import Matrix, Rows, stored_vectors
from certa_core.vector.workers import Workers

_SAMPLED_ROWS = 4096
# The first bands are stored rows, up to these shares of them in order of remoteness.
_BAND_ENDS = (0.55, 0.9, 1.0)
_BAND_QUERIES, _ALIENS = 512, 64
_FEWEST_IN_SLICE = 24
# A row with this many twins finds its hits far more easily than a new query, and is no fair trial.
_TOO_MANY_TWINS = 3
# Twins lie within a share of the squared distances to the nearest centroid and to a far hit.
# Since that hit may be a twin too, a smaller share of the first distance is enough by itself.
_TWIN_SHARE, _SURE_TWIN_SHARE, _FAR_HIT = 0.5, 0.05, 64
# A line of effort that stops as soon as it has its hits.
_GLANCE = [1.0, 0.0, math.log(16), 0.0] * BANDS
_BLENDED_ROWS = 16
# Blends are much harder for a graph than real queries are, so it bears this share of easy trials.
_TWINNED_IN_GRAPHS = 0.3


class Trials:
    def __init__(self, column: Column, family: Family, workers: Workers) -> None:
        self.column, self.family, self.workers = column, family, workers
        self._data = Searchable(
            dimensions=column.dimensions,
            columns=Column.table([column]),
            keys=SegmentKeys.table([SegmentKeys(values=np.arange(column.row_count))]),
            families=Family.table([family]),
        )

    def bands(
        self, rows: Rows, graphs: bool, rng: np.random.Generator
    ) -> tuple[list[Matrix], Matrix]:
        """Return queries for each band, and its remoteness. The last band is random directions."""
        sample = stored_vectors(self.column, rng.choice(rows, min(_SAMPLED_ROWS, len(rows))))
        aliens = self._aliens(sample[:_BAND_QUERIES], rng)
        remoteness, far = self._remoteness(sample), self._remoteness(aliens)
        twinned = self._have_twins(sample, remoteness)
        if twinned.mean() > (_TWINNED_IN_GRAPHS if graphs else 0):
            sample[twinned] = self._blends(sample, int(twinned.sum()), rng)
            remoteness[twinned] = self._remoteness(sample[twinned])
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

    def _points(self, vectors: Matrix) -> NDArray[np.float64]:
        points = vectors.astype(np.float64)
        if self.family.space.metric == COSINE:
            points /= np.linalg.norm(points, axis=1, keepdims=True)
        return points

    def _have_twins(self, vectors: Matrix, remoteness: Matrix) -> NDArray[np.bool_]:
        """Say which of these stored vectors have too many copies or near-copies."""
        everything = Allowed(count=self.column.row_count)
        _, rows, _ = self.search(vectors, _FAR_HIT, everything, _GLANCE)
        near, far = (self._gaps(vectors, rows[:, rank]) for rank in (_TOO_MANY_TWINS, -1))
        centroid = np.exp(remoteness.astype(np.float64))
        bar = np.maximum(_TWIN_SHARE * np.minimum(centroid, far), _SURE_TWIN_SHARE * centroid)
        return np.asarray(near <= bar)

    def _gaps(self, vectors: Matrix, rows: Rows) -> NDArray[np.float64]:
        """Return each vector's squared distance from its row, at the space's scale."""
        found, gaps = rows >= 0, np.full(len(rows), np.inf)
        offsets = self._points(stored_vectors(self.column, rows[found]))
        offsets -= self._points(vectors[found])
        gaps[found] = (np.linalg.norm(offsets, axis=1) * self.family.space.scale) ** 2
        return gaps

    def _blends(self, vectors: Matrix, count: int, rng: np.random.Generator) -> Matrix:
        """Return new vectors that vary as these do, in the same directions and by as much."""
        points = self._points(vectors)
        middle = np.median(points, axis=0)
        offsets = sum(rng.choice(points, count) - middle for _ in range(_BLENDED_ROWS))
        blends = middle + offsets / math.sqrt(_BLENDED_ROWS)
        return np.asarray(blends.clip(-1e38, 1e38), np.float32)

    def _aliens(self, vectors: Matrix, rng: np.random.Generator) -> Matrix:
        """Return vectors as far from the middle as rows are, but in no direction of theirs."""
        points = self._points(vectors)
        middle = np.median(points, axis=0)
        spread = np.median(np.linalg.norm(points - middle, axis=1)) / math.sqrt(len(middle))
        aliens = middle + (spread or 1) * rng.normal(size=(_ALIENS, len(middle)))
        return np.asarray(aliens.clip(-1e38, 1e38), np.float32)

    def search(
        self, queries: Matrix, k: int, allowed: Allowed, line: list[float] | None
    ) -> tuple[Matrix, Rows, NDArray[np.float64]]:
        """Search with a line of effort, or exactly.

        Return the hits' distances (NaN for none), their rows (-1 for none) and each query's work.
        """
        rows = np.full((len(queries), k), -1, np.int32)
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
            offsets, addresses, _, distances = arrays = empty_ranking(len(queries[part]), k)
            with_arena(search_batch, self._data, request, table, queries[part], k, call, *arrays)
            call.check()
            filled, end = np.arange(k) < np.diff(offsets)[:, None], offsets[-1]
            found[part][filled], rows[part][filled] = distances[:end], addresses[:end]

        size = max(_FEWEST_IN_SLICE, -(-len(queries) // self.workers.count))
        self.workers.each(search, [slice(at, at + size) for at in range(0, len(queries), size)])
        return found, rows, works
