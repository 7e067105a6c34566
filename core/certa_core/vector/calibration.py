"""Measures which effort gives which recall, by running the real search against the exact one."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from certa_core.masks import Allowed, pack_bitmap
from certa_core.vector.effort import (
    BANDS,
    BEAM,
    CAUTION,
    DEPTHS,
    LINE,
    RECALL_STEPS,
    STEPS_PER_HALVING,
    WORK,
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
# For each of DEPTHS, the trial queries of each band.
_TRIALS = ((384, 512, 384, 64), (256, 320, 256, 48), (96, 128, 96, 32))
# A small index gets down to this share of them. It is then searched with more care, at little cost.
_FEWEST_TRIALS, _ROWS_FOR_ALL_TRIALS = 0.2, 30_000
# A search as deep as one row in this many is left to the exact scan.
_SHALLOWEST_SHARE = 16
# A calibration stands until this share of its rows have come, gone or moved.
_STALE_AFTER = 0.15
_PATIENCE_GROWTH, _BEAM_GROWTH = math.log(1.8), math.log(1.4)
# Efforts are tried until one misses this little, or until the queries that still miss hits cost
# this many bytes between them. Greater efforts are extrapolated from the last few.
_SMALLEST_MISS = 4e-3
_BYTES_PER_RUNG = 1 << 30
_TREND_RUNGS = 3
# Without a mask, a stored row finds its own node, whose links lead straight to its neighbours.
# Other queries need a wider beam.
_OWN_NODE_ALLOWANCE = math.log(2.5)
_MOST_RUNGS = 60
# Queries that are run at every effort, even once they find all their hits, to learn its cost.
_TIMED_QUERIES = 12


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
        bands=np.zeros(BANDS, np.float32),
        calibrated_rows=held.row_count,
        row_count=held.row_count,
    )
    rows = tags_of(partitions.entries, partitions.starts[ivf.centroids.count]) >> COPY_BITS
    return _calibrate(Trials(held.column, family, workers), rows, len(partitions.links) > 0)


def _calibrate(trials: Trials, entry_rows: Rows, graphs: bool) -> Calibration:
    rng = np.random.default_rng(len(entry_rows))
    ladders: list[_Ladder] = []
    bands, remoteness = trials.bands(entry_rows, graphs, rng)
    row_count = trials.family.row_count
    share = min(1.0, max(_FEWEST_TRIALS, row_count / _ROWS_FOR_ALL_TRIALS))
    patience = math.log(len(entry_rows) / trials.family.centroids.count / 2)
    for depth, counts in zip(DEPTHS, _TRIALS, strict=True):
        if ladders and depth * _SHALLOWEST_SHARE > row_count:
            ladders += [_too_deep(ladder) for ladder in ladders[-BANDS:]]
            continue
        flags = rng.random(trials.column.row_count) < _K / depth
        allowed = Allowed(bitmap=pack_bitmap(flags) if depth > _K else None, count=int(flags.sum()))
        groups = [each[: int(count * share)] for each, count in zip(bands, counts, strict=True)]
        ends = np.cumsum([len(each) for each in groups])
        # A stored row finds itself, which does not count.
        exact, _, _ = trials.search(np.vstack(groups), _K + (depth == _K), allowed, None)
        for queries, answers in zip(groups, np.split(exact, ends), strict=False):
            trials.workers.call.report("calibrating recall", len(ladders), len(DEPTHS) * BANDS)
            first = [0.0, patience, math.log(depth)]
            ladders.append(_climb(trials, queries, answers, allowed, first))
    table = np.array([_resample(ladder) for ladder in ladders], np.float32)
    table[:BANDS, :, BEAM] += _OWN_NODE_ALLOWANCE
    efforts = table.reshape(len(DEPTHS), BANDS, RECALL_STEPS, LINE).transpose(0, 2, 1, 3).ravel()
    best_recall = 1 - max(ladder.misses[-1] for ladder in ladders[: BANDS - 1])
    return Calibration(efforts, remoteness, row_count, 0, best_recall)


def _climb(
    trials: Trials, queries: Matrix, exact: Matrix, allowed: Allowed, first: list[float]
) -> _Ladder:
    column, (caution, patience, beam) = trials.column, first
    scan_bytes = column.row_count * (column.dimensions * column.item_bytes + SCANNED_ROW_BYTES)
    # Judged by distance, since a row that ties with the last hit is as good as it.
    bars = np.nan_to_num(exact[:, -1:], nan=np.inf, posinf=np.inf, neginf=-np.inf)
    wanted, missing, ladder = (exact <= bars).sum(axis=1), np.ones(len(queries)), _Ladder([], [])
    for rung in range(_MOST_RUNGS):
        # More effort is taken not to lose a hit that less has found.
        run = np.flatnonzero((missing > 0) | (np.arange(len(missing)) < _TIMED_QUERIES))
        line = [caution, patience, beam, 0.0] * BANDS
        found, _, works = trials.search(queries[run], exact.shape[1], allowed, line)
        missing[run] = (wanted[run] - (found <= bars[run]).sum(axis=1)) / _K
        work = works[:_TIMED_QUERIES].mean() + 1
        ladder.lines.append([caution, patience, beam, math.log(work)])
        ladder.misses.append(
            min([_likely_miss(missing, allowed.count < column.row_count), *ladder.misses])
        )
        costly = works.sum() > _BYTES_PER_RUNG and ladder.misses[-1] < 0.3
        if ladder.misses[-1] < _SMALLEST_MISS or not missing.any() or work > scan_bytes / 2:
            break
        if costly and rung >= _TREND_RUNGS:
            break
        patience, beam = patience + _PATIENCE_GROWTH, beam + _BEAM_GROWTH
        caution = max(caution + 0.06, _caution_for(0.7 * ladder.misses[-1]))
    return ladder


def _too_deep(ladder: _Ladder) -> _Ladder:
    """Return a ladder whose work is beyond that of any scan."""
    return _Ladder([[*line[:WORK], 100.0] for line in ladder.lines], ladder.misses)


def _likely_miss(missing: NDArray[np.float64], masked: bool) -> float:
    """Return the mean miss, allowing for the chance in a sample."""
    # Masked trials share one random mask, so they vary more than their spread shows.
    count, errors = len(missing), 1.5 if masked else 0.7
    return min(
        1.0, float(missing.mean() + errors * missing.std() / math.sqrt(count) + 0.5 / (_K * count))
    )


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
    growth = np.array([0, _PATIENCE_GROWTH, _BEAM_GROWTH, _BEAM_GROWTH]) * rungs_per_step
    table += np.maximum(0, steps - reached[-1])[:, None] * growth
    cautions = [_caution_for(2.0 ** (-step / STEPS_PER_HALVING)) for step in steps]
    table[:, CAUTION] = np.where(
        steps > reached[-1], np.maximum(table[:, CAUTION], cautions), table[:, CAUTION]
    )
    return table
