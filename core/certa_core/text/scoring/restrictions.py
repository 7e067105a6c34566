"""The rows of each segment that a search may return: a mask, and the conditions of a new filter.

A mask of the conditions takes time in proportion to all rows. It is made only where they are narrow
and the matches many. Otherwise the few candidates that outlast pruning are tested one by one.
"""

from certa_core.bitmaps import count_bits, keep_bits
from certa_core.filter.sorted_rows import (
    PREFIXES,
    Condition,
    Sorted,
    count_within,
    find_cuts,
    is_within,
    set_within,
)
from certa_core.masks import Allowed
from certa_core.native.compiler import inline, step
from certa_core.native.layout import Span, Struct, i32, i64, u64
from certa_core.native.memory import Arena, take
from certa_core.text.scoring.batch import Batch, keep_flagged
from certa_core.text.scoring.scorer import Scorer

# If more of the rows than this may pass, the floor soon rises and few candidates are left to test.
_WIDE_SHARE = 0.2
# Rough costs, against that of scoring and testing one match: of a bitmap's word, and of a row.
_WORD_COST, _ROW_COST = 0.03, 0.15
# Few of the rarest word's docs have all of the other words.
_CONJUNCTION_SHARE = 0.1


class Test(Struct):
    index: Sorted
    cuts: Span[i64]


class Restriction(Struct):
    allowed: Allowed
    # The conditions that `allowed` does not yet take in, and room for a mask that does.
    tests: Span[Test]
    room: Span[u64]


@inline
def new_restrictions(
    arena: Arena, allowed: Span[Allowed], conditions: Span[Condition]
) -> Span[Restriction]:
    """`conditions` has as many for each segment in turn."""
    restrictions, own = take(arena, Restriction, len(allowed)), take(arena, Allowed, len(allowed))
    for segment in range(len(allowed)):
        restriction, own[segment] = restrictions[segment], allowed[segment]
        restriction.allowed = own[segment]
        restriction.tests = tests = take(arena, Test, len(conditions) // len(allowed))
        for i in range(len(tests)):
            condition = conditions[segment * len(tests) + i]
            tests[i].index, tests[i].cuts = condition.index, find_cuts(arena, condition)
        if len(tests):
            restriction.room = take(arena, u64, (len(tests[0].index.codes) + 63) >> 6)
    return restrictions


@step
def mask_if_cheaper(arena: Arena, restriction: Restriction, scorer: Scorer) -> None:
    share, cost, bitmap = 1.0, 0.0, restriction.room
    for test in restriction.tests:
        count, rows = count_within(test.index, test.cuts), len(test.index.codes)
        share *= count / rows
        cost += _WORD_COST * len(bitmap) + _ROW_COST * min(count, rows // PREFIXES)
    needs_several = scorer.clause.node.needs_all and len(scorer.words) > 1
    matches = scorer.most_matches * (_CONJUNCTION_SHARE if needs_several else 1.0)
    if share > _WIDE_SHARE or matches < cost:
        return
    set_within(restriction.tests[0].index, restriction.tests[0].cuts, bitmap)
    for test in restriction.tests[1:]:
        mark, passing = arena.used, take(arena, u64, len(bitmap))
        set_within(test.index, test.cuts, passing)
        keep_bits(bitmap, passing)
        arena.used = mark
    allowed = restriction.allowed
    if len(allowed.bitmap) == 0 and len(restriction.tests) == 1:
        allowed.count = count_within(restriction.tests[0].index, restriction.tests[0].cuts)
    else:
        keep_bits(bitmap, allowed.bitmap)
        allowed.count = count_bits(bitmap)
    allowed.bitmap, restriction.tests = bitmap, restriction.tests[:0]


@step
def keep_passing(batch: Batch, rows: Span[i32], test: Test) -> None:
    docs, flags, codes, cuts = batch.docs, batch.flags, test.index.codes, test.cuts
    for i in range(batch.count):
        flags[i] = is_within(codes[rows[docs[i]]], cuts)
    keep_flagged(batch, True)
