"""Runs text queries on a snapshot. Like queries in a batch go to the kernels together."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import fields
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from certa_core.masks import RowMask
from certa_core.native.memory import with_arena
from certa_core.ranking import Ranking, RankingArrays, empty_ranking, finish_ranking, key_table
from certa_core.snapshot import Keys, Snapshot
from certa_core.text.analysis.analyzer import LINE_END, Analyzer
from certa_core.text.opened import OpenedText
from certa_core.text.query.planning import (
    Leaf,
    Plan,
    Shaper,
    leaves_of,
    plan_of_leaves,
    plan_of_shape,
)
from certa_core.text.scoring.certificate import CERTIFIED, EXACT, PROBE_ONLY
from certa_core.text.scoring.entry import TREE, run_search
from certa_core.text.scoring.roots import CENSUS_SIZE
from certa_core.text.settings import settings
from certa_model.call import Call
from certa_model.errors import InvalidArgument, shown, unknown
from certa_model.indexes import TextIndex
from certa_model.limits import MAX_QUERY_CHARACTERS
from certa_model.queries import Match, MultiMatch, Phrase, TextQuery, check_query

# The score and key of the last hit of the page before.
After = tuple[float, int | str]
# That score, and how many of each segment's rows come no later than that key.
_Start = tuple[float, NDArray[np.int64]]

# For each kind of root query, all that it holds but its text.
_OPTIONS_OF: dict[type, Callable[[Any], tuple[Any, ...]]] = {
    kind: attrgetter(*(field.name for field in fields(kind)[1:]))
    for kind in (Match, Phrase, MultiMatch)
}
_REMEMBERED_PLANS = 256
_root_plans: dict[tuple[Any, ...], Plan] = {}
_UNSIGNED = pa.uint64()
_LINE_END = LINE_END.encode()
_NO_ROWS = np.empty(0, np.int64)
_FIRST_PAGE: _Start = np.inf, _NO_ROWS


def search_text(
    snapshot: Snapshot,
    queries: Sequence[TextQuery],
    k: int,
    mask: RowMask,
    call: Call,
    after: After | None = None,
) -> Ranking:
    runs: list[Ranking] = []
    start = _FIRST_PAGE if after is None else _start_after(snapshot, *after)
    for options, group in groupby(queries, _root_options):
        run = list(group)
        # A cursor holds a row's best score, which no single field of a MultiMatch knows.
        if options and (after is None or type(run[0]) is not MultiMatch):
            runs.append(_search_roots(snapshot, run, options, k, mask, call, start))
        else:
            runs += [_search_tree(snapshot, query, k, mask, call, start) for query in run]
    return runs[0] if len(runs) == 1 else _join(snapshot, runs)


def match_text(
    snapshot: Snapshot, query: TextQuery, mask: RowMask, call: Call
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Return the address and score of every match, in no order."""
    offsets, addresses, _, scores = arrays = empty_ranking(1, sum(mask.counts))
    _run_tree(snapshot, query, 0, mask, call, _FIRST_PAGE, arrays)
    return addresses[: offsets[1]], scores[: offsets[1]]


def opened_for(snapshot: Snapshot, leaf: Leaf, call: Call | None = None) -> OpenedText:
    index = snapshot.indexes.get(leaf.column)
    if not isinstance(index, TextIndex):
        if leaf.column not in snapshot.schema.names:
            raise InvalidArgument(unknown("column", leaf.column, snapshot.schema.names))
        name = shown(leaf.column)
        raise InvalidArgument(
            f"column {name} has no text index; make one with create_index(TextIndex({name}))"
        )
    if leaf.is_phrase and not index.positions:
        raise InvalidArgument(
            f"the index on {shown(leaf.column)} has no positions, which a phrase needs; "
            "make it again with positions=True"
        )
    opened: OpenedText = snapshot.opened(leaf.column, call)
    return opened


def _root_options(query: Any) -> tuple[Any, ...] | None:
    """Return what decides the plan of a query that `search_roots` can run, or else None."""
    kind = type(query)
    if kind is MultiMatch:
        names = query.fields
        if query.combined is not False or type(names) not in (dict, list, tuple):
            return _checked_root_options(query)
        listed = tuple(names.items() if type(names) is dict else names)
        return (listed, type(names), *_OPTIONS_OF[kind](query)[1:])
    return _OPTIONS_OF[kind](query) if kind is Match or kind is Phrase else None


