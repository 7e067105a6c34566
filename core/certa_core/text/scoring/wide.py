"""Finds the candidates of a nested query that has very many leaves.

Driving each leaf, and scoring all the others on its matches, grows with the square of the leaves.
Instead each adds its scores into a bound for every row. Rows are then scored in bands of falling
bounds, until a band cannot reach the floor.
"""

from certa_core.native.bits import count_ones
from certa_core.native.compiler import inline, step
from certa_core.native.lanes import compress, iota, load, splat, store
from certa_core.native.layout import Span, f32, i32
from certa_core.native.memory import take
from certa_core.text.index.postings import LANES
from certa_core.text.query.clause import LEAF
from certa_core.text.scoring.batch import FULL_BATCH
from certa_core.text.scoring.branches import Branch
from certa_core.text.scoring.evaluation import Evaluation, take_rows
from certa_core.text.scoring.matches import Search, next_matches, open_source

# The bound of a row that no leaf matches. Any other is at least zero.
_UNMATCHED = -1


@step
def bound_rows(
    search: Search, branches: Span[Branch], segment: int, row_count: int
) -> tuple[Span[f32], float]:
    """Return the most that the live leaves can score in each row, and the greatest of those."""
    bounds, batch = take(search.arena, f32, (row_count + LANES - 1) & -LANES), search.batch
    for at in range(0, len(bounds), LANES):
        store(bounds, at, splat(_UNMATCHED, f32, LANES))
    greatest = f32(0)
    for leaf in branches:
        if leaf.node.kind == LEAF and leaf.is_live:
            mark = search.arena.used
            source, rows = open_source(search, leaf.scorer, segment), leaf.scorer.index.rows
            while next_matches(search, source, f32(0)):
                for i in range(batch.count):
                    row = rows[batch.docs[i]]
                    bounds[row] = max(bounds[row], f32(0)) + f32(leaf.gain) * batch.scores[i]
                    greatest = max(greatest, bounds[row])
            search.arena.used = mark
    return bounds, greatest


@inline
def next_in_band(evaluation: Evaluation, bounds: Span[f32], at: int, least: float) -> int:
    """Take the next rows from `at` on whose bounds reach `least`. Return where to go on."""
    count = 0
    while at < len(bounds) and count < FULL_BATCH:
        wanted = load(bounds, at, LANES) >= least
        store(evaluation.rows, count, compress(iota(i32, LANES) + at, wanted))
        at, count = at + LANES, count + count_ones(wanted)
    take_rows(evaluation, count)
    for row in evaluation.rows[:count]:
        bounds[row] = _UNMATCHED
    return at
