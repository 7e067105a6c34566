"""A mask that one kernel fills for the next to read, with no work per segment in Python."""

from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from certa_core.masks import Allowed, Bitmap, RowMask
from certa_core.native.compiler import inline
from certa_core.native.layout import Span, u64
from certa_core.ranking import SegmentKeys
from certa_core.snapshot import Snapshot


class FoundRows(RowMask):
    """A kernel calls `lay_out` on its `words` and its `table`, and then sets bits and counts."""

    def __init__(self, snapshot: Snapshot) -> None:
        size = 0
        for segment in snapshot.segments:
            size += (segment.row_count + 63) >> 6
        self.words, self.derived = np.empty(size, np.uint64), {}
        self.table = bytearray(Allowed.packer.size * len(snapshot.segments))

    @cached_property
    def bitmaps(self) -> list[Bitmap]:  # type: ignore[override]
        sizes = (size for _, size, _ in Allowed.packer.iter_unpack(self.table))
        return [self.words[start:end] for start, end in pairwise(accumulate(sizes, initial=0))]

    @property
    def counts(self) -> list[int]:  # type: ignore[override]
        return [count for _, _, count in Allowed.packer.iter_unpack(self.table)]


@inline
def word_count(keys: SegmentKeys) -> int:
    """Return the length of a bitmap of a segment's rows."""
    return (len(keys.values) - keys.are_strings + 63) >> 6


@inline
def lay_out(keys: Span[SegmentKeys], words: Span[u64], masks: Span[Allowed]) -> None:
    """Give each segment its share of `words`."""
    for segment in range(len(masks)):
        size = word_count(keys[segment])
        masks[segment].bitmap, words = words[:size], words[size:]
