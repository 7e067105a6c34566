"""The one kernel behind every text search. A second would compile all the shared steps again."""

from certa_core.filter.restrictions import new_restrictions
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
from certa_core.text.scoring.roots import search_roots
from certa_core.text.scoring.tree import list_matches, score_rows, search_tree
from certa_model.call import Call

# The methods for one query whose nodes form a tree. The certificate's are for batches of roots.
TREE, EVERY_MATCH, GIVEN_ROWS = -1, -2, -3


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
    numbers: Span[i64],
    scores: Span[f32],
) -> int:
    """Return the number of hits. `numbers` starts with an address for each of `scores`.

    Where hits are ranked, as many key values follow, then the queries' offsets, then their census.
    """
    search = take(arena, Search, 1)[0]
    search.arena, search.call, search.keys, search.bulk_and = arena, call, keys, bulk_and
    search.batch = new_batch(arena)
    search.restrictions = new_restrictions(arena, allowed, conditions)
    search.after_score, search.after_number = after_score, after_number
    search.after_text = after_text
    top, room = new_top(arena, keys, k), len(scores)
    if method == GIVEN_ROWS:
        score_rows(search, nodes, fields, text, numbers, scores)
        return room
    if method == EVERY_MATCH:
        return list_matches(search, nodes, fields, text, top, numbers, scores)
    out = numbers[:room], numbers[room : 2 * room], scores
    if method == TREE:
        return search_tree(search, nodes, fields, text, top, out)
    offsets, leaves = numbers[2 * room : 2 * room + room // k + 1], nodes[: max(1, len(nodes) - 1)]
    offsets[0], census = 0, numbers[2 * room + len(offsets) :]
    search_roots(search, leaves, fields, text, top, method, census, offsets, out)
    return offsets[len(offsets) - 1]
