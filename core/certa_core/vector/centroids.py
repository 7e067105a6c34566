"""The centers of the partitions, and the choice of partitions for a row.

A centroid is its rounded form, exactly, so rounding costs no accuracy: residuals are taken from it.

A row may be stored in several partitions. The first is the nearest. Each further one is near too,
but leaves a residual nearly orthogonal to the earlier ones, so a query that one centroid
represents badly is likely to be served by another (Sun et al., "SOAR", 2023).
"""

import numpy as np
from numpy.typing import NDArray

from certa_core.native.compiler import inline, kernel, step
from certa_core.native.lanes import load, maximum, splat, store, total
from certa_core.native.layout import Span, Struct, f32, i8, i32, u8
from certa_core.native.memory import Arena, stack, take, with_arena
from certa_core.vector.columns import Column, prefetch_vector
from certa_core.vector.instructions import dot_bytes, recast
from certa_core.vector.panels import (
    BIAS,
    BLOCK,
    PANEL_LEVELS,
    PANEL_STEP,
    PROBE_LEVELS,
    Panel,
    Probe,
    multiply,
    new_probes,
    round_into,
)
from certa_core.vector.smallest import GONE, MOST_TAKEN, place_of_least, take_smallest
from certa_core.vector.space import Matrix, Rows, Space, project_row
from certa_core.vector.workers import Workers

VACANT = -1
_ROWS_TOGETHER = 16
# Further partitions are chosen among about this many of the nearest.
_CANDIDATES = 28
# How much a residual's overlap with an earlier one counts against it, beside its length.
_OVERLAP_WEIGHT = 2.0


class Centroids(Struct):
    count: int
    panel: Panel
    # Squared lengths; infinite for the panel's spare places.
    squares: Span[f32]
    # The mean squared distance of a partition's rows from its centroid.
    spreads: Span[f32]


class Assigner(Struct):
    space: Space
    centroids: Centroids
    # The centroids one after another, each padded with zeros to a multiple of 64.
    levels: Span[i8]
    stride: int


def round_centers(centers: Matrix) -> tuple[NDArray[np.int8], Matrix]:
    """Return levels and steps. Rounding what they stand for gives them again."""
    steps = np.maximum(np.abs(centers).max(axis=1), 1e-30) / PANEL_LEVELS
    # With 16 bits of precision, a step times a level is exact.
    steps = (steps.astype(np.float32).view(np.uint32) & ~np.uint32(0xFF)).view(np.float32)
    return np.rint(centers / steps[:, None]).astype(np.int8), steps


