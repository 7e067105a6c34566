"""Builds the graph of one partition.

Nodes join in waves, each small beside the graph so far. A wave's nodes look for their neighbours
at the same time and are linked back afterwards, so threads need no locks and the graph does not
depend on their number. An upper layer is a copy of the graph as it was at that size.
"""

from functools import partial

import numpy as np

from certa_core.native.compiler import kernel, step
from certa_core.native.layout import Span, Struct, f32, i32
from certa_core.native.memory import Arena, stack, take, with_arena
from certa_core.vector.centroids import Assigner
from certa_core.vector.columns import Column, prefetch_vector
from certa_core.vector.graph import (
    DEGREE,
    LAYER_BITS,
    NO_LINK,
    TOP_NODES,
    TWIN,
    Points,
    between,
    new_walk,
    walk_graph,
)
from certa_core.vector.panels import PANEL_LEVELS, new_probes, round_into
from certa_core.vector.space import Rows, project_row
from certa_core.vector.workers import Workers

_BEAM = 100
_LARGEST_WAVE = 4096
# A node keeps this many links even if they all lead the same way.
_FEWEST_LINKS = 8
# Pruning leaves room for later links, so that it is seldom needed.
_PRUNED_DEGREE = 26
# Nodes are equal if their squared distance is at most this share of their squared length.
_EQUAL = 1e-5


class Graph(Struct):
    points: Points
    count: int
    links: Span[i32]
    # For each node, an earlier one that it equals, or NO_LINK.
    originals: Span[i32]


def layer_sizes(count: int) -> list[int]:
    sizes = [count]
    while sizes[-1] > TOP_NODES:
        sizes.append(sizes[-1] >> LAYER_BITS)
    return sizes


@kernel
def _round_residuals(
    arena: Arena, assigner: Assigner, partition: int, column: Column, rows: Span[i32], out: Points
) -> None:
    width, size = assigner.space.width, assigner.centroids.panel.steps[partition]
    room, probe = take(arena, f32, 2 * width), new_probes(arena, 1, width, 0)[0]
    center = assigner.levels[partition * assigner.stride :]
    for node in range(len(rows)):
        prefetch_vector(column, rows[min(node + 2, len(rows) - 1)])
        point = project_row(assigner.space, column, rows[node], room)
        for i in range(width):
            point[i] -= f32(center[i]) * size
        probe.levels = out.levels[node * out.stride :]
        round_into(probe, point, PANEL_LEVELS)
        out.sizes[2 * node], out.sizes[2 * node + 1] = probe.step, probe.length * probe.length


@step
def _choose(points: Points, nodes: Span[i32], distances: Span[f32], links: Span[i32]) -> None:
    """Link to each candidate, nearest first, unless one already chosen is nearer to it."""
    count = 0
    for i in range(len(nodes)):
        wanted = count < _PRUNED_DEGREE
        for chosen in links[: count if wanted else 0]:
            if between(points, chosen, nodes[i]) < distances[i]:
                wanted = False
                break
        if wanted:
            links[count], nodes[i] = nodes[i], NO_LINK
            count += 1
    for node in nodes:
        if node != NO_LINK and count < _FEWEST_LINKS:
            links[count] = node
            count += 1
    for i in range(count, DEGREE):
        links[i] = NO_LINK


@kernel
def _link_out(arena: Arena, graph: Graph, linked: int, start: int, end: int) -> None:
    walk = new_walk(arena, graph.count, _BEAM)
    walk.building, walk.points = True, graph.points
    for node in range(start, end):
        walk.goal = node
        walk_graph(walk, graph.links, graph.count, linked, _BEAM)
        if walk.distances[0] <= _EQUAL * graph.points.sizes[2 * node + 1]:
            graph.originals[node], walk.size = walk.nodes[0], 0
        _choose(graph.points, walk.nodes[: walk.size], walk.distances, graph.links[node * DEGREE :])


