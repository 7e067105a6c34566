"""The one pipeline that builds and maintains every vector index.

A fresh build, an optimize, a split, a join and a merge of deltas differ only in what the first
stage returns: which centroids there are, and which rows need new entries.
"""

import numpy as np

from certa_core.snapshot import BuildJob, IndexData
from certa_core.vector import choices
from certa_core.vector.calibration import calibration_for
from certa_core.vector.centroids import VACANT, centers_of, nearest_centroids
from certa_core.vector.holdings import Holdings, Piece, take_stock
from certa_core.vector.ivf import suits, train_ivf, update_ivf
from certa_core.vector.model import Ivf, SegmentIndex, to_stored
from certa_core.vector.partitions import write_partitions
from certa_core.vector.quantizers import Quantizer, train_quantizer
from certa_core.vector.shuffle import shuffle_and_quantize
from certa_core.vector.space import Rows, points_of
from certa_core.vector.spill import Spill
from certa_core.vector.workers import Workers
from certa_model.indexes import VectorIndex

_QUANTIZER_SAMPLE = 512


def run_pipeline(
    held: Holdings, spill: Spill, workers: Workers, rng: np.random.Generator
) -> SegmentIndex:
    ivf, renumbered, reassign_ids = (update_ivf if held.base else train_ivf)(held, workers, rng)
    quantizer = held.base.quantizer if held.base else _new_quantizer(held, ivf, workers, rng)
    kept = [_without_stale(piece, renumbered) for piece in held.pieces]
    shuffled = shuffle_and_quantize(ivf, quantizer, held.column, reassign_ids, kept, spill, workers)
    partitions, sizes = write_partitions(held, ivf, quantizer, kept + shuffled, spill, workers)
    calibration = calibration_for(held, ivf, quantizer, partitions, len(reassign_ids), workers)
    return SegmentIndex(ivf, quantizer, partitions, sizes, calibration)


def build(index: VectorIndex, job: BuildJob) -> IndexData | None:
    if len(job.column) < choices.fewest_rows(index, has_model=True):
        return None
    # Seeded, so that the same rows give the same index.
    rng = np.random.default_rng(len(job.column))
    with Workers(job.call) as workers:
        held = take_stock(index, job, inherit=True)
        if held.base and not suits(held, workers, rng):
            held = take_stock(index, job, inherit=False)
        if held.row_count < choices.fewest_rows(index, has_model=held.base is not None):
            return None
        return to_stored(run_pipeline(held, Spill(job.scratch), workers, rng))


def _new_quantizer(
    held: Holdings, ivf: Ivf, workers: Workers, rng: np.random.Generator
) -> Quantizer:
    rows = rng.choice(held.new_rows, _QUANTIZER_SAMPLE)
    homes, _ = nearest_centroids(ivf.space, ivf.centroids, held.column, rows, workers)
    residuals = points_of(ivf.space, held.column, rows) - centers_of(ivf.centroids)[homes]
    kind = choices.quantizer_kind(held.index, held.row_count, held.column.dimensions)
    return train_quantizer(kind, residuals, rng)


def _without_stale(piece: Piece, renumbered: Rows) -> Piece:
    partitions = renumbered[piece.partitions]
    return piece._replace(partitions=partitions).where(partitions != VACANT)
