"""The rows that have any of a query's words, read straight from the postings with no scoring.

A common word matches a large share of all rows, and totals, facets and sorting need only the set.
"""

import numpy as np

from certa_core.bitmaps import clear_bits, count_bits, keep_bits
from certa_core.masks import Allowed, RowMask
from certa_core.native.compiler import kernel, step
from certa_core.native.deadline import should_stop
from certa_core.native.layout import Span, i64, u8, u64
from certa_core.native.memory import Arena, take, with_arena
from certa_core.search.common_rows import (
    NO_COMMON_ROWS,
    CommonRows,
    add_rows,
    common_rows,
)
from certa_core.search.inspection import BoundGroup, BoundLeaf
from certa_core.snapshot import Snapshot
from certa_core.text.index.format import bitmap_words
from certa_core.text.index.postings import set_docs
from certa_core.text.opened import Field
from certa_core.text.query.binding import bind
from certa_core.text.query.clause import MUST, NEGATIVE, SHOULD, Node
from certa_core.text.query.planning import plan_of_shape
from certa_core.text.scoring.scorer import Scorer, open_scorer
from certa_model.call import Call


def alternatives(node: BoundLeaf | BoundGroup) -> list[BoundLeaf] | None:
    """Return the leaves of a query that any one of its words is enough to match, or else None."""
    if isinstance(node, BoundLeaf):
        needs_several = node.leaf.needs_all and len(node.words) > 1
        return None if needs_several or node.leaf.minimum > 1 else [node]
    children = zip(node.group.children, node.children, strict=True)
    deciding = [(role, child) for (role, _, _), child in children if role != NEGATIVE]
    roles = [role for role, _ in deciding]
    if (roles, node.group.minimum) not in (([MUST], 0), ([SHOULD] * len(roles), 1)):
        return None
    leaves = []
    for _, child in deciding:
        if (found := alternatives(child)) is None:
            return None
        leaves += found
    return leaves


def union_mask(
    snapshot: Snapshot, leaves: list[BoundLeaf], allowed: RowMask, call: Call
) -> RowMask:
    found = empty_mask(snapshot)
    for bound in leaves:
        counts = _run(snapshot, bound, allowed, found, call)
    return RowMask(found.bitmaps, counts) if leaves else found


def union_count(snapshot: Snapshot, leaves: list[BoundLeaf], allowed: RowMask, call: Call) -> int:
    if len(leaves) != 1:
        return sum(union_mask(snapshot, leaves, allowed, call).counts)
    # Only a segment that is filtered or has deletions needs its docs turned into rows.
    bitmaps = [None if bitmap is None else np.zeros_like(bitmap) for bitmap in allowed.bitmaps]
    found = RowMask(bitmaps, allowed.counts) if any(b is not None for b in bitmaps) else allowed
    return sum(_run(snapshot, leaves[0], allowed, found, call))


def empty_mask(snapshot: Snapshot) -> RowMask:
    bitmaps = [np.zeros(-(-segment.row_count // 64), np.uint64) for segment in snapshot.segments]
    return RowMask(bitmaps, [0] * len(bitmaps))


def _run(
    snapshot: Snapshot, bound: BoundLeaf, allowed: RowMask, found: RowMask, call: Call
) -> list[int]:
    nodes, line = plan_of_shape(bound.leaf).nodes, " ".join(bound.words).encode()
    counts = np.empty(len(found.bitmaps), np.int64)
    common = [
        NO_COMMON_ROWS if bitmap is None else common_rows(snapshot, bound.opened, number)
        for number, bitmap in enumerate(found.bitmaps)
    ]
    arguments = nodes, bound.opened.field, line, b"".join([each.memory for each in common])
    with_arena(_add_leaf, *arguments, allowed.table, found.table, counts, call)
    call.check()
    return list(counts.tolist())


@step
def _count_docs(arena: Arena, scorer: Scorer) -> int:
    docs = take(arena, u64, bitmap_words(scorer.index))
    clear_bits(docs)
    for word in scorer.words:
        for postings in word.postings:
            set_docs(postings, docs)
    return count_bits(docs)


@kernel
def _add_leaf(
    arena: Arena,
    nodes: Span[Node],
    field: Field,
    line: Span[u8],
    common: Span[CommonRows],
    allowed: Span[Allowed],
    found: Span[Allowed],
    counts: Span[i64],
    call: Call,
) -> None:
    """Add a leaf's rows to `found`, and count them. Where that has no bitmap, only count."""
    clause = bind(arena, nodes[0], field, line, call)
    mark = arena.used
    for segment in range(len(counts)):
        arena.used = mark
        scorer, rows = open_scorer(arena, clause, segment), found[segment].bitmap
        if should_stop(call):
            return
        if len(rows) == 0:
            counts[segment] = _count_docs(arena, scorer) if len(scorer.words) else 0
            continue
        for word in scorer.words:
            for postings in word.postings:
                add_rows(common[segment], postings, rows)
        keep_bits(rows, allowed[segment].bitmap)
        counts[segment] = count_bits(rows)