def make_centroids(centers: Matrix, spreads: Matrix) -> Centroids:
    levels, steps = round_centers(centers)
    spare = (0, -len(centers) % PANEL_STEP)
    codes = np.pad(levels + BIAS, (spare, (0, 0))).view(np.uint8)
    blocks = codes.reshape(-1, BLOCK, centers.shape[1] // 4, 4).transpose(0, 2, 1, 3)
    squares = np.square(levels * steps[:, None]).sum(axis=1)
    return Centroids(
        count=len(centers),
        panel=Panel(codes=blocks.ravel(), steps=np.pad(steps, spare)),
        squares=np.pad(squares, spare, constant_values=np.inf),
        spreads=np.pad(spreads.astype(np.float32), spare),
    )


def _levels_of(centroids: Centroids) -> NDArray[np.int8]:
    size = len(centroids.squares)
    blocks = np.asarray(centroids.panel.codes).view(np.int8).reshape(size // BLOCK, -1, BLOCK, 4)
    return blocks.transpose(0, 2, 1, 3).reshape(size, -1)[: centroids.count] - np.int8(BIAS)


def centers_of(centroids: Centroids) -> Matrix:
    steps = np.asarray(centroids.panel.steps)[: centroids.count, None]
    return np.asarray(_levels_of(centroids) * steps)


def new_assigner(space: Space, centroids: Centroids) -> Assigner:
    levels = np.pad(_levels_of(centroids), ((0, 0), (0, -space.width % 64)))
    return Assigner(space=space, centroids=centroids, levels=levels, stride=levels.shape[1])


@step
def to_distances(centroids: Centroids, probe: Probe) -> Span[f32]:
    """Turn a probe's products with the centroids into squared distances."""
    values, squares, own = probe.dots, centroids.squares, probe.length * probe.length
    for first in range(0, len(values), 16):
        dots = load(values, first, 16)
        store(values, first, maximum(load(squares, first, 16) + own - dots - dots, 0))
    return values


@inline
def dot_levels(left: Span[i8], right: Span[i8]) -> int:
    """Multiply vectors of whole rows of 64 levels, where `left` has PANEL_LEVELS."""
    sums = excess = splat(0, i32, 16)
    for at in range(0, len(left), 64):
        signed = load(right, at, 64)
        sums = dot_bytes(sums, recast(load(left, at, 64) + BIAS, u8), signed)
        excess = dot_bytes(excess, splat(BIAS, u8, 64), signed)
    product: int = total(sums - excess)
    return product


@inline
def _distance_between(assigner: Assigner, one: int, other: int) -> float:
    size, steps, squares = (
        assigner.stride,
        assigner.centroids.panel.steps,
        assigner.centroids.squares,
    )
    left = assigner.levels[one * size : (one + 1) * size]
    product = dot_levels(left, assigner.levels[other * size :]) * steps[one] * steps[other]
    return squares[one] + squares[other] - 2 * product


@step
def _fill_further(assigner: Assigner, distances: Span[f32], homes: Span[i32]) -> None:
    near, lengths, costs = stack(i32, MOST_TAKEN), stack(f32, MOST_TAKEN), stack(f32, MOST_TAKEN)
    count = take_smallest(distances, _CANDIDATES, near, lengths)
    for i in range(count):
        distances[near[i]] = costs[i] = lengths[i]
        for home in homes:
            if home == near[i]:
                costs[i] = GONE
    for slot in range(len(homes)):
        if homes[slot] == VACANT:
            best = 0
            for i in range(count):
                best = i if costs[i] < costs[best] else best
            if count == 0 or costs[best] == GONE:
                continue
            homes[slot], costs[best] = near[best], GONE
        length = distances[homes[slot]] + 1e-30
        for i in range(count if slot + 1 < len(homes) else 0):
            overlap = (lengths[i] + length - _distance_between(assigner, near[i], homes[slot])) / 2
            costs[i] += min(_OVERLAP_WEIGHT * overlap * overlap / length, 1e37)


@kernel
def _assign(
    arena: Arena,
    assigner: Assigner,
    column: Column,
    rows: Span[i32],
    homes: Span[i32],
    errors: Span[f32],
) -> None:
    space, centroids, copies = assigner.space, assigner.centroids, len(homes) // len(rows)
    room = take(arena, f32, 2 * space.width)
    all_probes = new_probes(arena, _ROWS_TOGETHER, space.width, len(centroids.squares))
    for first in range(0, len(rows), _ROWS_TOGETHER):
        probes = all_probes[: min(_ROWS_TOGETHER, len(rows) - first)]
        for i in range(len(probes)):
            prefetch_vector(column, rows[min(first + i + 2, len(rows) - 1)])
            round_into(probes[i], project_row(space, column, rows[first + i], room), PROBE_LEVELS)
        multiply(centroids.panel, probes)
        for i in range(first, first + len(probes)):
            distances = to_distances(centroids, probes[i - first])
            nearest, slots = place_of_least(distances), homes[i * copies : (i + 1) * copies]
            errors[i], held = distances[nearest], False
            for home in slots:
                held |= home == nearest
            if slots[0] == VACANT and not held:
                slots[0] = nearest
            if copies > 1:
                _fill_further(assigner, distances, slots)


def fill_homes(
    assigner: Assigner, column: Column, rows: Rows, homes: Rows, workers: Workers
) -> Matrix:
    """Fill the VACANT places in each row's line of `homes`, while there are partitions to choose.

    Return each row's squared distance from its nearest centroid.
    """
    errors = np.empty(len(rows), np.float32)

    def assign(part: slice) -> None:
        with_arena(_assign, assigner, column, rows[part], homes[part], errors[part])

    workers.each_slice(assign, len(rows), cost=len(assigner.centroids.panel.codes))
    return errors


def nearest_centroids(
    space: Space, centroids: Centroids, column: Column, rows: Rows, workers: Workers
) -> tuple[Rows, Matrix]:
    homes = np.full(len(rows), VACANT, np.int32)
    return homes, fill_homes(new_assigner(space, centroids), column, rows, homes, workers)
