"""Shows Python the words of some texts, and the leaves and terms of a query."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from itertools import repeat
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from certa_core.native.compiler import kernel
from certa_core.native.layout import Span, i32, i64, u8
from certa_core.native.memory import Arena, with_arena
from certa_core.search.marks import append_word, code_points
from certa_core.snapshot import Snapshot
from certa_core.text.analysis.analyzer import GAP, LINE_END, Analyzer
from certa_core.text.analysis.characters import character_classes
from certa_core.text.analysis.words import next_word
from certa_core.text.index.tokenize import string_buffers
from certa_core.text.opened import Field, OpenedText
from certa_core.text.query.binding import bind
from certa_core.text.query.clause import Node
from certa_core.text.query.planning import NO_WORD, Group, Leaf, plan_of_shape
from certa_core.text.query.prepared import analyse, prepare
from certa_model.call import Call
from certa_model.queries import TextQuery

_SPACE = ord(" ")
_REMEMBERED_WORDS = 50_000
_LONGEST_REMEMBERED_WORD = 64


class Words(NamedTuple):
    """Every word of some strings, end to end. String i has those from `firsts[i]` on."""

    # Empty for a dropped word.
    terms: list[str]
    # A row per word: its start and its end in code points, and a zero.
    places: NDArray[np.int32]
    firsts: list[int]


class BoundTerm(NamedTuple):
    text: str
    edits: int
    # The greatest df among the terms of its word.
    df: int


class BoundLeaf(NamedTuple):
    leaf: Leaf
    opened: OpenedText
    # As typed, with GAP for each dropped word.
    words: list[str]


class BoundGroup(NamedTuple):
    group: Group
    children: list[BoundLeaf | BoundGroup]


def read_words(opened: OpenedText, strings: pa.Array) -> Words:
    text, ends = string_buffers(strings)
    room = len(text)
    spaced, places = np.empty(2 * room, np.uint8), np.empty((room, 3), np.int32)
    firsts = np.empty(len(ends), np.int64)
    size = _list_words(text, ends, character_classes(), spaced, places, firsts)
    line = str(spaced.data[:size], "utf-8")
    terms = line.split()
    if not (opened.analyzer.only_folds and line.isascii()):
        terms = analyze(opened.analyzer, terms)
    return Words(terms, places, firsts.tolist())


def analyze(analyzer: Analyzer, words: list[str]) -> list[str]:
    term = _remembering(analyzer)
    if max(map(len, words), default=0) > _LONGEST_REMEMBERED_WORD:
        return [term(w) if len(w) <= _LONGEST_REMEMBERED_WORD else analyzer.term(w) for w in words]
    return list(map(term, words))


@lru_cache(maxsize=16)
def _remembering(analyzer: Analyzer) -> Callable[[str], str]:
    return lru_cache(_REMEMBERED_WORDS)(analyzer.term)


def query_tree(snapshot: Snapshot, query: TextQuery, call: Call) -> BoundLeaf | BoundGroup | None:
    """Return a query as the kernels run it, or None if it has no words."""
    analysed = analyse(snapshot, *prepare(snapshot, query, call), call)
    if analysed is None or not analysed.text.strip(NO_WORD + LINE_END.encode()):
        return None
    plan, text, _, indexes = analysed
    opened = dict(zip(plan.columns, indexes, strict=True))
    return _with_lines(opened, plan.shape, iter(text.decode().split(LINE_END)))


def _with_lines(
    opened: Mapping[str, OpenedText], shape: Leaf | Group, lines: Iterator[str]
) -> BoundLeaf | BoundGroup:
    if isinstance(shape, Leaf):
        return BoundLeaf(shape, opened[shape.column], next(lines).split())
    return BoundGroup(shape, [_with_lines(opened, child, lines) for *_, child in shape.children])


def terms_of(bound: BoundLeaf, call: Call) -> list[list[BoundTerm]]:
    """Return the live terms that each typed word stands for."""
    nodes, line = plan_of_shape(bound.leaf).nodes, " ".join(bound.words).encode()
    facts = np.empty((len(bound.words) + bound.leaf.max_expansions, 3), np.int64)
    text = bytearray(4 * len(line) + 64 * len(facts))
    while (size := with_arena(_list_terms, nodes, bound.opened.field, line, call, facts, text)) < 0:
        text = bytearray(8 * len(text))
    call.check()
    # The kernel numbers distinct words as they first appear. An unfinished last word is its own.
    typed = list(zip(bound.words, repeat(False)))
    typed[-1] = typed[-1][0], bound.leaf.ends_in_prefix
    terms: dict[tuple[str, bool], list[BoundTerm]] = {word: [] for word in typed if word[0] != GAP}
    by_place = list(terms.values())
    for term, (place, edits, df) in zip(text[:size].decode().split(), facts.tolist(), strict=False):
        by_place[place].append(BoundTerm(term, edits, df))
    return [terms.get(word, []) for word in typed]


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


@kernel
def _list_terms(
    arena: Arena,
    nodes: Span[Node],
    field: Field,
    line: Span[u8],
    call: Call,
    facts: Span[i64],
    spaced: Span[u8],
) -> int:
    """Write each term, with its word's place, its edits and its df. Return -1 if out of room."""
    size, count = 0, 0
    for word in bind(arena, nodes[0], field, line, call).words:
        for term in word.terms:
            if size + len(term.text) >= len(spaced):
                return -1
            for byte in term.text:
                spaced[size] = byte
                size += 1
            spaced[size], size = _SPACE, size + 1
            facts[count], facts[count + 1], facts[count + 2] = word.place, term.edits, word.df
            count += 3
    return size
