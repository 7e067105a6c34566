"""Reads the positions of one posting, without decoding those of its neighbours."""

from certa_core.native.bits import shift_right
from certa_core.native.compiler import inline, step
from certa_core.native.lanes import blend, convert, load, total
from certa_core.native.layout import Span, i32, u8
from certa_core.native.memory import load_word
from certa_core.text.index.format import GROUP_POSTINGS, LARGE, SegmentIndex
from certa_core.text.index.postings import frequency_at

_GROUP_SHIFT = GROUP_POSTINGS.bit_length() - 1


@inline
def seek_positions(index: SegmentIndex, posting: int) -> tuple[int, int]:
    """Return the bit at which a posting's positions start, and the bits of each."""
    first = posting & -GROUP_POSTINGS
    earlier = blend((1 << (posting - first)) - 1, load(index.frequencies, first, GROUP_POSTINGS), 0)
    skipped = total(convert(earlier, i32))
    if skipped >= LARGE:
        skipped = _add_frequencies(index, first, posting)
    group = index.position_groups[posting >> _GROUP_SHIFT]
    width = group & 0xFF
    return (group >> 8 << 3) + skipped * width, width


@step
def _add_frequencies(index: SegmentIndex, first: int, last: int) -> int:
    count = 0
    for posting in range(first, last):
        count += frequency_at(index, posting)
    return count


@inline
def position_at(positions: Span[u8], bit: int, width: int) -> int:
    return int(shift_right(load_word(positions, bit >> 3), bit & 7) & ((1 << width) - 1))
