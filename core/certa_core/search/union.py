"""The rows that have any of a query's words, read straight from the postings with no scoring.

A common word matches a large share of all rows, and totals, facets and sorting need only the set.
"""

import numpy as np

from certa_core.masks import Allowed, RowMask
from certa_core.native.bits import bit_at, count_ones, lowest_one
from certa_core.native.compiler import inline, kernel, step
from certa_core.native.deadline import should_stop
from certa_core.native.layout import Span, i64, u8, u64
from certa_core.native.memory import Arena, take, with_arena
from certa_core.search.inspection import BoundGroup, BoundLeaf
from certa_core.snapshot import Snapshot
from certa_core.text.index.format import SegmentIndex, bitmap_words
from certa_core.text.index.postings import Postings, high_bits
from certa_core.text.opened import Field
from certa_core.text.query.binding import bind
from certa_core.text.query.clause import MUST, NEGATIVE, SHOULD, Node
from certa_core.text.query.planning import plan_of_shape
from certa_core.text.scoring.scorer import open_scorer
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
    counts = np.zeros(len(snapshot.segments), np.int64)
    for bound in leaves:
        _run(bound, allowed, found, counts, call)
    return RowMask(found.bitmaps, counts.tolist())


def union_count(snapshot: Snapshot, leaves: list[BoundLeaf], allowed: RowMask, call: Call) -> int:
    if len(leaves) != 1:
        return sum(union_mask(snapshot, leaves, allowed, call).counts)
    # Only a segment that is filtered or has deletions needs its docs turned into rows.
    bitmaps = [None if bitmap is None else np.zeros_like(bitmap) for bitmap in allowed.bitmaps]
    counts = np.zeros(len(bitmaps), np.int64)
    _run(leaves[0], allowed, RowMask(bitmaps, allowed.counts), counts, call)
    return int(counts.sum())


def empty_mask(snapshot: Snapshot) -> RowMask:
    bitmaps = [np.zeros(-(-segment.row_count // 64), np.uint64) for segment in snapshot.segments]
    return RowMask(bitmaps, [0] * len(bitmaps))


def _run(bound: BoundLeaf, allowed: RowMask, found: RowMask, counts: Span[i64], call: Call) -> None:
    nodes, line = plan_of_shape(bound.leaf).nodes, " ".join(bound.words).encode()
    with_arena(_add_rows, nodes, bound.opened.field, line, allowed.table, found.table, counts, call)
    call.check()


@inline
def _add_docs(postings: Postings, docs: Span[u64]) -> None:
    if postings.dense:
        for word in range(len(docs)):
            docs[word] |= postings.bits[word]
        return
    for bucket in range(len(postings.starts) - 1):
        high = high_bits(bucket << postings.shift)
        for low in postings.lows[postings.starts[bucket] : postings.starts[bucket + 1]]:
            docs[(high | low) >> 6] |= 1 << (low & 63)


@inline
def _count(bitmap: Span[u64]) -> int:
    count = 0
    for word in range(len(bitmap)):
        count += count_ones(bitmap[word])
    return count


@step
def _docs_to_rows(index: SegmentIndex, docs: Span[u64], allowed: Allowed, rows: Span[u64]) -> None:
    """Set the allowed rows of some docs, walking whichever of the two sets is smaller."""
    if len(allowed.bitmap) and allowed.count < _count(docs):
        for at in range(len(rows)):
            left, kept = allowed.bitmap[at], 0
            while left:
                kept |= bit_at(docs, index.docs[64 * at + lowest_one(left)]) << lowest_one(left)
                left &= left - 1
            rows[at] |= kept
        return
    for at in range(len(docs)):
        left = docs[at]
        while left:
            row = index.rows[64 * at + lowest_one(left)]
            rows[row >> 6] |= 1 << (row & 63)
            left &= left - 1
    for at in range(len(allowed.bitmap)):
        rows[at] &= allowed.bitmap[at]


@kernel
def _add_rows(
    arena: Arena,
    nodes: Span[Node],
    field: Field,
    line: Span[u8],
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
        if len(scorer.words) == 0 or should_stop(call):
            continue
        docs = take(arena, u64, bitmap_words(scorer.index))
        for at in range(len(docs)):
            docs[at] = 0
        for word in scorer.words:
            for postings in word.postings:
                _add_docs(postings, docs)
        if len(rows):
            _docs_to_rows(scorer.index, docs, allowed[segment], rows)
        counts[segment] = _count(rows if len(rows) else docs)
