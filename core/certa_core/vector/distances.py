"""The one function that gives every distance a caller sees.

It sums in float64, in a fixed order, and rounds once. So a distance has the same bits on every
path and processor, and neither overflows nor cancels on the way.
"""

import math

from certa_core.native.compiler import inline, step
from certa_core.native.lanes import convert, load, splat, total
from certa_core.native.layout import Span, Struct, f32, f64
from certa_core.ranking import TopK, offer
from certa_core.vector.columns import Column, read_vector
from certa_core.vector.instructions import multiply_add
from certa_model.indexes import METRICS

L2, COSINE, DOT = (METRICS.index(name) for name in ("l2", "cosine", "dot"))
FARTHEST = f32(1e16)


class Query(Struct):
    """One search in progress."""

    metric: int
    vector: Span[f32]
    doubles: Span[f64]
    squared_length: float
    # Ranks by negated distance.
    top: TopK
    # Room for one converted vector.
    spare: Span[f32]
    # What it has cost so far, in bytes read, and whether it gave up on the indexes.
    work: int
    needs_scan: bool


@step
def _products(left: Span[f64], right: Span[f32]) -> tuple[float, float]:
    """Return left . right and right . right, where `left` holds float32 values.

    A product of two of those is exact in float64, so fusing it with the sum changes nothing.
    """
    mixed = own = splat(0, f64, 16)
    whole = len(right) & -16
    for i in range(0, whole, 16):
        values = convert(load(right, i, 16), f64)
        mixed = multiply_add(load(left, i, 16), values, mixed)
        own = multiply_add(values, values, own)
    dot, squares = total(mixed), total(own)
    for i in range(whole, len(right)):
        dot += left[i] * right[i]
        squares += f64(right[i]) * right[i]
    return dot, squares


@inline
def _squared_distance(left: Span[f64], right: Span[f32]) -> float:
    sums = splat(0, f64, 16)
    whole = len(right) & -16
    for i in range(0, whole, 16):
        gaps = load(left, i, 16) - convert(load(right, i, 16), f64)
        sums += gaps * gaps
    squares: float = total(sums)
    for i in range(whole, len(right)):
        gap = left[i] - right[i]
        squares += gap * gap
    return squares


@step
def offer_row(query: Query, column: Column, address: int, row: int) -> None:
    """Rank a row by its exact distance. A zero vector has no cosine, and is left out."""
    vector = read_vector(column, row, query.spare)
    if query.metric == L2:
        distance = _squared_distance(query.doubles, vector)
    else:
        dot, squares = _products(query.doubles, vector)
        distance = 1 - dot
        if query.metric == COSINE:
            if squares == 0:
                return
            distance = max(0.0, 1 - dot / math.sqrt(squares * query.squared_length))
    offer(query.top, -f32(distance), address)


@step
def squared_length(vector: Span[f32]) -> float:
    sums = splat(0, f64, 16)
    whole = len(vector) & -16
    for i in range(0, whole, 16):
        values = convert(load(vector, i, 16), f64)
        sums = multiply_add(values, values, sums)
    squares: float = total(sums)
    for i in range(whole, len(vector)):
        squares += f64(vector[i]) * vector[i]
    return squares


@step
def shift(vector: Span[f32], factor: float, center: Span[f32], out: Span[f32]) -> None:
    """Write `vector * factor - center`, cut off where sums of its squares could overflow."""
    for i in range(len(vector)):
        out[i] = max(-FARTHEST, min(f32(vector[i] * factor - center[i]), FARTHEST))
    for i in range(len(vector), len(out)):
        out[i] = 0
