"""One column of one segment in value order, built in memory the first time that it is needed.

`rows` lists the segment's rows by (value, row), so a range of values is a run of it. A wide run
does not set its bits one at a time: `prefixes[i]` is the bitmap of `rows[:marks[i]]`, and a run is
the XOR of the prefixes at its two ends, corrected by the few rows between each end and its mark.
"""

from array import array
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from certa_core.filter.columns import Column
from certa_core.masks import Bitmap
from certa_core.native.compiler import inline, kernel, step
from certa_core.native.layout import Span, Struct, i32, i64, u8, u64
from certa_core.native.memory import compare_bytes
from certa_core.ranking import ROW_BITS, ROW_MASK
from certa_core.snapshot import Segment

# 32 bitmaps cost 4 bytes a row, and leave 1/128 of the rows to correct at each end, on average.
_PREFIXES = 32


class Sorted(Struct):
    # The distinct keys, ascending: `numbers`, or `text[text_ends[i]:text_ends[i + 1]]`.
    numbers: Span[i64]
    text_ends: Span[i64]
    text: Span[u8]
    # Where each key's rows start. Null rows are one last group, unless the column holds lists.
    starts: Span[i32]
    rows: Span[i32]
    marks: Span[i32]
    prefixes: Span[u64]
    # Whether a row can stand under several keys.
    has_lists: bool


