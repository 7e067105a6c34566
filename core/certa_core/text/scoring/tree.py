"""Answers any text query: nested, combined, after a cursor, or for every match.

This is MaxScore over leaves. The cheapest leaf drives first, under a floor lowered by the most that
the others can add, and the whole query is scored on its matches. The next leaf then drives over the
rows in which the first does not count, until the rest cannot match or cannot reach the floor.
"""

from certa_core.native.compiler import inline, step
from certa_core.native.deadline import should_stop
from certa_core.native.layout import Span, Struct, f32, i64, u8
from certa_core.native.memory import take
from certa_core.ranking import ROW_BITS, ROW_MASK, TopK, drain, offer
from certa_core.text.opened import Field
from certa_core.text.query.clause import Node
from certa_core.text.scoring.branches import (
    bind_branches,
    bound_of_others,
    open_leaves,
    update_bounds,
)
from certa_core.text.scoring.evaluation import (
    MOST_CANDIDATES,
    NO_DRIVER,
    NO_MATCH,
    Evaluation,
    evaluate,
    new_evaluation,
    set_driver,
    take_matches,
    take_rows,
)
from certa_core.text.scoring.matches import (
    Output,
    Search,
    is_past_cursor,
    next_matches,
    open_source,
)
from certa_core.text.scoring.scorer import raw_floor, rounding
from certa_core.text.scoring.wide import bound_rows, next_in_band

# Once this many leaves have driven and as many are left, the query counts as wide.
_MANY_LEAVES = 8
# Each band of a wide query reaches this far down from the one before, and the last takes the rest.
_BAND_RATIO, _MOST_BANDS = 0.8, 24


class _Results(Struct):
    top: TopK
    # With room here, every match goes straight to it and `top` stays empty.
    addresses: Span[i64]
    scores: Span[f32]
    count: int


@inline
def search_tree(
    search: Search, nodes: Span[Node], fields: Span[Field], text: Span[u8], top: TopK, out: Output
) -> int:
    """Write the best rows in order, and return how many."""
    addresses, key_values, scores = out
    list_matches(search, nodes, fields, text, top, addresses[:0], scores[:0])
    return drain(top, addresses, key_values, scores, 0)


@step
def list_matches(
    search: Search,
    nodes: Span[Node],
    fields: Span[Field],
    text: Span[u8],
    top: TopK,
    addresses: Span[i64],
    scores: Span[f32],
) -> int:
    """Write every match, in any order, and return how many. With no room, offer them to `top`."""
    arena = search.arena
    results = take(arena, _Results, 1)[0]
    results.top, results.addresses, results.scores, results.count = top, addresses, scores, 0
    evaluation = new_evaluation(arena, bind_branches(arena, nodes, fields, text, search.call))
    mark = arena.used
    for segment in range(len(search.restrictions)):
        open_leaves(arena, evaluation.branches, segment, evaluation.leaves)
        _search_segment(search, evaluation, segment, results)
        arena.used = mark
    return results.count


@step
def score_rows(
    search: Search,
    nodes: Span[Node],
    fields: Span[Field],
    text: Span[u8],
    addresses: Span[i64],
    scores: Span[f32],
) -> None:
    """Score some distinct rows that are known to match."""
    arena = search.arena
    evaluation = new_evaluation(arena, bind_branches(arena, nodes, fields, text, search.call))
    branches, places = evaluation.branches, take(arena, i64, len(addresses))
    mark = arena.used
    for segment in range(len(search.restrictions)):
        count = 0
        for place in range(len(addresses)):
            if addresses[place] >> ROW_BITS == segment:
                places[count] = place
                count += 1
        if count == 0 or should_stop(search.call):
            continue
        open_leaves(arena, branches, segment, evaluation.leaves)
        update_bounds(branches)
        set_driver(evaluation, NO_DRIVER)
        for start in range(0, count, MOST_CANDIDATES):
            own = places[start : min(count, start + MOST_CANDIDATES)]
            for slot in range(len(own)):
                evaluation.rows[slot] = addresses[own[slot]] & ROW_MASK
            take_rows(evaluation, len(own))
            evaluate(search, evaluation, NO_MATCH)
            for slot in evaluation.slots:
                scores[own[slot]] = branches[len(branches) - 1].scores[slot]
        arena.used = mark


@step
def _search_segment(
    search: Search, evaluation: Evaluation, segment: int, results: _Results
) -> None:
    branches, leaves = evaluation.branches, evaluation.leaves
    words, driven = len(branches), 0
    for leaf in leaves:
        words += len(branches[leaf].scorer.words)
    root, slack = branches[len(branches) - 1], rounding(words)
    update_bounds(branches)
    for at in range(len(leaves)):
        if not root.can_match or root.bound * (1 + slack) < results.top.floor:
            return
        if driven >= _MANY_LEAVES and len(leaves) - at >= _MANY_LEAVES:
            set_driver(evaluation, NO_DRIVER)
            _search_wide(search, evaluation, slack, segment, results)
            return
        leaf = branches[leaves[at]]
        others = bound_of_others(branches, leaves[at]) if leaf.node.is_positive else -1.0
        if others >= 0:
            set_driver(evaluation, leaves[at])
            _drive(search, evaluation, others, slack * (root.bound + leaf.bound), segment, results)
            leaf.is_spent, driven = True, driven + 1
            update_bounds(branches)


@inline
def _drive(
    search: Search,
    evaluation: Evaluation,
    others: float,
    margin: float,
    segment: int,
    results: _Results,
) -> None:
    leaf, top = evaluation.branches[evaluation.driver], results.top
    source = open_source(search, leaf.scorer, segment)
    while next_matches(
        search, source, raw_floor(leaf.clause, top.floor - others - margin, leaf.gain)
    ):
        for start in range(0, search.batch.count, MOST_CANDIDATES):
            take_matches(evaluation, search.batch, start)
            _score_candidates(search, evaluation, margin, segment, results)


@inline
def _search_wide(
    search: Search, evaluation: Evaluation, slack: float, segment: int, results: _Results
) -> None:
    branches, row_count = evaluation.branches, len(results.top.keys[segment].values)
    bounds, least = bound_rows(search, branches, segment, row_count)
    margin, band = slack * branches[len(branches) - 1].bound, 0
    while least * (1 + slack) >= results.top.floor and band < _MOST_BANDS:
        band = _MOST_BANDS if len(results.scores) else band + 1
        least, at = f32(least * _BAND_RATIO if band < _MOST_BANDS else 0), 0
        while at < len(bounds) and not should_stop(search.call):
            at = next_in_band(evaluation, bounds, at, least)
            _score_candidates(search, evaluation, margin, segment, results)


@step
def _score_candidates(
    search: Search, evaluation: Evaluation, margin: float, segment: int, results: _Results
) -> None:
    evaluate(search, evaluation, results.top.floor - margin)
    scores = evaluation.branches[len(evaluation.branches) - 1].scores
    for slot in evaluation.slots:
        row = evaluation.rows[slot]
        if is_past_cursor(search, scores[slot], segment, row):
            _collect(results, scores[slot], segment, row)


@inline
def _collect(results: _Results, score: float, segment: int, row: int) -> None:
    if len(results.scores):
        results.addresses[results.count] = segment << ROW_BITS | row
        results.scores[results.count] = score
        results.count += 1
    else:
        offer(results.top, score, segment << ROW_BITS | row)
