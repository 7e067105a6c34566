"""Stage 4: lays kept and shuffled entries out by partition, and builds the sub-indexes."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from certa_core.vector import spill as spilling
from certa_core.vector.entries import (
    COPY_BITS,
    TRAILER_BYTES,
    Entries,
    empty_blocks,
    gather_entries,
)
from certa_core.vector.graph import DEGREE
from certa_core.vector.holdings import Holdings, Piece
from certa_core.vector.linking import build_graph, layer_sizes
from certa_core.vector.model import Ivf
from certa_core.vector.panels import BLOCK
from certa_core.vector.probing import Partitions
from certa_core.vector.quantizers import PQ, Quantizer
from certa_core.vector.space import Rows
from certa_core.vector.spill import Spill
from certa_core.vector.workers import Workers


def write_partitions(
    held: Holdings,
    ivf: Ivf,
    quantizer: Quantizer,
    pieces: list[Piece],
    spill: Spill,
    workers: Workers,
) -> tuple[Partitions, Rows]:
    """Return the partitions, and for each the number of rows whose first copy it holds."""
    count, has_graphs = ivf.centroids.count, held.index.sub_index == "hnsw"
    partitions = np.concatenate([piece.partitions for piece in pieces])
    if has_graphs:
        order = np.lexsort((np.random.default_rng(0).random(len(partitions)), partitions))
        unit = quantizer.code_bytes
    else:
        order = np.argsort(partitions, kind="stable")
        unit = 1 if quantizer.kind >= PQ else 4
    tags = np.concatenate([piece.rows << COPY_BITS | piece.copies for piece in pieces])[order]
    starts = np.searchsorted(partitions[order], np.arange(count + 1)).astype(np.int32)
    sizes = sum(np.bincount(each.partitions[each.copies == 0], minlength=count) for each in pieces)
    size = (len(order) + -len(order) % BLOCK) * (quantizer.code_bytes + TRAILER_BYTES)
    blocks = spill.keep(_gather(pieces, order, tags, unit, workers), size)
    links = graph_starts = np.empty(0, np.int32)
    if has_graphs:
        lines = [sum(layer_sizes(length)) for length in np.diff(starts).tolist()]
        graph_starts = np.cumsum([0, *lines]).astype(np.int32)
        graphs = (
            build_graph(ivf.assigner, number, held.column, tags[start:end] >> COPY_BITS, workers)
            for number, (start, end) in enumerate(pairwise(starts))
        )
        links = spill.keep(graphs, 4 * DEGREE * sum(lines)).view(np.int32)
    entries = Entries(blocks=blocks, code_bytes=quantizer.code_bytes, unit=unit)
    written = Partitions(entries=entries, starts=starts, links=links, graph_starts=graph_starts)
    return written, np.asarray(sizes, np.int32)


def _gather(
    pieces: list[Piece], order: NDArray[np.int64], tags: Rows, unit: int, workers: Workers
) -> Iterator[NDArray[np.uint8]]:
    """Yield the blocks of the pieces' entries, taken in `order`."""
    sources, code_bytes = (
        Entries.table([each.entries for each in pieces]),
        pieces[0].entries.code_bytes,
    )
    lengths = [len(piece.places) for piece in pieces]
    origins = np.repeat(np.arange(len(pieces), dtype=np.int32), lengths)[order]
    places = np.concatenate([piece.places for piece in pieces])[order]

    def gather(start: int, end: int) -> NDArray[np.uint8]:
        blocks = empty_blocks(end - start, code_bytes)

        def fill(part: slice) -> None:
            out = Entries(blocks=blocks[part.start // BLOCK :], code_bytes=code_bytes, unit=unit)
            taken = slice(start + part.start, start + part.stop)
            gather_entries(sources, origins[taken], places[taken], tags[taken], out)

        workers.each_slice(fill, end - start, cost=64 * code_bytes)
        return blocks

    size = BLOCK * (spilling.RUN_BYTES // (BLOCK * (code_bytes + TRAILER_BYTES)) + 1)
    for start in range(0, len(order), size):
        workers.call.report("writing partitions", start, len(order))
        yield gather(start, min(start + size, len(order)))
