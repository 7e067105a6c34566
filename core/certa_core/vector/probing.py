"""Searches the segments that share one model: partition by partition, until the query has enough.

Partitions are taken in order of reach: the squared distance of the centroid plus half the
partition's spread. Before each, the query works out its pressure to stop,

    entries scanned * (reach / k-th distance) ** 7 * (reach / max(first reach, k-th distance)) ** 5

So a query whose hits are much nearer than the next partition stops at once, and one that lies far
from everything, with many partitions about as promising, goes on. Entries near the query that a
mask refuses, beyond its share, do not count. A walk through a graph widens its beam by the same
rule, with the beam's last node as both reaches.

Calibration finds the pressure that a recall takes.
"""

import math

from certa_core.masks import Allowed
from certa_core.native.compiler import inline, step
from certa_core.native.deadline import should_stop
from certa_core.native.lanes import load, store
from certa_core.native.layout import Span, Struct, f32, f64, i32, i64
from certa_core.native.memory import Arena, take
from certa_core.vector.centroids import Centroids, to_distances
from certa_core.vector.columns import Column
from certa_core.vector.distances import Query
from certa_core.vector.effort import Effort
from certa_core.vector.entries import TRAILER_BYTES, Entries, trailer_of
from certa_core.vector.estimates import Estimator, new_estimator, set_partition, set_query
from certa_core.vector.flat import blocks_from, prefetch_start, scan_entries
from certa_core.vector.graph import DEGREE, NO_LINK, TWIN, Walk, new_walk, walk_graph
from certa_core.vector.panels import BLOCK, PROBE_LEVELS, Probe, multiply, new_probes, round_into
from certa_core.vector.pool import (
    MOST_ADDED,
    RANDOM_ACCESS_BYTES,
    Pool,
    admit,
    measure_best,
    new_pool,
    restart_pool,
)
from certa_core.vector.quantizers import Quantizer
from certa_core.vector.smallest import GONE, MOST_TAKEN, MOST_WANTED, place_of_least, take_smallest
from certa_core.vector.space import Space, project_query
from certa_model.call import Call

_QUERIES_TOGETHER = 8
_FIRST_WANTED = 20
# Rows are first measured after this many allowed entries per hit, then each time those double.
_FIRST_ROUND = 5
# What starting on a partition costs, as entries.
_PARTITION_ENTRIES = 32
# What a place in a graph's beam counts for, as entries.
_BEAM_ENTRIES = 16
# A beam is widened by a factor within these.
_LEAST_WIDENING, _MOST_WIDENING = 1.5, 4.0
_CHANCE_DEVIATIONS = 2.5
# Where a mask takes the nearest rows away, all hits lie about as far as the k-th, so estimates lose
# more of them. This much more caution holds even that loss to half of the miss allowed.
_REFUSAL_CAUTION = 0.8
UNLIMITED = 1 << 60


class Partitions(Struct):
    """One segment's index."""

    entries: Entries
    # Where each partition's entries start, and where the last one's end.
    starts: Span[i32]
    # Empty for the flat sub-index. `graph_starts` counts lines of DEGREE links.
    links: Span[i32]
    graph_starts: Span[i32]


class Family(Struct):
    """The segments that share a model."""

    space: Space
    centroids: Centroids
    quantizer: Quantizer
    members: Span[Partitions]
    segments: Span[i64]
    # The table of efforts, which was measured on `calibrated_rows` rows.
    efforts: Span[f32]
    calibrated_rows: int
    row_count: int


class Prober(Struct):
    family: Family
    effort: Effort
    # The effort's, or more once the mask has refused rows near the query in hand.
    caution: float
    allowed: Span[Allowed]
    call: Call
    # Zero unless the caller fixes the number of partitions.
    nprobes: int
    # The nodes that a walk through a graph keeps at first, and whether it may keep more.
    beam: float
    widens: bool
    # A query that has read this many bytes is left to the exact scan.
    budget: float
    # The share of the family's rows that are allowed.
    selectivity: float
    estimator: Estimator
    pool: Pool
    # Each partition's reach, until it is moved to the queue.
    reaches: Span[f32]
    queue: Span[i32]
    queued_reaches: Span[f32]


