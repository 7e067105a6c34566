"""Orders matches by a column: ties by key, and nulls last in either direction.

In one segment a row's place in that order is `level << 32 | row`. Its level is the rank of its
value among the segment's values, in the direction of the sort.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from certa_core.filter.column_index import ColumnIndex
from certa_core.filter.columns import Column
from certa_core.filter.index_cache import indexes_of
from certa_core.filter.sorted_rows import Sorted
from certa_core.masks import Bitmap, RowMask
from certa_core.native.bits import bit_at, lowest_one
from certa_core.native.compiler import inline, kernel
from certa_core.native.layout import Span, i32, i64, u64
from certa_core.ranking import ROW_BITS, ROW_MASK
from certa_core.search.gather import column_reader
from certa_core.search.key_order import page_at, rows_after
from certa_core.snapshot import Snapshot
from certa_model.errors import InvalidArgument

_EVERY_ROW: Bitmap = np.empty(0, np.uint64)


def sorted_addresses(
    snapshot: Snapshot, column: Column, descending: bool, k: int, mask: RowMask, after: Any
) -> NDArray[np.int64]:
    """Return the first k rows of `mask` that follow the row whose key is `after`, if any."""
    indexes = [indexes_of(snapshot).index(segment, column) for segment in snapshot.segments]
    starts = [0] * len(indexes) if after is None else _starts(snapshot, indexes, descending, after)
    found = [np.empty(0, np.int64)]
    for number, (index, start) in enumerate(zip(indexes, starts, strict=True)):
        rows = _first_rows(index, mask.bitmaps[number], mask.counts[number], descending, start, k)
        found.append(rows | number << ROW_BITS)
    addresses = np.concatenate(found)
    if len(indexes) <= 1:
        return addresses
    values = [_values(index, rows) for index, rows in zip(indexes, found[1:], strict=True)]
    keys = column_reader(snapshot, snapshot.key).read(addresses)
    table = pa.table({"value": pa.concat_arrays(values), "key": keys})
    order = [("value", "descending" if descending else "ascending"), ("key", "ascending")]
    return np.asarray(addresses[pc.sort_indices(table, sort_keys=order).to_numpy()[:k]])


def _first_rows(
    index: ColumnIndex, bitmap: Bitmap | None, count: int, descending: bool, start: int, k: int
) -> NDArray[np.int64]:
    # Walking the index meets a match every `rows / count` steps; the other way visits every match.
    if bitmap is not None and count * count < k * len(index.rows):
        places = np.empty(count, np.int64)
        found = _list_places(index.codes, len(index.keys), descending, bitmap, start, places)
        return np.sort(places[:found])[:k] & ROW_MASK
    rows = np.empty(min(k, count), np.int64)
    allowed = _EVERY_ROW if bitmap is None else bitmap
    return rows[: _walk_index(index.sorted, descending, allowed, start, rows)]


def _values(index: ColumnIndex, addresses: NDArray[np.int64]) -> pa.Array:
    codes = index.codes[addresses & ROW_MASK]
    return index.keys.take(pa.array(codes, mask=codes == len(index.keys)))


def _starts(
    snapshot: Snapshot, indexes: list[ColumnIndex], descending: bool, key: Any
) -> list[int]:
    """Return the first place in each segment that follows the live row with this key."""
    next_rows = rows_after(snapshot, key)
    address = _live_address(snapshot, next_rows, key)
    value = _values(indexes[address[0] >> ROW_BITS], address)[0]
    starts = []
    for index, next_row in zip(indexes, next_rows, strict=True):
        level = len(index.keys)
        if value.is_valid:
            code = pc.search_sorted(index.keys, value).as_py()
            is_present = code < level and index.keys[code] == value
            level = level - code - is_present if descending else code
            next_row *= is_present
        starts.append(level << ROW_BITS | next_row)
    return starts


def _live_address(snapshot: Snapshot, next_rows: list[int], key: Any) -> NDArray[np.int64]:
    for number, (next_row, live) in enumerate(zip(next_rows, snapshot.live.bitmaps, strict=True)):
        row = next_row - 1
        if row >= 0 and (live is None or int(live[row >> 6]) >> (row & 63) & 1):
            address = np.array([number << ROW_BITS | row], np.int64)
            if page_at(snapshot, address).keys[0] == key:
                return address
    raise InvalidArgument("the cursor names a row that its snapshot does not have")


@inline
def _turned(number: int, values: int, descending: bool) -> int:
    """Turn a code into a level, or a level into a code. Nulls, at `values`, stay last."""
    return values - 1 - number if descending and number < values else number


@kernel
def _list_places(
    codes: Span[i32], values: int, descending: bool, bitmap: Span[u64], start: int, out: Span[i64]
) -> int:
    count = 0
    for at in range(len(bitmap)):
        word = bitmap[at]
        while word:
            row = at * 64 + lowest_one(word)
            word &= word - 1
            out[count] = _turned(codes[row], values, descending) << ROW_BITS | row
            count += out[count] >= start
    return count


@kernel
def _walk_index(
    index: Sorted, descending: bool, bitmap: Span[u64], start: int, out: Span[i64]
) -> int:
    count, values = 0, len(index.starts) - 2
    for level in range(start >> ROW_BITS, values + 1):
        code = _turned(level, values, descending)
        for row in index.rows[index.starts[code] : index.starts[code + 1]]:
            if count == len(out):
                return count
            if (level << ROW_BITS | row) >= start and (len(bitmap) == 0 or bit_at(bitmap, row)):
                out[count] = row
                count += 1
    return count
