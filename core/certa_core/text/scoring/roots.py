"""Answers a whole batch of Match, Phrase or MultiMatch queries in one call."""

from certa_core.native.compiler import inline, step
from certa_core.native.deadline import should_stop
from certa_core.native.layout import Span, f32, i64, u8
from certa_core.native.memory import Arena, take
from certa_core.ranking import TopK, clear, drain, offer
from certa_core.text.opened import Field
from certa_core.text.query.binding import bind, line_at, split_lines
from certa_core.text.query.clause import Node
from certa_core.text.scoring.certificate import CANDIDATES, rank_clause
from certa_core.text.scoring.matches import Output, Search

CENSUS_SIZE = CANDIDATES + 1


@step
def search_roots(
    search: Search,
    leaves: Span[Node],
    fields: Span[Field],
    text: Span[u8],
    top: TopK,
    method: int,
    census: Span[i64],
    offsets: Span[i64],
    out: Output,
) -> None:
    """Each query is the best of `leaves`. `text` has a line per query for each leaf in turn.

    A cursor applies to each leaf's own scores, so it is right only where there is one leaf.
    """
    arena, call, query_count = search.arena, search.call, len(offsets) - 1
    lines, room = split_lines(arena, text, query_count * len(leaves)), top.k * len(leaves)
    found, found_scores = take(arena, i64, room), take(arena, f32, room)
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
                count = _set_aside(top, found, found_scores, count)
        if count:
            offer_best_fields(arena, found[:count], found_scores, top)
        offsets[query + 1] = drain(top, out[0], out[1], out[2], offsets[query])


@inline
def _set_aside(top: TopK, addresses: Span[i64], scores: Span[f32], at: int) -> int:
    """Move one field's hits out, unsorted, and return where they end."""
    for hit in top.hits[: top.size]:
        addresses[at], scores[at] = hit.address, hit.score
        at += 1
    clear(top)
    return at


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
