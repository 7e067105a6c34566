"""Finds some words in a few strings, for an index that only folds its words.

A word in ASCII is then its own term, in lower case, so a kernel can settle all but the others.
"""

from itertools import compress

import numpy as np
from numpy.typing import NDArray

from certa_core.native.bits import lowest_one
from certa_core.native.compiler import inline, kernel
from certa_core.native.lanes import load
from certa_core.native.layout import Span, i32, i64, u8
from certa_core.native.memory import Arena, prefetch, reinterpret, take, with_arena
from certa_core.search.gather import Chunks, text_at
from certa_core.text.analysis.analyzer import Analyzer
from certa_core.text.analysis.characters import character_classes
from certa_core.text.analysis.words import next_word
from certa_model.results import Highlight

_SPACE = ord(" ")
_BUCKETS = 512
_LANES = 32
_REMEMBERED_PLACES = 20_000


class _Highlights(dict[int, Highlight]):
    """By `start << 32 | end`. Finding one takes a fifth of the time of making it."""

    def __missing__(self, place: int) -> Highlight:
        if len(self) >= _REMEMBERED_PLACES:
            self.clear()
        made = self[place] = Highlight(place >> 32, place & 0xFFFFFFFF)
        return made


_highlight_at = _Highlights().__getitem__


def find_marks(
    column: Span[Chunks],
    addresses: NDArray[np.int64],
    size: int,
    terms: bytes,
    analyzer: Analyzer,
) -> tuple[list[Highlight], list[int]]:
    """Return each word with one of `terms` in some rows, and where each row's begin.

    `size` is the bytes of their text. Each term ends in a space.
    """
    places_at = len(addresses) + 1
    out = np.empty(places_at + size + size // 4 + 1, np.int64).data
    arrays = column, addresses, character_classes(), size, out
    if other_bytes := with_arena(_mark, terms, *arrays):
        is_wanted = set(terms.decode().split()).__contains__
        words = out[places_at + size :].cast("B")[:other_bytes].tobytes().split()
        if spellings := set(compress(words, map(is_wanted, analyzer.stems(words)))):
            with_arena(_mark, b" ".join([terms, *spellings, b""]), *arrays)
    bounds = out[:places_at].tolist()
    return list(map(_highlight_at, out[places_at : places_at + bounds[-1]])), bounds


@kernel
def text_size(column: Span[Chunks], addresses: Span[i64]) -> int:
    size = 0
    for address in addresses:
        text, start, end = text_at(column, address)
        prefetch(text, start)
        size += end - start
    return size


@inline
def _lower(byte: int) -> int:
    return byte + 32 * (0x41 <= byte <= 0x5A)


@inline
def append_word(word: Span[u8], spaced: Span[u8], size: int) -> int:
    """Write a word, in lower case where it is ASCII, and a space. Return the new size."""
    for at in range(len(word)):
        spaced[size + at] = _lower(word[at])
    spaced[size + len(word)] = _SPACE
    return size + len(word) + 1


@inline
def code_points(text: Span[u8]) -> int:
    count = 0
    for byte in text:
        count += byte & 0xC0 != 0x80
    return count


@inline
def _bucket(word: Span[u8]) -> int:
    """Hash a word by its length and its outer letters, in either case."""
    return int(len(word) * 67 + (word[0] | 32) * 31 + (word[len(word) - 1] | 32) * 7) % _BUCKETS


@inline
def _chain_words(wanted: Span[u8], heads: Span[i32], links: Span[i32]) -> None:
    """Chain the words of each bucket, by where they start in `wanted`."""
    for bucket in range(len(heads)):
        heads[bucket] = -1
    start = 0
    for at in range(len(wanted)):
        if wanted[at] == _SPACE:
            if start < at:
                bucket = _bucket(wanted[start:at])
                links[start], heads[bucket] = heads[bucket], start
            start = at + 1


@inline
def _is_wanted(word: Span[u8], wanted: Span[u8], heads: Span[i32], links: Span[i32]) -> bool:
    start = heads[_bucket(word)]
    while start >= 0:
        same = 0
        while same < len(word) and wanted[start + same] == _lower(word[same]):
            same += 1
        if same == len(word) and wanted[start + same] == _SPACE:
            return True
        start = links[start]
    return False


@inline
def _ascii_end(text: Span[u8], at: int) -> int:
    """Return the place of the first byte from `at` on that is not ASCII."""
    while at + _LANES <= len(text):
        high = load(text, at, _LANES) >= 0x80
        if high:
            return int(at + lowest_one(high))
        at += _LANES
    while at < len(text) and text[at] < 0x80:
        at += 1
    return at


@kernel
def _mark(
    arena: Arena,
    wanted: Span[u8],
    column: Span[Chunks],
    addresses: Span[i64],
    classes: Span[u8],
    text_bytes: int,
    out: Span[i64],
) -> int:
    """Mark the words of `wanted`, which each end in a space.

    `out` gets where each row's places begin, then room for a place for each byte of text, then the
    other words that are not ASCII, spaced in the same way. Return the size of those.
    """
    firsts, places = out[: len(addresses) + 1], out[len(addresses) + 1 :]
    others = reinterpret(places[text_bytes:], u8)
    heads, links = take(arena, i32, _BUCKETS), take(arena, i32, len(wanted))
    _chain_words(wanted, heads, links)
    count, size = 0, 0
    for hit in range(len(addresses)):
        # Up to `plain`, a place in code points is the place in bytes less `shift`.
        text, shift, end = text_at(column, addresses[hit])
        firsts[hit], own = count, text[:end]
        plain = _ascii_end(own, shift)
        start, stop = next_word(text, shift, len(own), classes)
        while start < stop:
            word, length = text[start:stop], stop - start
            if stop > plain:
                shift += stop - plain - code_points(text[plain:stop])
                length, plain = code_points(word), _ascii_end(own, stop)
            if _is_wanted(word, wanted, heads, links):
                places[count] = (stop - shift - length) << 32 | stop - shift
                count += 1
            elif length < len(word):
                size = append_word(word, others, size)
            start, stop = next_word(text, stop, len(own), classes)
    firsts[len(firsts) - 1] = count
    return size
