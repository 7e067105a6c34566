"""The one kernel behind every text search. A second would compile all the shared steps again."""

from certa_core.filter.sorted_rows import Condition
from certa_core.masks import Allowed
from certa_core.native.compiler import kernel
from certa_core.native.layout import Span, f32, i64, u8
from certa_core.native.memory import Arena, take
from certa_core.ranking import SegmentKeys, new_top
from certa_core.text.opened import Field
from certa_core.text.query.clause import Node
from certa_core.text.scoring.batch import new_batch
from certa_core.text.scoring.matches import Search
from certa_core.text.scoring.restrictions import new_restrictions
from certa_core.text.scoring.roots import search_roots
from certa_core.text.scoring.tree import search_tree
from certa_model.call import Call

# The method for one query whose nodes form a tree. The certificate's are for batches of roots.
TREE = -1


@kernel
def run_search(
    arena: Arena,
    nodes: Span[Node],
    fields: Span[Field],
    text: Span[u8],
    keys: Span[SegmentKeys],
    allowed: Span[Allowed],
    conditions: Span[Condition],
    k: int,
    after_score: float,
    after_number: int,
    after_text: Span[u8],
    method: int,
    bulk_and: bool,
    call: Call,
    census: Span[i64],
    offsets: Span[i64],
    addresses: Span[i64],
    key_values: Span[i64],
    scores: Span[f32],
) -> None:
    """Fill the arrays of `empty_ranking`. With k of zero, a tree writes every match, unsorted."""
    search = take(arena, Search, 1)[0]
    search.arena, search.call, search.keys, search.bulk_and = arena, call, keys, bulk_and
    search.batch = new_batch(arena)
    search.restrictions = new_restrictions(arena, allowed, conditions)
    search.after_score, search.after_number = after_score, after_number
    search.after_text = after_text
    top, out = new_top(arena, keys, max(k, 1)), (addresses, key_values, scores)
    if method == TREE:
        offsets[1] = search_tree(search, nodes, fields, text, top, k, out)
    else:
        leaves = nodes[: max(1, len(nodes) - 1)]
        search_roots(search, leaves, fields, text, top, method, census, offsets, out)
