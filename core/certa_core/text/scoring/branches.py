"""A nested query's state in one segment, and the bounds of its branches."""

from certa_core.native.compiler import inline, step
from certa_core.native.layout import Span, Struct, f32, i32, i64, u8
from certa_core.native.memory import Arena, take
from certa_core.smallest import sort_smallest
from certa_core.text.bm25 import term_weight
from certa_core.text.opened import Field
from certa_core.text.query.binding import bind, line_at, split_lines
from certa_core.text.query.clause import BEST, COMBINE, LEAF, MUST, SHOULD, SUM, Clause, Node
from certa_core.text.scoring.scorer import Scorer, best_possible, open_scorer, rounding
from certa_model.call import Call

# Keeps a frequency finite when it is recovered from a saturated score.
_BELOW_ONE = 1 - 2.0**-24
# The fields of a key that puts leaves in order: two counts of matches, and a node's number.
_COST_BITS, _NUMBER_BITS = 22, 16
# A phrase's matches cost more, for their positions. Once a clause that must match has driven, none
# of its siblings has to.
_PHRASE_COST, _MUST_DISCOUNT = 4, 4


class Branch(Struct):
    """One for each Node, in the same order."""

    node: Node
    clause: Clause
    scorer: Scorer
    # A COMBINE's weight, and what it is made from.
    weight: f32
    df: int
    row_count: int
    # A leaf adds at most `gain` times its raw score to the root's, which is at most `raw_bound`.
    gain: float
    raw_bound: float
    # Roughly what it takes to drive all the leaves of a unit.
    cost: int
    # A leaf that has driven. Every row that it counts in has been seen.
    is_spent: bool
    # These describe the rows in which no spent leaf counts.
    can_match: bool
    bound: float
    children_bound: float
    frequency_bound: float
    matching_children: int
    # Whether it can add to the root's score, and whether it must where the driver does.
    is_live: bool
    is_required: bool
    # Whether its score tells what its unit adds: it is the unit, or else the one live leaf of it.
    settles: bool
    # For the candidates being scored: its scores, and where a match is another leaf's to find.
    open_children: int
    scores: Span[f32]
    is_taken: Span[u8]


@step
def bind_branches(
    arena: Arena, nodes: Span[Node], fields: Span[Field], text: Span[u8], call: Call
) -> Span[Branch]:
    """`text` has a line for each leaf."""
    branches, leaf_count = take(arena, Branch, len(nodes)), 0
    for i in range(len(nodes)):
        branches[i].node, branches[i].df, branches[i].row_count = nodes[i], 0, 0
        leaf_count += nodes[i].kind == LEAF
    lines, line = split_lines(arena, text, leaf_count), 0
    for branch in branches:
        if branch.node.kind == LEAF:
            field = fields[branch.node.field]
            branch.clause = bind(arena, branch.node, field, line_at(text, lines, line), call)
            line += 1
            if branch.node.unweighted:
                _count_in_combined(branch.clause, branches[branch.node.parent])
    for branch in branches:
        branch.gain = branch.node.boost
        if branch.node.unweighted:
            # Saturation is concave, so a field adds no more than it would score alone.
            branch.gain = branches[branch.node.parent].weight * max(1, branch.node.scale)
    return branches


@inline
def _count_in_combined(clause: Clause, combined: Branch) -> None:
    """The fields count as one with the greatest df and row count among them."""
    combined.row_count = max(combined.row_count, clause.field.row_count)
    for word in clause.words:
        combined.df = max(combined.df, word.df)
    combined.weight = (
        term_weight(combined.row_count, combined.df, clause.field.k1) * combined.node.boost
    )


@inline
def scaled_frequency(saturated: float, scale: float) -> float:
    """Recover tf / norm from tf / (tf + norm). BM25F adds these, and saturates their sum."""
    saturated = min(saturated, f32(_BELOW_ONE))
    return scale * saturated / (f32(1) - saturated)


