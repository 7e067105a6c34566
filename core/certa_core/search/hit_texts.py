"""Reads the stored text of some hits again, word by word."""

from bisect import bisect_left
from collections.abc import Collection, Iterator
from itertools import compress, count, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from certa_core.native.compiler import kernel
from certa_core.native.layout import Span, i32, i64, u8
from certa_core.search.gather import column_reader
from certa_core.search.marks import append_word, code_points
from certa_core.search.query_terms import Slots
from certa_core.snapshot import Snapshot
from certa_core.text.analysis.analyzer import Analyzer
from certa_core.text.analysis.characters import character_classes
from certa_core.text.analysis.words import next_word
from certa_core.text.index.tokenize import string_buffers
from certa_core.text.opened import OpenedText
from certa_model import limits
from certa_model.errors import InvalidArgument, shown


class HitTexts:
    """The words of one column in some hits, end to end. Hit i has those from `firsts[i]` on.

    A dropped word's term is empty. Its place is its start and end in code points, and its element.
    """

    def __init__(
        self, snapshot: Snapshot, opened: OpenedText, addresses: NDArray[np.int64]
    ) -> None:
        values = column_reader(snapshot, opened.index.column).read(addresses)
        check_size(opened.index.column, values.get_total_buffer_size())
        is_list = isinstance(values, pa.LargeListArray)
        strings = values.flatten() if is_list else values
        if not isinstance(strings, pa.LargeStringArray):
            strings = strings.cast(pa.large_string())
        self.terms, self.places, self._string_firsts = _read_words(opened.analyzer, strings)
        self.firsts = self._string_firsts
        if is_list:
            lengths = pc.list_value_length(values).fill_null(0).to_numpy()
            starts = np.concatenate([[0], lengths.cumsum()])
            elements = np.arange(len(strings)) - np.repeat(starts[:-1], lengths)
            self.places[: len(self.terms), 2] = np.repeat(elements, np.diff(self._string_firsts))
            self.firsts = [self._string_firsts[start] for start in starts.tolist()]

    def find(self, terms: Collection[str]) -> list[int]:
        return list(compress(count(), map(terms.__contains__, self.terms)))

    def find_phrases(self, slots: Slots, slop: int) -> Iterator[list[int]]:
        """Yield the words of the shortest phrase from each start."""
        offsets = [offset for offset, terms in enumerate(slots) if terms is not None]
        found = [self.find(terms) for terms in slots if terms is not None]
        for start in found[0]:
            string_end = self._string_firsts[bisect_left(self._string_firsts, start + 1)]
            end = min(string_end, start + offsets[-1] - offsets[0] + slop + 1)
            phrase = [start]
            for (before, offset), places in zip(pairwise(offsets), found[1:], strict=True):
                at = bisect_left(places, phrase[-1] + offset - before)
                if at == len(places) or places[at] >= end:
                    break
                phrase.append(places[at])
            else:
                yield phrase


def check_size(column: str, size: int) -> None:
    if size > limits.MAX_HIGHLIGHTED_BYTES:
        raise InvalidArgument(
            f"the hits hold over {limits.MAX_HIGHLIGHTED_BYTES >> 20} MiB in {shown(column)}, "
            "the limit for highlights and explanations; ask for fewer"
        )


def _read_words(
    analyzer: Analyzer, strings: pa.Array
) -> tuple[list[str], NDArray[np.int32], list[int]]:
    """Return each word's term and its place, and the first word of each string."""
    text, ends = string_buffers(strings)
    room = len(text)
    spaced, places = np.empty(2 * room, np.uint8), np.empty((room, 3), np.int32)
    firsts = np.empty(len(ends), np.int64)
    size = _list_words(text, ends, character_classes(), spaced, places, firsts)
    line = spaced.data[:size].tobytes()
    if analyzer.only_folds and line.isascii():
        return line.decode().split(), places, firsts.tolist()
    terms = list(analyzer.stems(line.split()))
    if analyzer.synonyms:
        terms = list(map(analyzer.synonyms.get, terms, terms, strict=True))
    return terms, places, firsts.tolist()


@kernel
def _list_words(
    text: Span[u8],
    ends: Span[i64],
    classes: Span[u8],
    spaced: Span[u8],
    places: Span[i32],
    firsts: Span[i64],
) -> int:
    """Write each word, in lower case where it is ASCII, and a space. Return the bytes written."""
    size, count = 0, 0
    for string in range(len(ends) - 1):
        firsts[string], at, end = count, ends[string], 0
        start, stop = next_word(text, at, ends[string + 1], classes)
        while start < stop:
            length, place = code_points(text[start:stop]), places[3 * count :]
            end += code_points(text[at:start]) + length
            place[0], place[1], place[2] = end - length, end, 0
            size, count, at = append_word(text[start:stop], spaced, size), count + 1, stop
            start, stop = next_word(text, at, ends[string + 1], classes)
    firsts[len(ends) - 1] = count
    return size