def _checked_root_options(query: MultiMatch) -> tuple[Any, ...] | None:
    check_query(query)
    listed = tuple(query.field_boosts.items())
    return None if query.combined else (listed, dict, *_OPTIONS_OF[MultiMatch](query)[1:])


def _search_roots(
    snapshot: Snapshot,
    queries: list[Any],
    options: tuple[Any, ...],
    k: int,
    mask: RowMask,
    call: Call,
    start: _Start,
) -> Ranking:
    texts = [query.text for query in queries]
    try:
        plan = _root_plans[options]
        if len("".join(texts).encode()) > MAX_QUERY_CHARACTERS:
            _check_lengths(queries, texts)
    except (KeyError, TypeError, UnicodeError) as error:
        # Checks are slow beside a search, so they run for new options or a doubtful text.
        for query in queries[:1] if isinstance(error, KeyError) else queries:
            check_query(query)
        if len(_root_plans) >= _REMEMBERED_PLANS:
            _root_plans.clear()
        _root_plans[options] = plan_of_leaves(leaves_of(queries[0]))
        return _search_roots(snapshot, queries, options, k, mask, call, start)

    opened = [opened_for(snapshot, leaf, call) for leaf in plan.leaves]
    prefix = plan.leaves[0].ends_in_prefix
    arrays, census = empty_ranking(len(texts), k), np.empty((len(texts), CENSUS_SIZE), np.int64)
    with_arena(
        run_search,
        plan.nodes,
        b"".join([index.field.memory for index in opened]),
        _LINE_END.join([index.analyzer.lines(texts, prefix) for index in opened]),
        key_table(snapshot),
        mask.table,
        k,
        *start,
        (CERTIFIED if settings.settle_ties else PROBE_ONLY) if settings.certificate else EXACT,
        settings.bulk_and,
        call,
        census,
        *arrays,
    )
    call.check()
    return finish_ranking(snapshot, arrays, census)


def _check_lengths(queries: list[Any], texts: list[str]) -> None:
    if (longest := max(map(len, texts))) > MAX_QUERY_CHARACTERS:
        check_query(next(query for query in queries if len(query.text) == longest))


def _search_tree(
    snapshot: Snapshot, query: TextQuery, k: int, mask: RowMask, call: Call, start: _Start
) -> Ranking:
    arrays = empty_ranking(1, k)
    _run_tree(snapshot, query, k, mask, call, start, arrays)
    return finish_ranking(snapshot, arrays)


def _run_tree(
    snapshot: Snapshot,
    query: TextQuery,
    k: int,
    mask: RowMask,
    call: Call,
    start: _Start,
    arrays: RankingArrays,
) -> None:
    check_query(query)
    opened: dict[str, OpenedText] = {}

    def analyzer_of(leaf: Leaf) -> Analyzer:
        opened[leaf.column] = opened_for(snapshot, leaf, call)
        return opened[leaf.column].analyzer

    shaper = Shaper(analyzer_of)
    if (shape := shaper.shape(query)) is None:
        return
    plan = plan_of_shape(shape)
    with_arena(
        run_search,
        plan.nodes,
        b"".join([opened[column].field.memory for column in plan.columns]),
        _LINE_END.join(shaper.lines),
        key_table(snapshot),
        mask.table,
        k,
        *start,
        TREE,
        settings.bulk_and,
        call,
        _NO_ROWS,
        *arrays,
    )
    call.check()


def _start_after(snapshot: Snapshot, score: float, key: int | str) -> _Start:
    is_unsigned = snapshot.schema.field(snapshot.key).type == _UNSIGNED
    rows = [_rows_up_to(segment.keys, key, is_unsigned) for segment in snapshot.segments]
    return score, np.array(rows, np.int64)


def _rows_up_to(keys: Keys, key: int | str, is_unsigned: bool) -> int:
    """Count a segment's rows whose key is at most `key`."""
    values, text = keys
    if text is None:
        return bisect_right(values.data, int(key) - (is_unsigned << 63))
    rows, ends = range(len(values) - 1), values.data
    return bisect_right(
        rows, str(key).encode(), key=lambda i: text[ends[i] : ends[i + 1]].tobytes()
    )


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
