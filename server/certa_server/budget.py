"""One cache budget for several workers, in which an index that they all map counts once."""

from collections.abc import Sequence
from typing import NamedTuple


class OpenIndex(NamedTuple):
    # By the machine's monotonic clock, which all workers share.
    last_used: float
    id: str
    size: int


class Holdings(NamedTuple):
    """What one worker's cache holds. Column indexes are built in its own memory."""

    column_bytes: int = 0
    indexes: Sequence[OpenIndex] = ()


def trim(workers: Sequence[Holdings], budget_bytes: int) -> tuple[list[str], int]:
    """Return the least recently used indexes that every worker must close, and the bytes left."""
    sizes: dict[str, int] = {}
    for index in sorted((index for worker in workers for index in worker.indexes), reverse=True):
        # One worker may have an older version open than another.
        sizes[index.id] = max(index.size, sizes.get(index.id, 0))
    held_bytes = sum(worker.column_bytes for worker in workers) + sum(sizes.values())
    evicted = []
    while sizes and held_bytes > budget_bytes:
        index_id, size = sizes.popitem()
        evicted.append(index_id)
        held_bytes -= size
    return evicted, held_bytes
