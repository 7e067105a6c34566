"""k-means over stored rows. Each round streams a new sample, so none is held in memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from certa_core.vector.centroids import make_centroids, nearest_centroids
from certa_core.vector.columns import Column
from certa_core.vector.space import Matrix, Rows, Space, points_of, sum_points
from certa_core.vector.workers import Workers

# A cluster with less than this share of the mean size is given up, and a large one halved.
_STARVED = 1 / 8
_NUDGE = 0.1


@dataclass(frozen=True)
class Clustering:
    space: Space
    column: Column
    workers: Workers
    rng: np.random.Generator

    def sample(self, rows: Rows, count: int) -> Rows:
        if count >= len(rows):
            return rows
        return np.sort(self.rng.choice(rows, count, replace=False, shuffle=False))

    def improve(self, rows: Rows, centers: Matrix) -> tuple[Matrix, Matrix, Rows]:
        """Move each center to its rows' mean. Return centers, spreads and each row's center."""
        centroids = make_centroids(centers, np.zeros(len(centers), np.float32))
        homes, errors = nearest_centroids(self.space, centroids, self.column, rows, self.workers)
        sizes = np.bincount(homes, minlength=len(centers))
        sums = sum_points(self.space, self.column, rows, homes, len(centers))
        means = np.where(
            sizes[:, None], sums / np.maximum(sizes, 1, dtype=np.float32)[:, None], centers
        )
        # One typical error among each cluster's own steadies the spreads of small ones.
        spreads = (np.bincount(homes, errors, len(centers)) + np.median(errors)) / (sizes + 1)
        return means, spreads.astype(np.float32), homes

    def cluster(
        self, rows: Rows, count: int, samples: Sequence[int], stage: str | None = None
    ) -> tuple[Matrix, Matrix]:
        """Return up to `count` centers and their spreads, after a round for each of `samples`."""
        centers = points_of(self.space, self.column, self.sample(rows, count))
        for done, size in enumerate(samples):
            if stage:
                self.workers.call.report(stage, sum(samples[:done]), sum(samples))
            sample = self.sample(rows, size)
            centers, spreads, homes = self.improve(sample, centers)
            sizes = np.bincount(homes, minlength=len(centers)).astype(np.int32)
            if done < len(samples) - 1:
                self._reseed(centers, sample, homes, sizes)
        return centers[sizes > 0], spreads[sizes > 0]

    def _reseed(self, centers: Matrix, rows: Rows, homes: Rows, sizes: Rows) -> None:
        order = np.argsort(sizes, kind="stable")
        count = min(np.count_nonzero(sizes <= _STARVED * sizes.mean()), len(sizes) // 2)
        starved, large = order[:count], order[::-1][:count]
        members = np.full(len(centers), rows[0], np.int32)
        members[homes] = rows
        nudges = _NUDGE * (points_of(self.space, self.column, members[large]) - centers[large])
        centers[starved] = centers[large] + nudges
        centers[large] -= nudges
