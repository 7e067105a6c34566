"""Merges the nodes' rankings with the top k that merges one process's segments."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from certa_core.native.compiler import inline, kernel
from certa_core.native.layout import Span, f32, i64
from certa_core.native.memory import Arena, take, with_arena
from certa_core.ranking import (
    Ranking,
    SegmentKeys,
    drain,
    empty_ranking,
    finish_ranking,
    key_table,
    new_top,
    offer,
)
from certa_core.snapshot import Snapshot
from certa_core.text.scoring.certificate import ATTEMPTS, CANDIDATES, EXHAUSTIVE, FALLBACKS, STRICT
from certa_core.text.scoring.roots import CENSUS_SIZE, offer_best_fields


def merge(
    snapshot: Snapshot, shares: Sequence[Ranking], owners: NDArray[np.int64], k: int
) -> Ranking:
    """Return each query's best k. Ranking i of every share is for one field of query `owners[i]`.

    A node's own verdict says nothing of the whole, so certificates are made anew from k + 1 hits.
    """
    query_count, counted = int(owners.max(initial=-1)) + 1, shares[0].certificates
    bases = np.cumsum([0, *(len(share.scores) for share in shares[:-1])])
    order = np.argsort(owners, kind="stable")
    arrays, census = empty_ranking(query_count, k), np.zeros((query_count, CENSUS_SIZE), np.int64)
    with_arena(
        _merge,
        key_table(snapshot),
        k,
        order,
        np.searchsorted(owners[order], np.arange(query_count + 1)),
        np.zeros_like(owners) if counted is None else counted[:, ATTEMPTS].copy(),
        np.array([share.offsets for share in shares], np.int64) + bases[:, None],
        np.concatenate([share.addresses for share in shares]),
        np.concatenate([share.scores for share in shares]),
        census,
        *arrays,
    )
    return finish_ranking(snapshot, arrays, None if counted is None else census)


@inline
def _certify(best: Span[f32], k: int, census: Span[i64]) -> None:
    verdict = EXHAUSTIVE
    if len(best) > k:
        verdict = STRICT if best[k - 1] > best[k] else FALLBACKS
    census[ATTEMPTS] += 1
    census[verdict] += 1
    census[CANDIDATES] += len(best)


@kernel
def _merge(
    arena: Arena,
    keys: Span[SegmentKeys],
    k: int,
    fields: Span[i64],
    first_fields: Span[i64],
    attempted: Span[i64],
    starts: Span[i64],
    given: Span[i64],
    given_scores: Span[f32],
    census: Span[i64],
    offsets: Span[i64],
    addresses: Span[i64],
    key_values: Span[i64],
    scores: Span[f32],
) -> None:
    """`starts` has each share's offsets into `given`, one share after another."""
    probe, top = new_top(arena, keys, k + 1), new_top(arena, keys, k)
    mark = arena.used
    for query in range(len(offsets) - 1):
        own = fields[first_fields[query] : first_fields[query + 1]]
        room, count = len(own) * k + 1, 0
        found, found_keys = take(arena, i64, room), take(arena, i64, room)
        found_scores = take(arena, f32, room)
        for field in own:
            for at in range(field, len(starts), len(fields) + 1):
                for hit in range(starts[at], starts[at + 1]):
                    offer(probe, given_scores[hit], given[hit])
            end = drain(probe, found, found_keys, found_scores, count)
            if attempted[field]:
                verdicts = census[CENSUS_SIZE * query : CENSUS_SIZE * (query + 1)]
                _certify(found_scores[count:end], k, verdicts)
            count = min(end, count + k)
        offer_best_fields(arena, found[:count], found_scores, top)
        offsets[query + 1] = drain(top, addresses, key_values, scores, offsets[query])
        arena.used = mark
