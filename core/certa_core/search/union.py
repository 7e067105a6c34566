"""The rows that have any of a query's words, read straight from the postings with no scoring.

A common word matches a large share of all rows, and totals, facets and sorting need only the set.
"""

import numpy as np

from certa_core.bitmaps import clear_bits, count_bits, keep_bits
from certa_core.masks import Allowed, RowMask
from certa_core.native.compiler import inline, kernel, step
from certa_core.native.deadline import should_stop
from certa_core.native.layout import Span, u8, u64
from certa_core.native.memory import Arena, take, with_arena
from certa_core.ranking import SegmentKeys, key_table
from certa_core.search.common_rows import CommonRows, add_rows, common_rows
from certa_core.search.found_rows import FoundRows, lay_out, word_count
from certa_core.snapshot import Snapshot
from certa_core.text.index.format import bitmap_words
from certa_core.text.index.postings import set_docs
from certa_core.text.opened import Field
from certa_core.text.query.binding import bind, line_at, split_lines
from certa_core.text.query.clause import LEAF, Clause, Node
from certa_core.text.query.prepared import Analysed
from certa_core.text.scoring.scorer import open_scorer
from certa_model.call import Call

_NEEDS_SEVERAL = -1
_NO_WORDS = np.empty(0, np.uint64)


def union_mask(
    snapshot: Snapshot, analysed: Analysed, allowed: RowMask, call: Call
) -> RowMask | None:
    """Return None if one word is not enough to match."""
    found = FoundRows(snapshot)
    return None if union_count(snapshot, analysed, allowed, call, found) is None else found


def union_count(
    snapshot: Snapshot,
    analysed: Analysed,
    allowed: RowMask,
    call: Call,
    found: FoundRows | None = None,
) -> int | None:
    plan, text, fields, opened = analysed
    if not plan.is_union:
        return None
    held: list[CommonRows] = []
    if found or len(opened) > 1 or any(bitmap is not None for bitmap in allowed.bitmaps):
        held = common_rows(snapshot, opened)
    words, table = (found.words, found.table) if found else (_NO_WORDS, b"")
    common, keys = b"".join([each.memory for each in held]), key_table(snapshot)
    count = with_arena(
        _unite, plan.nodes, fields, text, common, keys, allowed.table, words, table, call
    )
    call.check()
    return None if count == _NEEDS_SEVERAL else count


@inline
def _bind_wanted(
    arena: Arena, nodes: Span[Node], fields: Span[Field], text: Span[u8], call: Call
) -> Span[Clause]:
    """Bind the leaves that can make the query match. `text` has a line for every leaf."""
    clauses, leaf_count, count = take(arena, Clause, len(nodes)), 0, 0
    for node in nodes:
        leaf_count += node.kind == LEAF
    lines, line = split_lines(arena, text, leaf_count), 0
    for node in nodes:
        if node.kind == LEAF and node.is_positive:
            clauses[count] = bind(arena, node, fields[node.field], line_at(text, lines, line), call)
            count += 1
        line += node.kind == LEAF
    return clauses[:count]


@step
def _count_docs(arena: Arena, clauses: Span[Clause], segment: int) -> int:
    """Count the matches of clauses of one field, which need not be turned into rows."""
    part = clauses[0].field.parts[segment]
    docs = take(arena, u64, bitmap_words(part.index) if part.has_words else 0)
    clear_bits(docs)
    for clause in clauses:
        mark = arena.used
        for word in open_scorer(arena, clause, segment).words:
            for postings in word.postings:
                set_docs(postings, docs)
        arena.used = mark
    return count_bits(docs)


@step
def _set_rows(
    arena: Arena,
    clauses: Span[Clause],
    segment: int,
    common: Span[CommonRows],
    rows: Span[u64],
    call: Call,
) -> None:
    for clause in clauses:
        if should_stop(call):
            return
        mark = arena.used
        for word in open_scorer(arena, clause, segment).words:
            for postings in word.postings:
                add_rows(common[clause.node.field], postings, rows)
        arena.used = mark


@kernel
def _unite(
    arena: Arena,
    nodes: Span[Node],
    fields: Span[Field],
    text: Span[u8],
    common: Span[CommonRows],
    keys: Span[SegmentKeys],
    allowed: Span[Allowed],
    words: Span[u64],
    found: Span[Allowed],
    call: Call,
) -> int:
    """Count the matches, and make them `found` unless that is empty.

    `common` has each field for each segment in turn, if any segment needs its rows.
    """
    clauses, total = _bind_wanted(arena, nodes, fields, text, call), 0
    for clause in clauses:
        if clause.node.needs_all and len(clause.slots) > 1:
            return _NEEDS_SEVERAL
    lay_out(keys, words, found)
    mark = arena.used
    for segment in range(len(allowed)):
        arena.used, bitmap = mark, allowed[segment].bitmap
        if len(found) == len(bitmap) == 0 and len(fields) == 1:
            total += _count_docs(arena, clauses, segment)
            continue
        rows = found[segment].bitmap if len(found) else take(arena, u64, word_count(keys[segment]))
        clear_bits(rows)
        _set_rows(arena, clauses, segment, common[segment * len(fields) :], rows, call)
        keep_bits(rows, bitmap)
        count = count_bits(rows)
        total += count
        if len(found):
            found[segment].count = count
    return total
