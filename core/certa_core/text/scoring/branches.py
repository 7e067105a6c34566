"""A nested query's state in one segment, and the bounds of its branches."""

from certa_core.native.compiler import inline, step
from certa_core.native.layout import Span, Struct, f32, u8
from certa_core.native.memory import Arena, take
from certa_core.text.bm25 import term_weight
from certa_core.text.opened import Field
from certa_core.text.query.binding import bind, line_at, split_lines
from certa_core.text.query.clause import BEST, COMBINE, LEAF, MUST, SHOULD, Clause, Node
from certa_core.text.scoring.scorer import Scorer
from certa_model.call import Call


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
    # A leaf that has driven. Every row that it counts in has been seen.
    is_spent: bool
    # These describe the rows in which no spent leaf counts.
    can_match: bool
    bound: float
    children_bound: float
    matching_children: int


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


@step
def update_bounds(branches: Span[Branch]) -> None:
    for branch in branches:
        branch.can_match, branch.children_bound, branch.matching_children = True, 0, 0
    for branch in branches:
        node = branch.node
        if node.kind == LEAF:
            branch.can_match = len(branch.scorer.words) > 0 and not branch.is_spent
            branch.bound = branch.gain * branch.raw_bound
        else:
            branch.can_match &= branch.matching_children >= node.minimum
            branch.bound = branch.children_bound
        if node.kind == COMBINE:
            branch.bound = min(branch.bound, branch.weight)
        if not (branch.can_match and node.is_positive):
            branch.bound = 0
        if node.depth:
            _add_to_parent(branch, branches[node.parent])


@inline
def _add_to_parent(branch: Branch, parent: Branch) -> None:
    if parent.node.kind == BEST:
        parent.children_bound = max(parent.children_bound, branch.bound)
    else:
        parent.children_bound += branch.bound
    parent.matching_children += branch.can_match and branch.node.role == SHOULD
    parent.can_match &= branch.can_match or branch.node.role != MUST


@step
def bound_of_others(branches: Span[Branch], leaf: int) -> float:
    """Return the most that the rest adds to a row in which `leaf` counts, or -1 if it cannot."""
    branch, others = branches[leaf], 0.0
    while branch.can_match and branch.node.depth:
        parent = branches[branch.node.parent]
        # A leaf counts in a BEST only where it is the best.
        if parent.node.kind != BEST:
            others += max(0.0, parent.children_bound - branch.bound)
        branch = parent
    return others if branch.can_match else -1.0
