"""The kernel that answers a batch of like queries over every segment.

It uses the indexes where that is expected to cost less than an exact scan of the allowed rows. A
query that turns out to cost more, or ends short of k hits, is scanned exactly after all.
"""

import math

from certa_core.masks import Allowed
from certa_core.native.compiler import kernel, step
from certa_core.native.deadline import should_stop
from certa_core.native.layout import Span, Struct, f32, f64, i64
from certa_core.native.memory import Arena, take
from certa_core.ranking import SegmentKeys, drain, new_top
from certa_core.vector.columns import Column
from certa_core.vector.distances import COSINE, Query, squared_length
from certa_core.vector.effort import DEPTHS, Effort, choose_effort
from certa_core.vector.exact import SCANNED_ROW_BYTES, scan_exactly
from certa_core.vector.probing import UNLIMITED, Family, new_prober, probe_family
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


class Request(Struct):
    """What the queries of a batch have in common."""

    metric: int
    recall: float
    exact: bool
    max_distance: f32
    # Zero where they are not given.
    nprobes: int
    refine: int
    # For calibration: if not empty, the effort to use, and where to put each query's work.
    trial: Span[Effort]
    works: Span[f64]


class Searchable(Struct):
    """One vector column of one snapshot."""

    dimensions: int
    # Per segment; one that is older than the column has no rows here.
    columns: Span[Column]
    keys: Span[SegmentKeys]
    families: Span[Family]
    # The segments that are in no family.
    unindexed: Span[i64]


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
    # Rows added since calibration had no part in placing the centroids, and are missed more.
    growth = max(1.0, family.row_count / family.calibrated_rows)
    aim = 1 - (1 - request.recall) / math.sqrt(growth)
    work = choose_effort(family.efforts, aim, depth, effort)
    if request.nprobes or request.refine:
        effort.caution = _EXPERT_CAUTION
    return work + len(family.centroids.panel.codes) / 2 + _START_BYTES


@step
def _search_family(
    arena: Arena,
    data: Searchable,
    family: Family,
    request: Request,
    allowed: Span[Allowed],
    queries: Span[Query],
    call: Call,
) -> bool:
    """Search a family through its index and return True, or return False if a scan is better."""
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
    row_bytes = data.dimensions * data.columns[family.segments[0]].item_bytes
    scan = math.inf if is_trial or is_expert else f64(rows * (row_bytes + SCANNED_ROW_BYTES))
    if not is_trial and _plan(family, request, depth, effort) > scan:
        return False
    prober = new_prober(arena, family, data.columns, k)
    prober.effort, prober.allowed, prober.call, prober.budget = effort, allowed, call, 2 * scan
    prober.nprobes, prober.selectivity = request.nprobes, min(1.0, rows / family.row_count)
    prober.beam = depth * ((request.refine or _EXPERT_BEAM) if is_expert else _FIRST_BEAM)
    prober.widens = not is_expert
    probe_family(arena, prober, queries, k * request.refine or UNLIMITED)
    arena.used = used
    return True


@step
def _search_together(
    arena: Arena,
    data: Searchable,
    request: Request,
    allowed: Span[Allowed],
    queries: Span[Query],
    call: Call,
) -> None:
    used, approximate = arena.used, False
    for family in data.families:
        if _search_family(arena, data, family, request, allowed, queries, call):
            approximate = True
        else:
            scan_exactly(arena, queries, data.columns, family.segments, allowed, call)
    scan_exactly(arena, queries, data.columns, data.unindexed, allowed, call)
    again, count = take(arena, Query, len(queries)), 0
    for query in queries:
        short = query.top.floor == -math.inf and len(request.trial) == 0
        if query.needs_scan or (approximate and short):
            # The floor stands: the scan will find again the rows that set it.
            query.top.size, again[count] = 0, query
            count += 1
    if count:
        for family in data.families:
            scan_exactly(arena, again[:count], data.columns, family.segments, allowed, call)
        scan_exactly(arena, again[:count], data.columns, data.unindexed, allowed, call)
    arena.used = used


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
    # When to stop is judged by the k-th distance, which says too little if k is very small.
    scanning = request.exact or len(data.families) == 0
    kept = k if scanning else max(k, DEPTHS[0])
    # Efforts are calibrated for the k nearest, so an index finds those and the list is cut after.
    radius = request.max_distance if scanning else math.inf
    states = _new_queries(arena, data, request.metric, count, kept)
    hits, hit_keys, scores = take(arena, i64, kept), take(arena, i64, kept), take(arena, f32, kept)
    for first in range(0, count, len(states)):
        queries = states[: min(len(states), count - first)]
        for i in range(len(queries)):
            at = (first + i) * size
            if not _begin(queries[i], vectors[at : at + size], radius):
                return first + i
        _search_together(arena, data, request, allowed, queries, call)
        if should_stop(call):
            break
        for i in range(first, first + len(queries)):
            at, found = offsets[i], min(k, drain(queries[i - first].top, hits, hit_keys, scores, 0))
            while found and -scores[found - 1] > request.max_distance:
                found -= 1
            for j in range(found):
                addresses[at + j], keys[at + j] = hits[j], hit_keys[j]
                distances[at + j] = f32(0) - scores[j]
            offsets[i + 1] = at + found
            if len(request.works):
                request.works[i] = queries[i - first].work
    return -1
