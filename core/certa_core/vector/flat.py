"""The flat sub-index: every entry of a partition is estimated."""

from certa_core.native.bits import count_ones, low_bits
from certa_core.native.compiler import inline, step
from certa_core.native.lanes import compress, load, store
from certa_core.native.layout import Span, i32, u8
from certa_core.native.memory import CACHE_LINE_BYTES, prefetch
from certa_core.vector.entries import TRAILER_BYTES, Entries
from certa_core.vector.estimates import Estimator, estimate_block
from certa_core.vector.instructions import recast
from certa_core.vector.panels import BLOCK
from certa_core.vector.pool import Pool

# Memory is asked for this far ahead of the scan, on into the next partition.
_BYTES_AHEAD = 4096


@inline
def blocks_from(entries: Entries, entry: int) -> Span[u8]:
    return entries.blocks[(entry >> 4) * BLOCK * (entries.code_bytes + TRAILER_BYTES) :]


@step
def prefetch_start(blocks: Span[u8]) -> None:
    for at in range(0, _BYTES_AHEAD, CACHE_LINE_BYTES):
        prefetch(blocks, at)


@step
def scan_entries(
    estimator: Estimator, entries: Entries, start: int, end: int, following: Span[u8], pool: Pool
) -> int:
    """Add to the pool the entries from `start` to `end` that pass its bar, and return how many."""
    size = BLOCK * (entries.code_bytes + TRAILER_BYTES)
    blocks, length = blocks_from(entries, start), (((end + 15) >> 4) - (start >> 4)) * size
    estimates, tags, bar = pool.estimates[pool.size :], pool.tags, pool.bar
    added, inside, left = 0, -1 << (start & 15), end - (start & -16)
    for at in range(0, length, size):
        coming, ahead = blocks, at + _BYTES_AHEAD
        if ahead >= length:
            coming, ahead = following, ahead - length
        lanes = estimate_block(estimator, blocks[at:], coming[min(ahead, len(coming)) :])
        passed = (lanes <= bar) & inside & low_bits(left)
        if passed:
            store(estimates, added, compress(lanes, passed))
            store(tags, added, compress(recast(load(blocks, at + size - 64, 64), i32), passed))
            added += count_ones(passed)
        inside, left = -1, left - BLOCK
    return added
