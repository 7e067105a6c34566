"""Finds some words in a few strings, for an index that only folds its words.

A word in ASCII is then its own term, in lower case, so a kernel can settle all but the others.
"""

import struct
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from certa_core.native.bits import lowest_one
from certa_core.native.compiler import inline, kernel
from certa_core.native.lanes import load
from certa_core.native.layout import Span, i32, i64, u8
from certa_core.native.memory import Arena, reinterpret, take, with_arena
from certa_core.text.analysis.characters import character_classes
from certa_core.text.analysis.words import next_word

_SPACE = ord(" ")
_BUCKETS = 512
_LANES = 32
_PLACE = struct.Struct("3i")


def find_marks(
    strings: pa.Array, terms: set[str], terms_of: Callable[[list[str]], list[str]]
) -> tuple[Iterator[tuple[Any, ...]], list[int]]:
    """Return (start, end, 0) for each word with one of `terms`, and where each string's begin.

    `strings` must not be a slice.
    """
    _, ends, text = strings.buffers()
    places, others = np.empty(3 * text.size, np.int32), np.empty(2 * text.size, np.uint8)
    firsts = np.empty(len(strings) + 1, np.int64)
    arrays = ends, text, character_classes(), places, firsts, others
    if size := with_arena(_mark, f"{' '.join(terms)} ".encode(), *arrays):
        words = list(set(str(others.data[:size], "utf-8").split()))
        pairs = zip(words, terms_of(words), strict=True)
        if spellings := [word for word, term in pairs if term in terms]:
            with_arena(_mark, " ".join([*terms, *spellings, ""]).encode(), *arrays)
    bounds = firsts.tolist()
    return _PLACE.iter_unpack(places.data[: 3 * bounds[-1]]), bounds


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
    offsets: Span[u8],
    text: Span[u8],
    classes: Span[u8],
    places: Span[i32],
    firsts: Span[i64],
    others: Span[u8],
) -> int:
    """Mark the words of `wanted`, which each end in a space.

    Write the other words that are not ASCII to `others` in the same way, and return their size.
    """
    heads, links = take(arena, i32, _BUCKETS), take(arena, i32, len(wanted))
    _chain_words(wanted, heads, links)
    ends, count, size = reinterpret(offsets, i64), 0, 0
    for string in range(len(firsts) - 1):
        firsts[string], own = count, text[: ends[string + 1]]
        # Up to `plain`, a place in code points is the place in bytes less `shift`.
        shift, plain = ends[string], _ascii_end(own, ends[string])
        start, stop = next_word(text, shift, len(own), classes)
        while start < stop:
            word, length = text[start:stop], stop - start
            if stop > plain:
                shift += stop - plain - code_points(text[plain:stop])
                length, plain = code_points(word), _ascii_end(own, stop)
            if _is_wanted(word, wanted, heads, links):
                place = places[3 * count :]
                place[0], place[1], place[2] = stop - shift - length, stop - shift, 0
                count += 1
            elif length < len(word):
                size = append_word(word, others, size)
            start, stop = next_word(text, stop, len(own), classes)
    firsts[len(firsts) - 1] = count
    return size
