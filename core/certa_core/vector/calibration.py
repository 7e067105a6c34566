"""Measures which effort gives which recall, by running the real search against the exact one.

An effort is credited with the recall of the kind of trial query that it serves worst.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from certa_core.masks import Allowed, pack_bitmap
from certa_core.vector.effort import (
    CAUTION,
    DEPTHS,
    RECALL_STEPS,
    STEPS_PER_HALVING,
    WORK,
    Effort,
)
from certa_core.vector.entries import COPY_BITS, tags_of
from certa_core.vector.exact import SCANNED_ROW_BYTES
from certa_core.vector.holdings import Holdings
from certa_core.vector.model import Calibration, Ivf
from certa_core.vector.probing import Family, Partitions
from certa_core.vector.quantizers import Quantizer
from certa_core.vector.space import Matrix, Rows
from certa_core.vector.trials import Trials
from certa_core.vector.workers import Workers

# Trials search for this many hits. A random mask makes up the rest of each depth.
_K = DEPTHS[0]
# For each of DEPTHS, the trial queries of each kind.
_TRIALS = (384, 192, 96)
# A small index gets down to this share of them. It is then searched with more care, at little cost.
_FEWEST_TRIALS, _ROWS_FOR_ALL_TRIALS = 0.25, 30_000
# A search as deep as one row in this many is left to the exact scan.
_SHALLOWEST_SHARE = 16
# A calibration stands until this share of its rows have come, gone or moved.
_STALE_AFTER = 0.15
_FIRST_PATIENCE, _PATIENCE_GROWTH = math.log(64), math.log(1.8)
_CAUTION_GROWTH = 0.06
# About how the work grows with that.
_WORK_GROWTH = math.log(1.4)
# Efforts are tried until one misses this little, or until the queries that still miss hits cost
# this many bytes between them. Greater efforts are extrapolated from the last few.
_SMALLEST_MISS = 4e-3
_BYTES_PER_RUNG = 1 << 30
_TREND_RUNGS, _TREND_MISS = 3, 0.15
_MOST_RUNGS = 60
# So many of each kind run at every effort, even once they find all their hits, to learn its cost.
_TIMED_QUERIES = 6
# The standard errors by which a sample of trials is taken to have been lucky.
_LUCK = 0.5


class _Ladder(NamedTuple):
    """Rising efforts, as lines of the table, and the share of hits that each may miss."""

    lines: list[list[float]]
    misses: list[float]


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
        changes = old.changes + max(moved, held.turnover)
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
    rows = tags_of(partitions.entries, partitions.starts[ivf.centroids.count]) >> COPY_BITS
    return _calibrate(Trials(held.column, family, workers), rows)


def _calibrate(trials: Trials, entry_rows: Rows) -> Calibration:
    rng, row_count = np.random.default_rng(len(entry_rows)), trials.family.row_count
    share = min(1.0, max(_FEWEST_TRIALS, row_count / _ROWS_FOR_ALL_TRIALS))
    ladders: list[_Ladder] = []
    for depth, count in zip(DEPTHS, _TRIALS, strict=True):
        trials.workers.call.report("calibrating recall", len(ladders), len(DEPTHS))
        if ladders and depth * _SHALLOWEST_SHARE > row_count:
            ladders.append(_too_deep(ladders[-1]))
            continue
        flags = rng.random(trials.column.row_count) < _K / depth
        allowed = Allowed(bitmap=pack_bitmap(flags) if depth > _K else None, count=int(flags.sum()))
        ladders.append(_climb(trials, trials.queries(entry_rows, int(count * share), rng), allowed))
    efforts = np.array([_resample(ladder) for ladder in ladders], np.float32).ravel()
    return Calibration(efforts, row_count, 0, 1 - ladders[0].misses[-1])


def _climb(trials: Trials, kinds: Matrix, allowed: Allowed) -> _Ladder:
    column, queries = trials.column, np.vstack(list(kinds))
    scan_bytes = column.row_count * (column.dimensions * column.item_bytes + SCANNED_ROW_BYTES)
    # Without a mask, each query of the first kind finds itself, which does not count.
    k = _K + (allowed.count == column.row_count)
    hits = np.where(np.arange(len(queries)) < kinds.shape[1], _K, k)
    exact, _ = trials.search(queries, k, allowed, None)
    # Judged by distance, since a row that ties with the last hit is as good as it.
    bars = np.nan_to_num(exact[:, -1:], nan=np.inf, posinf=np.inf, neginf=-np.inf)
    wanted, missing = (exact <= bars).sum(axis=1), np.ones(len(queries))
    timed = np.arange(len(queries)) % kinds.shape[1] < _TIMED_QUERIES
    caution, patience, ladder = 0.0, _FIRST_PATIENCE, _Ladder([], [])
    for rung in range(_MOST_RUNGS):
        # More effort is taken not to lose a hit that less has found.
        run = np.flatnonzero((missing > 0) | timed)
        effort = Effort(caution=caution, patience=math.exp(patience))
        found, works = trials.search(queries[run], k, allowed, effort)
        missing[run] = (wanted[run] - (found <= bars[run]).sum(axis=1)) / hits[run]
        work = np.log(works[timed[run]] + 1).mean()
        miss = min([max(map(_likely_miss, np.split(missing, len(kinds)))), *ladder.misses])
        ladder.lines.append([caution, patience, work])
        ladder.misses.append(miss)
        if miss < _SMALLEST_MISS or not missing.any() or work > math.log(scan_bytes / 2):
            break
        if works.sum() > _BYTES_PER_RUNG and miss < _TREND_MISS and rung >= _TREND_RUNGS:
            break
        caution = max(caution + _CAUTION_GROWTH, _caution_for(0.7 * miss))
        patience += _PATIENCE_GROWTH
    return ladder


def _too_deep(ladder: _Ladder) -> _Ladder:
    """Return a ladder whose work is beyond that of any scan."""
    return _Ladder([[*line[:WORK], 100.0] for line in ladder.lines], ladder.misses)


def _likely_miss(missing: NDArray[np.float64]) -> float:
    """Return the mean miss, allowing for the chance in a sample."""
    luck = _LUCK * missing.std() / math.sqrt(len(missing)) + 0.5 / (_K * len(missing))
    return min(1.0, float(missing.mean() + luck))


def _caution_for(miss: float) -> float:
    """Return the caution at which estimates lose a small part of `miss`."""
    return math.sqrt(-2 * math.log(miss)) - 1.35


def _resample(ladder: _Ladder) -> NDArray[np.float64]:
    """Return a line for each step of recall."""
    lines, steps = np.array(ladder.lines), np.arange(RECALL_STEPS)
    # Of efforts that did equally well, the last is the one that is sure to.
    reached = -STEPS_PER_HALVING * np.log2(ladder.misses) + 1e-6 * np.arange(len(lines))
    table = np.stack([np.interp(steps, reached, column) for column in lines.T], axis=1)
    # Go on at the rate of the last rungs. A ladder that stalled soon costs more than a scan.
    span = min(_TREND_RUNGS, len(lines) - 1)
    rungs_per_step = span / max(reached[-1] - reached[-1 - span], 0.5) if span else 0.5
    growth = np.array([0, _PATIENCE_GROWTH, _WORK_GROWTH]) * rungs_per_step
    table += np.maximum(0, steps - reached[-1])[:, None] * growth
    cautions = [_caution_for(2.0 ** (-step / STEPS_PER_HALVING)) for step in steps]
    table[:, CAUTION] = np.where(
        steps > reached[-1], np.maximum(table[:, CAUTION], cautions), table[:, CAUTION]
    )
    return table
