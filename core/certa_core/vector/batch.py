"""The kernel that answers a batch of like queries over every segment.

It uses the indexes where that is expected to cost less than an exact scan of the allowed rows. A
query that turns out to cost more, or ends short of k hits, is scanned exactly after all.
"""

import math

from certa_core.masks import Allowed
from certa_core.native.compiler import kernel, step
from certa_core.native.deadline import should_stop
from certa_core.native.layout import Span, Struct, f32, f64, i64, u8
from certa_core.native.memory import Arena, reinterpret, take
from certa_core.ranking import SegmentKeys, drain, new_top
from certa_core.vector.bounds import Rounded, offer_near_rows, round_rows
from certa_core.vector.columns import Column
from certa_core.vector.distances import COSINE, Query, squared_length
from certa_core.vector.effort import DEPTHS, Effort, choose_effort
from certa_core.vector.exact import (
    KEPT_ROW_BYTES,
    MOST_KEPT_BYTES,
    SCANNED_ROW_BYTES,
    list_rows,
    scan_exactly,
)
from certa_core.vector.probing import UNLIMITED, Family, new_prober, probe_family
from certa_core.vector.space import kth_distance
from certa_model.call import Call

# Queries in progress at once share each read of a row, and keep about this much between them.
_MOST_TOGETHER = 512
_BYTES_TOGETHER = 4 << 20
# What using an index costs before its first entry, besides its centroids, as bytes of a scan.
_START_BYTES = 64 << 10
# With `nprobes` or `refine`, these stand in for what calibration would choose.
_EXPERT_CAUTION = 2.5
_EXPERT_BEAM = 8
# Otherwise a walk through a graph starts with this many nodes for each row down to the k-th hit.
_FIRST_BEAM = 2
_OUTWARD_GROWTH = 8
# Rows added since calibration had no part in placing the centroids, and are missed more.
_GROWTH_POWER = 0.75
# What `search_batch` returns unless a query is unfit: whether some query scanned every allowed row.
SEARCHED, SCANNED = -1, -2


class Request(Struct):
    """What the queries of a batch have in common."""

    metric: int
    recall: float
    exact: bool
    max_distance: f32
    # Zero where they are not given.
    nprobes: int
    refine: int
    # For calibration: if not empty, the effort to use.
    trial: Span[Effort]
    # And where to put each query's work, and its k-th distance in the index's space.
    works: Span[f64]
    reached: Span[f64]


class Searchable(Struct):
    """One vector column of one snapshot."""

    dimensions: int
    # Per segment; one that is older than the column has no rows here.
    columns: Span[Column]
    keys: Span[SegmentKeys]
    families: Span[Family]
    # The segments that are in no family.
    unindexed: Span[i64]


class Batch(Struct):
    data: Searchable
    request: Request
    allowed: Span[Allowed]
    # The allowed rows, if they are kept.
    kept: Span[Rounded]
    call: Call
    outcome: int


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
    query.top.floor, query.work, query.needs_scan = -max_distance, 0, False
    undirected = query.metric == COSINE and query.squared_length == 0
    return math.isfinite(query.squared_length) and not undirected


@step
def _plan(family: Family, request: Request, depth: float, effort: Effort) -> float:
    """Choose the effort, and return what a query is expected to cost."""
    growth = max(1.0, family.row_count / family.calibrated_rows)
    aim = 1 - (1 - request.recall) / growth**_GROWTH_POWER
    work = choose_effort(family.efforts, aim, depth, effort)
    if request.nprobes or request.refine:
        effort.caution = _EXPERT_CAUTION
    return work + len(family.centroids.panel.codes) / 2 + _START_BYTES


@step
def _cost_of_scan(batch: Batch, family: Family, rows: int) -> float:
    """Rows that could be kept count as if they were, so that the plan never depends on it."""
    dimensions, all_rows = batch.data.dimensions, 0
    for each in batch.allowed:
        all_rows += each.count
    if all_rows * (dimensions + KEPT_ROW_BYTES) <= MOST_KEPT_BYTES:
        return f64(rows * (dimensions + KEPT_ROW_BYTES))
    item_bytes = batch.data.columns[family.segments[0]].item_bytes
    return f64(rows * (dimensions * item_bytes + SCANNED_ROW_BYTES))


@step
def _search_family(arena: Arena, batch: Batch, family: Family, queries: Span[Query]) -> bool:
    """Search a family through its index and return True, or return False if a scan is better."""
    request, allowed = batch.request, batch.allowed
    rows, k, used = 0, queries[0].top.k, arena.used
    for segment in family.segments:
        rows += allowed[segment].count
    if request.exact or rows == 0:
        return False
    # Every row of a graph takes a place in the beam, even one that is deleted or came later.
    crowd = family.row_count if len(family.members[0].links) else 0
    depth = k * max(1.0, max(family.calibrated_rows, crowd) / rows)
    is_trial, is_expert = len(request.trial) > 0, request.nprobes > 0 or request.refine > 0
    effort = request.trial[0] if is_trial else take(arena, Effort, 1)[0]
    scan = math.inf if is_trial or is_expert else _cost_of_scan(batch, family, rows)
    if not is_trial and _plan(family, request, depth, effort) > scan:
        return False
    prober = new_prober(arena, family, batch.data.columns, k)
    prober.effort, prober.budget = effort, 2 * scan
    prober.allowed, prober.call = allowed, batch.call
    prober.nprobes, prober.selectivity = request.nprobes, min(1.0, rows / family.row_count)
    prober.beam = depth * ((request.refine or _EXPERT_BEAM) if is_expert else _FIRST_BEAM)
    prober.widens = not is_expert
    probe_family(arena, prober, queries, k * request.refine or UNLIMITED)
    arena.used = used
    return True


