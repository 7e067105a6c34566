"""The HNSW sub-index: a graph over each partition's entries, and the walk through it.

The entries of a partition are in random order, and each layer holds the first sixteenth of the one
below. So a node has one number in all layers, and node 0 is in every one. A partition's links are
its layers, the largest first, with DEGREE places for each node, ended early by NO_LINK.

Of equal vectors only one is linked, or they would crowd all others out of a walk. The rest hang
from it in a chain, through the last place of each node in the largest layer.
"""

from certa_core.native.bits import bit_at
from certa_core.native.compiler import inline, step
from certa_core.native.layout import Span, Struct, f32, i8, i32, u64
from certa_core.native.memory import CACHE_LINE_BYTES, Arena, prefetch, stack, take
from certa_core.vector.centroids import dot_levels
from certa_core.vector.entries import Entries, code_of, trailer_of
from certa_core.vector.estimates import Estimator, estimate_entry

DEGREE = 32
TWIN = DEGREE - 1
NO_LINK = -1
LAYER_BITS = 4
# A layer this small has none above it.
TOP_NODES = 64
_UPPER_BEAM = 4
_EXPANDED = 1 << 30


class Points(Struct):
    """A partition's residuals, rounded to PANEL_LEVELS, from which its graph is built."""

    levels: Span[i8]
    stride: int
    # For each: its step and its squared length.
    sizes: Span[f32]


class Walk(Struct):
    # A build walks towards one of its points.
    building: bool
    points: Points
    goal: int
    # A search walks towards its query, through the entries from `first` on.
    estimator: Estimator
    entries: Entries
    first: int
    # The beam: the nearest nodes so far, in order.
    nodes: Span[i32]
    distances: Span[f32]
    size: int
    visited: Span[u64]
    visits: int


@step
def new_walk(arena: Arena, node_count: int, beam: int) -> Walk:
    walk, room = take(arena, Walk, 1)[0], max(beam, _UPPER_BEAM) + 1
    walk.nodes, walk.distances = take(arena, i32, room), take(arena, f32, room)
    walk.visited, walk.visits = take(arena, u64, (node_count + 63) >> 6), 0
    return walk


@step
def between(points: Points, one: int, other: int) -> float:
    left = points.levels[one * points.stride : (one + 1) * points.stride]
    product = dot_levels(left, points.levels[other * points.stride :])
    sizes = points.sizes
    doubled = f32(2 * product) * (sizes[2 * one] * sizes[2 * other])
    return f32(sizes[2 * one + 1] + sizes[2 * other + 1] - doubled)


@inline
def _prefetch_node(walk: Walk, node: int) -> None:
    if walk.building:
        for at in range(0, walk.points.stride, CACHE_LINE_BYTES):
            prefetch(walk.points.levels, node * walk.points.stride + at)
        prefetch(walk.points.sizes, 2 * node)
    else:
        code = code_of(walk.entries, walk.first + node)
        for at in range(0, walk.entries.code_bytes + CACHE_LINE_BYTES - 4, CACHE_LINE_BYTES):
            prefetch(code, at)
        prefetch(trailer_of(walk.entries, walk.first + node), 0)


@step
def _visit(walk: Walk, node: int, beam: int) -> int:
    """Put a node in the beam if it belongs there, and return its place."""
    if walk.building:
        distance = between(walk.points, walk.goal, node)
    else:
        distance = estimate_entry(walk.estimator, walk.entries, walk.first + node)
    nodes, distances, at = walk.nodes, walk.distances, walk.size
    while at > 0 and distances[at - 1] > distance:
        nodes[at], distances[at] = nodes[at - 1], distances[at - 1]
        at -= 1
    nodes[at], distances[at] = node, distance
    walk.size, walk.visits = min(walk.size + 1, beam), walk.visits + 1
    return at


@step
def _walk_layer(walk: Walk, links: Span[i32], count: int, beam: int) -> None:
    """Expand the beam's nodes, nearest first, until all in it have been expanded."""
    nodes, visited, fresh = walk.nodes, walk.visited, stack(i32, DEGREE)
    for word in range((count + 63) >> 6):
        visited[word] = 0
    for node in nodes[: walk.size]:
        visited[node >> 6] |= 1 << (node & 63)
    at = 0
    while at < walk.size:
        node, found = nodes[at], 0
        nodes[at] |= _EXPANDED
        for link in links[node * DEGREE : node * DEGREE + TWIN]:
            if link != NO_LINK and not bit_at(visited, link):
                visited[link >> 6] |= 1 << (link & 63)
                _prefetch_node(walk, link)
                fresh[found] = link
                found += 1
        for link in fresh[:found]:
            at = min(at, _visit(walk, link, beam))
        while at < walk.size and nodes[at] & _EXPANDED:
            at += 1
    for at in range(walk.size):
        nodes[at] &= _EXPANDED - 1


@step
def walk_graph(walk: Walk, links: Span[i32], count: int, linked: int, beam: int) -> None:
    """Fill the beam from a graph of `count` nodes, of which the first `linked` are in place."""
    layers, start = 0, 0
    while count >> LAYER_BITS * layers > TOP_NODES:
        start += count >> LAYER_BITS * layers
        layers += 1
    # A wide search also starts from more nodes, or it would stay in the first cluster that it met.
    upper_beam = _UPPER_BEAM if walk.building else max(_UPPER_BEAM, beam // _UPPER_BEAM)
    walk.size = 0
    _visit(walk, 0, 1)
    for layer in range(layers, 0, -1):
        if count >> LAYER_BITS * layer <= linked:
            layer_links = links[start * DEGREE :]
            _walk_layer(walk, layer_links, count >> LAYER_BITS * layer, min(beam, upper_beam))
        start -= count >> LAYER_BITS * (layer - 1)
    _walk_layer(walk, links, count, beam)
