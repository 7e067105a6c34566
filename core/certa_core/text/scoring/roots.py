"""Answers a whole batch of Match, Phrase or MultiMatch queries in one call."""

from certa_core.masks import Allowed
from certa_core.native.compiler import inline, kernel, step
from certa_core.native.deadline import should_stop
from certa_core.native.layout import Span, f32, i64, u8
from certa_core.native.memory import Arena, take
from certa_core.ranking import SegmentKeys, TopK, drain, new_top, offer
from certa_core.text.opened import Field
from certa_core.text.query.binding import bind, line_at, split_lines
from certa_core.text.query.clause import Node
from certa_core.text.scoring.certificate import CANDIDATES, rank_clause
from certa_core.text.scoring.matches import new_search
from certa_model.call import Call

CENSUS_SIZE = CANDIDATES + 1


@kernel
def search_roots(
    arena: Arena,
    leaves: Span[Node],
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
    """Each query is the best of `leaves`. `text` has a line per query for each leaf in turn.

    A cursor applies to each leaf's own scores, so it is right only where there is one leaf.
    """
    query_count = len(offsets) - 1
    lines = split_lines(arena, text, query_count * len(leaves))
    search = new_search(arena, call, allowed, bulk_and, after_score, after_rows)
    top = new_top(arena, keys, k)
    room = k * len(leaves)
    found, found_keys, found_scores = (
        take(arena, i64, room),
        take(arena, i64, room),
        take(arena, f32, room),
    )
    mark = arena.used
    for query in range(query_count):
        if should_stop(call):
            return
        verdicts, count = census[CENSUS_SIZE * query : CENSUS_SIZE * (query + 1)], 0
        for i in range(CENSUS_SIZE):
            verdicts[i] = 0
        for i in range(len(leaves)):
            line = line_at(text, lines, i * query_count + query)
            clause = bind(arena, leaves[i], fields[leaves[i].field], line, call)
            rank_clause(search, clause, top, method, verdicts)
            arena.used = mark
            if len(leaves) > 1:
                count = drain(top, found, found_keys, found_scores, count)
        if count:
            offer_best_fields(arena, found[:count], found_scores, top)
        offsets[query + 1] = drain(top, addresses, key_values, scores, offsets[query])


@inline
def _slot_of(slots: Span[i64], addresses: Span[i64], address: int) -> int:
    slot = (address * 0x9E3779B1 >> 8 & 0xFFFFFFFF) % len(slots)
    while slots[slot] >= 0 and addresses[slots[slot]] != address:
        slot = slot + 1 if slot + 1 < len(slots) else 0
    return slot


@step
def offer_best_fields(arena: Arena, addresses: Span[i64], scores: Span[f32], top: TopK) -> None:
    """Offer each row once, with its best score.

    A row among the best k overall is among the best k of the field in which it scores best.
    """
    slots = take(arena, i64, 2 * len(addresses) + 1)
    for slot in range(len(slots)):
        slots[slot] = -1
    for i in range(len(addresses)):
        slot = _slot_of(slots, addresses, addresses[i])
        if slots[slot] < 0 or scores[i] > scores[slots[slot]]:
            slots[slot] = i
    for i in slots:
        if i >= 0:
            offer(top, scores[i], addresses[i])
