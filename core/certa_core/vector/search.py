"""Checks Nearest queries and hands them to the kernel, a call for each set of like ones."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from certa_core.masks import RowMask
from certa_core.native.memory import with_arena
from certa_core.ranking import Ranking, empty_ranking, finish_ranking
from certa_core.snapshot import Snapshot
from certa_core.vector.batch import SCANNED, Request, search_batch
from certa_core.vector.kept import NO_ROWS, Kept
from certa_core.vector.lists import holds_number_lists, type_as_vectors
from certa_core.vector.opened import OpenedVectors
from certa_model.call import Call
from certa_model.errors import InvalidArgument, shown, unknown
from certa_model.indexes import METRICS, Metric, VectorIndex
from certa_model.limits import MAX_DIMENSIONS
from certa_model.queries import Nearest, check_query, query_vector

# Every field of Nearest but its vector, in the order of the constructor.
_settings_of = attrgetter("field", "recall", "exact", "max_distance", "metric", "nprobes", "refine")
_FLOAT32 = np.dtype(np.float32)
_LARGEST_DISTANCE = float(np.finfo(np.float32).max)


def check_vector_type(name: str, column_type: pa.DataType) -> None:
    if not _holds_vectors(column_type):
        raise InvalidArgument(
            f"column {shown(name)} holds {column_type}, not vectors: lists of numbers of one length"
        )
    if not 1 <= column_type.list_size <= MAX_DIMENSIONS:
        raise InvalidArgument(
            f"column {shown(name)} has {column_type.list_size:,} dimensions; "
            f"vectors may have from 1 to {MAX_DIMENSIONS:,}"
        )


def search_vectors(
    snapshot: Snapshot, queries: Sequence[Nearest], k: int, mask: RowMask, call: Call
) -> Ranking:
    """Return each query's k nearest allowed rows. The ranking's scores are distances."""
    try:
        kinds = set(map(_settings_of, queries))
    except TypeError:  # a setting that cannot be hashed
        for query in queries:
            check_query(query)
        raise
    if len(kinds) != 1:
        return _search_unlike(snapshot, queries, k, mask, call)
    field = queries[0].field
    index = snapshot.indexes.get(field)
    if isinstance(index, VectorIndex):
        request, opened = _request(index.metric, *kinds.pop()), snapshot.opened(field, call)
    else:
        request, opened = _request(None, *kinds.pop()), _open_unindexed(snapshot, field)
    if not opened.dimensions:
        return finish_ranking(snapshot, empty_ranking(len(queries), 0))
    vectors = _stack(queries, opened.dimensions)
    arrays = empty_ranking(len(queries), k)
    data, label = opened.searchable, (Kept, field, request.metric)
    kept_rows = kept.rows if (kept := mask.derived.get(label)) else NO_ROWS
    outcome = with_arena(
        search_batch, data, request, mask.table, kept_rows, vectors, k, call, *arrays
    )
    call.check()
    if outcome == SCANNED:
        mask.derived.setdefault(label, Kept()).note_scan(data, request.metric, mask)
    elif outcome >= 0:
        which = f"the vector of query {outcome}" if len(queries) > 1 else "the query vector"
        if vectors.reshape(len(queries), -1)[outcome].any():
            raise InvalidArgument(f"{which} has a value that is NaN or not finite in float32")
        raise InvalidArgument(f"{which} is all zeros, so it has no cosine distance to any row")
    return finish_ranking(snapshot, arrays)


def _holds_vectors(column_type: pa.DataType) -> bool:
    is_list = pa.types.is_fixed_size_list(column_type)
    return bool(is_list and pa.types.is_floating(column_type.value_type))


@lru_cache(maxsize=256, typed=True)
def _request(index_metric: Metric | None, *settings: Any) -> Request:
    query = Nearest((), *settings)
    check_query(query)
    if index_metric and query.metric not in (None, index_metric):
        raise InvalidArgument(
            f"the index on {shown(query.field)} measures {index_metric} distance, not "
            f"{query.metric}: leave metric out"
        )
    limit = math.inf if query.max_distance is None else query.max_distance
    if abs(limit) > _LARGEST_DISTANCE:
        limit = math.inf if limit > 0 else -math.inf
    return Request(
        metric=METRICS.index(index_metric or query.metric or "l2"),
        recall=query.recall,
        exact=bool(query.exact),
        max_distance=limit,
        nprobes=query.nprobes,
        refine=query.refine,
    )


def _open_unindexed(snapshot: Snapshot, field: str) -> OpenedVectors:
    opened: OpenedVectors | None = snapshot.derived.get((OpenedVectors, field))
    if opened is None:
        if field not in snapshot.schema.names:
            names = [column.name for column in snapshot.schema if _holds_vectors(column.type)]
            raise InvalidArgument(unknown("vector column", field, names))
        if holds_number_lists(column_type := snapshot.schema.field(field).type):
            column_type = type_as_vectors(snapshot, field)
        if not pa.types.is_null(column_type):
            check_vector_type(field, column_type)
        opened = OpenedVectors(field, snapshot, None, column_type)
        snapshot.derived[OpenedVectors, field] = opened
    return opened


def _stack(queries: Sequence[Nearest], dimensions: int) -> NDArray[np.float32]:
    """Return the queries' vectors end to end."""
    if len(queries) > 1:
        with suppress(TypeError, ValueError):  # what is wrong is found below
            matrix = np.array([query.vector for query in queries])
            if matrix.shape == (len(queries), dimensions) and matrix.dtype == np.float32:
                return matrix
        return np.array([_stack([query], dimensions) for query in queries])
    vector = queries[0].vector
    if not (isinstance(vector, np.ndarray) and vector.dtype == _FLOAT32 and vector.ndim == 1):
        vector = query_vector(vector)
    if len(vector) != dimensions:
        raise InvalidArgument(
            f"a query on {shown(queries[0].field)} needs a vector of {dimensions:,} numbers, "
            f"not {len(vector):,}"
        )
    return np.ascontiguousarray(vector)


def _search_unlike(
    snapshot: Snapshot, queries: Sequence[Nearest], k: int, mask: RowMask, call: Call
) -> Ranking:
    alike = defaultdict(list)
    for number, query in enumerate(queries):
        alike[_settings_of(query)].append(number)
    rankings, owners = [finish_ranking(snapshot, empty_ranking(0, k))], [np.empty(0, np.int64)]
    for numbers in alike.values():
        rankings.append(search_vectors(snapshot, [queries[i] for i in numbers], k, mask, call))
        owners.append(np.repeat(numbers, np.diff(rankings[-1].offsets)))
    owner = np.concatenate(owners)
    order = np.argsort(owner, kind="stable")
    offsets = np.searchsorted(owner[order], np.arange(len(queries) + 1)).tolist()
    parts = zip(*((each.addresses, each.keys, each.scores) for each in rankings), strict=True)
    return Ranking(offsets, *(np.concatenate(part)[order] for part in parts))