@step
def open_leaves(arena: Arena, branches: Span[Branch], segment: int, leaves: Span[i32]) -> None:
    """Open each leaf in a segment. List them by the cost of their units, then by their matches."""
    for branch in branches:
        branch.is_spent, branch.cost = False, 0
    for branch in branches:
        if branch.node.kind == LEAF:
            branch.scorer = open_scorer(arena, branch.clause, segment)
            branch.raw_bound = best_possible(branch.scorer, 0)
            unit = branches[branch.node.unit]
            cost = branch.scorer.most_matches * (_PHRASE_COST if branch.node.is_phrase else 1)
            unit.cost += cost // _MUST_DISCOUNT if unit.node.role == MUST else cost
    keys, count, most = take(arena, i64, len(leaves)), 0, (1 << _COST_BITS) - 1
    for number in range(len(branches)):
        branch = branches[number]
        if branch.node.kind == LEAF:
            key = min(branches[branch.node.unit].cost, most) << _COST_BITS
            keys[count] = (key | min(branch.scorer.most_matches, most)) << _NUMBER_BITS | number
            count += 1
    sort_smallest(keys, len(keys))
    for i in range(len(leaves)):
        leaves[i] = keys[i] & (1 << _NUMBER_BITS) - 1


@step
def update_bounds(branches: Span[Branch]) -> None:
    for branch in branches:
        branch.can_match, branch.matching_children = True, 0
        branch.children_bound, branch.frequency_bound = 0, 0
    for branch in branches:
        node = branch.node
        if node.kind == LEAF:
            branch.can_match = len(branch.scorer.words) > 0 and not branch.is_spent
            branch.bound = branch.gain * branch.raw_bound
        else:
            branch.can_match &= branch.matching_children >= node.minimum
            branch.bound = branch.children_bound
        if node.kind == COMBINE:
            branch.bound = branch.weight / (1 + 1 / branch.frequency_bound)
        if not (branch.can_match and node.is_positive):
            branch.bound = 0
        if node.parent >= 0:
            _add_to_parent(branch, branches[node.parent])


@inline
def _add_to_parent(branch: Branch, parent: Branch) -> None:
    if parent.node.kind == BEST:
        parent.children_bound = max(parent.children_bound, branch.bound)
    else:
        parent.children_bound += branch.bound
    if branch.can_match and parent.node.kind == COMBINE:
        # Near saturation, the least error in a score makes a large one in its frequency.
        saturated = f32(branch.raw_bound * (1 + rounding(1)))
        parent.frequency_bound += scaled_frequency(saturated, branch.node.scale)
    parent.matching_children += branch.can_match and branch.node.role == SHOULD
    parent.can_match &= branch.can_match or branch.node.role != MUST


@step
def bound_of_others(branches: Span[Branch], leaf: int) -> float:
    """Return the most that the rest adds to a row in which `leaf` counts, or -1 if it cannot."""
    branch, others = branches[leaf], 0.0
    while branch.can_match and branch.node.parent >= 0:
        parent = branches[branch.node.parent]
        # A leaf counts in a BEST only where it is the best.
        if parent.node.kind != BEST:
            others += min(max(0.0, parent.children_bound - branch.bound), parent.bound)
        branch = parent
    return others if branch.can_match else -1.0


@inline
def mark_required(branches: Span[Branch], driver: int) -> None:
    """Say what each branch means for the rows in which a leaf counts, or for any if it is -1."""
    for branch in branches:
        branch.is_required = False
    while driver >= 0:
        branches[driver].is_required, driver = True, branches[driver].node.parent
    root = branches[len(branches) - 1]
    root.is_live, root.is_required, root.settles = True, True, root.node.kind != SUM
    for number in range(len(branches) - 2, -1, -1):
        branch = branches[number]
        parent = branches[branch.node.parent]
        branch.is_live = parent.is_live and branch.can_match and branch.node.is_positive
        is_needed = branch.node.role == MUST or parent.matching_children == parent.node.minimum
        branch.is_required |= parent.is_required and branch.is_live and is_needed
        branch.settles = branch.is_live and branch.node.unit == number
        if branch.is_live and parent.node.kind != SUM and parent.matching_children == 1:
            branch.settles, parent.settles = True, False
