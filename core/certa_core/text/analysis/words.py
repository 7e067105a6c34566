"""Finds the words of valid UTF-8."""

from certa_core.native.bits import lowest_one
from certa_core.native.compiler import inline, kernel, step
from certa_core.native.lanes import load
from certa_core.native.layout import Span, u8
from certa_core.text.analysis.characters import LETTER, MARK, UNSPACED

_WINDOW_BYTES = 32


@inline
def decode(text: Span[u8], at: int) -> tuple[int, int]:
    """Return the code point at `text[at]` and where the next one starts."""
    lead = text[at]
    if lead < 0x80:
        return lead, at + 1
    size = 2 + (lead >= 0xE0) + (lead >= 0xF0)
    code_point = lead & (0x7F >> size)
    for i in range(at + 1, at + size):
        code_point = code_point << 6 | text[i] & 0x3F
    return code_point, at + size


@inline
def next_word(text: Span[u8], at: int, end: int, classes: Span[u8]) -> tuple[int, int]:
    """Return the start and stop of the first word in `text[at:end]`; both are `end` if none."""
    if at + _WINDOW_BYTES <= len(text):
        window = load(text, at, _WINDOW_BYTES)
        letters = ((window | 0x20) - 0x61 < 26) | (window - 0x30 < 10)
        start = lowest_one(letters)
        stop = lowest_one(~letters & letters << 1)
        # Most words are ASCII, as is all before them and the byte after.
        if stop < min(_WINDOW_BYTES, lowest_one(window >= 0x80)):
            return min(at + start, end), min(at + stop, end)
    return _next_word_of_any_script(text, at, end, classes)


@step
def _next_word_of_any_script(
    text: Span[u8], at: int, end: int, classes: Span[u8]
) -> tuple[int, int]:
    start, first = end, -1
    while at < end:
        code_point, after = decode(text, at)
        kind = classes[code_point] if code_point < len(classes) else 0
        if first < 0:
            if kind == LETTER or kind == UNSPACED:  # noqa: SIM109  (no tuples in kernels)
                start, first = at, kind
        elif kind != MARK and (kind != LETTER or first == UNSPACED):
            break
        at = after
    return start, at


@kernel
def space_words(text: Span[u8], classes: Span[u8], spaced: Span[u8]) -> None:
    """Copy each word into `spaced`, which is twice as long and all spaces, leaving one between."""
    size = 0
    start, stop = next_word(text, 0, len(text), classes)
    while start < stop:
        for at in range(start, stop):
            spaced[size + at - start] = text[at]
        size += stop - start + 1
        start, stop = next_word(text, stop, len(text), classes)