class ColumnIndex:
    def __init__(self, segment: Segment, column: Column) -> None:
        self._words = -(-segment.row_count // 64)
        keys, rows = column.entries(segment)
        self.keys, codes = distinct_keys(keys)
        # Per row, the place of its value in `keys`, or their count for a null. Empty for lists.
        self.codes = np.full(0 if column.is_list else segment.row_count, len(self.keys), np.int32)
        if not column.is_list:
            self.codes[rows] = codes
            codes, rows = self.codes, np.arange(segment.row_count)
        pairs = np.sort(codes.astype(np.int64) << 32 | rows)
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]
        self.rows = pairs.astype(np.int32)
        self.starts = np.zeros(len(self.keys) + 2, np.int32)
        self.starts[1:] = np.bincount(pairs >> 32, minlength=len(self.keys) + 1).cumsum()
        # A mark at the start of a value needs no correction, which settles a column of few values.
        spaced = np.linspace(0, len(pairs), _PREFIXES + 1).astype(np.int32)
        around = np.searchsorted(self.starts, spaced)
        marks = np.unique(self.starts[np.concatenate([around, np.maximum(around - 1, 0)])])
        marks = marks[np.diff(marks, prepend=-len(pairs) - 1) > len(pairs) // (4 * _PREFIXES)]
        prefixes = np.zeros(len(marks) * self._words, np.uint64)
        self._has_numbers = self.keys.type == pa.int64()
        arrays = {"starts": self.starts, "rows": self.rows, "marks": marks, "prefixes": prefixes}
        self.sorted = Sorted(**arrays, **self._key_arrays(), has_lists=column.is_list)
        _fill_prefixes(self.sorted, self._words)
        self.nbytes = sum(part.nbytes for part in (self.keys, self.codes, *arrays.values()))

    def select(self, bounds: Sequence[Any]) -> Bitmap:
        """Return the rows in some ranges, given as keys in the manner of `Ranges`."""
        bitmap = np.empty(self._words, np.uint64)
        _select(self.sorted, *self._packed(bounds), bitmap)
        return bitmap

    def test(
        self, bounds: Sequence[Any], segment: int, addresses: NDArray[np.int64], passed: Any
    ) -> None:
        """Set the flag of each address in this segment whose value is in the ranges. No lists."""
        _test(self.sorted, *self._packed(bounds), self.codes, segment, addresses, passed)

    def _packed(self, bounds: Sequence[Any]) -> tuple[Span[i64], bytes, bool]:
        if self._has_numbers:
            return array("q", bounds), b"", False
        return array("q", [0, *accumulate(map(len, bounds))]), b"".join(bounds), True

    def _key_arrays(self) -> dict[str, NDArray[Any]]:
        if self._has_numbers:
            return {"numbers": self.keys.to_numpy()}
        _, ends, text = self.keys.buffers()
        return {"text_ends": np.frombuffer(ends, np.int64), "text": np.frombuffer(text, np.uint8)}


def distinct_keys(keys: pa.ChunkedArray) -> tuple[pa.Array, NDArray[Any]]:
    """Return the distinct keys in order, and the place of each key among them."""
    if keys.type == pa.int64():
        numbers, codes = np.unique(keys.to_numpy(), return_inverse=True)
        return pa.array(numbers), codes
    encoded = keys.dictionary_encode().combine_chunks()
    order = pc.sort_indices(encoded.dictionary).to_numpy()
    places = np.empty(len(order), np.int32)
    places[order] = np.arange(len(order))
    return encoded.dictionary.take(order), places[encoded.indices.to_numpy()]


@step
def _toggle(rows: Span[i32], bitmap: Span[u64]) -> None:
    for row in rows:
        bitmap[row >> 6] ^= 1 << (row & 63)


@kernel
def _fill_prefixes(index: Sorted, words: int) -> None:
    for mark in range(1, len(index.marks)):
        bitmap = index.prefixes[mark * words : (mark + 1) * words]
        for word in range(words):
            bitmap[word] = index.prefixes[(mark - 1) * words + word]
        _toggle(index.rows[index.marks[mark - 1] : index.marks[mark]], bitmap)


@step
def _toggle_prefix(index: Sorted, end: int, bitmap: Span[u64]) -> None:
    """Toggle `rows[:end]`, starting from the nearest mark."""
    nearest = 0
    for mark in range(len(index.marks)):
        if abs(index.marks[mark] - end) < abs(index.marks[nearest] - end):
            nearest = mark
    if nearest:
        prefix = index.prefixes[nearest * len(bitmap) : (nearest + 1) * len(bitmap)]
        for word in range(len(bitmap)):
            bitmap[word] ^= prefix[word]
    marked = index.marks[nearest]
    _toggle(index.rows[min(marked, end) : max(marked, end)], bitmap)


@inline
def _text_at(ends: Span[i64], text: Span[u8], place: int) -> Span[u8]:
    return text[ends[place] : ends[place + 1]]


@step
def _first_from(index: Sorted, bounds: Span[i64], text: Span[u8], is_text: bool, at: int) -> int:
    """Return where in `rows` the keys reach bound `at`. Past the last bound, where they end."""
    low, high = 0, len(index.starts) - 2
    if at == len(bounds) - is_text:
        low = high
    while low < high:
        middle = (low + high) >> 1
        if is_text:
            key = _text_at(index.text_ends, index.text, middle)
            is_below = compare_bytes(key, _text_at(bounds, text, at)) < 0
        else:
            is_below = index.numbers[middle] < bounds[at]
        if is_below:
            low = middle + 1
        else:
            high = middle
    return index.starts[low]


@kernel
def _select(
    index: Sorted, bounds: Span[i64], text: Span[u8], is_text: bool, bitmap: Span[u64]
) -> None:
    for word in range(len(bitmap)):
        bitmap[word] = 0
    for at in range(0, len(bounds) - is_text, 2):
        start = _first_from(index, bounds, text, is_text, at)
        end = _first_from(index, bounds, text, is_text, at + 1)
        if index.has_lists and len(bounds) - is_text > 2:
            for row in index.rows[start:end]:
                bitmap[row >> 6] |= 1 << (row & 63)
        elif (end - start) * 2 * _PREFIXES <= len(index.rows):
            _toggle(index.rows[start:end], bitmap)
        else:
            _toggle_prefix(index, start, bitmap)
            _toggle_prefix(index, end, bitmap)


@kernel
def _test(
    index: Sorted,
    bounds: Span[i64],
    text: Span[u8],
    is_text: bool,
    codes: Span[i32],
    segment: int,
    addresses: Span[i64],
    passed: Span[u8],
) -> None:
    for at in range(0, len(bounds) - is_text, 2):
        start = _first_from(index, bounds, text, is_text, at)
        end = _first_from(index, bounds, text, is_text, at + 1)
        for i in range(len(addresses)):
            if addresses[i] >> ROW_BITS == segment:
                passed[i] |= start <= index.starts[codes[addresses[i] & ROW_MASK]] < end
