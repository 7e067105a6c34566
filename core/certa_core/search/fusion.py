"""Fuses the rankings of a Hybrid's legs into one."""

from array import array
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from certa_core.native.bits import bit_length, shift_right
from certa_core.native.compiler import kernel, step
from certa_core.native.layout import Span, f32, f64, i64
from certa_core.native.memory import Arena, take, with_arena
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
        self._snapshot, self._query = snapshot, query
        _, addresses, _, scores, certificates = zip(*legs, strict=True)
        self._addresses, self._scores = np.concatenate(addresses), np.concatenate(scores)
        self._ends = array("q", accumulate(map(len, addresses), initial=0))
        self._certificate = total_certificate(certificates)
        self._weights = array("d", query.weights or [1] * len(legs))
        self._shares = np.empty(len(self._scores), np.float64)

    def best(self, k: int | None = None) -> Ranking:
        """Return the first k of the fused ranking, or all of it."""
        room = k or len(self._addresses) + 1
        addresses, keys = np.empty(room, np.int64), np.empty(room, np.int64)
        scores = np.empty(room, np.float32)
        legs = self._addresses, self._scores, self._ends, self._weights, self._query.fusion == "rrf"
        table = key_table(self._snapshot)
        count = with_arena(_fuse, table, *legs, self._shares, addresses, keys, scores)
        if count < room:
            addresses, keys, scores = addresses[:count], keys[:count], scores[:count]
        return new_page(
            addresses, typed_keys(self._snapshot, addresses, keys), scores, self._certificate
        )

    def legs(self, page: Ranking) -> list[Sequence[Leg | None]]:
        """Return each hit's rank and score in each leg."""
        ranks, scores = self._places(page, self._scores)
        make = tuple.__new__
        flat = [make(Leg, place) if place[0] else None for place in zip(ranks, scores, strict=True)]
        width = len(self._weights)
        return [flat[at : at + width] for at in range(0, len(flat), width)]

    def shares(self, page: Ranking) -> list[float]:
        """Return what each leg gave to each hit, hit by hit. The page has come from `best`."""
        return self._places(page, self._shares.astype(np.float32))[1]

    def _places(self, page: Ranking, values: np.ndarray) -> tuple[list[int], list[float]]:
        size = len(page.addresses) * len(self._weights)
        ranks, found = np.zeros(size, np.int64), np.zeros(size, np.float32)
        with_arena(_find_places, page.addresses, self._addresses, values, self._ends, ranks, found)
        return ranks.tolist(), found.tolist()


@step
def _share_out(
    scores: Span[f32], ends: Span[i64], weights: Span[f64], by_rank: bool, shares: Span[f64]
) -> None:
    """Work out what each hit of each leg adds to its row's fused score."""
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
    key_columns: Span[SegmentKeys],
    found: Span[i64],
    found_scores: Span[f32],
    ends: Span[i64],
    weights: Span[f64],
    by_rank: bool,
    shares: Span[f64],
    addresses: Span[i64],
    keys: Span[i64],
    scores: Span[f32],
) -> int:
    """Add up each row's shares, in the order of the legs, and write the best rows."""
    table, top = _new_table(arena, len(found)), new_top(arena, key_columns, len(addresses))
    _share_out(found_scores, ends, weights, by_rank, shares)
    sums = take(arena, f64, len(found))
    for at in range(len(found)):
        slot = _slot(table, found, found[at])
        if table[slot] < 0:
            table[slot], sums[at] = at, shares[at]
        else:
            sums[table[slot]] += shares[at]
            sums[at] = -1
    for at in range(len(found)):
        if sums[at] >= 0:
            offer(top, f32(sums[at]), found[at])
    return drain(top, addresses, keys, scores, 0)


@kernel
def _find_places(
    arena: Arena,
    hits: Span[i64],
    found: Span[i64],
    values: Span[f32],
    ends: Span[i64],
    ranks: Span[i64],
    out: Span[f32],
) -> None:
    table, legs = _new_table(arena, len(hits)), len(ends) - 1
    for hit in range(len(hits)):
        table[_slot(table, hits, hits[hit])] = hit
    for leg in range(legs):
        for at in range(ends[leg], ends[leg + 1]):
            hit = table[_slot(table, hits, found[at])]
            if hit >= 0:
                ranks[hit * legs + leg], out[hit * legs + leg] = at - ends[leg] + 1, values[at]
