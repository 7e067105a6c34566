"""Scores a nested query on a few candidates, dropping each as soon as it is out of the running.

Leaves are scored in whichever order rules most out soonest. A group is closed once all of its
children are known, and adds them in query order, so that order has no bearing on a score.
"""

import math

from certa_core.native.compiler import inline, step
from certa_core.native.layout import Span, Struct, f32, f64, i32, u8
from certa_core.native.memory import Arena, take
from certa_core.text.index.postings import LANES
from certa_core.text.query.clause import BEST, COMBINE, LEAF, MUST, MUST_NOT, SHOULD
from certa_core.text.scoring.batch import FULL_BATCH, Batch, new_batch, score_docs
from certa_core.text.scoring.branches import Branch, mark_required, scaled_frequency
from certa_core.text.scoring.matches import Search, keep_true_matches
from certa_core.text.scoring.scorer import raw_floor

NO_MATCH = -math.inf
MOST_CANDIDATES = FULL_BATCH + LANES
NO_DRIVER = -1
# Leaves are scored in these stages. Those of the last cannot raise a score.
_DRIVING, _REQUIRED, _OPTIONAL, _OTHER = range(4)


class Evaluation(Struct):
    branches: Span[Branch]
    driver: int
    # The leaves, cheapest first, and in the order in which they are scored.
    leaves: Span[i32]
    order: Span[i32]
    leaf_batch: Batch
    # The candidates that are still in the running, by their slots in the arrays below.
    slots: Span[i32]
    slot_room: Span[i32]
    # A candidate's doc in the column `field`. Its row is looked up only when it is needed.
    field: int
    docs: Span[i32]
    has_rows: bool
    rows: Span[i32]
    driver_scores: Span[f32]
    # The most that it can still score, and the greatest of those.
    hopes: Span[f64]
    best_hope: float
    # How many SHOULD children of the group being closed it matches.
    tallies: Span[i32]


@step
def new_evaluation(arena: Arena, branches: Span[Branch]) -> Evaluation:
    evaluation, room, leaf_count = take(arena, Evaluation, 1)[0], MOST_CANDIDATES, 0
    for branch in branches:
        leaf_count += branch.node.kind == LEAF
    evaluation.branches, evaluation.leaves = branches, take(arena, i32, leaf_count)
    evaluation.order = take(arena, i32, leaf_count)
    evaluation.leaf_batch, evaluation.slot_room = new_batch(arena), take(arena, i32, room)
    evaluation.docs, evaluation.rows = take(arena, i32, room), take(arena, i32, room)
    evaluation.hopes, evaluation.tallies = take(arena, f64, room), take(arena, i32, room)
    for branch in branches:
        branch.scores, branch.is_taken = take(arena, f32, room), take(arena, u8, room)
    return evaluation


@step
def set_driver(evaluation: Evaluation, driver: int) -> None:
    """Say which leaf the next candidates come from."""
    branches, count = evaluation.branches, 0
    evaluation.driver = driver
    mark_required(branches, driver)
    for stage in range(_OTHER + 1):
        for leaf in evaluation.leaves:
            if _stage(branches, branches[leaf], driver) == stage:
                evaluation.order[count] = leaf
                count += 1


@inline
def _stage(branches: Span[Branch], leaf: Branch, driver: int) -> int:
    unit = branches[leaf.node.unit]
    if not (leaf.is_live or unit.settles):
        return _OTHER
    if driver != NO_DRIVER and leaf.node.unit == branches[driver].node.unit:
        return _DRIVING
    return _REQUIRED if unit.is_required else _OPTIONAL


@inline
def take_matches(evaluation: Evaluation, batch: Batch, start: int) -> None:
    """Make candidates of some of the driver's matches."""
    count = min(batch.count - start, MOST_CANDIDATES)
    evaluation.slots, evaluation.driver_scores = evaluation.slot_room[:count], batch.scores[start:]
    evaluation.field, evaluation.has_rows = evaluation.branches[evaluation.driver].node.field, False
    docs = evaluation.docs
    for slot in range(count):
        docs[slot] = batch.docs[start + slot]


@inline
def take_rows(evaluation: Evaluation, count: int) -> None:
    """Make candidates of the first of `rows`."""
    evaluation.slots, evaluation.field, evaluation.has_rows = evaluation.slot_room[:count], -1, True


@step
def evaluate(search: Search, evaluation: Evaluation, floor: float) -> None:
    """Leave in `slots` the driver's own matches that may reach the floor, with the root's scores.

    A row is the driver's own if the driver counts in its score, and no spent leaf does.
    """
    branches, slots, hopes = evaluation.branches, evaluation.slots, evaluation.hopes
    evaluation.best_hope = hope = branches[len(branches) - 1].bound
    for slot in range(len(slots)):
        slots[slot], hopes[slot] = slot, hope
    for branch in branches:
        branch.open_children = branch.node.child_count
    for leaf in evaluation.order:
        _score_leaf(search, evaluation, leaf, floor)
        number = leaf
        while _thin(evaluation, number, floor) and branches[number].node.parent >= 0:
            number = branches[number].node.parent
            branches[number].open_children -= 1
            if branches[number].open_children:
                break
            _close(evaluation, number)
        if len(evaluation.slots) == 0:
            return
    _find_rows(evaluation)