@inline
def _pressure(scanned: float, reach: float, first: float, bar: float) -> float:
    beyond_hits = (f64(reach) + 1e-30) / (bar + 1e-30)
    beyond_first = (f64(reach) + 1e-30) / (max(first, bar) + 1e-30)
    return scanned * beyond_hits**7 * beyond_first**5


@inline
def _patience(prober: Prober) -> float:
    effort = prober.effort
    return effort.stray_patience if prober.pool.bar > effort.stray_distance else effort.patience


@inline
def _gives_up(prober: Prober) -> bool:
    query = prober.pool.query
    query.needs_scan = query.work > prober.budget or should_stop(prober.call)
    return query.needs_scan


@step
def _admit_beam(prober: Prober, walk: Walk, links: Span[i32], segment: int) -> None:
    pool, added = prober.pool, 0
    for i in range(walk.size):
        node = walk.nodes[i]
        while node != NO_LINK:
            pool.estimates[pool.size + added] = walk.distances[i]
            pool.tags[added] = trailer_of(walk.entries, walk.first + node)[BLOCK]
            node, added = links[node * DEGREE + TWIN], added + 1
            if added == MOST_ADDED:
                admit(pool, added, segment, prober.allowed[segment])
                added = 0
    admit(pool, added, segment, prober.allowed[segment])


@step
def _walk_partition(prober: Prober, member: int, partition: int) -> int:
    """Walk with wider beams until one is enough, and return how many entries it counts for."""
    part, pool = prober.family.members[member], prober.pool
    first, count = part.starts[partition], part.starts[partition + 1] - part.starts[partition]
    links, wanted = part.links[part.graph_starts[partition] * DEGREE :], prober.beam
    while True:
        beam, admitted = int(min(wanted, count)), pool.admitted
        walk = new_walk(pool.arena, count, beam)
        walk.building, walk.first = False, first
        walk.estimator, walk.entries = prober.estimator, part.entries
        walk_graph(walk, links, count, count, beam)
        pool.query.work += walk.visits * (part.entries.code_bytes + RANDOM_ACCESS_BYTES)
        _admit_beam(prober, walk, links, prober.family.segments[member])
        if beam == count or not prober.widens or _gives_up(prober):
            break
        measure_best(pool, pool.query.top.k)
        useful = _BEAM_ENTRIES * min(beam, (pool.admitted - admitted) / prober.selectivity)
        edge = max(0.0, walk.distances[walk.size - 1])
        pressure = _pressure(useful, edge, edge, pool.bar)
        if pressure > _patience(prober):
            break
        wanted *= max(_LEAST_WIDENING, min(_patience(prober) / pressure, _MOST_WIDENING))
    return min(count, _BEAM_ENTRIES * beam)


@step
def _scan_partition(prober: Prober, member: int, partition: int, next_partition: int) -> int:
    part, pool, segment = prober.family.members[member], prober.pool, prober.family.segments[member]
    first, last = part.starts[partition], part.starts[partition + 1]
    for start in range(first, last, MOST_ADDED):
        end = min(start + MOST_ADDED, last)
        following = blocks_from(part.entries, end if end < last else part.starts[next_partition])
        added = scan_entries(prober.estimator, part.entries, start, end, following, pool)
        admit(pool, added, segment, prober.allowed[segment])
    pool.query.work += (last - first) * (part.entries.code_bytes + TRAILER_BYTES)
    return last - first


@step
def _search_partition(prober: Prober, partition: int, reach: float, next_partition: int) -> int:
    """Add a partition's promising entries to the pool, and return how many were searched."""
    family, count = prober.family, 0
    distance = max(0.0, reach - family.centroids.spreads[partition] / 2)
    set_partition(prober.estimator, distance, prober.caution)
    for member in range(len(family.members)):
        part = family.members[member]
        is_empty = part.starts[partition + 1] == part.starts[partition]
        if is_empty or prober.allowed[family.segments[member]].count == 0:
            continue
        if len(part.links):
            count += _walk_partition(prober, member, partition)
        else:
            count += _scan_partition(prober, member, partition, next_partition)
    return count


@inline
def _has_enough(prober: Prober, probed: int, scanned: float, reach: float, first: float) -> bool:
    bar = prober.pool.bar
    if prober.nprobes or bar == GONE:
        return probed >= prober.nprobes and bar < GONE
    return _pressure(scanned, reach, first, bar) > _patience(prober)


