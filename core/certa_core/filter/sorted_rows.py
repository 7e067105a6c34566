"""A column index as kernels see it, and the rows whose values lie in some ranges.

`rows` lists the segment's rows by (value, row), so a range of values is a run of it. A wide run
does not set its bits one at a time: `prefixes[i]` is the bitmap of `rows[:marks[i]]`, and a run is
the XOR of the prefixes at its two ends, corrected by the few rows between each end and its mark.
"""

from certa_core.bitmaps import clear_bits
from certa_core.native.bits import bit_at, count_ones
from certa_core.native.compiler import inline, kernel, step
from certa_core.native.layout import Span, Struct, i32, i64, u8, u64
from certa_core.native.memory import Arena, compare_bytes, take

# 32 bitmaps cost 4 bytes a row, and leave 1/128 of the rows to correct at each end, on average.
PREFIXES = 32


class Sorted(Struct):
    # The distinct keys, ascending: `numbers`, or `text[text_ends[i]:text_ends[i + 1]]`.
    numbers: Span[i64]
    text_ends: Span[i64]
    text: Span[u8]
    # Per row, its code: the place of its key, or their count for a null. Empty for lists.
    codes: Span[i32]
    # Where each code's rows start. Null rows are one last group, unless the column holds lists.
    starts: Span[i32]
    rows: Span[i32]
    marks: Span[i32]
    prefixes: Span[u64]
    # Whether a row can stand under several keys.
    has_lists: bool


class Condition(Struct):
    """`Ranges` in one segment. The bounds are keys, or where each starts and ends in `text`."""

    index: Sorted
    bounds: Span[i64]
    text: Span[u8]
    is_text: bool


@step
def find_cuts(arena: Arena, condition: Condition) -> Span[i64]:
    """Return the code at which each range starts, and that before which it ends."""
    bound_count = len(condition.bounds) - condition.is_text
    cuts = take(arena, i64, (bound_count + 1) & -2)
    for at in range(len(cuts)):
        cuts[at] = _first_code(condition, at) if at < bound_count else key_count(condition.index)
    return cuts


@inline
def key_count(index: Sorted) -> int:
    return len(index.starts) - 2


@inline
def _key_text(index: Sorted, code: int) -> Span[u8]:
    return index.text[index.text_ends[code] : index.text_ends[code + 1]]


@inline
def compare_keys(index: Sorted, code: int, other: Sorted, other_code: int, grain: int) -> int:
    """Order the keys of two segments as `compare_bytes` does. Numbers count in whole `grain`s."""
    if len(index.numbers) == 0:
        return compare_bytes(_key_text(index, code), _key_text(other, other_code))
    left, right = index.numbers[code] // grain, other.numbers[other_code] // grain
    return int(left > right) - int(left < right)


@inline
def _first_code(condition: Condition, at: int) -> int:
    index, bounds = condition.index, condition.bounds
    low, high = 0, key_count(index)
    while low < high:
        middle = (low + high) >> 1
        if condition.is_text:
            bound = condition.text[bounds[at] : bounds[at + 1]]
            is_below = compare_bytes(_key_text(index, middle), bound) < 0
        else:
            is_below = index.numbers[middle] < bounds[at]
        low, high = middle + 1 if is_below else low, high if is_below else middle
    return low


@inline
def count_within(index: Sorted, cuts: Span[i64]) -> int:
    count = 0
    for at in range(0, len(cuts), 2):
        count += index.starts[cuts[at + 1]] - index.starts[cuts[at]]
    return count


@inline
def is_within(code: int, cuts: Span[i64]) -> int:
    passed = 0
    for cut in cuts:
        passed ^= code >= cut
    return passed


@step
def set_within(index: Sorted, cuts: Span[i64], bitmap: Span[u64]) -> None:
    """Make `bitmap` the rows between the cuts."""
    clear_bits(bitmap)
    for at in range(0, len(cuts), 2):
        start, end = index.starts[cuts[at]], index.starts[cuts[at + 1]]
        if index.has_lists and len(cuts) > 2:
            for row in index.rows[start:end]:
                bitmap[row >> 6] |= 1 << (row & 63)
        elif _is_short(index, end - start):
            _toggle(index.rows[start:end], bitmap)
        else:
            _toggle_prefix(index, start, bitmap)
            _toggle_prefix(index, end, bitmap)


@kernel
def select_rows(arena: Arena, conditions: Span[Condition], bitmap: Span[u64]) -> None:
    """Make `bitmap` the rows that pass the one condition given."""
    set_within(conditions[0].index, find_cuts(arena, conditions[0]), bitmap)


@inline
def _prefix_at(index: Sorted, mark: int, words: int) -> Span[u64]:
    return index.prefixes[mark * words : (mark + 1) * words]


@kernel
def fill_prefixes(index: Sorted, words: int) -> None:
    for mark in range(1, len(index.marks)):
        bitmap, before = _prefix_at(index, mark, words), _prefix_at(index, mark - 1, words)
        for word in range(words):
            bitmap[word] = before[word]
        _toggle(index.rows[index.marks[mark - 1] : index.marks[mark]], bitmap)


@step
def _toggle(rows: Span[i32], bitmap: Span[u64]) -> None:
    for row in rows:
        bitmap[row >> 6] ^= 1 << (row & 63)


@inline
def _is_short(index: Sorted, run_length: int) -> bool:
    return run_length * 2 * PREFIXES <= len(index.rows)


@inline
def _nearest_mark(index: Sorted, end: int) -> int:
    nearest = 0
    for mark in range(len(index.marks)):
        if abs(index.marks[mark] - end) < abs(index.marks[nearest] - end):
            nearest = mark
    return nearest


@step
def _toggle_prefix(index: Sorted, end: int, bitmap: Span[u64]) -> None:
    """Toggle `rows[:end]`, starting from the nearest mark."""
    nearest = _nearest_mark(index, end)
    if nearest:
        prefix = _prefix_at(index, nearest, len(bitmap))
        for word in range(len(bitmap)):
            bitmap[word] ^= prefix[word]
    marked = index.marks[nearest]
    _toggle(index.rows[min(marked, end) : max(marked, end)], bitmap)


@step
def count_by_value(index: Sorted, bitmap: Span[u64], counts: Span[i32]) -> None:
    """Count the rows of `bitmap` that have each code, in time that does not grow with them."""
    earlier = 0
    for code in range(len(counts)):
        start, end = index.starts[code], index.starts[code + 1]
        if index.has_lists or _is_short(index, end - start):
            counts[code] = _count_among(index.rows[start:end], bitmap)
        else:
            counts[code] = _count_in_prefix(index, end, bitmap) - earlier
        earlier += counts[code]


@step
def _count_among(rows: Span[i32], bitmap: Span[u64]) -> int:
    count = 0
    for row in rows:
        count += bit_at(bitmap, row)
    return count


@inline
def _count_in_prefix(index: Sorted, end: int, bitmap: Span[u64]) -> int:
    nearest, count = _nearest_mark(index, end), 0
    prefix, marked = _prefix_at(index, nearest, len(bitmap)), index.marks[nearest]
    for word in range(len(bitmap)):
        count += count_ones(bitmap[word] & prefix[word])
    between = _count_among(index.rows[min(marked, end) : max(marked, end)], bitmap)
    return count + between if marked < end else count - between
