"""Counts the matches for each value of a column."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from certa_core.filter.column_index import ColumnIndex, distinct_keys
from certa_core.filter.columns import Column
from certa_core.filter.index_cache import indexes_of
from certa_core.filter.scales import Times
from certa_core.filter.sorted_rows import count_by_value
from certa_core.masks import Bitmap, RowMask
from certa_core.native.bits import lowest_one
from certa_core.native.compiler import kernel
from certa_core.native.layout import Span, i32, u64
from certa_core.snapshot import Snapshot
from certa_model.values import in_microseconds, python_values


def count_values(
    snapshot: Snapshot, column: Column, matches: RowMask, most: int
) -> list[tuple[Any, int]]:
    """Return the most frequent values, ties in value order. A null is not a value."""
    parts = []
    for segment, bitmap, count in zip(
        snapshot.segments, matches.bitmaps, matches.counts, strict=True
    ):
        if count:
            index = indexes_of(snapshot).index(segment, column)
            parts.append((index.keys, _segment_counts(index, bitmap, count)[:-1]))
    if not parts:
        return []
    keys, counts = parts[0] if len(parts) == 1 else _merged(parts)
    is_fine = getattr(column.scale.type, "unit", None) == "ns"
    if is_fine:
        # Python's datetime and time stop at microseconds, so finer values are counted together.
        keys, counts = _merged([(pa.array(keys.to_numpy() // 1_000), counts)])
    (present,) = counts.nonzero()
    chosen = present[(-counts[present]).argsort(kind="stable")[:most]]
    scale = Times(in_microseconds(column.scale.type)) if is_fine else column.scale
    values = python_values(scale.values(keys.take(chosen)))
    return list(zip(values, counts[chosen].tolist(), strict=True))


def _segment_counts(index: ColumnIndex, bitmap: Bitmap | None, count: int) -> NDArray[np.int32]:
    if bitmap is None:
        return np.diff(index.starts)
    counts = np.zeros(len(index.starts) - 1, np.int32)
    # A value takes about as long to count as a match for every four words of the bitmap.
    if len(index.codes) and 4 * count < len(counts) * len(bitmap):
        _count_codes(index.codes, bitmap, counts)
    else:
        count_by_value(index.sorted, bitmap, counts)
    return counts


def _merged(parts: list[tuple[pa.Array, NDArray[np.int32]]]) -> tuple[pa.Array, NDArray[Any]]:
    keys, codes = distinct_keys(
        pa.chunked_array([keys.filter(counts > 0) for keys, counts in parts])
    )
    weights = np.concatenate([counts[counts > 0] for _, counts in parts])
    return keys, np.bincount(codes, weights).astype(np.int64)


@kernel
def _count_codes(codes: Span[i32], bitmap: Span[u64], counts: Span[i32]) -> None:
    for at in range(len(bitmap)):
        word = bitmap[at]
        while word:
            counts[codes[at * 64 + lowest_one(word)]] += 1
            word &= word - 1