@step
def _start_queue(prober: Prober, probe: Probe) -> None:
    """Queue the nearest centroid, whatever its reach: it holds any row equal to the query."""
    centroids = prober.family.centroids
    reaches = prober.reaches = to_distances(centroids, probe)
    nearest = place_of_least(reaches)
    part = prober.family.members[0]
    prefetch_start(blocks_from(part.entries, part.starts[nearest]))
    for i in range(0, len(reaches), 16):
        store(reaches, i, load(reaches, i, 16) + load(centroids.spreads, i, 16) * f32(0.5))
    prober.queue[0], prober.queued_reaches[0] = nearest, reaches[nearest]
    reaches[nearest] = GONE


@inline
def _refused_beyond_chance(pool: Pool, selectivity: float) -> float:
    """Return how many more entries near the query the mask has refused than a random one would."""
    deviation = math.sqrt(pool.added * (1 - selectivity) / selectivity)
    return max(0.0, pool.added - pool.admitted / selectivity - _CHANCE_DEVIATIONS * deviation)


@step
def _probe(prober: Prober, query: Query) -> None:
    family, pool, queue, reaches = prober.family, prober.pool, prober.queue, prober.queued_reaches
    # Entries are counted as if there were as many rows as in calibration.
    weight = family.calibrated_rows / family.row_count
    at, queued, probed, scanned, first = 0, 1, 0, 0.0, reaches[0]
    next_round = _FIRST_ROUND * query.top.k / prober.selectivity
    prober.caution, refused = prober.effort.caution, 0.0
    while at < queued and not _gives_up(prober):
        partition, reach = queue[at], reaches[at]
        first = min(first, reach)
        useful = scanned - weight * refused
        if probed and _has_enough(prober, probed, useful, reach, first):
            break
        at += 1
        if at == queued:
            wanted = MOST_WANTED if probed else _FIRST_WANTED
            at, queued = 0, take_smallest(prober.reaches, wanted, queue, reaches)
        count = _search_partition(prober, partition, reach, queue[at] if queued else partition)
        refused = _refused_beyond_chance(pool, prober.selectivity)
        if refused >= 1 and prober.caution == prober.effort.caution:
            prober.caution += _REFUSAL_CAUTION
            counted = pool.added, pool.admitted
            _search_partition(prober, partition, reach, partition)
            pool.added, pool.admitted = counted
        scanned += weight * count + _PARTITION_ENTRIES
        probed += 1
        if scanned >= next_round or 0 < prober.nprobes <= probed:
            measure_best(pool, query.top.k)
            next_round = 2 * scanned if pool.bar < GONE else scanned
    measure_best(pool, 0 if query.needs_scan else UNLIMITED)


@step
def new_prober(arena: Arena, family: Family, columns: Span[Column], k: int) -> Prober:
    prober = take(arena, Prober, 1)[0]
    prober.family, prober.pool = family, new_pool(arena, family.space, columns, k)
    prober.estimator = new_estimator(arena, family.quantizer, family.space.width)
    prober.queue, prober.queued_reaches = take(arena, i32, MOST_TAKEN), take(arena, f32, MOST_TAKEN)
    return prober


@step
def probe_family(arena: Arena, prober: Prober, queries: Span[Query], allowance: int) -> None:
    """Search for each query, or mark it for an exact scan."""
    space, panel = prober.family.space, prober.family.centroids.panel
    together, size = min(_QUERIES_TOGETHER, len(queries)), 2 * space.width
    probes = new_probes(arena, together, space.width, len(panel.steps))
    rooms, used = take(arena, f32, together * size), arena.used
    for first in range(0, len(queries), together):
        count = min(together, len(queries) - first)
        for i in range(count):
            point = project_query(space, queries[first + i], rooms[i * size :])
            round_into(probes[i], point, PROBE_LEVELS)
        multiply(panel, probes[:count])
        for i in range(count):
            query = queries[first + i]
            if not query.needs_scan:
                _start_queue(prober, probes[i])
                set_query(prober.estimator, rooms[i * size : i * size + space.width], probes[i])
                restart_pool(prober.pool, query, allowance)
                _probe(prober, query)
                arena.used = used
