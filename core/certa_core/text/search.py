"""Runs text queries on a snapshot. Like queries in a batch go to the kernels together."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certa_core.filter.masking import AllowedRows
from certa_core.masks import RowMask
from certa_core.native.memory import with_arena
from certa_core.ranking import (
    Ranking,
    empty_ranking,
    finish_ranking,
    key_table,
    stored_key,
    typed_keys,
)
from certa_core.snapshot import Snapshot
from certa_core.text.query.outline import WORD_OUTLINES
from certa_core.text.query.prepared import MALFORMED, Analysed, analyse, prepare
from certa_core.text.scoring.certificate import CERTIFIED, EXACT, PROBE_ONLY
from certa_core.text.scoring.entry import EVERY_MATCH, GIVEN_ROWS, TREE, run_search
from certa_core.text.scoring.roots import CENSUS_SIZE
from certa_core.text.settings import settings
from certa_model.call import Call
from certa_model.limits import MAX_QUERY_CHARACTERS
from certa_model.queries import MultiMatch, TextQuery, check_query

# The score and key of the last hit of the page before.
After = tuple[float, int | str]
# The same for the kernel, which reads whichever of the two keys is of the collection's kind.
_Start = tuple[float, int, bytes]

_FIRST_PAGE: _Start = np.inf, 0, b""
_INT64, _FLOAT32 = np.dtype(np.int64), np.dtype(np.float32)


def search_text(
    snapshot: Snapshot,
    queries: Sequence[TextQuery],
    k: int,
    rows: AllowedRows,
    call: Call,
    after: After | None = None,
) -> Ranking:
    """`after` continues a single query."""
    start = _FIRST_PAGE if after is None else _start_after(snapshot, *after)
    if len(queries) == 1:
        return _rank(snapshot, queries, k, rows, call, start)
    groups = groupby(queries, _likeness)
    runs = [_rank(snapshot, list(alike), k, rows, call, start) for _, alike in groups]
    return join_rankings(snapshot, runs)


def match_text(
    snapshot: Snapshot, query: TextQuery, mask: RowMask, call: Call
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Return the address and score of every match, in no order."""
    analysed = analyse(snapshot, *prepare(snapshot, query, call), call)
    room = sum(mask.counts)
    addresses, scores = np.empty(room, _INT64), np.empty(room, _FLOAT32)
    count = _run(snapshot, analysed, EVERY_MATCH, 1, mask, call, _FIRST_PAGE, addresses, scores)
    return addresses[:count], scores[:count]


def score_rows(
    snapshot: Snapshot, analysed: Analysed | None, addresses: NDArray[np.int64], call: Call
) -> NDArray[np.float32]:
    """Return the scores of some of a query's matches."""
    scores = np.empty(len(addresses), _FLOAT32)
    _run(snapshot, analysed, GIVEN_ROWS, 1, snapshot.live, call, _FIRST_PAGE, addresses, scores)
    return scores


def join_rankings(snapshot: Snapshot, runs: Sequence[Ranking]) -> Ranking:
    """Make one batch of several."""
    if len(runs) <= 1:
        return runs[0] if runs else finish_ranking(snapshot, empty_ranking(0, 0))
    offsets, censuses = [0], []
    for run in runs:
        start, count = offsets[-1], len(run.offsets) - 1
        offsets += [start + offset for offset in run.offsets[1:]]
        census = run.certificates
        censuses.append(np.zeros((count, CENSUS_SIZE), _INT64) if census is None else census)
    addresses, keys, scores = (np.concatenate([run[part] for run in runs]) for part in (1, 2, 3))
    return Ranking(offsets, addresses, keys, scores, np.concatenate(censuses))


def _likeness(query: Any) -> Hashable:
    """Return what is equal for the queries that one call to the kernel can answer."""
    try:
        if type(query) is not MultiMatch or query.combined is False:
            return WORD_OUTLINES[type(query)](query)
    except MALFORMED:
        pass
    return object()


def _rank(
    snapshot: Snapshot,
    queries: Sequence[Any],
    k: int,
    rows: AllowedRows,
    call: Call,
    start: _Start,
) -> Ranking:
    """Rank one query, or several that are alike."""
    prepared, texts = prepare(snapshot, queries[0], call)
    if (count := len(queries)) > 1:
        texts = _checked_texts(queries)
    # A cursor holds a row's best score, which no single field of a MultiMatch knows.
    if not prepared.is_flat or (start is not _FIRST_PAGE and len(prepared.plan.leaves) > 1):
        method = TREE
    elif settings.certificate:
        method = CERTIFIED if settings.settle_ties else PROBE_ONLY
    else:
        method = EXACT
    # Making an array and handing it over takes five times as long as slicing one.
    room = count * k
    numbers = np.empty(2 * room + count * (CENSUS_SIZE + 1) + 1, _INT64)
    scores, analysed = np.empty(room, _FLOAT32), analyse(snapshot, prepared, texts, call)
    found = _run(snapshot, analysed, method, k, rows, call, start, numbers, scores)
    addresses, census_at = numbers[:found], 2 * room + count + 1
    ranking = (
        [0, found] if count == 1 else numbers[2 * room : census_at].tolist(),
        addresses,
        typed_keys(snapshot, addresses, numbers[room : room + found]),
        scores if found == room else scores[:found],
        None if method == TREE else numbers[census_at:].reshape(count, CENSUS_SIZE),
    )
    return tuple.__new__(Ranking, ranking)


def _run(
    snapshot: Snapshot,
    analysed: Analysed | None,
    method: int,
    k: int,
    rows: AllowedRows,
    call: Call,
    start: _Start,
    numbers: NDArray[np.int64],
    scores: NDArray[np.float32],
) -> int:
    if analysed is None:
        return 0
    plan, text, fields, _ = analysed
    after_score, after_number, after_text = start
    found = with_arena(
        run_search,
        plan.nodes,
        fields,
        text,
        key_table(snapshot),
        rows.table,
        rows.conditions,
        k,
        after_score,
        after_number,
        after_text,
        method,
        settings.bulk_and,
        call,
        numbers,
        scores,
    )
    call.check()
    return found


def _checked_texts(queries: Sequence[Any]) -> list[str]:
    """Check the texts of some like queries, in full only if one of them is in doubt."""
    texts = [query.text for query in queries]
    with suppress(*MALFORMED):
        "".join(texts).encode()
        if max(map(len, texts)) <= MAX_QUERY_CHARACTERS:
            return texts
    for query in queries:
        check_query(query)
    return texts


def _start_after(snapshot: Snapshot, score: float, key: int | str) -> _Start:
    if isinstance(key, str):
        return score, 0, key.encode()
    return score, stored_key(snapshot, key), b""
