"""One column of one segment in value order, built in memory the first time that it is needed."""

from array import array
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from certa_core.filter.columns import Column
from certa_core.filter.sorted_rows import PREFIXES, Condition, Sorted, fill_prefixes, select_rows
from certa_core.masks import Bitmap
from certa_core.native.memory import with_arena
from certa_core.snapshot import Segment

_pack_condition = Condition.packer.pack


class ColumnIndex:
    def __init__(self, segment: Segment, column: Column) -> None:
        self._words = -(-segment.row_count // 64)
        keys, rows = column.entries(segment)
        distinct, codes = _distinct_keys(keys)
        self.key_count = len(distinct)
        # Per row, the place of its key among them, or their count for a null. Empty for lists.
        self.codes = np.full(0 if column.is_list else segment.row_count, self.key_count, np.int32)
        if not column.is_list:
            self.codes[rows] = codes
            codes, rows = self.codes, np.arange(segment.row_count)
        pairs = np.sort(codes.astype(np.int64) << 32 | rows)
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]
        self.rows = pairs.astype(np.int32)
        self.starts = np.zeros(self.key_count + 2, np.int32)
        self.starts[1:] = np.bincount(pairs >> 32, minlength=self.key_count + 1).cumsum()
        # A mark at the start of a value needs no correction, which settles a column of few values.
        spaced = np.linspace(0, len(pairs), PREFIXES + 1).astype(np.int32)
        around = np.searchsorted(self.starts, spaced)
        marks = np.unique(self.starts[np.concatenate([around, np.maximum(around - 1, 0)])])
        marks = marks[np.diff(marks, prepend=-len(pairs) - 1) > len(pairs) // (4 * PREFIXES)]
        prefixes = np.zeros(len(marks) * self._words, np.uint64)
        self._has_numbers = distinct.type == pa.int64()
        # The keys themselves, or where each starts and ends in the text.
        numbers = np.frombuffer(distinct.buffers()[1] or b"", np.uint8)
        numbers = numbers[: 8 * (self.key_count + (not self._has_numbers))].view(np.int64)
        text = np.frombuffer(b"" if self._has_numbers else distinct.buffers()[2], np.uint8)
        self._numbers, self._text = numbers.data, text.data
        arrays = {"starts": self.starts, "rows": self.rows, "marks": marks, "prefixes": prefixes}
        spans = {"numbers" if self._has_numbers else "text_ends": numbers, "text": text}
        self.sorted = Sorted(**arrays, **spans, codes=self.codes, has_lists=column.is_list)
        fill_prefixes(self.sorted, self._words)
        self.nbytes = sum(part.nbytes for part in (distinct, self.codes, *arrays.values()))

    def key(self, code: int) -> Any:
        """Return one of the distinct keys, as an int or as bytes."""
        if self._has_numbers:
            return self._numbers[code]
        return self._text[self._numbers[code] : self._numbers[code + 1]].tobytes()

    def select(self, bounds: Sequence[Any]) -> Bitmap:
        """Return the rows in some ranges, given as keys in the manner of `Ranges`."""
        held: list[object] = []
        bitmap = np.empty(self._words, np.uint64)
        with_arena(select_rows, self.condition(bounds, held), bitmap)
        return bitmap

    def condition(self, bounds: Sequence[Any], held: list[object]) -> bytes:
        """Pack a Condition, far sooner than a Struct could. `held` gets what it points to."""
        if self._has_numbers:
            held += self, (numbers := array("q", bounds))
            return _pack_condition(self.sorted.address, *numbers.buffer_info(), 0, 0, False)
        ends, text = (
            array("q", accumulate(map(len, bounds), initial=0)),
            array("B", b"".join(bounds)),
        )
        held += self, ends, text
        return _pack_condition(self.sorted.address, *ends.buffer_info(), *text.buffer_info(), True)


def _distinct_keys(keys: pa.ChunkedArray) -> tuple[pa.Array, NDArray[Any]]:
    """Return the distinct keys in order, and the place of each key among them."""
    if keys.type == pa.int64():
        numbers, codes = np.unique(keys.to_numpy(), return_inverse=True)
        return pa.array(numbers), codes
    encoded = keys.dictionary_encode().combine_chunks()
    order = pc.sort_indices(encoded.dictionary).to_numpy()
    places = np.empty(len(order), np.int32)
    places[order] = np.arange(len(order))
    return encoded.dictionary.take(order), places[encoded.indices.to_numpy()]