@step
def _scan(arena: Arena, batch: Batch, segments: Span[i64], queries: Span[Query]) -> None:
    scan_exactly(arena, queries, batch.data.columns, segments, batch.allowed, batch.call)


@step
def _scan_all(arena: Arena, batch: Batch, queries: Span[Query]) -> None:
    for query in queries:
        # The floor stands: the scan will find again the rows that set it.
        query.top.size, query.top.is_heap = 0, False
    if len(batch.kept):
        offer_near_rows(arena, batch.kept[0], batch.data.columns, queries)
    else:
        for family in batch.data.families:
            _scan(arena, batch, family.segments, queries)
        _scan(arena, batch, batch.data.unindexed, queries)
        batch.outcome = SCANNED


@step
def _search_together(arena: Arena, batch: Batch, queries: Span[Query]) -> None:
    used, families, approximate = arena.used, batch.data.families, False
    searched = take(arena, u8, len(families))
    for i in range(len(families)):
        searched[i] = _search_family(arena, batch, families[i], queries)
        approximate |= searched[i] == 1
    if approximate:
        for i in range(len(families)):
            if not searched[i]:
                _scan(arena, batch, families[i].segments, queries)
        _scan(arena, batch, batch.data.unindexed, queries)
    again, count = take(arena, Query, len(queries)), 0
    for query in queries:
        short = query.top.floor == -math.inf and len(batch.request.trial) == 0
        if query.needs_scan or short or not approximate:
            again[count] = query
            count += 1
    if count:
        _scan_all(arena, batch, again[:count])
    arena.used = used


@step
def _search_outwards(arena: Arena, batch: Batch, queries: Span[Query], most: int) -> None:
    """Search for more and more hits, until they pass `max_distance`.

    Efforts are calibrated for the k nearest, so an index finds those, and the list is cut after.
    """
    used, k = arena.used, DEPTHS[0]
    unfinished = take(arena, Query, len(queries))
    while len(queries):
        for query in queries:
            top, query.work, query.needs_scan = query.top, 0, False
            top.k, top.size, top.is_heap, top.floor = k, 0, False, -math.inf
        _search_together(arena, batch, queries)
        count = 0
        for query in queries:
            if k < most and query.top.size == k and -query.top.floor <= batch.request.max_distance:
                unfinished[count] = query
                count += 1
        queries, k = unfinished[:count], min(_OUTWARD_GROWTH * k, most)
    arena.used = used


@kernel
def round_allowed_rows(arena: Arena, data: Searchable, metric: int, allowed: Span[Allowed]) -> None:
    """Leave a Rounded at the start of the arena."""
    rows, room, count = take(arena, Rounded, 1)[0], 0, 0
    for each in allowed:
        room += each.count
    addresses = take(arena, i64, room)
    for segment in range(len(data.columns)):
        column, word = data.columns[segment], 0
        while 64 * word < column.row_count:
            listed, word = list_rows(column, segment, allowed[segment], word, addresses[count:])
            count += listed
    rows.metric, rows.addresses = metric, addresses[:count]
    round_rows(arena, rows, data.columns, data.dimensions)


@kernel
def search_batch(
    arena: Arena,
    data: Searchable,
    request: Request,
    allowed: Span[Allowed],
    kept_rows: Span[u8],
    vectors: Span[f32],
    k: int,
    call: Call,
    offsets: Span[i64],
    addresses: Span[i64],
    keys: Span[i64],
    distances: Span[f32],
) -> int:
    """Fill a ranking. Return the number of a query that is unfit to search for, if there is one."""
    batch = take(arena, Batch, 1)[0]
    batch.data, batch.request, batch.allowed, batch.call = data, request, allowed, call
    batch.kept, batch.outcome = reinterpret(kept_rows, Rounded), SEARCHED
    count, size = len(offsets) - 1, data.dimensions
    # When to stop is judged by the k-th distance, which says too little if k is very small.
    scanning = request.exact or len(data.families) == 0
    most = k if scanning else max(k, DEPTHS[0])
    states = _new_queries(arena, data, request.metric, count, most)
    hits, hit_keys, scores = take(arena, i64, most), take(arena, i64, most), take(arena, f32, most)
    for first in range(0, count, len(states)):
        queries = states[: min(len(states), count - first)]
        for i in range(len(queries)):
            at = (first + i) * size
            if not _begin(queries[i], vectors[at : at + size], request.max_distance):
                return first + i
        if scanning or request.max_distance == math.inf:
            _search_together(arena, batch, queries)
        else:
            _search_outwards(arena, batch, queries, most)
        if should_stop(call):
            break
        for i in range(first, first + len(queries)):
            if len(request.works):
                request.works[i] = queries[i - first].work
                request.reached[i] = kth_distance(data.families[0].space, queries[i - first])
            at, found = offsets[i], min(k, drain(queries[i - first].top, hits, hit_keys, scores, 0))
            while found and -scores[found - 1] > request.max_distance:
                found -= 1
            for j in range(found):
                addresses[at + j], keys[at + j] = hits[j], hit_keys[j]
                distances[at + j] = f32(0) - scores[j]
            offsets[i + 1] = at + found
    return batch.outcome
