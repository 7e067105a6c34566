"""Rules rows out of an exact search without measuring them.

Rows and queries are rounded to bytes and multiplied. Rounding moves a vector by a known length, so
the product bounds the true distance from below, and only a pair whose bound is within the query's
k-th distance is measured. Cosine is bounded as half the l2 distance between unit vectors.
"""

import math

from certa_core.native.bits import lowest_one
from certa_core.native.compiler import inline, step
from certa_core.native.lanes import load, maximum, store
from certa_core.native.layout import Span, Struct, f32, i32, i64, u8
from certa_core.native.memory import Arena, stack, take
from certa_core.ranking import ROW_BITS, ROW_MASK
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
from certa_core.vector.instructions import square_root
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
from certa_core.vector.smallest import GONE, LARGEST, MOST_TAKEN, MOST_WANTED, take_smallest

_QUERIES_TOGETHER = 16
_ROWS_AHEAD = 6
_CENTER_ROWS = 32
# Covers the float32 rounding in a bound, as a share of each of its terms.
_SLACK = 2e-4


class Rounded(Struct):
    """Some rows, in bytes."""

    metric: int
    addresses: Span[i64]
    # The mean of a few: distances do not depend on the origin, but rounding errors do.
    center: Span[f32]
    panel: Panel
    # Per row: the length of its rounded form, and how far rounding moved it.
    lengths: Span[f32]
    errors: Span[f32]


@inline
def _width(dimensions: int) -> int:
    return dimensions + -dimensions % WIDTH_STEP


@inline
def _stretch(metric: int, vector: Span[f32]) -> float:
    return 1 / math.sqrt(max(squared_length(vector), 1e-100)) if metric == COSINE else 1.0


@step
def _round(rows: Rounded, vector: Span[f32], room: Span[f32], probe: Probe, levels: int) -> None:
    shift(vector, _stretch(rows.metric, vector), rows.center, room)
    round_into(probe, room, levels)
    probe.error += _SLACK * probe.length + (1e-6 if rows.metric == COSINE else 1e-17)
    if probe.length >= FARTHEST / 2:
        probe.error = math.inf


@step
def _vector_of(rows: Rounded, columns: Span[Column], number: int, spare: Span[f32]) -> Span[f32]:
    """Return a row's vector, and ask memory for a later one."""
    address = rows.addresses[number]
    later = rows.addresses[min(number + _ROWS_AHEAD, len(rows.addresses) - 1)]
    prefetch_vector(columns[later >> ROW_BITS], later & ROW_MASK)
    return read_vector(columns[address >> ROW_BITS], address & ROW_MASK, spare)


@step
def round_rows(arena: Arena, rows: Rounded, columns: Span[Column], dimensions: int) -> None:
    """Fill in the rest of `rows`, given its metric and addresses."""
    count, width = len(rows.addresses), _width(dimensions)
    size, panel = count + -count % PANEL_STEP, take(arena, Panel, 1)[0]
    panel.codes, panel.steps = take(arena, u8, size * width), take(arena, f32, size)
    rows.panel, rows.lengths, rows.errors = panel, take(arena, f32, size), take(arena, f32, size)
    center = rows.center = take(arena, f32, dimensions)
    spare, room = take(arena, f32, dimensions), take(arena, f32, width)
    for i in range(dimensions):
        center[i] = 0
    for number in range(0 if rows.metric == DOT else min(count, _CENTER_ROWS)):
        vector = _vector_of(rows, columns, number, spare)
        weight = _stretch(rows.metric, vector) / min(count, _CENTER_ROWS)
        for i in range(dimensions):
            center[i] = max(-LARGEST, min(center[i] + weight * vector[i], LARGEST))
    probe = new_probes(arena, 1, width, 0)[0]
    # The last row also fills the spare places, so that they hold ordinary numbers.
    for number in range(size):
        if number < count:
            _round(rows, _vector_of(rows, columns, number, spare), room, probe, PANEL_LEVELS)
        place(panel, number, probe)
        rows.lengths[number], rows.errors[number] = probe.length, probe.error


