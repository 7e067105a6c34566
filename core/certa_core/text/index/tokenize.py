"""The first stage of a build: a column of text as a stream of term numbers.

One kernel splits and hashes words as they are written. Folding and stemming then run over the
distinct words, of which there are far fewer.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from certa_core.native.compiler import inline, kernel, step
from certa_core.native.layout import Span, Struct, i32, i64, u8
from certa_core.native.memory import compare_bytes, prefetch, stack
from certa_core.text.analysis.analyzer import Analyzer
from certa_core.text.analysis.characters import character_classes
from certa_core.text.analysis.words import next_word
from certa_core.text.index.dictionary import first_bytes, hash_text, home_slot
from certa_core.text.index.threads import in_threads, thread_count
from certa_model.call import Call

# Tokens that are no term: a dropped word, and the end of a string in a list.
DROPPED, ELEMENT_END = -1, -2

# Rows are read in slices of this many, between which a cancelled build stops.
_SLICE_ROWS = 16_384
# A slot of the table of words holds a word's first 16 bytes, then `length << 32 | number`.
_SLOT_SIZE = 3
# This many words are found, and their slots fetched, before any is looked up.
_WORDS_AHEAD = 64


class Tokens(NamedTuple):
    """Row r is `stream[starts[r]:stops[r]]`, where `lengths[r]` tokens are numbers of `terms`."""

    terms: pa.Array  # sorted
    stream: NDArray[np.int32]
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]
    lengths: NDArray[np.int32]


class _Strings(NamedTuple):
    """Row r has strings `rows[r]:rows[r + 1]`, and string s is `text[ends[s]:ends[s + 1]]`."""

    text: Any
    ends: NDArray[np.int64]
    rows: NDArray[np.int64]

    @property
    def size(self) -> int:
        return int(self.ends[-1] - self.ends[0])

    @property
    def most_tokens(self) -> int:
        return self.size // 2 + 2 * len(self.ends)


class _Vocabulary(Struct):
    """The distinct words that one thread has read, and where it has got to."""

    count: int
    token_count: int
    text: Span[u8]
    ends: Span[i64]
    stream: Span[i32]


def tokenize(column: pa.ChunkedArray, analyzer: Analyzer, call: Call) -> Tokens:
    slices = list(_slices(column))
    first_rows = np.cumsum([0] + [len(strings.rows) - 1 for strings in slices])
    first_tokens = np.cumsum([0] + [strings.most_tokens for strings in slices])
    # Only the part of the stream that is written takes memory.
    stream = np.empty(first_tokens[-1], np.int32)
    starts, stops = np.empty((2, len(column)), np.int64)
    lengths = np.empty(len(column), np.int32)

    threads = min(len(slices), thread_count(int(first_tokens[-1])))
    cuts = [len(slices) * thread // threads for thread in range(threads + 1)]
    shares = [slice(first_rows[cuts[i]], first_rows[cuts[i + 1]]) for i in range(threads)]

    def read(i: int) -> pa.Array:
        mine, first = slices[cuts[i] : cuts[i + 1]], int(first_tokens[cuts[i]])
        words = _read_words(mine, stream, first, starts[shares[i]], stops[shares[i]], call)
        return analyzer.terms(words)

    terms, numbers = _number_terms(in_threads(read, threads))

    def renumber(i: int) -> None:
        _renumber(stream, starts[shares[i]], stops[shares[i]], numbers[i], lengths[shares[i]])

    in_threads(renumber, threads)
    return Tokens(terms, stream, starts, stops, lengths)


def _slices(column: pa.ChunkedArray) -> Iterator[_Strings]:
    for chunk in column.chunks:
        for start in range(0, len(chunk), _SLICE_ROWS):
            strings = chunk.slice(start, _SLICE_ROWS)
            rows = np.arange(len(strings) + 1)
            if pa.types.is_large_list(strings.type):
                rows[1:] = np.cumsum(strings.value_lengths().fill_null(0))
                strings = strings.flatten()
            if strings.null_count:
                strings = strings.fill_null("")
            yield _Strings(*string_buffers(strings), rows)


def string_buffers(strings: pa.Array) -> tuple[Any, NDArray[np.int64]]:
    """Return the bytes and the offsets of a `large_string` array."""
    _, ends, text = strings.buffers()
    if not len(strings) or text is None:
        return b"", np.zeros(len(strings) + 1, np.int64)
    return text, np.frombuffer(ends, np.int64, len(strings) + 1, 8 * strings.offset)


def _read_words(
    slices: Sequence[_Strings],
    stream: NDArray[np.int32],
    first_token: int,
    starts: NDArray[np.int64],
    stops: NDArray[np.int64],
    call: Call,
) -> pa.Array:
    """Write each word of the rows as its number among the distinct words, and return those."""
    text = np.empty(sum(strings.size for strings in slices), np.uint8)
    ends = np.zeros(sum(strings.most_tokens for strings in slices) + 1, np.int64)
    vocabulary = _Vocabulary(token_count=first_token, text=text, ends=ends, stream=stream)
    table, classes = (
        np.zeros(_SLOT_SIZE * min(2 * (len(ends) + _WORDS_AHEAD), 1 << 17), np.int64),
        character_classes(),
    )
    for strings in slices:
        call.check()
        row, rows = 0, len(strings.rows) - 1
        while True:
            row, count = _read_rows(vocabulary, table, classes, *strings, row, starts, stops)
            if row == rows:
                break
            table = np.zeros(2 * len(table), np.int64)
            _rehash(vocabulary, table)
        starts, stops = starts[rows:], stops[rows:]
    return pa.LargeStringArray.from_buffers(count, pa.py_buffer(ends), pa.py_buffer(text))


@kernel
def _read_rows(
    vocabulary: _Vocabulary,
    table: Span[i64],
    classes: Span[u8],
    text: Span[u8],
    ends: Span[i64],
    rows: Span[i64],
    first_row: int,
    starts: Span[i64],
    stops: Span[i64],
) -> tuple[int, int]:
    """Read rows until the table is too full for one. Return that row and the count of words."""
    stream = vocabulary.stream
    for row in range(first_row, len(rows) - 1):
        at = starts[row] = vocabulary.token_count
        for string in range(rows[row], rows[row + 1]):
            if string > rows[row]:
                stream[at] = ELEMENT_END
                at += 1
            start, end = ends[string], ends[string + 1]
            count = _read_string(vocabulary, table, classes, text, start, end, stream[at:])
            if count < 0:
                return row, vocabulary.count
            at += count
        stops[row] = vocabulary.token_count = at
    return len(rows) - 1, vocabulary.count


@inline
def _read_string(
    vocabulary: _Vocabulary,
    table: Span[i64],
    classes: Span[u8],
    text: Span[u8],
    at: int,
    end: int,
    numbers: Span[i32],
) -> int:
    """Write the numbers of the words in `text[at:end]`. Return how many, or -1 for a full table."""
    starts, stops = stack(i64, _WORDS_AHEAD), stack(i64, _WORDS_AHEAD)
    slots, count = stack(i64, _WORDS_AHEAD), 0
    while at < end:
        if 2 * _SLOT_SIZE * (vocabulary.count + _WORDS_AHEAD) > len(table):
            return -1
        found = 0
        while found < _WORDS_AHEAD:
            start, at = next_word(text, at, end, classes)
            if start == at:
                break
            starts[found], stops[found], slots[found] = start, at, _home(table, text, start, at)
            prefetch(table, slots[found])
            found += 1
        for i in range(found):
            numbers[count + i] = _word_number(
                vocabulary, table, slots[i], text, starts[i], stops[i]
            )
        count += found
    return count


@inline
def _home(table: Span[i64], text: Span[u8], start: int, stop: int) -> int:
    return _SLOT_SIZE * home_slot(hash_text(text, start, stop), len(table) // _SLOT_SIZE)


@inline
def _word_number(
    vocabulary: _Vocabulary, table: Span[i64], slot: int, text: Span[u8], start: int, stop: int
) -> int:
    head, neck = first_bytes(text, start, stop), first_bytes(text, start + 8, stop)
    length = stop - start
    while table[slot]:
        if (table[slot] == head) & (table[slot + 1] == neck) & (table[slot + 2] >> 32 == length):
            number = table[slot + 2] & 0xFFFFFFFF
            if length <= 16 or _same_tail(vocabulary, number, text[start:stop]):
                return number
        slot = slot + _SLOT_SIZE if slot + _SLOT_SIZE < len(table) else 0
    table[slot], table[slot + 1], table[slot + 2] = head, neck, length << 32 | vocabulary.count
    return _add_word(vocabulary, text[start:stop])


@inline
def _same_tail(vocabulary: _Vocabulary, number: int, word: Span[u8]) -> bool:
    known = vocabulary.text[vocabulary.ends[number] :]
    return compare_bytes(known[16 : len(word)], word[16:]) == 0


@step
def _add_word(vocabulary: _Vocabulary, word: Span[u8]) -> int:
    number = vocabulary.count
    text = vocabulary.text[vocabulary.ends[number] :]
    for i in range(len(word)):
        text[i] = word[i]
    vocabulary.ends[number + 1] = vocabulary.ends[number] + len(word)
    vocabulary.count += 1
    return number


@kernel
def _rehash(vocabulary: _Vocabulary, table: Span[i64]) -> None:
    count, ends = vocabulary.count, vocabulary.ends
    vocabulary.count = 0
    # Each word is added again where it already lies.
    for number in range(count):
        start, stop = ends[number], ends[number + 1]
        slot = _home(table, vocabulary.text, start, stop)
        _word_number(vocabulary, table, slot, vocabulary.text, start, stop)


def _number_terms(vocabularies: Sequence[pa.Array]) -> tuple[pa.Array, list[NDArray[np.int32]]]:
    """Return the sorted distinct terms, and for each vocabulary the numbers of its entries."""
    encoded = pa.concat_arrays(vocabularies).dictionary_encode()
    order = pc.sort_indices(encoded.dictionary)
    terms = encoded.dictionary.take(order)
    # The empty term of dropped words sorts first, and so is numbered DROPPED.
    dropped = int(len(terms) > 0 and not terms[0].as_py())
    ranks = np.empty(len(terms), np.int32)
    ranks[order.to_numpy()] = np.arange(len(terms)) - dropped
    numbers = ranks[encoded.indices.to_numpy()]
    return terms[dropped:], np.split(numbers, np.cumsum(list(map(len, vocabularies)))[:-1])


@kernel
def _renumber(
    stream: Span[i32], starts: Span[i64], stops: Span[i64], numbers: Span[i32], lengths: Span[i32]
) -> None:
    for row in range(len(starts)):
        length = 0
        for at in range(starts[row], stops[row]):
            if stream[at] != ELEMENT_END:
                stream[at] = numbers[stream[at]]
                length += stream[at] != DROPPED
        lengths[row] = length
