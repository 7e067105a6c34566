"""Finds the rows of one segment that pass a predicate."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from certa_core.filter.comparisons import OPERATORS
from certa_core.filter.index_cache import ColumnIndexes
from certa_core.filter.predicates import (
    AllOf,
    AnyOf,
    ColumnsCompared,
    Missing,
    Others,
    Pattern,
    Predicate,
    Ranges,
)
from certa_core.filter.scales import Floats, Times
from certa_core.masks import Bitmap, pack_bitmap
from certa_core.snapshot import Segment
from certa_model.call import Call
from certa_model.errors import InvalidArgument

# Rows matched against a pattern between two looks at the deadline.
_PATTERN_ROWS = 16_384


def evaluate(predicate: Predicate, segment: Segment, indexes: ColumnIndexes, call: Call) -> Bitmap:
    """Return a new bitmap, which takes no notice of deletions."""
    match predicate:
        case Ranges():
            column = predicate.column
            bounds = column.scale.stored(predicate.bounds)
            if index := indexes.worthwhile_index(segment, column):
                return index.select(bounds)
            keys, rows = column.entries(segment)
            passed = pc.search_sorted(pa.array(bounds, keys.type), keys, side="right").to_numpy()
            return _bitmap_of(rows[passed % 2 == 1], segment)
        case AllOf() | AnyOf():
            return _combine(predicate, segment, indexes, call)
        case Others():
            return _invert(evaluate(predicate.part, segment, indexes, call), segment)
        case Missing():
            return _missing(predicate, segment)
        case Pattern():
            return _matching(predicate, segment, call)
        case ColumnsCompared():
            return _compared(predicate, segment)


def _combine(
    predicate: AllOf | AnyOf, segment: Segment, indexes: ColumnIndexes, call: Call
) -> Bitmap:
    needs_all = isinstance(predicate, AllOf)
    if not predicate.parts:
        return pack_bitmap(np.full(segment.row_count, needs_all))
    merge = np.bitwise_and if needs_all else np.bitwise_or
    bitmap = evaluate(predicate.parts[0], segment, indexes, call)
    for part in predicate.parts[1:]:
        call.check()
        merge(bitmap, evaluate(part, segment, indexes, call), out=bitmap)
    return bitmap


def _invert(bitmap: Bitmap, segment: Segment) -> Bitmap:
    np.invert(bitmap, out=bitmap)
    bitmap[-1] &= np.uint64(2**64 - 1 >> -segment.row_count % 64)
    return bitmap


def _missing(predicate: Missing, segment: Segment) -> Bitmap:
    values = predicate.column.values(segment)
    if not predicate.elements:
        return _packed(values.is_null())
    lengths = pc.list_value_length(values).fill_null(0).to_numpy()
    rows = np.repeat(np.arange(len(values)), lengths)
    return _bitmap_of(rows[pc.list_flatten(values).is_null().to_numpy()], segment)


def _matching(pattern: Pattern, segment: Segment, call: Call) -> Bitmap:
    values, chunks = pattern.column.values(segment), []
    for start in range(0, len(values), _PATTERN_ROWS):
        call.check()
        part = values.slice(start, _PATTERN_ROWS)
        chunks += pc.match_substring_regex(
            part, pattern.regex, ignore_case=pattern.ignore_case
        ).chunks
    found = pa.chunked_array(chunks)
    return _packed(pc.invert(found) if pattern.negated else found)


def _compared(predicate: ColumnsCompared, segment: Segment) -> Bitmap:
    sides = predicate.left.values(segment), predicate.right.values(segment)
    known = pc.and_(sides[0].is_valid(), sides[1].is_valid())
    left, right = _comparable(*(side.filter(known) for side in sides))
    passed = OPERATORS[predicate.operator](left, right)
    return _bitmap_of(np.flatnonzero(known.to_numpy())[passed], segment)


def _comparable(left: pa.ChunkedArray, right: pa.ChunkedArray) -> tuple[Any, Any]:
    """Return two NumPy arrays that compare as the columns do."""
    types = pa.types
    if types.is_integer(left.type) and types.is_integer(right.type):
        return left.to_numpy(), right.to_numpy()
    if types.is_floating(left.type) or types.is_floating(right.type):
        floats = Floats(pa.float64())
        left, right = (floats.keys(side.cast(pa.float64(), safe=False)) for side in (left, right))
    elif types.is_temporal(left.type):
        return _comparable_times(left, right)
    try:
        above, below = pc.greater(left, right), pc.less(left, right)
    except pa.ArrowException as error:
        raise InvalidArgument(f"cannot compare {left.type} with {right.type}: {error}") from None
    return above.to_numpy(), below.to_numpy()


def _comparable_times(left: pa.ChunkedArray, right: pa.ChunkedArray) -> tuple[Any, Any]:
    """Divide the finer unit, since the year 9999 overflows a count of nanoseconds."""
    fine, coarse = Times(left.type), Times(right.type)
    if fine.per_second < coarse.per_second:
        return _comparable_times(right, left)[::-1]
    whole, rest = np.divmod(fine.keys(left).to_numpy(), fine.per_second // coarse.per_second)
    others = coarse.keys(right).to_numpy()
    return (whole > others) | (whole == others) & (rest > 0), whole < others


def _packed(flags: pa.ChunkedArray) -> Bitmap:
    return pack_bitmap(flags.fill_null(False).to_numpy())


def _bitmap_of(rows: Any, segment: Segment) -> Bitmap:
    flags = np.zeros(segment.row_count, np.bool_)
    flags[rows] = True
    return pack_bitmap(flags)
