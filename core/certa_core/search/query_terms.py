"""Shows Python the terms that the words of a query stand for."""

from itertools import repeat
from typing import NamedTuple

import numpy as np

from certa_core.native.compiler import kernel
from certa_core.native.layout import Span, i64, u8
from certa_core.native.memory import Arena, with_arena
from certa_core.text.analysis.analyzer import GAP
from certa_core.text.opened import Field, OpenedText
from certa_core.text.query.binding import bind
from certa_core.text.query.clause import Node
from certa_core.text.query.planning import Leaf, plan_of_shape
from certa_model.call import Call

_SPACE = ord(" ")


# The terms that can stand at each position of a leaf, or None for a dropped word.
type Slots = list[set[str] | None]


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


def slots_of(bound: BoundLeaf, call: Call) -> Slots:
    if bound.leaf.fuzziness or bound.leaf.ends_in_prefix:
        choices = [{term.text for term in terms} for terms in terms_of(bound, call)]
    else:
        choices = [{word} for word in bound.words]
    return [
        None if word == GAP else terms for word, terms in zip(bound.words, choices, strict=True)
    ]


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
