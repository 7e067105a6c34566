"""Applies the conditions of a new filter to a text search.

A mask of the conditions takes time in proportion to all rows. It is made only where they are narrow
and the matches many. Otherwise the few candidates that outlast pruning are tested one by one.
"""

from certa_core.filter.restrictions import Restriction, Test, take_in_tests
from certa_core.filter.sorted_rows import PREFIXES, count_within, is_within
from certa_core.native.compiler import step
from certa_core.native.layout import Span, i32
from certa_core.native.memory import Arena
from certa_core.text.scoring.batch import Batch, keep_flagged
from certa_core.text.scoring.scorer import Scorer

# If more of the rows than this may pass, the floor soon rises and few candidates are left to test.
_WIDE_SHARE = 0.2
# Rough costs, against that of scoring and testing one match: of a bitmap's word, and of a row.
_WORD_COST, _ROW_COST = 0.03, 0.15
# Few of the rarest word's docs have all of the other words.
_CONJUNCTION_SHARE = 0.1


@step
def mask_if_cheaper(arena: Arena, restriction: Restriction, scorer: Scorer) -> None:
    share, cost, bitmap = 1.0, 0.0, restriction.room
    for test in restriction.tests:
        count, rows = count_within(test.index, test.cuts), len(test.index.codes)
        share *= count / rows
        cost += _WORD_COST * len(bitmap) + _ROW_COST * min(count, rows // PREFIXES)
    needs_several = scorer.clause.node.needs_all and len(scorer.words) > 1
    matches = scorer.most_matches * (_CONJUNCTION_SHARE if needs_several else 1.0)
    if share <= _WIDE_SHARE and matches >= cost:
        take_in_tests(arena, restriction)


@step
def keep_passing(batch: Batch, rows: Span[i32], test: Test) -> None:
    docs, flags, codes, cuts = batch.docs, batch.flags, test.index.codes, test.cuts
    for i in range(batch.count):
        flags[i] = is_within(codes[rows[docs[i]]], cuts)
    keep_flagged(batch, True)
