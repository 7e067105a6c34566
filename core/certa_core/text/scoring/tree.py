"""Answers any text query: nested, combined, after a cursor, or for every match.

This is MaxScore over leaves. The cheapest leaf drives first, under a floor lowered by the most that
the others can add, and the whole query is scored on its matches. The next leaf then drives over the
rows in which the first does not count, until the rest cannot match or cannot reach the floor.
"""

import math

from certa_core.masks import Allowed
from certa_core.native.compiler import inline, kernel, step
from certa_core.native.layout import Span, Struct, f32, i64, u8
from certa_core.native.memory import Arena, take
from certa_core.ranking import ROW_BITS, SegmentKeys, TopK, drain, new_top, offer
from certa_core.text.opened import Field
from certa_core.text.query.clause import LEAF, Node
from certa_core.text.scoring.branches import Branch, bind_branches, bound_of_others, update_bounds
from certa_core.text.scoring.evaluation import Evaluation, evaluate, new_evaluation
from certa_core.text.scoring.matches import (
    Search,
    is_past_cursor,
    new_search,
    next_matches,
    open_source,
)
from certa_core.text.scoring.scorer import best_possible, open_scorer, raw_floor, rounding
from certa_model.call import Call


class _Results(Struct):
    # With k of zero, every match goes straight to `addresses` and `scores`.
    k: int
    top: TopK
    count: int
    addresses: Span[i64]
    scores: Span[f32]


@kernel
def search_tree(
    arena: Arena,
    nodes: Span[Node],
    fields: Span[Field],
    text: Span[u8],
    keys: Span[SegmentKeys],
    allowed: Span[Allowed],
    k: int,
    after_score: float,
    after_rows: Span[i64],
    bulk_and: bool,
    call: Call,
    addresses: Span[i64],
    key_values: Span[i64],
    scores: Span[f32],
) -> int:
    """Write the best k rows in order, or all of them in any order, and return how many."""
    results = take(arena, _Results, 1)[0]
    results.k, results.top, results.count = k, new_top(arena, keys, max(k, 1)), 0
    results.addresses, results.scores = addresses, scores
    search = new_search(arena, call, allowed, bulk_and, after_score, after_rows)
    evaluation = new_evaluation(arena, bind_branches(arena, nodes, fields, text, call))
    mark = arena.used
    for segment in range(len(allowed)):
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
    while branches[len(branches) - 1].can_match:
        leaf = _cheapest(branches, waiting)
        if leaf < 0:
            break
        waiting[leaf], others = 0, bound_of_others(branches, leaf)
        if others >= 0:
            margin = rounding(words) * (others + branches[leaf].bound)
            _drive(search, evaluation, leaf, others, margin, segment, results)
            branches[leaf].is_spent = True
            update_bounds(branches)


@inline
def _cheapest(branches: Span[Branch], waiting: Span[u8]) -> int:
    best, fewest = -1, math.inf
    for number in range(len(branches)):
        if waiting[number] and branches[number].scorer.most_matches < fewest:
            best, fewest = number, branches[number].scorer.most_matches
    return best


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
        scores = evaluate(search.arena, evaluation, search.batch, leaf, top.floor - margin)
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
