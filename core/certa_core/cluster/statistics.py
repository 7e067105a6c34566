"""The statistics that make every node score as one process would.

Each node lists its live terms that the queries' words could stand for. The server adds the lists up
and expands the words over that dictionary, under the one budget. Nodes then take their df and their
fuzzy terms from what it chose, and look only for postings in their own dictionaries.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from certa_core.native.compiler import kernel, step
from certa_core.native.deadline import should_stop
from certa_core.native.layout import Span, Struct, i64, u8
from certa_core.native.memory import Arena, take, with_arena
from certa_core.snapshot import Snapshot
from certa_core.text.analysis.analyzer import LINE_END
from certa_core.text.opened import Field, OpenedText, listed_terms
from certa_core.text.query.binding import bind, line_at, read_words, split_lines
from certa_core.text.query.clause import Clause, Node
from certa_core.text.query.near_terms import ALL_TERMS, near_terms
from certa_core.text.query.planning import Leaf, plan_of_shape
from certa_core.text.query.prepared import every_line, prepare
from certa_model.call import Call
from certa_model.queries import MultiMatch, TextQuery

_SPACE, _LINE_END = ord(" "), LINE_END.encode()

# Lines of analysed words, by the leaf that says how they expand.
Words = dict[Leaf, bytes]


class Totals(NamedTuple):
    """One column's statistics, over the live rows of a node or of all nodes."""

    row_count: int
    total_length: int
    dfs: Mapping[bytes, int]


Statistics = dict[str, Totals]


class WithStatistics:
    """Stands in for a snapshot: its rows, and the indexes of `indexed` under given statistics."""

    def __init__(self, rows: Snapshot, indexed: Snapshot, statistics: Statistics) -> None:
        self._rows, self._indexed = rows, indexed
        self._opened = {
            column: indexed.opened(column).within(row_count, total_length, listed_terms(dfs))
            for column, (row_count, total_length, dfs) in statistics.items()
        }

    def opened(self, column: str, call: Call | None = None) -> Any:
        return self._opened.get(column) or self._indexed.opened(column, call)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._rows, name)


def words_of(snapshot: Snapshot, queries: Sequence[TextQuery], call: Call) -> Words:
    """Check and analyse some queries. The snapshot need have no segments."""
    lines = defaultdict[Leaf, list[bytes]](list)
    for query in queries:
        prepared, texts = prepare(snapshot, query, call)
        own = every_line(prepared, texts).split(_LINE_END)
        for leaf, line in zip(prepared.plan.leaves, own, strict=False):
            lines[_expansion_of(leaf)].append(line)
    return {leaf: _LINE_END.join(each) for leaf, each in lines.items()}


def is_best_of_fields(query: object) -> bool:
    return isinstance(query, MultiMatch) and not query.combined


def list_terms(snapshot: Snapshot, words: Words, chosen: bool, call: Call) -> Statistics:
    """Return every term that the words could stand for, or only those that are `chosen`."""
    found: Statistics = {}
    for leaf, lines in words.items():
        opened: OpenedText = snapshot.opened(leaf.column)
        dfs = _terms_of(opened, leaf, lines, chosen, call)
        if leaf.column in found:
            dfs.update(found[leaf.column].dfs)
        found[leaf.column] = Totals(opened.field.row_count, opened.total_length, dfs)
    return found


def added_up(shares: Sequence[Statistics]) -> Statistics:
    whole = {}
    for column in shares[0]:
        row_counts, lengths, each = zip(*(share[column] for share in shares), strict=True)
        dfs = Counter[bytes]()
        for own in each:
            dfs.update(own)
        whole[column] = Totals(sum(row_counts), sum(lengths), dict(dfs))
    return whole


@lru_cache(maxsize=256)
def _expansion_of(leaf: Leaf) -> Leaf:
    """Keep only what decides the terms. A node must list a word though it lacks the others."""
    return Leaf(
        leaf.column,
        fuzziness=leaf.fuzziness,
        prefix_length=leaf.prefix_length,
        max_expansions=leaf.max_expansions,
        lexicographic=leaf.lexicographic,
        ends_in_prefix=leaf.ends_in_prefix,
    )


def _terms_of(
    opened: OpenedText, leaf: Leaf, lines: bytes, chosen: bool, call: Call
) -> dict[bytes, int]:
    nodes, count = plan_of_shape(leaf).nodes, lines.count(_LINE_END) + 1
    # A first guess. The kernel says how much it needed.
    room = (len(lines) + 1) * (256 if leaf.fuzziness or leaf.ends_in_prefix else 2)
    while True:
        spaced, dfs = np.empty(room, np.uint8), np.empty(room // 2 + 1, np.int64)
        size = with_arena(_list_terms, nodes, opened.field, lines, count, chosen, call, spaced, dfs)
        call.check()
        if size <= room:
            terms = spaced[:size].tobytes().split(b" ")[:-1]
            return dict(zip(terms, dfs[: len(terms)].tolist(), strict=True))
        room = size


class _Listing(Struct):
    spaced: Span[u8]
    dfs: Span[i64]
    # These go on counting once there is no more room.
    size: int
    count: int


@step
def _add_term(listing: _Listing, text: Span[u8], df: int) -> None:
    start, end = listing.size, listing.size + len(text)
    if end < len(listing.spaced):
        for i in range(len(text)):
            listing.spaced[start + i] = text[i]
        listing.spaced[end], listing.dfs[listing.count] = _SPACE, df
    listing.size, listing.count = end + 1, listing.count + 1


@step
def _add_near_terms(
    arena: Arena, node: Node, field: Field, line: Span[u8], listing: _Listing, call: Call
) -> None:
    """Any term may be the closest over all nodes, but the first overall are first on each node."""
    clause = take(arena, Clause, 1)[0]
    clause.node, clause.field = node, field
    read_words(arena, clause, line)
    mark, most = arena.used, node.max_expansions if node.lexicographic else ALL_TERMS
    for word in clause.words:
        if should_stop(call):
            return
        near = near_terms(arena, field, node, word, most)
        for term in near[: min(most, len(near))]:
            _add_term(listing, term.text, term.df)
        arena.used = mark


@kernel
def _list_terms(
    arena: Arena,
    nodes: Span[Node],
    field: Field,
    text: Span[u8],
    line_count: int,
    chosen: bool,
    call: Call,
    spaced: Span[u8],
    dfs: Span[i64],
) -> int:
    """Write each term and a space, and return the bytes that this needs, even if it lacks them."""
    listing, node = take(arena, _Listing, 1)[0], nodes[0]
    listing.spaced, listing.dfs, listing.size, listing.count = spaced, dfs, 0, 0
    starts = split_lines(arena, text, line_count)
    mark = arena.used
    for number in range(line_count):
        line = line_at(text, starts, number)
        if chosen or not (node.fuzziness > 0 or node.ends_in_prefix):
            for word in bind(arena, node, field, line, call).words:
                for term in word.terms:
                    _add_term(listing, term.text, term.df)
        else:
            _add_near_terms(arena, node, field, line, listing, call)
        arena.used = mark
    return listing.size
