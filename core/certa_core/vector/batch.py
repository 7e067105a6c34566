"""The kernel that answers a batch of like queries over every segment."""

import math

from certa_core.native.compiler import kernel, step
from certa_core.native.deadline import should_stop
from certa_core.native.layout import Span, Struct, f32, f64, i64
from certa_core.native.memory import Arena, take
from certa_core.ranking import SegmentKeys, drain, new_top
from certa_core.vector.columns import Column
from certa_core.vector.distances import COSINE, Query, squared_length
from certa_core.vector.exact import Allowed, scan_exactly
from certa_model.call import Call

# Queries in progress at once share each read of a row, and keep about this much between them.
_MOST_TOGETHER = 512
_BYTES_TOGETHER = 4 << 20


class Request(Struct):
    """What the queries of a batch have in common."""

    metric: int
    recall: float
    exact: bool
    max_distance: f32
    # Zero where they are not given.
    nprobes: int
    refine: int


class Searchable(Struct):
    """One vector column of one snapshot."""

    dimensions: int
    # Per segment; one that is older than the column has no rows here.
    columns: Span[Column]
    keys: Span[SegmentKeys]


@step
def _new_queries(arena: Arena, data: Searchable, metric: int, count: int, k: int) -> Span[Query]:
    each = 12 * data.dimensions + 24 * k
    queries = take(arena, Query, min(count, _MOST_TOGETHER, 1 + _BYTES_TOGETHER // each))
    spare = take(arena, f32, data.dimensions)
    for query in queries:
        query.metric, query.spare = metric, spare
        query.doubles, query.top = take(arena, f64, data.dimensions), new_top(arena, data.keys, k)
    return queries


@step
def _begin(query: Query, vector: Span[f32], max_distance: float) -> bool:
    """Start a search, and say whether its vector can be searched for."""
    doubles = query.doubles
    for i in range(len(vector)):
        doubles[i] = vector[i]
    query.vector, query.squared_length = vector, squared_length(vector)
    query.top.floor = -max_distance
    undirected = query.metric == COSINE and query.squared_length == 0
    return math.isfinite(query.squared_length) and not undirected


@kernel
def search_batch(
    arena: Arena,
    data: Searchable,
    request: Request,
    allowed: Span[Allowed],
    vectors: Span[f32],
    k: int,
    call: Call,
    offsets: Span[i64],
    addresses: Span[i64],
    keys: Span[i64],
    distances: Span[f32],
) -> int:
    """Fill a ranking. Return the number of a query that is unfit to search for, or else -1."""
    count, size = len(offsets) - 1, data.dimensions
    states = _new_queries(arena, data, request.metric, count, k)
    for first in range(0, count, len(states)):
        queries = states[: min(len(states), count - first)]
        for i in range(len(queries)):
            at = (first + i) * size
            if not _begin(queries[i], vectors[at : at + size], request.max_distance):
                return first + i
        for segment in range(len(data.columns)):
            scan_exactly(arena, queries, data.columns[segment], segment, allowed[segment], call)
        if should_stop(call):
            break
        for i in range(first, first + len(queries)):
            offsets[i + 1] = drain(queries[i - first].top, addresses, keys, distances, offsets[i])
    for i in range(offsets[count]):
        distances[i] = f32(0) - distances[i]
    return -1
