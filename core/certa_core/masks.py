"""Sets of rows, as a bitmap per segment."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certa_core.native.layout import Span, Struct, address_of, u64

# Row r is bit r % 64 of word r // 64. Bits past the last row are clear.
type Bitmap = NDArray[np.uint64]


def pack_bitmap(flags: NDArray[np.bool_]) -> Bitmap:
    bitmap = np.zeros(-(-len(flags) // 64), np.uint64)
    bitmap.view(np.uint8)[: -(-len(flags) // 8)] = np.packbits(flags, bitorder="little")
    return bitmap


def unpack_bitmap(bitmap: Bitmap, row_count: int) -> NDArray[np.bool_]:
    return np.unpackbits(bitmap.view(np.uint8), count=row_count, bitorder="little").view(np.bool_)


class Allowed(Struct):
    """A segment's share of a RowMask. An empty bitmap allows every row."""

    bitmap: Span[u64]
    count: int


class RowMask:
    """The rows of one snapshot that a search may return: live, and past its filter if any."""

    __slots__ = ("bitmaps", "counts", "derived", "table")
    # It leaves a kernel none to test.
    conditions = b""

    def __init__(self, bitmaps: Sequence[Bitmap | None], counts: Sequence[int]) -> None:
        # Per segment; None allows every row of the segment.
        self.bitmaps = bitmaps
        self.counts = counts
        # What searchers work out from the mask, kept for as long as the mask is.
        self.derived: dict[Hashable, Any] = {}
        # A Span of Allowed, good for as long as the mask is held. Structs take far longer to make.
        self.table, pack = bytearray(), Allowed.packer.pack
        for bits, count in zip(bitmaps, counts, strict=True):
            self.table += (
                pack(0, 0, count) if bits is None else pack(address_of(bits), len(bits), count)
            )
