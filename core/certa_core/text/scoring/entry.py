"""The one kernel behind every text search. A second would compile all the shared steps again."""

from certa_core.masks import Allowed
from certa_core.native.compiler import kernel
from certa_core.native.layout import Span, f32, i64, u8
from certa_core.native.memory import Arena
from certa_core.ranking import SegmentKeys, new_top
from certa_core.text.opened import Field
from certa_core.text.query.clause import Node
from certa_core.text.scoring.matches import new_search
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
    k: int,
    after_score: float,
    after_rows: Span[i64],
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
    search = new_search(arena, call, allowed, bulk_and, after_score, after_rows)
    top, out = new_top(arena, keys, max(k, 1)), (addresses, key_values, scores)
    if method == TREE:
        offsets[1] = search_tree(search, nodes, fields, text, top, k, out)
    else:
        search_roots(search, nodes, fields, text, top, method, census, offsets, out)
