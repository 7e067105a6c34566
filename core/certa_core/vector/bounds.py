"""Rules rows out of an exact batch without measuring them.

Rows and queries are rounded to bytes and multiplied. Rounding moves a vector by a known length, so
the product bounds the true distance from below, and only a pair whose bound is within the query's
k-th distance is measured. Cosine is bounded as half the l2 distance between unit vectors.
"""

import math

from certa_core.native.bits import lowest_one
from certa_core.native.compiler import step
from certa_core.native.lanes import load
from certa_core.native.layout import Span, Struct, f32, i32, u8
from certa_core.native.memory import Arena, take
from certa_core.vector.columns import Column, prefetch_vector, read_vector
from certa_core.vector.distances import (
    COSINE,
    DOT,
    FARTHEST,
    Query,
    offer_row,
    shift,
    squared_length,
)
from certa_core.vector.panels import (
    PANEL_LEVELS,
    PANEL_STEP,
    PROBE_LEVELS,
    WIDTH_STEP,
    Panel,
    Probe,
    multiply,
    new_probes,
    place,
    round_into,
)

_ROWS_TOGETHER = 8
# Covers the float32 rounding in a bound, as a share of each of its terms.
_SLACK = 2e-4


class Bounds(Struct):
    queries: Span[Query]
    # The queries' mean: distances do not depend on the origin, but rounding errors do.
    center: Span[f32]
    centered: Span[f32]
    panel: Panel
    # Per query: the length of its rounded form, how far rounding moved it, and its `_reach`.
    lengths: Span[f32]
    errors: Span[f32]
    reaches: Span[f32]
    rows: Span[Probe]


@step
def _round(bounds: Bounds, vector: Span[f32], probe: Probe, levels: int) -> None:
    factor, slack = 1.0, 1e-17
    if bounds.queries[0].metric == COSINE:
        factor, slack = 1 / math.sqrt(max(squared_length(vector), 1e-100)), 1e-6
    shift(vector, factor, bounds.center, bounds.centered)
    round_into(probe, bounds.centered, levels)
    probe.error += _SLACK * probe.length + slack
    if probe.length >= FARTHEST / 2:
        probe.error = math.inf


@step
def _reach(bounds: Bounds, number: int) -> float:
    """Return the least product (dot) or the longest distance that can still make a hit."""
    query = bounds.queries[number]
    limit = -query.top.floor
    if query.metric == DOT:
        return 1 - limit - 1e-6 * (1 + abs(limit))
    squared = max(0.0, limit) * (2 if query.metric == COSINE else 1)
    return math.sqrt(squared) * (1 + _SLACK) + bounds.errors[number]


@step
def new_bounds(arena: Arena, queries: Span[Query]) -> Bounds:
    dimensions = len(queries[0].vector)
    width, size = dimensions + -dimensions % WIDTH_STEP, len(queries) + -len(queries) % PANEL_STEP
    bounds, panel = take(arena, Bounds, 1)[0], take(arena, Panel, 1)[0]
    panel.codes, panel.steps = take(arena, u8, size * width), take(arena, f32, size)
    bounds.queries, bounds.panel = queries, panel
    bounds.center, bounds.centered = take(arena, f32, dimensions), take(arena, f32, width)
    bounds.lengths, bounds.errors = take(arena, f32, size), take(arena, f32, size)
    bounds.reaches, bounds.rows = (
        take(arena, f32, size),
        new_probes(arena, _ROWS_TOGETHER, width, size),
    )
    for i in range(dimensions):
        mean = 0.0
        for query in queries:
            unit = math.sqrt(query.squared_length) if query.metric == COSINE else 1.0
            mean += 0.0 if query.metric == DOT else query.doubles[i] / unit
        bounds.center[i] = mean / len(queries)
    probe = bounds.rows[0]
    # The last query also fills the spare lanes, so that they hold ordinary numbers.
    for lane in range(size):
        number = min(lane, len(queries) - 1)
        _round(bounds, queries[number].vector, probe, PANEL_LEVELS)
        place(panel, lane, probe)
        bounds.lengths[lane], bounds.errors[lane] = probe.length, probe.error
        bounds.reaches[lane] = _reach(bounds, number)
    return bounds


@step
def _offer_if_near(bounds: Bounds, probe: Probe, column: Column, address: int, row: int) -> None:
    queries, length, error = bounds.queries, probe.length, probe.error
    for first in range(0, len(queries), 16):
        dots, lengths = load(probe.dots, first, 16), load(bounds.lengths, first, 16)
        reaches = load(bounds.reaches, first, 16)
        # A comparison with NaN is false, which rules nothing out.
        if queries[0].metric == DOT:
            errors = load(bounds.errors, first, 16)
            far = dots + errors * (length + error) + lengths * error < reaches
        else:
            squares = (lengths * lengths + length * length) * f32(1 - _SLACK)
            far = squares - dots - dots > (reaches + error) * (reaches + error)
        near = ~far & 0xFFFF
        while near and first + lowest_one(near) < len(queries):
            number = first + lowest_one(near)
            offer_row(queries[number], column, address, row)
            bounds.reaches[number] = _reach(bounds, number)
            near &= near - 1


@step
def offer_near_rows(bounds: Bounds, column: Column, first_address: int, rows: Span[i32]) -> None:
    """Offer each row to the queries for which it may be a hit."""
    spare = bounds.queries[0].spare
    for start in range(0, len(rows), _ROWS_TOGETHER):
        probes = bounds.rows[: min(_ROWS_TOGETHER, len(rows) - start)]
        for i in range(len(probes)):
            prefetch_vector(column, rows[min(start + i + _ROWS_TOGETHER, len(rows) - 1)])
            _round(bounds, read_vector(column, rows[start + i], spare), probes[i], PROBE_LEVELS)
        multiply(bounds.panel, probes)
        for i in range(len(probes)):
            row = rows[start + i]
            _offer_if_near(bounds, probes[i], column, first_address + row, row)
