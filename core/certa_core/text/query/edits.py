"""Edit distance up to two, over code points. A swap of neighbours is one edit."""

from certa_core.native.compiler import inline, step
from certa_core.native.layout import Span, i32, u8
from certa_core.text.analysis.words import decode

TOO_FAR = 3


@step
def decode_all(text: Span[u8], room: Span[i32]) -> Span[i32]:
    """Return the text's code points, or as many as there is room for."""
    count, at = 0, 0
    while at < len(text) and count < len(room):
        room[count], at = decode(text, at)
        count += 1
    return room[:count]


@inline
def _shared_start(left: Span[i32], right: Span[i32]) -> int:
    count = 0
    while count < min(len(left), len(right)) and left[count] == right[count]:
        count += 1
    return count


@inline
def _starts_swapped(left: Span[i32], right: Span[i32]) -> bool:
    return min(len(left), len(right)) > 1 and left[0] == right[1] and left[1] == right[0]


@step
def _within_one(left: Span[i32], right: Span[i32]) -> bool:
    if len(left) < len(right):
        left, right = right, left
    shared = _shared_start(left, right)
    left, right = left[shared:], right[shared:]
    if len(right) == 0 or len(left) > len(right) + 1:
        return len(left) <= 1
    if len(left) > len(right):
        return _shared_start(left[1:], right) == len(right)
    edited = 2 if _starts_swapped(left, right) else 1
    return _shared_start(left[edited:], right[edited:]) == len(left) - edited


@step
def edits_between(left: Span[i32], right: Span[i32], most: int) -> int:
    """Return the distance, or TOO_FAR if it is above `most`, which is at most 2."""
    shared = _shared_start(left, right)
    left, right = left[shared:], right[shared:]
    if min(len(left), len(right)) == 0:
        return len(left) + len(right) if len(left) + len(right) <= most else TOO_FAR
    if most and _within_one(left, right):
        return 1
    # The first edit has to mend the first code point.
    is_near = most == 2 and (
        _within_one(left[1:], right[1:])
        or _within_one(left[1:], right)
        or _within_one(left, right[1:])
        or (_starts_swapped(left, right) and _within_one(left[2:], right[2:]))
    )
    return 2 if is_near else TOO_FAR