@step
def _add_link(graph: Graph, owner: int, node: int) -> None:
    links = graph.links[owner * DEGREE : (owner + 1) * DEGREE]
    for i in range(TWIN):
        if links[i] == NO_LINK:
            links[i] = node
            return
    nodes, distances = stack(i32, DEGREE), stack(f32, DEGREE)
    for i in range(TWIN + 1):
        candidate = links[i - 1] if i else node
        distance, at = between(graph.points, owner, candidate), i
        while at > 0 and distances[at - 1] > distance:
            nodes[at], distances[at] = nodes[at - 1], distances[at - 1]
            at -= 1
        nodes[at], distances[at] = candidate, distance
    _choose(graph.points, nodes, distances, links)


@kernel
def _link_back(graph: Graph, start: int, end: int, first_owner: int, end_owner: int) -> None:
    for at in range(start * DEGREE, end * DEGREE):
        if first_owner <= graph.links[at] < end_owner:
            _add_link(graph, graph.links[at], at // DEGREE)


@kernel
def _adopt_orphans(graph: Graph, arrivals: Span[i32]) -> None:
    """Give each node that nothing links to a link from a neighbour that can spare a place."""
    links = graph.links
    for link in links[: graph.count * DEGREE]:
        if link != NO_LINK:
            arrivals[link] += 1
    for node in range(graph.count):
        for owner in links[node * DEGREE : (node + 1) * DEGREE]:
            if arrivals[node] or owner == NO_LINK:
                break
            at = owner * DEGREE + TWIN - 1
            while at > owner * DEGREE and links[at - 1] == NO_LINK:
                at -= 1
            if links[at] == NO_LINK or arrivals[links[at]] > 1:
                if links[at] != NO_LINK:
                    arrivals[links[at]] -= 1
                links[at], arrivals[node] = node, 1


@kernel
def _chain_twins(graph: Graph) -> None:
    for node in range(graph.count):
        if graph.originals[node] != NO_LINK:
            head = graph.originals[node] * DEGREE + TWIN
            graph.links[node * DEGREE + TWIN], graph.links[head] = graph.links[head], node


def build_graph(
    assigner: Assigner, partition: int, column: Column, rows: Rows, workers: Workers
) -> Rows:
    """Return the links among the partition's rows, a line for each node of each layer."""
    count, sizes = len(rows), layer_sizes(len(rows))
    points = Points(
        levels=np.zeros((count, assigner.stride), np.int8),
        stride=assigner.stride,
        sizes=np.empty((count, 2), np.float32),
    )
    with_arena(_round_residuals, assigner, partition, column, rows, points)
    links = np.full((sum(sizes), DEGREE), NO_LINK, np.int32)
    originals = np.full(count, NO_LINK, np.int32)
    graph, linked = Graph(points=points, count=count, links=links, originals=originals), 1
    for layer, size in reversed(list(enumerate(sizes))):
        while linked < size:
            workers.call.report("linking vectors", linked, count)
            end = min(size, linked + min(linked // 16 + 1, _LARGEST_WAVE))
            _join_wave(graph, linked, end, workers)
            linked = end
        if layer:
            links[sum(sizes[:layer]) :][:size] = links[:size]
    _adopt_orphans(graph, np.zeros(count, np.int32))
    _chain_twins(graph)
    return links


def _join_wave(graph: Graph, start: int, end: int, workers: Workers) -> None:
    def link_out(part: slice) -> None:
        with_arena(_link_out, graph, start, start + part.start, start + part.stop)

    workers.each_slice(link_out, end - start, cost=1 << 24)
    link_back = partial(_link_back, graph, start, end)
    # Early nodes draw more links, so there are more shares than threads.
    size = start if end - start < 128 else start // (4 * workers.count) + 1
    shares = [slice(first, min(first + size, start)) for first in range(0, start, size)]
    workers.each(lambda owners: link_back(owners.start, owners.stop), shares)