@inline
def _thin(evaluation: Evaluation, number: int, floor: float) -> bool:
    """Drop the candidates that a branch, now scored, rules out. Say whether any are left."""
    branch, slots, hopes = evaluation.branches[number], evaluation.slots, evaluation.hopes
    settles, is_optional = branch.settles, not branch.is_required
    if is_optional and not settles:
        return True
    bound = evaluation.branches[branch.node.unit].bound if settles else 0.0
    gain = branch.gain if branch.node.unweighted else 1.0
    scores, is_taken, kept, best = branch.scores, branch.is_taken, 0, 0.0
    for slot in slots:
        hope = hopes[slot] - bound + min(bound, gain * max(scores[slot], f32(0)))
        counts = (scores[slot] > NO_MATCH) & (is_taken[slot] == 0)
        stays = (hope >= floor) & (counts | is_optional)
        slots[kept], hopes[slot], best = slot, hope, max(best, hope)
        kept += stays
    evaluation.slots, evaluation.best_hope = slots[:kept], best
    return kept > 0


@step
def _find_rows(evaluation: Evaluation) -> None:
    if not evaluation.has_rows:
        rows_of_docs = evaluation.branches[evaluation.driver].scorer.index.rows
        docs, rows, evaluation.has_rows = evaluation.docs, evaluation.rows, True
        for slot in evaluation.slots:
            rows[slot] = rows_of_docs[docs[slot]]


@step
def _score_leaf(search: Search, evaluation: Evaluation, number: int, floor: float) -> None:
    leaf, slots, docs = evaluation.branches[number], evaluation.slots, evaluation.docs
    scores, is_taken, boost, is_spent = leaf.scores, leaf.is_taken, leaf.node.boost, leaf.is_spent
    if number == evaluation.driver:
        raw = evaluation.driver_scores
        for slot in slots:
            scores[slot], is_taken[slot] = raw[slot] * boost, 0
        return
    for slot in slots:
        scores[slot], is_taken[slot] = NO_MATCH, is_spent
    if len(leaf.scorer.words) == 0:
        return
    if leaf.node.field != evaluation.field:
        _find_rows(evaluation)
        docs_of_rows, rows, evaluation.field = (
            leaf.scorer.index.docs,
            evaluation.rows,
            leaf.node.field,
        )
        for slot in slots:
            docs[slot] = docs_of_rows[rows[slot]]
    batch = evaluation.leaf_batch
    batch.count, asked = len(slots), batch.docs
    for i in range(len(slots)):
        asked[i] = docs[slots[i]]
    score_docs(batch, leaf.scorer, _least_useful(evaluation, leaf, floor))
    keep_true_matches(search, batch, leaf.scorer)
    # Thinning keeps the order, so one pass finds each match's slot again.
    i = 0
    for match in range(batch.count):
        while docs[slots[i]] != asked[match]:
            i += 1
        scores[slots[i]] = batch.scores[match] * boost


@inline
def _least_useful(evaluation: Evaluation, leaf: Branch, floor: float) -> float:
    """Return the raw score below which a leaf saves no candidate, and may as well not match."""
    unit = evaluation.branches[leaf.node.unit]
    if leaf.node.unweighted or not (leaf.settles or unit.settles):
        return f32(0)
    needed = floor - (evaluation.best_hope - unit.bound)
    return raw_floor(leaf.clause, needed / leaf.node.wand_factor, leaf.node.boost)


@step
def _close(evaluation: Evaluation, number: int) -> None:
    """Work out a group's scores from those of its children."""
    branches, slots, tallies = evaluation.branches, evaluation.slots, evaluation.tallies
    group, node = branches[number], branches[number].node
    scores, is_taken, minimum = group.scores, group.is_taken, node.minimum
    for slot in slots:
        scores[slot], is_taken[slot], tallies[slot] = NO_MATCH if node.kind == BEST else 0, 0, 0
    has_driver = evaluation.driver != NO_DRIVER and branches[evaluation.driver].node.unit == number
    child = node.first_child
    while child >= 0:
        if node.kind == BEST:
            _keep_best(slots, group, branches[child], has_driver and child != evaluation.driver)
        else:
            _add_child(slots, group, branches[child], tallies)
        child = branches[child].node.next_sibling
    if node.kind == COMBINE:
        for slot in slots:
            scores[slot] = group.weight / (f32(1) + f32(1) / scores[slot])
    if node.kind != BEST:
        for slot in slots:
            scores[slot] = scores[slot] if tallies[slot] >= minimum else f32(NO_MATCH)


@inline
def _keep_best(slots: Span[i32], group: Branch, child: Branch, displaces_driver: bool) -> None:
    scores, own, is_taken, takes = group.scores, child.scores, group.is_taken, child.is_spent
    for slot in slots:
        is_taken[slot] = takes | displaces_driver if own[slot] > scores[slot] else is_taken[slot]
        scores[slot] = max(scores[slot], own[slot])


@inline
def _add_child(slots: Span[i32], group: Branch, child: Branch, tallies: Span[i32]) -> None:
    scores, own, is_taken, takes = group.scores, child.scores, group.is_taken, child.is_taken
    role, scale, is_field = child.node.role, child.node.scale, child.node.unweighted
    for slot in slots:
        matches = own[slot] > NO_MATCH
        if role == MUST:
            scores[slot] += own[slot]
        elif role == SHOULD:
            score = own[slot] if matches else f32(0)
            scores[slot] += scaled_frequency(score, scale) if is_field else score
            tallies[slot] += matches
        elif role == MUST_NOT:
            scores[slot] = f32(NO_MATCH) if matches else scores[slot]
        else:
            # A negative that is itself a Boost may score below zero, which must not raise the row.
            scores[slot] -= scale * max(own[slot], f32(0))
        is_taken[slot] |= takes[slot] & matches
