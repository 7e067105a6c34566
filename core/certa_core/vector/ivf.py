"""Stage 1: the centroids, trained afresh or carried forward with splits and joins."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from certa_core.vector import choices
from certa_core.vector.centroids import VACANT, centers_of, make_centroids, nearest_centroids
from certa_core.vector.distances import DOT
from certa_core.vector.holdings import Holdings, homes_in
from certa_core.vector.kmeans import Clustering
from certa_core.vector.model import Ivf
from certa_core.vector.space import Matrix, Rows, fit_space, stored_vectors
from certa_core.vector.workers import Workers
from certa_model.indexes import METRICS

# Rows sampled per centroid in each round of training. Early rounds need only be rough.
_TRAINING_SAMPLES = (12, 12, 16, 24, 32, 64)
_FEWEST_SAMPLED = 4096
_SPLIT_SAMPLES = (32, 64, 64, 256)
_SPACE_SAMPLE = 1024
# A partition is split above, and joined below, these multiples of the size aimed at.
SPLIT_ABOVE, JOIN_BELOW = 4, 1 / 8
# With fewer than this share of the partitions that a fresh build would have, the largest are split.
_FEWEST_PARTITIONS = 0.8
# A split's new centroids take rows from about this many partitions nearby.
_NEIGHBOURS = 3
_SETTLING_ROUNDS = 2
# A model is not inherited by this many times the rows that it has held, nor by a new segment whose
# rows lie this many times as far (squared) from its centroids as its own do.
_OUTGROWN = 16
_MISFIT = 1.5


class Update(NamedTuple):
    ivf: Ivf
    # The new number of each old partition, or VACANT for a stale one, whose entries are dropped.
    renumbered: Rows
    # The rows to shuffle: the new ones, and those with an entry in a stale partition.
    reassign_ids: Rows


def train_ivf(held: Holdings, workers: Workers, rng: np.random.Generator) -> Update:
    index, column, rows = held.index, held.column, held.new_rows
    sample = stored_vectors(column, rng.choice(rows, _SPACE_SAMPLE))
    space = fit_space(METRICS.index(index.metric), sample, held.longest, rng)
    count = choices.partition_count(index, len(rows))
    samples = [max(count * each, _FEWEST_SAMPLED) for each in _TRAINING_SAMPLES]
    clustering = Clustering(space, column, workers, rng)
    centroids = make_centroids(*clustering.cluster(rows, count, samples, "training centroids"))
    kind = choices.quantizer_kind(index, len(rows), column.dimensions)
    copies = choices.copy_count(index, kind, column.dimensions, space.width)
    return Update(Ivf(space, centroids, copies), np.empty(0, np.int32), rows)


def suits(held: Holdings, workers: Workers, rng: np.random.Generator) -> bool:
    """Say whether the inherited model will serve, or a fresh one is better."""
    assert held.base
    space, centroids = held.base.ivf.space, held.base.ivf.centroids
    if space.metric == DOT and held.longest > space.ceiling:
        return False
    if held.row_count > _OUTGROWN * held.base.calibration.rows:
        return False
    if held.pieces and held.leads:
        return True
    # A delta cannot reshape the partitions, so its rows must fit them as they are.
    if len(held.new_rows) == 0:
        return True
    sample = rng.choice(held.new_rows, 256)
    homes, errors = nearest_centroids(space, centroids, held.column, sample, workers)
    return bool(errors.mean() <= _MISFIT * np.asarray(centroids.spreads)[homes].mean())


def update_ivf(held: Holdings, workers: Workers, rng: np.random.Generator) -> Update:
    assert held.base
    old = held.base.ivf
    unchanged = Update(old, np.arange(old.centroids.count, dtype=np.int32), held.new_rows)
    if not held.leads:
        return unchanged
    homes = homes_in(held.pieces, held.column.row_count, old.copies)
    owners = homes[:, 0].copy()
    owners[held.new_rows], _ = nearest_centroids(
        old.space, old.centroids, held.column, held.new_rows, workers
    )
    sizes = np.bincount(owners[owners != VACANT], minlength=old.centroids.count)
    joined, parts = _plan(held, sizes)
    clustering = Clustering(old.space, held.column, workers, rng)
    split, children = _split(clustering, owners, parts)
    if not (joined.any() or split.any()):
        return unchanged
    centers, spreads = centers_of(old.centroids), np.asarray(old.centroids.spreads)[: len(sizes)]
    moved = _neighbours(centers, split) & ~joined & ~split
    stale = joined | split | moved
    new_centers, new_spreads = np.vstack([centers[moved], *children]), spreads[:0]
    if split.any():
        rows = np.flatnonzero(np.append(split | moved, False)[owners]).astype(np.int32)
        for _ in range(_SETTLING_ROUNDS):
            sample = clustering.sample(rows, _TRAINING_SAMPLES[-1] * len(new_centers))
            new_centers, new_spreads, _ = clustering.improve(sample, new_centers)
    centroids = make_centroids(
        np.vstack([centers[~stale], new_centers]), np.append(spreads[~stale], new_spreads)
    )
    renumbered = np.where(stale, VACANT, np.cumsum(~stale) - 1).astype(np.int32)
    # A row is also short of a copy if there used to be fewer partitions than copies.
    reassigned = np.append(stale, True)[homes].any(axis=1) & (owners != VACANT)
    ivf = Ivf(old.space, centroids, old.copies)
    return Update(ivf, renumbered, np.flatnonzero(reassigned).astype(np.int32))


def _plan(held: Holdings, sizes: NDArray[np.intp]) -> tuple[NDArray[np.bool_], Rows]:
    """Return which partitions to remove, and into how many to split each."""
    aim = choices.partition_rows(held.index, held.row_count)
    joined = sizes < JOIN_BELOW * aim
    joined[sizes.argmax()] = False
    parts = np.maximum(2, np.rint(sizes / aim)).astype(np.int32)
    split = sizes > SPLIT_ABOVE * aim
    wanted, left = choices.partition_count(held.index, held.row_count), np.count_nonzero(~joined)
    if left < _FEWEST_PARTITIONS * wanted:
        largest = np.argsort(-sizes, kind="stable")
        split[largest[np.cumsum(parts[largest] - 1) <= wanted - left]] = True
    return joined, np.where(split & ~joined, parts, 1)


def _split(
    clustering: Clustering, owners: Rows, parts: Rows
) -> tuple[NDArray[np.bool_], list[Matrix]]:
    """Return which partitions could be split (one of equal rows cannot), and their new centers."""
    split, children = np.zeros(len(parts), bool), []
    rows = np.flatnonzero(np.append(parts > 1, False)[owners]).astype(np.int32)
    rows = rows[np.argsort(owners[rows], kind="stable")]
    starts = np.searchsorted(owners[rows], np.arange(len(parts) + 1))
    chosen = np.flatnonzero(parts > 1)
    for done, partition in enumerate(chosen):
        clustering.workers.call.report("splitting partitions", done, len(chosen))
        members, count = rows[starts[partition] : starts[partition + 1]], int(parts[partition])
        centers, _ = clustering.cluster(members, count, [count * each for each in _SPLIT_SAMPLES])
        if len(centers) > 1:
            split[partition] = True
            children.append(centers)
    return split, children


def _neighbours(centers: Matrix, chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
    near, squares = np.zeros(len(centers), bool), np.square(centers).sum(axis=1)
    count = min(_NEIGHBOURS, len(centers) - 1)
    for group in np.array_split(centers[chosen], np.count_nonzero(chosen) // 256 + 1):
        near[np.argpartition(squares - 2 * group @ centers.T, count)[:, : count + 1]] = True
    return near
