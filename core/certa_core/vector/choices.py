"""The settings that an index works out for itself. docs/vectors.md gives the reasons."""

import math

from certa_core.vector.entries import TRAILER_BYTES
from certa_core.vector.quantizers import BITS, NAMES, NONE, PQ, RQ, SQ
from certa_model.indexes import VectorIndex

# Below these, scanning a segment exactly costs about what its index would.
_FEWEST_ROWS = 1024
_FEWEST_DELTA_ROWS = 256
_FEWEST_PARTITIONS = 4
_FLAT_PARTITION_ROWS = 128
_GRAPH_PARTITION_ROWS = 1 << 20
# Signs alone say too little about a vector narrower than this.
_NARROW = 64
# Vectors this small in all stay in the processor's cache, where a finer code costs nothing.
_CACHED_BYTES = 32 << 20
_MOST_COPIES = 3


def fewest_rows(index: VectorIndex, has_model: bool) -> int:
    """Return how many rows a segment needs for an index."""
    usual = _FEWEST_DELTA_ROWS if has_model else _FEWEST_ROWS
    return min(usual, _FEWEST_PARTITIONS * (index.partition_size or usual))


def partition_rows(index: VectorIndex, row_count: int) -> float:
    """Return the rows that a partition should be the nearest one for."""
    if index.partition_size:
        return index.partition_size
    if index.sub_index == "hnsw":
        return _GRAPH_PARTITION_ROWS
    return max(_FLAT_PARTITION_ROWS, math.sqrt(row_count) / 8)


def partition_count(index: VectorIndex, row_count: int) -> int:
    return max(1, round(row_count / partition_rows(index, row_count)))


def quantizer_kind(index: VectorIndex, row_count: int, dimensions: int) -> int:
    if index.quantizer != "auto":
        return NAMES.index(index.quantizer)
    if index.sub_index == "hnsw":
        return SQ
    if dimensions >= _NARROW:
        return RQ
    return SQ if 4 * dimensions * row_count <= _CACHED_BYTES else PQ


def copy_count(index: VectorIndex, kind: int, dimensions: int, width: int) -> int:
    """Return in how many partitions to store each row."""
    if index.sub_index == "hnsw" or kind == NONE:
        return 1
    if kind == SQ:
        return 2
    # As many as keep the index within a quarter of the float32 vectors, centroids included.
    entry_bytes = width * BITS[kind] // 8 + TRAILER_BYTES
    return max(1, min(_MOST_COPIES, int(0.98 * dimensions / entry_bytes)))
