"""Scores a nested query on a batch of rows, from the leaves up.

Each depth has one level of running values, in which a node's children gather in query order.
"""

import math

from certa_core.native.compiler import inline, step
from certa_core.native.layout import Span, Struct, f32, i32, u8
from certa_core.native.memory import Arena, take
from certa_core.text.query.clause import BEST, COMBINE, LEAF, MUST, MUST_NOT, SHOULD, SUM
from certa_core.text.scoring.batch import BATCH_ROOM, Batch, new_batch, score_docs
from certa_core.text.scoring.branches import Branch
from certa_core.text.scoring.matches import Search, keep_true_matches

NO_MATCH = -math.inf
# Keeps a frequency finite when it is recovered from a saturated score.
_BELOW_ONE = 1 - 2.0**-24


class _Level(Struct):
    scores: Span[f32]
    # How many SHOULD children matched, or which child of a BEST is the best.
    tallies: Span[i32]


class Evaluation(Struct):
    branches: Span[Branch]
    levels: Span[_Level]
    leaf_batch: Batch
    count: int
    rows: Span[i32]
    # Cleared for a row that is out of the running, or that belongs to another driving leaf.
    alive: Span[u8]


@step
def new_evaluation(arena: Arena, branches: Span[Branch]) -> Evaluation:
    evaluation, deepest = take(arena, Evaluation, 1)[0], 0
    for branch in branches:
        deepest = max(deepest, branch.node.depth)
    evaluation.branches, evaluation.levels = branches, take(arena, _Level, deepest + 1)
    for level in evaluation.levels:
        level.scores, level.tallies = take(arena, f32, BATCH_ROOM), take(arena, i32, BATCH_ROOM)
    evaluation.leaf_batch = new_batch(arena)
    evaluation.rows, evaluation.alive = take(arena, i32, BATCH_ROOM), take(arena, u8, BATCH_ROOM)
    return evaluation


@step
def evaluate(search: Search, evaluation: Evaluation, driver: int, floor: float) -> Span[f32]:
    """Return the root's scores for `rows`, of which only those still `alive` count.

    They are the matches of the leaf `driver` in the search's batch, or any rows if that is -1.
    """
    branches, root = evaluation.branches, evaluation.branches[len(evaluation.branches) - 1]
    for i in range(evaluation.count):
        evaluation.alive[i] = 1
    hope = root.children_bound
    for number in range(len(branches)):
        branch = branches[number]
        level = evaluation.levels[branch.node.depth]
        if number == driver:
            for i in range(evaluation.count):
                level.scores[i] = search.batch.scores[i] * branch.node.boost
        elif branch.node.kind == LEAF:
            _score_leaf(search, evaluation, branch, level.scores)
        else:
            _close(evaluation, number, driver, level)
        if branch.node.depth:
            _join_parent(evaluation, number, level.scores)
        if branch.node.depth == 1 and root.node.kind == SUM:
            hope -= branch.bound
            _keep_reaching(evaluation, evaluation.levels[0].scores, floor - max(0.0, hope))
    _keep_reaching(evaluation, evaluation.levels[0].scores, floor)
    return evaluation.levels[0].scores


@inline
def _keep_reaching(evaluation: Evaluation, scores: Span[f32], floor: float) -> None:
    for i in range(evaluation.count):
        evaluation.alive[i] &= (scores[i] > NO_MATCH) & (scores[i] >= floor)


@step
def _score_leaf(search: Search, evaluation: Evaluation, leaf: Branch, scores: Span[f32]) -> None:
    for i in range(evaluation.count):
        scores[i] = NO_MATCH
    if len(leaf.scorer.words) == 0:
        return
    batch, index, count = evaluation.leaf_batch, leaf.scorer.index, 0
    for i in range(evaluation.count):
        batch.docs[count] = index.docs[evaluation.rows[i]]
        count += evaluation.alive[i]
    batch.count = count
    score_docs(batch, leaf.scorer, f32(0))
    keep_true_matches(search, batch, leaf.scorer)
    # Thinning keeps the order, so one pass finds each match's row again.
    i = 0
    for match in range(batch.count):
        while evaluation.rows[i] != index.rows[batch.docs[match]]:
            i += 1
        scores[i] = batch.scores[match] * leaf.node.boost


@inline
def _close(evaluation: Evaluation, number: int, driver: int, level: _Level) -> None:
    """Turn what a node's children gathered into its own scores."""
    branches, scores, tallies = evaluation.branches, level.scores, level.tallies
    branch = branches[number]
    for i in range(evaluation.count):
        if branch.node.kind == BEST:
            is_lost = (
                driver >= 0 and branches[driver].node.parent == number and tallies[i] != driver
            )
            if scores[i] > NO_MATCH and (is_lost or branches[tallies[i]].is_spent):
                evaluation.alive[i] = 0
        elif tallies[i] < branch.node.minimum:
            scores[i] = NO_MATCH
        elif branch.node.kind == COMBINE:
            scores[i] = branch.weight / (f32(1) + f32(1) / scores[i])


@step
def _join_parent(evaluation: Evaluation, number: int, own: Span[f32]) -> None:
    branch = evaluation.branches[number]
    node, level = branch.node, evaluation.levels[branch.node.depth - 1]
    kind, scores, tallies = evaluation.branches[node.parent].node.kind, level.scores, level.tallies
    for i in range(evaluation.count if node.is_first_child else 0):
        scores[i], tallies[i] = NO_MATCH if kind == BEST else 0, 0
    for i in range(evaluation.count):
        matches = own[i] > NO_MATCH
        if kind == BEST:
            if own[i] > scores[i]:
                scores[i], tallies[i] = own[i], number
        elif node.role == MUST:
            scores[i] += own[i]
        elif not matches:
            continue
        elif node.role == SHOULD:
            scores[i] += _scaled_frequency(own[i], node.scale) if kind == COMBINE else own[i]
            tallies[i] += 1
        elif node.role == MUST_NOT:
            scores[i] = NO_MATCH
        else:
            # A negative that is itself a Boost may score below zero, which must not raise the row.
            scores[i] -= node.scale * max(own[i], f32(0))
        if matches and branch.is_spent and kind != BEST:
            evaluation.alive[i] = 0


@inline
def _scaled_frequency(saturated: float, scale: float) -> float:
    """Recover tf / norm from tf / (tf + norm). BM25F adds these, and saturates their sum."""
    saturated = min(saturated, f32(_BELOW_ONE))
    return scale * saturated / (f32(1) - saturated)
