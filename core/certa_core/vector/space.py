"""The space in which an index works, where every metric is squared l2 distance.

A vector is centered, scaled to a typical length of 1, padded with zeros and turned by a random
rotation, which spreads its length evenly over the coordinates. For cosine it is first made of unit
length. For dot a row gains a coordinate that brings its length up to `ceiling`, and a query is
stretched to that length, so that the nearest row is the one with the largest product.

The rotation flips random signs and multiplies by the Kronecker product of two orthogonal matrices,
which costs `width * (16 + width / 16)` operations where a dense one costs `width ** 2`.
"""

import math

import numpy as np
from numpy.typing import NDArray

from certa_core.native.compiler import kernel, step
from certa_core.native.lanes import load, splat, store
from certa_core.native.layout import Span, Struct, f32, f64, i32
from certa_core.native.memory import Arena, take, with_arena
from certa_core.vector.columns import Column, has_vector, read_vector
from certa_core.vector.distances import COSINE, DOT, Query, shift, squared_length
from certa_core.vector.instructions import multiply_add
from certa_core.vector.panels import WIDTH_STEP

Rows = NDArray[np.int32]
Matrix = NDArray[np.float32]

# Later rows may be this much longer than any seen before they need a new model.
_HEADROOM = 1.1


class Space(Struct):
    metric: int
    width: int
    scale: float
    ceiling: float
    # Already scaled.
    center: Span[f32]
    signs: Span[f32]
    inner: Span[f32]
    outer: Span[f32]


def fit_space(metric: int, sample: Matrix, longest: float, rng: np.random.Generator) -> Space:
    """Choose a space for rows like `sample`, of which none is longer than `longest`."""
    points, ceiling = sample.astype(np.float64), _HEADROOM * longest
    lengths = np.linalg.norm(points, axis=1, keepdims=True)
    if metric == COSINE:
        points /= lengths
    elif metric == DOT:
        points = np.hstack([points, np.sqrt(ceiling**2 - lengths**2)])
    # Medians, so that one wild row does not set the scale for all.
    center = np.median(points, axis=0)
    radii = np.linalg.norm(points - center, axis=1)
    scale = 1 / float(np.median(radii[radii > 0]) if radii.any() else np.abs(center).max() or 1)
    width = len(center) + -len(center) % WIDTH_STEP
    inner, outer = (np.linalg.qr(rng.normal(size=(n, n)))[0] for n in (16, width // 16))
    return Space(
        metric=metric,
        width=width,
        scale=scale,
        ceiling=ceiling,
        center=(center * scale).clip(-1e30, 1e30).astype(np.float32),
        signs=rng.choice(np.array([-1, 1], np.float32), width),
        inner=inner.astype(np.float32, order="C"),
        outer=outer.astype(np.float32, order="C"),
    )


@step
def _rotate(space: Space, point: Span[f32]) -> None:
    """Turn the first half of `point`, using the second as working room."""
    width, inner, outer = space.width, space.inner, space.outer
    for first in range(0, width, 16):
        store(point, first, load(point, first, 16) * load(space.signs, first, 16))
    for first in range(0, width, 16):
        sums = splat(0, f32, 16)
        for i in range(16):
            sums = multiply_add(splat(point[first + i], f32, 16), load(inner, 16 * i, 16), sums)
        store(point, width + first, sums)
    count = width >> 4
    for row in range(0, count, 2):
        even = odd = splat(0, f32, 16)
        for i in range(count):
            turned = load(point, width + 16 * i, 16)
            even = multiply_add(splat(outer[row * count + i], f32, 16), turned, even)
            odd = multiply_add(splat(outer[(row + 1) * count + i], f32, 16), turned, odd)
        store(point, 16 * row, even)
        store(point, 16 * row + 16, odd)


@step
def _project(
    space: Space, vector: Span[f32], stretch: float, extra: float, room: Span[f32]
) -> None:
    shift(vector, stretch * space.scale, space.center, room[: space.width])
    if space.metric == DOT:
        last = extra * space.scale - space.center[len(vector)]
        room[len(vector)] = min(max(-1e16, last), 1e16)
    _rotate(space, room)


@step
def project_row(space: Space, column: Column, row: int, room: Span[f32]) -> Span[f32]:
    """Return a row's point, at the start of `room`, which is twice the space's width."""
    vector = read_vector(column, row, room[space.width :])
    stretch, extra = 1.0, 0.0
    if space.metric == COSINE:
        stretch = 1 / math.sqrt(squared_length(vector))
    elif space.metric == DOT:
        extra = math.sqrt(max(0.0, space.ceiling * space.ceiling - squared_length(vector)))
    _project(space, vector, stretch, extra, room)
    return room[: space.width]


@step
def project_query(space: Space, query: Query, room: Span[f32]) -> Span[f32]:
    stretch = 1.0
    if space.metric == COSINE or space.metric == DOT:
        length = math.sqrt(max(query.squared_length, 1e-100))
        stretch = (space.ceiling if space.metric == DOT else 1.0) / length
    _project(space, query.vector, stretch, 0.0, room)
    return room[: space.width]


@step
def kth_distance(space: Space, query: Query) -> float:
    """Return the squared distance in the space beyond which no row can still be a hit."""
    distance = -f64(query.top.floor)
    if space.metric == COSINE:
        distance *= 2
    elif space.metric == DOT:
        length = math.sqrt(max(query.squared_length, 1e-100))
        distance = 2 * space.ceiling * (space.ceiling - (1 - distance) / length)
    return distance * space.scale * space.scale


@kernel
def _measure_rows(arena: Arena, column: Column, rows: Span[i32], squares: Span[f64]) -> None:
    spare = take(arena, f32, column.dimensions)
    for i in range(len(rows)):
        present = has_vector(column, rows[i])
        squares[i] = squared_length(read_vector(column, rows[i], spare)) if present else -1.0


def findable_rows(column: Column, metric: int, rows: Rows) -> tuple[Rows, float]:
    """Return those of `rows` that can be hits, and the length of the longest."""
    squares = np.empty(len(rows))
    with_arena(_measure_rows, column, rows, squares)
    return rows[squares > 0 if metric == COSINE else squares >= 0], math.sqrt(
        squares.max(initial=0)
    )


@kernel
def _copy_rows(column: Column, rows: Span[i32], out: Span[f32]) -> None:
    for i in range(len(rows)):
        into = out[i * column.dimensions :]
        vector = read_vector(column, rows[i], into)
        for j in range(len(vector)):
            into[j] = vector[j]


def stored_vectors(column: Column, rows: Rows) -> Matrix:
    vectors = np.empty((len(rows), column.dimensions), np.float32)
    _copy_rows(column, rows, vectors)
    return vectors


@kernel
def _add_points(
    arena: Arena, space: Space, column: Column, rows: Span[i32], groups: Span[i32], sums: Span[f32]
) -> None:
    room = take(arena, f32, 2 * space.width)
    for i in range(len(rows)):
        point, into = project_row(space, column, rows[i], room), sums[groups[i] * space.width :]
        for j in range(0, len(point), 16):
            store(into, j, load(into, j, 16) + load(point, j, 16))


def sum_points(space: Space, column: Column, rows: Rows, groups: Rows, count: int) -> Matrix:
    """Return the sum of the rows' points for each of `count` groups."""
    sums = np.zeros((count, space.width), np.float32)
    with_arena(_add_points, space, column, rows, groups, sums)
    return sums


def points_of(space: Space, column: Column, rows: Rows) -> Matrix:
    return sum_points(space, column, rows, np.arange(len(rows), dtype=np.int32), len(rows))
