"""Measures which effort gives which recall, by running the real search against the exact one.

Real queries are unknown, and seldom look like stored rows. So there are two kinds of trial query:
stored rows, and blends of two unrelated ones, which lie where the data is thin. The kind that does
worse at an effort sets its recall.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from certa_core.masks import pack_bitmap
from certa_core.native.memory import with_arena
from certa_core.ranking import SegmentKeys, empty_ranking
from certa_core.vector.batch import Request, Searchable, search_batch
from certa_core.vector.columns import Column
from certa_core.vector.distances import COSINE
from certa_core.vector.effort import (
    DEPTHS,
    LINE,
    RECALL_STEPS,
    STEPS_PER_HALVING,
    UNREACHED,
    WORK,
    Effort,
)
from certa_core.vector.entries import COPY_BITS, tags_of
from certa_core.vector.exact import SCANNED_ROW_BYTES, Allowed
from certa_core.vector.holdings import Holdings
from certa_core.vector.model import Calibration, Ivf
from certa_core.vector.probing import Family, Partitions
from certa_core.vector.quantizers import Quantizer
from certa_core.vector.space import Matrix, stored_vectors
from certa_core.vector.workers import Workers

# For each of DEPTHS: k, and the number of trial queries. A random mask makes up the depth.
_TRIALS = ((10, 1536), (100, 256), (10, 384))
# A calibration stands until this share of its rows have come, gone or moved.
_STALE_AFTER = 0.15
_PATIENCE_GROWTH, _BEAM_GROWTH = 1.7, 1.35
# Costly efforts are tried on fewer queries: as many as read this many bytes, within reason.
_BYTES_PER_RUNG = 4 << 30
_FEWEST_QUERIES = 128
# Queries that are run at every effort, even once they find all their hits, to learn its cost.
_TIMED_QUERIES = 32
_MOST_RUNGS = 60


def calibration_for(
    held: Holdings,
    ivf: Ivf,
    quantizer: Quantizer,
    partitions: Partitions,
    moved: int,
    workers: Workers,
) -> Calibration:
    """Return the inherited calibration while it holds, and otherwise a new one."""
    if held.base:
        old = held.base.calibration
        if not held.leads:
            return old
        changes = old.changes + max(moved, abs(held.row_count - held.base.row_count))
        if changes <= _STALE_AFTER * old.rows:
            return replace(old, changes=changes)
    family = Family(
        space=ivf.space,
        centroids=ivf.centroids,
        quantizer=quantizer,
        members=Partitions.table([partitions]),
        segments=np.zeros(1, np.int64),
        calibrated_rows=held.row_count,
        row_count=held.row_count,
    )
    return _Trials(held.column, family, partitions, workers).calibrate()


class _Trials:
    def __init__(
        self, column: Column, family: Family, partitions: Partitions, workers: Workers
    ) -> None:
        self.column, self.family, self.workers = column, family, workers
        self.entry_count = int(partitions.starts[family.centroids.count])
        self.rows = tags_of(partitions.entries, self.entry_count) >> COPY_BITS
        self.rng = np.random.default_rng(column.row_count)
        self.data = Searchable(
            dimensions=column.dimensions,
            columns=Column.table([column]),
            keys=SegmentKeys.table([SegmentKeys(values=np.arange(column.row_count))]),
            families=Family.table([family]),
        )

    def calibrate(self) -> Calibration:
        tables, best = [], []
        for done, (depth, (k, count)) in enumerate(zip(DEPTHS, _TRIALS, strict=True)):
            self.workers.call.report("calibrating recall", done, len(DEPTHS))
            flags = self.rng.random(self.column.row_count) < k / depth
            allowed = Allowed(
                bits=pack_bitmap(flags) if k < depth else None, count=int(flags.sum())
            )
            # A stored row finds itself, which does not count.
            misses, lines = self._climb(self._queries(count), k + (k == depth), k, allowed)
            tables.append(_resample(misses, lines))
            best.append(1 - misses[-1])
        return Calibration(np.array(tables, np.float32).ravel(), self.family.row_count, 0, best[0])

    def _queries(self, count: int) -> Matrix:
        """Return stored rows and blends, alternately."""
        picked = stored_vectors(self.column, self.rng.choice(self.rows, 2 * count))
        first, second = picked.astype(np.float64).reshape(2, count, -1)
        if self.family.space.metric == COSINE:
            first, second = (
                each / np.linalg.norm(each, axis=1)[:, None] for each in (first, second)
            )
        mean = np.median(first, axis=0)
        # As far from the middle as the rows themselves are.
        blends = (mean + (first + second - 2 * mean) / math.sqrt(2)).clip(-1e38, 1e38)
        first[1::2] = np.where(blends.astype(np.float32).any(axis=1)[:, None], blends, first)[1::2]
        return first.astype(np.float32)

    def _search(
        self, queries: Matrix, k: int, allowed: Allowed, effort: Effort | None
    ) -> tuple[Matrix, NDArray[np.float64]]:
        """Return each query's distances, filled up with NaN, and its work."""
        found, works = np.full((len(queries), k), np.nan, np.float32), np.zeros(len(queries))
        table, call = Allowed.table([allowed]), self.workers.call

        def search(part: slice) -> None:
            request = Request(
                metric=self.family.space.metric,
                exact=effort is None,
                max_distance=math.inf,
                trial=Effort.table([effort] if effort else []),
                works=works[part],
            )
            offsets, *_, distances = arrays = empty_ranking(len(queries[part]), k)
            with_arena(search_batch, self.data, request, table, queries[part], k, call, *arrays)
            call.check()
            found[part][np.arange(k) < np.diff(offsets)[:, None]] = distances[: offsets[-1]]

        size = max(_TIMED_QUERIES, -(-len(queries) // self.workers.count))
        self.workers.each(search, [slice(at, at + size) for at in range(0, len(queries), size)])
        return found, works

    def _climb(
        self, queries: Matrix, kept: int, k: int, allowed: Allowed
    ) -> tuple[list[float], list[list[float]]]:
        """Try rising efforts until one misses nothing, or costs what an exact scan does.

        Return the share of hits that each missed, and its line for the table.
        """
        exact, _ = self._search(queries, kept, allowed, None)
        row_bytes = self.column.dimensions * self.column.item_bytes + SCANNED_ROW_BYTES
        misses, lines, missing = [1.0], [], np.ones(len(queries))
        patience, beam, caution = (
            self.entry_count / self.family.centroids.count / 2,
            float(kept),
            0.0,
        )
        for _ in range(_MOST_RUNGS):
            # More effort is taken not to lose a hit that less has found.
            run = np.flatnonzero((missing > 0) | (np.arange(len(missing)) < _TIMED_QUERIES))
            effort = Effort(caution=caution, patience=patience, beam=beam)
            found, works = self._search(queries[run], kept, allowed, effort)
            # By distance, since a row that ties with the last hit is as good as it.
            bars = np.nan_to_num(exact[run, -1:], nan=np.inf, posinf=np.inf)
            missing[run] = ((exact[run] <= bars).sum(axis=1) - (found <= bars).sum(axis=1)) / k
            work = works[:_TIMED_QUERIES].mean() + 1
            misses.append(min(misses[-1], _likely_miss(missing, k)))
            lines.append([caution, math.log(patience), math.log(beam), math.log(work)])
            if misses[-1] < 2e-3 or not missing.any() or work > self.family.row_count * row_bytes:
                break
            if len(run) * works.mean() > _BYTES_PER_RUNG:
                missing = missing[: max(_FEWEST_QUERIES, len(missing) * 2 // 3)]
            patience, beam = patience * _PATIENCE_GROWTH, beam * _BEAM_GROWTH
            caution = max(caution + 0.03, _caution_for(0.7 * misses[-1]))
        return misses[1:], lines


def _likely_miss(missing: NDArray[np.float64], k: int) -> float:
    """Return the worse kind's mean miss, allowing for the chance in a sample."""
    kinds = missing[0::2], missing[1::2]
    worst = max(kind.mean() + kind.std() / math.sqrt(len(kind)) for kind in kinds)
    return float(worst + 2 / (k * len(missing)))


def _caution_for(miss: float) -> float:
    """Return the caution at which estimates lose a small part of `miss`."""
    return math.sqrt(-2 * math.log(min(miss, 1.0))) - 1.0


def _resample(misses: list[float], lines: list[list[float]]) -> NDArray[np.float64]:
    """Return a line for each step of recall."""
    # Of efforts that did equally well, the last is the one that is sure to.
    reached = -STEPS_PER_HALVING * np.log2(misses) + 1e-6 * np.arange(len(misses))
    steps = np.arange(RECALL_STEPS)
    table = np.stack(
        [np.interp(steps, reached, np.array(lines)[:, i]) for i in range(LINE)], axis=1
    )
    table[steps > reached[-1], WORK] = UNREACHED
    return table