@step
def _to_bounds(rows: Rounded, probe: Probe) -> Span[f32]:
    """Turn a probe's products into the least distance, or negated product, of each row."""
    values, length, error = probe.dots, probe.length, probe.error
    for first in range(0, len(values), 16):
        dots, lengths = load(values, first, 16), load(rows.lengths, first, 16)
        errors = load(rows.errors, first, 16)
        if rows.metric == DOT:
            lows = f32(0) - dots - errors * (length + error) - lengths * error
        else:
            squares = (lengths * lengths + length * length) * f32(1 - _SLACK) - dots - dots
            lows = square_root(maximum(squares, 0)) - errors - error
        # An infinite error can leave NaN, which this makes the lowest bound.
        store(values, first, maximum(lows, -LARGEST))
    for spare in range(len(rows.addresses), len(values)):
        values[spare] = GONE
    return values


@inline
def _limit(query: Query) -> float:
    """Return the highest bound that can still make a hit."""
    distance = -query.top.floor
    if query.metric == DOT:
        limit = distance - 1 + 1e-6 * (1 + abs(distance))
    else:
        limit = math.sqrt(max(0.0, distance) * (2 if query.metric == COSINE else 1)) * (1 + _SLACK)
    return max(limit, -LARGEST) if limit < LARGEST else LARGEST


@step
def _measure(
    rows: Rounded, columns: Span[Column], query: Query, numbers: Span[i32], lows: Span[f32]
) -> bool:
    """Offer those rows that may be hits, and say whether all may."""
    fetched, offered = 0, 0
    for i in range(len(numbers)):
        limit = _limit(query)
        while fetched < min(i + _ROWS_AHEAD, len(numbers)):
            if lows[fetched] <= limit:
                address = rows.addresses[numbers[fetched]]
                prefetch_vector(columns[address >> ROW_BITS], address & ROW_MASK)
            fetched += 1
        if lows[i] <= limit:
            address = rows.addresses[numbers[i]]
            offer_row(query, columns[address >> ROW_BITS], address, address & ROW_MASK)
            offered += 1
    return 0 < offered == len(numbers)


@step
def _offer_within(rows: Rounded, columns: Span[Column], query: Query, bounds: Span[f32]) -> None:
    numbers, lows = stack(i32, MOST_TAKEN), stack(f32, MOST_TAKEN)
    # The most promising rows go first, to set a limit that few others pass.
    while query.top.size < query.top.k:
        count = take_smallest(bounds, MOST_WANTED, numbers, lows)
        if not _measure(rows, columns, query, numbers[:count], lows):
            break
    count, limit = 0, _limit(query)
    for first in range(0, len(bounds), 16):
        near = load(bounds, first, 16) <= limit
        while near:
            numbers[count], lows[count] = first + lowest_one(near), bounds[first + lowest_one(near)]
            count, near = count + 1, near & (near - 1)
        if count >= MOST_WANTED:
            _measure(rows, columns, query, numbers[:count], lows)
            count, limit = 0, _limit(query)
    _measure(rows, columns, query, numbers[:count], lows)


@step
def offer_near_rows(
    arena: Arena, rows: Rounded, columns: Span[Column], queries: Span[Query]
) -> None:
    """Offer each query the rows that may be hits."""
    used, width = arena.used, _width(len(rows.center))
    room, together = take(arena, f32, width), min(_QUERIES_TOGETHER, len(queries))
    all_probes = new_probes(arena, together, width, len(rows.lengths))
    for first in range(0, len(queries), together):
        probes = all_probes[: min(together, len(queries) - first)]
        for i in range(len(probes)):
            _round(rows, queries[first + i].vector, room, probes[i], PROBE_LEVELS)
        multiply(rows.panel, probes)
        for i in range(len(probes)):
            _offer_within(rows, columns, queries[first + i], _to_bounds(rows, probes[i]))
    arena.used = used
