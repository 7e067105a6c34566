"""Fuses the rankings of a Hybrid's legs into one."""

from array import array
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from certa_core.native.bits import bit_length, shift_right
from certa_core.native.compiler import kernel, step
from certa_core.native.layout import Span, f32, f64, i32, i64, u8
from certa_core.native.memory import Arena, reinterpret, take, with_arena
from certa_core.ranking import Ranking, SegmentKeys, drain, key_table, new_top, offer, typed_keys
from certa_core.search.page import new_page, total_certificate
from certa_core.snapshot import Snapshot
from certa_model.queries import Hybrid
from certa_model.results import Leg

# A hit at rank r earns 1 / (RANK_OFFSET + r): the constant of Cormack, Clarke and Büttcher (2009).
RANK_OFFSET = 60
_FIBONACCI = -7046029254386353131


class Fusion:
    """The legs' hits end to end. Each leg is best first, whether by score or by distance."""

    def __init__(self, snapshot: Snapshot, query: Hybrid, legs: Sequence[Ranking]) -> None:
        _, addresses, _, scores, certificates = zip(*legs, strict=True)
        self._snapshot, self._certificate = snapshot, total_certificate(certificates)
        self._width, ends = len(legs), array("q", accumulate(map(len, addresses), initial=0))
        self._size, weights = ends[-1], array("d", query.weights or [1] * len(legs))
        # As bytes, which are joined in a fifth of the time that arrays take.
        self._legs = b"".join(addresses), b"".join(scores), ends, weights, query.fusion == "rrf"

    def best(self, k: int | None = None) -> Ranking:
        """Return the first k of the fused ranking, or all of it."""
        room = k or self._size + 1
        numbers, scores = np.empty(2 * room, np.int64), np.empty(room, np.float32)
        count = with_arena(_fuse, *self._legs, key_table(self._snapshot), numbers, scores)
        keys = typed_keys(self._snapshot, numbers[:count], numbers[room : room + count])
        return new_page(numbers[:count], keys, scores[:count], self._certificate)

    def legs(self, page: Ranking, as_shares: bool = False) -> list[Sequence[Leg | None]]:
        """Return each hit's rank in each leg, with its score there or what the leg gave to it."""
        width, make = self._width, tuple.__new__
        zeros = bytes(4 * width * len(page.addresses))
        ranks, values = array("i", zeros), array("f", zeros)
        with_arena(_find_places, *self._legs, page.addresses, as_shares, ranks, values)
        flat = [make(Leg, place) if place[0] else None for place in zip(ranks, values, strict=True)]
        return [flat[at : at + width] for at in range(0, len(flat), width)]


@step
def _share_out(
    arena: Arena, scores: Span[f32], ends: Span[i64], weights: Span[f64], by_rank: bool
) -> Span[f64]:
    """Return what each hit of each leg adds to its row's fused score."""
    shares = take(arena, f64, len(scores))
    for leg in range(len(weights)):
        start, end = ends[leg], ends[leg + 1]
        for at in range(start, end):
            best, worst = f64(scores[start]), f64(scores[end - 1])
            if by_rank:
                shares[at] = weights[leg] / (RANK_OFFSET + 1 + at - start)
            elif 0 < abs(best - worst) < np.inf:
                shares[at] = weights[leg] * abs((scores[at] - worst) / (best - worst))
            else:
                shares[at] = weights[leg] * (scores[at] == best)
    return shares


@step
def _new_table(arena: Arena, count: int) -> Span[i64]:
    table = take(arena, i64, 2 << bit_length(count))
    for slot in range(len(table)):
        table[slot] = -1
    return table


@step
def _slot(table: Span[i64], addresses: Span[i64], address: int) -> int:
    """Find where a hash table of places in `addresses` has, or would have, an address."""
    slot: int = shift_right(address * _FIBONACCI, 40) & (len(table) - 1)
    while table[slot] >= 0 and addresses[table[slot]] != address:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@kernel
def _fuse(
    arena: Arena,
    address_bytes: Span[u8],
    score_bytes: Span[u8],
    ends: Span[i64],
    weights: Span[f64],
    by_rank: bool,
    keys: Span[SegmentKeys],
    numbers: Span[i64],
    scores: Span[f32],
) -> int:
    """Add up each row's shares, in the order of the legs, and write the best rows.

    One half of `numbers` gets their addresses, and the other their key values.
    """
    found = reinterpret(address_bytes, i64)
    table, top = _new_table(arena, len(found)), new_top(arena, keys, len(scores))
    sums = _share_out(arena, reinterpret(score_bytes, f32), ends, weights, by_rank)
    for at in range(len(found)):
        slot = _slot(table, found, found[at])
        if table[slot] < 0:
            table[slot] = at
        else:
            sums[table[slot]] += sums[at]
            sums[at] = -1
    for at in range(len(found)):
        if sums[at] >= 0:
            offer(top, f32(sums[at]), found[at])
    return drain(top, numbers, numbers[len(scores) :], scores, 0)


@kernel
def _find_places(
    arena: Arena,
    address_bytes: Span[u8],
    score_bytes: Span[u8],
    ends: Span[i64],
    weights: Span[f64],
    by_rank: bool,
    hits: Span[i64],
    as_shares: bool,
    ranks: Span[i32],
    values: Span[f32],
) -> None:
    found, scores = reinterpret(address_bytes, i64), reinterpret(score_bytes, f32)
    shares = _share_out(arena, scores, ends, weights, by_rank) if as_shares else weights
    table, legs = _new_table(arena, len(hits)), len(weights)
    for hit in range(len(hits)):
        table[_slot(table, hits, hits[hit])] = hit
    for leg in range(legs):
        for at in range(ends[leg], ends[leg + 1]):
            hit = table[_slot(table, hits, found[at])]
            if hit >= 0:
                ranks[hit * legs + leg] = at - ends[leg] + 1
                values[hit * legs + leg] = shares[at] if as_shares else scores[at]
