"""Answers any text query: nested, combined, after a cursor, or for every match.

This is MaxScore over leaves. The cheapest leaf drives first, under a floor lowered by the most that
the others can add, and the whole query is scored on its matches. The next leaf then drives over the
rows in which the first does not count, until the rest cannot match or cannot reach the floor.
"""

import math

from certa_core.native.compiler import inline, step
from certa_core.native.deadline import should_stop
from certa_core.native.layout import Span, Struct, f32, i64, u8
from certa_core.native.memory import take
from certa_core.ranking import ROW_BITS, TopK, drain, offer
from certa_core.text.opened import Field
from certa_core.text.query.clause import LEAF, Node
from certa_core.text.scoring.branches import Branch, bind_branches, bound_of_others, update_bounds
from certa_core.text.scoring.evaluation import Evaluation, evaluate, new_evaluation
from certa_core.text.scoring.matches import (
    Output,
    Search,
    is_past_cursor,
    next_matches,
    open_source,
)
from certa_core.text.scoring.scorer import best_possible, open_scorer, raw_floor, rounding
from certa_core.text.scoring.wide import bound_rows, next_in_band

# Once this many leaves have driven and as many are left, the query counts as wide.
_MANY_LEAVES = 8
# Each band of a wide query reaches this far down from the one before, and the last takes the rest.
_BAND_RATIO, _MOST_BANDS = 0.8, 24


class _Results(Struct):
    # With k of zero, every match goes straight to `addresses` and `scores`.
    k: int
    top: TopK
    count: int
    addresses: Span[i64]
    scores: Span[f32]


@step
def search_tree(
    search: Search,
    nodes: Span[Node],
    fields: Span[Field],
    text: Span[u8],
    top: TopK,
    k: int,
    out: Output,
) -> int:
    """Write the best k rows in order, or all of them in any order, and return how many."""
    arena, (addresses, key_values, scores) = search.arena, out
    results = take(arena, _Results, 1)[0]
    results.k, results.top, results.count = k, top, 0
    results.addresses, results.scores = addresses, scores
    evaluation = new_evaluation(arena, bind_branches(arena, nodes, fields, text, search.call))
    mark = arena.used
    for segment in range(len(search.allowed)):
        _search_segment(search, evaluation, segment, results)
        arena.used = mark
    return drain(results.top, addresses, key_values, scores, results.count)


@step
def _search_segment(
    search: Search, evaluation: Evaluation, segment: int, results: _Results
) -> None:
    branches, waiting = evaluation.branches, take(search.arena, u8, len(evaluation.branches))
    words = len(branches)
    for number in range(len(branches)):
        branch = branches[number]
        branch.is_spent, waiting[number] = False, 0
        if branch.node.kind == LEAF:
            branch.scorer = open_scorer(search.arena, branch.clause, segment)
            branch.raw_bound = best_possible(branch.scorer, 0)
            waiting[number] = branch.node.is_positive and len(branch.scorer.words) > 0
            words += len(branch.scorer.words)
    update_bounds(branches)
    root, driven = branches[len(branches) - 1], 0
    slack = rounding(words)
    while root.can_match and root.bound * (1 + slack) >= results.top.floor:
        leaf, waiting_count = _cheapest(branches, waiting)
        if leaf < 0:
            break
        if driven >= _MANY_LEAVES and waiting_count >= _MANY_LEAVES:
            _search_wide(search, evaluation, waiting, slack, segment, results)
            break
        waiting[leaf], others = 0, bound_of_others(branches, leaf)
        if others >= 0:
            margin = slack * (others + branches[leaf].bound)
            _drive(search, evaluation, leaf, others, margin, segment, results)
            branches[leaf].is_spent, driven = True, driven + 1
            update_bounds(branches)


@inline
def _cheapest(branches: Span[Branch], waiting: Span[u8]) -> tuple[int, int]:
    """Return the waiting leaf with the fewest matches, and how many are waiting."""
    best, fewest, count = -1, math.inf, 0
    for number in range(len(branches)):
        count += waiting[number]
        if waiting[number] and branches[number].scorer.most_matches < fewest:
            best, fewest = number, branches[number].scorer.most_matches
    return best, count


@inline
def _drive(
    search: Search,
    evaluation: Evaluation,
    leaf: int,
    others: float,
    margin: float,
    segment: int,
    results: _Results,
) -> None:
    branch, top = evaluation.branches[leaf], results.top
    source = open_source(search, branch.scorer, segment)
    while next_matches(
        search, source, raw_floor(branch.clause, top.floor - others - margin, branch.gain)
    ):
        evaluation.count = search.batch.count
        for i in range(evaluation.count):
            evaluation.rows[i] = branch.scorer.index.rows[search.batch.docs[i]]
        _score_rows(search, evaluation, leaf, top.floor - margin, segment, results)


@inline
def _search_wide(
    search: Search,
    evaluation: Evaluation,
    waiting: Span[u8],
    slack: float,
    segment: int,
    results: _Results,
) -> None:
    row_count = len(results.top.keys[segment].values)
    bounds, least = bound_rows(search, evaluation.branches, waiting, segment, row_count)
    margin, band = slack * evaluation.branches[len(evaluation.branches) - 1].children_bound, 0
    while least * (1 + slack) >= results.top.floor and band < _MOST_BANDS:
        band = band + 1 if results.k else _MOST_BANDS
        least, at = f32(least * _BAND_RATIO if band < _MOST_BANDS else 0), 0
        while at < len(bounds) and not should_stop(search.call):
            at = next_in_band(evaluation, bounds, at, least)
            _score_rows(search, evaluation, -1, results.top.floor - margin, segment, results)


@step
def _score_rows(
    search: Search,
    evaluation: Evaluation,
    driver: int,
    floor: float,
    segment: int,
    results: _Results,
) -> None:
    scores = evaluate(search, evaluation, driver, floor)
    for i in range(evaluation.count):
        row = evaluation.rows[i]
        if evaluation.alive[i] and is_past_cursor(search, scores[i], segment, row):
            _collect(results, scores[i], segment, row)


@inline
def _collect(results: _Results, score: float, segment: int, row: int) -> None:
    if results.k == 0:
        results.addresses[results.count] = segment << ROW_BITS | row
        results.scores[results.count] = score
        results.count += 1
    else:
        offer(results.top, score, segment << ROW_BITS | row)
