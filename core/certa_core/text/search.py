"""Runs text queries on a snapshot. Like queries in a batch go to the kernels together."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certa_core.masks import RowMask
from certa_core.native.memory import with_arena
from certa_core.ranking import (
    Ranking,
    RankingArrays,
    empty_ranking,
    finish_ranking,
    key_table,
    stored_key,
)
from certa_core.snapshot import Snapshot
from certa_core.text.query.outline import WORD_OUTLINES
from certa_core.text.query.planning import Plan
from certa_core.text.query.prepared import MALFORMED, planned_lines, prepare
from certa_core.text.scoring.certificate import CERTIFIED, EXACT, PROBE_ONLY
from certa_core.text.scoring.entry import TREE, run_search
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
_NO_CENSUS = np.empty(0, np.int64)
_EVERY_MATCH = 0


def search_text(
    snapshot: Snapshot,
    queries: Sequence[TextQuery],
    k: int,
    mask: RowMask,
    call: Call,
    after: After | None = None,
    conditions: bytes = b"",
) -> Ranking:
    """Rank the rows of `mask` that pass `conditions`, which are packed for each segment in turn.

    `after` continues a single query.
    """
    start = _FIRST_PAGE if after is None else _start_after(snapshot, *after)
    if len(queries) == 1:
        arrays, census = _run(snapshot, queries, k, mask, call, start, conditions)
        return finish_ranking(snapshot, arrays, census)
    runs = [
        finish_ranking(snapshot, *_run(snapshot, list(alike), k, mask, call, start, conditions))
        for _, alike in groupby(queries, _likeness)
    ]
    return runs[0] if len(runs) == 1 else _join(snapshot, runs)


def match_text(
    snapshot: Snapshot, query: TextQuery, mask: RowMask, call: Call
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Return the address and score of every match, in no order."""
    (offsets, addresses, _, scores), _ = _run(
        snapshot, [query], _EVERY_MATCH, mask, call, _FIRST_PAGE, b""
    )
    return addresses[: offsets[1]], scores[: offsets[1]]


def _likeness(query: Any) -> Hashable:
    """Return what is equal for the queries that one call to the kernel can answer."""
    try:
        if type(query) is not MultiMatch or query.combined is False:
            return WORD_OUTLINES[type(query)](query)
    except MALFORMED:
        pass
    return object()


def _run(
    snapshot: Snapshot,
    queries: Sequence[Any],
    k: int,
    mask: RowMask,
    call: Call,
    start: _Start,
    conditions: bytes,
) -> tuple[RankingArrays, NDArray[np.int64] | None]:
    prepared, texts = prepare(snapshot, queries[0], call)
    if len(queries) > 1:
        texts = _checked_texts(queries)
    arrays = empty_ranking(len(queries), k or sum(mask.counts))
    plan: Plan | None
    census: NDArray[np.int64]
    # A cursor holds a row's best score, which no single field of a MultiMatch knows.
    if prepared.is_flat and k and (start is _FIRST_PAGE or len(prepared.plan.leaves) == 1):
        plan, text = prepared.plan, prepared.read(texts)
        census = np.empty((len(texts), CENSUS_SIZE), np.int64)
        method = (
            (CERTIFIED if settings.settle_ties else PROBE_ONLY) if settings.certificate else EXACT
        )
    else:
        (plan, text), census, method = planned_lines(prepared, texts), _NO_CENSUS, TREE
        if plan is None:
            return arrays, None
    opened, fields = [], b""
    for column in plan.columns:
        opened.append(index := snapshot.opened(column, call))
        fields += index.field.memory
    with_arena(
        run_search,
        plan.nodes,
        fields,
        text,
        key_table(snapshot),
        mask.table,
        conditions,
        k,
        *start,
        method,
        settings.bulk_and,
        call,
        census,
        *arrays,
    )
    call.check()
    return arrays, None if method == TREE else census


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


def _join(snapshot: Snapshot, runs: Sequence[Ranking]) -> Ranking:
    if not runs:
        return finish_ranking(snapshot, empty_ranking(0, 0))
    offsets, censuses = [0], []
    for run in runs:
        start, count = offsets[-1], len(run.offsets) - 1
        offsets += [start + offset for offset in run.offsets[1:]]
        census = run.certificates
        censuses.append(np.zeros((count, CENSUS_SIZE), np.int64) if census is None else census)
    addresses, keys, scores = (np.concatenate([run[part] for run in runs]) for part in (1, 2, 3))
    return Ranking(offsets, addresses, keys, scores, np.concatenate(censuses))
