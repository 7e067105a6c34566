"""Measures which effort gives which recall, by running the real search against the exact one.

Each recall gets the effort that the hardest kind of trial query needs for it. Only strays have a
patience of their own: they may need far more, and a scan can tell them by how far off its hits are.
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
    PATIENCE,
    RECALL_STEPS,
    STEPS_PER_HALVING,
    STRAY_PATIENCE,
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
_SHALLOWEST_SHARE, _BEYOND_ANY_SCAN = 16, 100.0
# A calibration stands until this share of its rows have come, gone or moved.
_STALE_AFTER = 0.15
_FIRST_PATIENCE, _PATIENCE_GROWTH = math.log(256), math.log(1.8)
_CAUTION_GROWTH = 0.06
# About how the work grows with that.
_WORK_GROWTH = math.log(1.4)
# Efforts are tried until one misses this little, or until the queries that still miss hits cost
# this many bytes between them. Greater efforts are extrapolated from the last few.
_SMALLEST_MISS = 4e-3
_BYTES_PER_RUNG = 2 << 30
_TREND_RUNGS, _TREND_MISS = 3, 0.15
_MOST_RUNGS = 60
# Queries that are run at every effort, even once they find all their hits, to learn its cost.
_TIMED_QUERIES = 12
# The standard errors by which a sample of trials is taken to have been lucky.
_LUCK = 0.5
# What each kind of trial may miss beyond what was asked. A few details are nearly hopeless, and
# would otherwise set the price of a high recall for every query.
_SLACKS = (0.0, 0.0, 0.008, 0.0, 0.0)
# This share of the strays have hits too near to be known as strays.
_UNNOTICED_STRAYS = 0.15


class _Ladder(NamedTuple):
    """Rising efforts, as (caution, patience, work), and the share of hits that each may miss."""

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
    tables: list[NDArray[np.float64]] = []
    recalls = []
    for depth, count in zip(DEPTHS, _TRIALS, strict=True):
        trials.workers.call.report("calibrating recall", len(tables), len(DEPTHS))
        if tables and depth * _SHALLOWEST_SHARE > row_count:
            tables.append(tables[-1].copy())
            tables[-1][:, WORK] = _BEYOND_ANY_SCAN
            continue
        flags = rng.random(trials.column.row_count) < _K / depth
        allowed = Allowed(bitmap=pack_bitmap(flags) if depth > _K else None, count=int(flags.sum()))
        kinds = trials.queries(entry_rows, int(count * share), rng)
        table, recall = _measure_depth(trials, kinds, allowed)
        tables.append(_no_less_patient(table, tables[-1]) if tables else table)
        recalls.append(recall)
    return Calibration(np.array(tables, np.float32).ravel(), row_count, 0, recalls[0])


def _no_less_patient(
    table: NDArray[np.float64], shallower: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Deep trials are few and alike, so they lack the rare hard query that a high recall meets."""
    raised = np.maximum(0, shallower - table)
    table[:, [PATIENCE, STRAY_PATIENCE]] += raised[:, [PATIENCE, STRAY_PATIENCE]]
    table[:, WORK] += raised[:, PATIENCE] * _WORK_GROWTH / _PATIENCE_GROWTH
    return table


def _measure_depth(
    trials: Trials, kinds: Matrix, allowed: Allowed
) -> tuple[NDArray[np.float64], float]:
    """Return a line for each step of recall, and the best recall that all but strays reached."""
    # Without a mask, each query of the first kind finds itself, which does not count.
    own = int(allowed.count == trials.column.row_count)
    exact = trials.search(np.vstack(list(kinds)), _K + own, allowed, None)
    answers = np.split(exact.distances, len(kinds))
    answers[1:] = [each[:, :_K] for each in answers[1:]]
    ladders = [_climb(trials, allowed, *each) for each in zip(kinds, answers, _SLACKS, strict=True)]
    lines = np.array([_resample(ladder) for ladder in ladders])
    stray = np.quantile(exact.reached[-kinds.shape[1] :], _UNNOTICED_STRAYS, method="lower")
    columns = (
        lines[..., CAUTION].max(axis=0),
        lines[:-1, :, PATIENCE].max(axis=0),
        lines[:-1, :, WORK].mean(axis=0),
        lines[..., PATIENCE].max(axis=0),
        np.full(RECALL_STEPS, np.log(np.clip(np.nan_to_num(stray), 1e-30, 1e30))),
    )
    return np.stack(columns, axis=1), 1 - max(ladder.misses[-1] for ladder in ladders[:-1])


def _climb(
    trials: Trials, allowed: Allowed, queries: Matrix, exact: Matrix, slack: float
) -> _Ladder:
    column = trials.column
    scan_bytes = column.row_count * (column.dimensions * column.item_bytes + SCANNED_ROW_BYTES)
    # Judged by distance, since a row that ties with the last hit is as good as it.
    bars = np.nan_to_num(exact[:, -1:], nan=np.inf, posinf=np.inf, neginf=-np.inf)
    wanted, missing = (exact <= bars).sum(axis=1), np.ones(len(queries))
    caution, patience, ladder = 0.0, _FIRST_PATIENCE, _Ladder([], [])
    for rung in range(_MOST_RUNGS):
        # More effort is taken not to lose a hit that less has found.
        run = np.flatnonzero((missing > 0) | (np.arange(len(missing)) < _TIMED_QUERIES))
        effort = Effort(caution=caution, patience=math.exp(patience), stray_distance=math.inf)
        found, works, _ = trials.search(queries[run], exact.shape[1], allowed, effort)
        missing[run] = (wanted[run] - (found <= bars[run]).sum(axis=1)) / _K
        work = works[:_TIMED_QUERIES].mean() + 1
        likely = _likely_miss(missing)
        miss = min([max(likely - slack, likely / 4), *ladder.misses])
        ladder.lines.append([caution, patience, math.log(work)])
        ladder.misses.append(miss)
        if miss < _SMALLEST_MISS or not missing.any() or work > scan_bytes / 2:
            break
        if works.sum() > _BYTES_PER_RUNG and miss < _TREND_MISS and rung >= _TREND_RUNGS:
            break
        caution = max(caution + _CAUTION_GROWTH, _caution_for(0.7 * miss))
        patience += _PATIENCE_GROWTH
    return ladder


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
